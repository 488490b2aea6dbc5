/* The lowest modules, put together without an engine, for tests of those above them. */
#ifndef SHERD_TEST_RUNTIME_MODULES_H
#define SHERD_TEST_RUNTIME_MODULES_H

#include "lib/optim/optimizers.h"
#include "lib/runtime/node.h"
#include "lib/runtime/transport/transport.h"
#include "test/support/harness.h"

/* Each unit has one fp32 tensor: two that span many chunks and tiles, and three that are small enough to
 * bundle. */
enum { UNITS = 5 };
extern const int64_t unit_elements[UNITS];

struct modules {
    struct sherd_logger logger;
    struct sherd_settings settings;
    struct sherd_model model;
    struct sherd_optimizer optimizer;
    struct sherd_plan plan;
    struct sherd_context context;
    struct sherd_storage storage;
    struct sherd_node node;
    struct sherd_adder adder;
    struct sherd_transport *transport;

    int (*advance)(void *module); /* called in every wait, unless it is NULL */
    void *module;
};

/* Ranks share memory in nodes of `node_ranks`, or with 0 not at all. `zero` goes into zero_optimization and
   `rest` beside it. Swap files go to the scratch folder. */
struct modules *modules_create(int node_ranks, const char *zero, const char *rest);
void modules_free(struct modules *modules);

/* Calls `visit` on each element of this rank's shard of an array, wherever that is, and keeps what it writes.
 */
typedef void (*element_visitor)(int unit, int64_t element, float *value, void *context);
void modules_visit(struct modules *modules, int unit, int array, element_visitor visit, void *context);

/* A small integer that tells elements apart. The visitor stores it, plus the float at `context` if there is
 * one. */
float pattern(int unit, int64_t element);
void store_pattern(int unit, int64_t element, float *value, void *context);

#endif
