/* The config.json that a network keeps among its engine's user data: its description, and its scales. */
#ifndef SHERD_MODELS_NET_RECORD_H
#define SHERD_MODELS_NET_RECORD_H

#include "models/net/net.h"

/* The keys of the scales: each side's means and deviations. */
enum { SHERD_SCALE_LISTS = 4 };
extern const char *const sherd_scale_keys[SHERD_SCALE_LISTS];

/* One side of an array of scales. */
struct sherd_side_scales {
    int64_t width;
    double *mean, *deviation;
};

static inline int64_t sherd_net_scale_count(const sherd_net *net)
{
    return 2 * (net->inputs + net->outputs);
}

static inline struct sherd_side_scales sherd_net_side(const sherd_net *net, double *scales, int side)
{
    int64_t width = side == SHERD_INPUTS ? net->inputs : net->outputs;
    double *mean = side == SHERD_INPUTS ? scales : scales + 2 * net->inputs;
    return (struct sherd_side_scales){width, mean, mean + width};
}

/* Whether any mean is not 0, or any deviation not 1. */
bool sherd_net_has_scales(const sherd_net *net);

/* Puts config.json into the user data, and so into checkpoints and exports. It needs an engine. */
int sherd_net_write_record(const sherd_net *net, double *scales);

/* Reads a JSON file. The caller frees *record. */
int sherd_read_json(const char *path, struct json_t **record);

/* Reads the scales of a config.json, which belongs to `source`; one that is NULL has none. */
int sherd_net_read_scales(const sherd_net *net, const char *source, const struct json_t *record,
                          double *scales);

/* The same, after checking that it describes this network. */
int sherd_net_read_record(const sherd_net *net, const char *source, const struct json_t *record,
                          double *scales);

/* Takes the scales from the user data, if the engine has loaded anything since the last time. */
int sherd_net_follow_loads(sherd_net *net);

#endif
