/* cuDNN's fused attention, behind a C interface. A call that fails says why in *refusal. */
#ifndef SHERD_MODELS_OPS_CUDA_CUDNN_ATTENTION_H
#define SHERD_MODELS_OPS_CUDA_CUDNN_ATTENTION_H

#include <cuda_runtime_api.h>

#include "models/ops/arguments.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Of each array, and of the bytes of each head and row. */
enum { SHERD_CUDNN_ALIGNMENT = 16 };

struct sherd_refusal {
    char reason[256];
};

/* All that a graph depends on. It has no padding, so memcmp compares it. */
struct sherd_cudnn_problem {
    struct sherd_attention_shape shape;
    int64_t q_stride, k_stride, v_stride, y_stride;
    int64_t workspace_bytes; /* the most that the graph may need */
    int32_t type;            /* SHERD_BF16 or SHERD_F16 */
    int16_t backward, deterministic;
};

struct sherd_cudnn;
struct sherd_cudnn_graph;

struct sherd_cudnn_calls {
    int version; /* such as 91900, for 9.19.0 */

    /* On the current GPU; or NULL. Its graphs are freed before it is closed, and after their work has ended.
     */
    struct sherd_cudnn *(*open)(cudaStream_t stream, struct sherd_refusal *refusal);
    void (*close)(struct sherd_cudnn *cudnn);

    /* Or NULL. This may compile a kernel, and take seconds. */
    struct sherd_cudnn_graph *(*build)(struct sherd_cudnn *cudnn, const struct sherd_cudnn_problem *problem,
                                       struct sherd_refusal *refusal);
    void (*discard)(struct sherd_cudnn_graph *graph);

    /* Queues the graph's pass over these arrays. */
    bool (*run)(struct sherd_cudnn *cudnn, const struct sherd_cudnn_graph *graph,
                const struct sherd_attention *attention, void *workspace, struct sherd_refusal *refusal);
};

/* NULL if the library cannot be loaded. */
const struct sherd_cudnn_calls *sherd_cudnn_load(struct sherd_refusal *refusal);

#ifdef __cplusplus
}
#endif

#endif
