/* Networks for tests. With TEST_DEVICE in the environment they run on a GPU. */
#ifndef SHERD_TEST_NET_SUPPORT_H
#define SHERD_TEST_NET_SUPPORT_H

#include "models/ops/ops.h"
#include "sherd_models.h"
#include "test/engine/rig.h"
#include "test/models/files.h"

#define POOLED "sherd: {net: {trainers_per_node: 1}}"

/* A description from its input and its layers, in which apostrophes stand for double quotes. */
struct description {
    char text[8192];
} describe(int channels, int dimensions, const char *layers);

/* With make_config's settings and then `extra`. */
sherd_config *net_config(const struct job *job, const char *extra);

/* On an engine of its own, and committed. */
sherd_net *make_net(const struct job *job, const char *source, const char *extra, int ndim,
                    const int64_t *shape);

/* NULL on a rank that does not train. */
sherd_engine *engine_of(sherd_net *net);
double net_statistic(const sherd_net *net, const char *name);

int64_t count_elements(int ndim, const int64_t *shape);

/* From -1 to 1. */
void fill_randomly(uint64_t *state, int64_t count, double *values);

/* Prints the first element that is further than `tolerance` from its twin. */
bool check_all_near(const double *values, const double *expected, int64_t count, double tolerance);

/* A caller's own work on an engine's GPU, in a stream that is named to the engine. */
struct sherd_processor *open_caller(sherd_engine *engine);
void close_caller(struct sherd_processor *caller);

/* The copy is only queued, so `values` must last. Taking it back waits, and frees it. */
void *put_on_gpu(const struct sherd_processor *caller, const void *values, int64_t bytes);
void take_from_gpu(const struct sherd_processor *caller, void *values, void *copy, int64_t bytes);

#endif
