/* What an MLP is, apart from its weights, and the config.json that says so. */
#ifndef SHERD_MODELS_MLP_SPEC_H
#define SHERD_MODELS_MLP_SPEC_H

#include "models/ops/arguments.h"
#include "models/support.h"

struct json_t;

struct sherd_mlp_spec {
    int layers;
    int64_t *widths; /* one more than the layers */
    int64_t widest;
    enum sherd_activation activation;
    enum sherd_loss loss;
    bool layer_norm, residual;
    int64_t seed, trainers_per_node;
};

/* Free spec->widths even if this fails. */
int sherd_mlp_read_spec(struct sherd_mlp_spec *spec, const sherd_config *config, int ranks, int count,
                        const int64_t *widths);

/* Scales are one array: the inputs' means and deviations, and then the outputs'. This is one side of it. */
struct sherd_mlp_side_scales {
    int64_t width;
    double *mean, *deviation;
};

static inline int64_t sherd_mlp_scale_count(const struct sherd_mlp_spec *spec)
{
    return 2 * (spec->widths[0] + spec->widths[spec->layers]);
}

static inline struct sherd_mlp_side_scales sherd_mlp_side(const struct sherd_mlp_spec *spec, double *scales,
                                                          int side)
{
    int64_t width = spec->widths[side == SHERD_INPUTS ? 0 : spec->layers];
    double *mean = side == SHERD_INPUTS ? scales : scales + 2 * spec->widths[0];
    return (struct sherd_mlp_side_scales){width, mean, mean + width};
}

void sherd_mlp_reset_scales(const struct sherd_mlp_spec *spec, double *scales);

/* Puts config.json into the user data, and so into checkpoints and exports. */
int sherd_mlp_record(const struct sherd_mlp_spec *spec, double *scales, sherd_engine *engine);

/* Checks that a config.json, which belongs to `source`, describes this model, and reads its scales. */
int sherd_mlp_read_record(const struct sherd_mlp_spec *spec, const char *source, const struct json_t *record,
                          double *scales);

#endif
