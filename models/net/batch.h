/* A caller's batch: checking it, and finding its parts. */
#ifndef SHERD_MODELS_NET_BATCH_H
#define SHERD_MODELS_NET_BATCH_H

#include "base/types.h"
#include "models/net/net.h"

/* A public call's arguments. */
struct sherd_net_request {
    const char *call;
    enum sherd_purpose purpose;
    int ndim;
    const int64_t *shape;
    int type;
    const void *arrays[SHERD_ROLES];
    double *loss;
};

/* The first few members of a request in a public call. */
#define SHERD_REQUEST(purpose, ...)                                                                          \
    (&(struct sherd_net_request){__func__, purpose, ndim, shape, type, .arrays = {__VA_ARGS__}})

/* Checks a shape, and sets all of the batch but its type and arrays. With a grid and samples, each node's
   grid goes into `grids`. */
int sherd_net_measure(const sherd_net *net, int ndim, const int64_t *shape, struct sherd_grid *grids,
                      struct sherd_net_batch *batch);

/* The same for a whole request, which must have the arrays that its purpose needs. */
int sherd_net_check_request(const sherd_net *net, const struct sherd_net_request *request,
                            struct sherd_grid *grids, struct sherd_net_batch *batch);

/* Checks the targets' weights, which are on the host, and adds them to *total. */
int sherd_net_add_weights(const struct sherd_net_batch *batch, double *total);

/* Room for each node's grid, or NULL if the network has none. The caller frees it. */
int sherd_net_allocate_grids(const sherd_net *net, struct sherd_grid **grids);

static inline int64_t sherd_sample_size(const struct sherd_net_batch *batch, int role)
{
    return role == SHERD_ROLE_INPUTS || role == SHERD_ROLE_D_INPUTS ? batch->input_size : batch->output_size;
}

/* So many samples, from `first` on. */
static inline struct sherd_net_batch sherd_part_of_batch(struct sherd_net_batch batch, int64_t first,
                                                         int64_t samples)
{
    for (int role = 0; role < SHERD_ROLES; role++)
        if (batch.arrays[role])
            batch.arrays[role] += first * sherd_sample_size(&batch, role) * sherd_type_size(batch.type);
    batch.samples = samples;
    return batch;
}

static inline double sherd_element(int type, const void *values, int64_t index)
{
    return type == SHERD_F64 ? ((const double *)values)[index] : ((const float *)values)[index];
}

static inline void sherd_set_element(int type, void *values, int64_t index, double value)
{
    if (type == SHERD_F64)
        ((double *)values)[index] = value;
    else
        ((float *)values)[index] = (float)value;
}

/* Whether an array is on this rank's GPU. */
bool sherd_net_is_on_gpu(const sherd_net *net, const void *array);

/* Copies between that GPU and the host, in the order of the engine's stream, and waits. */
int sherd_net_copy(const sherd_net *net, void *to, const void *from, int64_t bytes, bool to_gpu);

#endif
