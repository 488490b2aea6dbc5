#include "models/ops/cuda/fused_attention.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "models/support.h"

/* The attention of 9.10.0 and 9.10.1 has known faults, and earlier versions have had fewer fixes. */
enum { OLDEST_CUDNN = 91002 };

enum { LENGTH_STEP = 128, DEPTH_STEP = 64, SPARE_BYTES = 64 << 10, MOST_SCORE_BYTES = 1 << 30 };

/* A refusal is kept too, so that cuDNN is asked once. */
struct sherd_fused_plan {
    struct sherd_cudnn_problem problem;
    struct sherd_cudnn_graph *graph;
    struct sherd_fused_plan *next;
};

static double round_up(int64_t count, int step)
{
    return ceil((double)count / step) * step;
}

/* NVIDIA gives no formula. cudnn-frontend takes fp32 sums for dq and one for each query. With grouped keys
   cuDNN keeps dk and dv for every head, and a deterministic pass keeps all the scores' slopes, in 16 bits.
   This allows for padding, and for twice the rest. */
double sherd_fused_attention_bytes(const struct sherd_processor *processor,
                                   const struct sherd_attention_shape *shape)
{
    if (processor->activation_type == SHERD_F32 || shape->samples == 0)
        return 0;
    double length = round_up(shape->length, LENGTH_STEP),
           queries = (double)(shape->samples * shape->heads) * length;
    double linear =
        queries * (round_up(shape->depth, DEPTH_STEP) + 4) * (shape->groups < shape->heads ? 16 : 8);
    return SPARE_BYTES + linear +
           (processor->reproducible ? fmin(2 * queries * length, MOST_SCORE_BYTES) : 0);
}

static int explain(struct sherd_fused_attention *fused, const struct sherd_processor *processor,
                   const char *reason)
{
    if (fused->has_explained || !processor->engine)
        return 0;
    fused->has_explained = true;
    return sherd_model_notice(
        processor->engine, "attention runs in Sherd's own kernel, which is slower than cuDNN's: %s", reason);
}

static int start(struct sherd_fused_attention *fused, const struct sherd_processor *processor)
{
    struct sherd_refusal refusal;
    fused->has_started = true;
    fused->calls = sherd_cudnn_load(&refusal);
    int version = fused->calls ? fused->calls->version : 0;
    if (version >= OLDEST_CUDNN)
        fused->cudnn = fused->calls->open(fused->stream, &refusal);
    else if (fused->calls)
        snprintf(refusal.reason, sizeof refusal.reason,
                 "cuDNN is version %d.%d.%d, and 9.10.2 or later is needed", version / 10000,
                 version / 100 % 100, version % 100);
    return fused->cudnn ? 0 : explain(fused, processor, refusal.reason);
}

/* cuDNN does not check this, and may give wrong results. */
static bool is_aligned(const struct sherd_attention *of, bool backward)
{
    uintptr_t bits =
        (uintptr_t)(of->shape.depth | of->q.stride | of->k.stride | of->v.stride | of->y.stride) *
        sizeof(uint16_t);
    const void *arrays[] = {of->q.data, of->k.data, of->v.data, of->y.data, of->log_sums},
               *gradients[] = {of->dq.data, of->dk.data, of->dv.data, of->dy.data};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++)
        bits |= (uintptr_t)arrays[i];
    for (size_t i = 0; backward && i < sizeof gradients / sizeof *gradients; i++)
        bits |= (uintptr_t)gradients[i];
    return bits % SHERD_CUDNN_ALIGNMENT == 0;
}

static int find_graph(struct sherd_fused_attention *fused, const struct sherd_processor *processor,
                      const struct sherd_cudnn_problem *problem, const struct sherd_cudnn_graph **graph)
{
    struct sherd_fused_plan *plan = fused->plans;
    while (plan && memcmp(&plan->problem, problem, sizeof *problem) != 0)
        plan = plan->next;
    if (plan) {
        *graph = plan->graph;
        return 0;
    }
    plan = malloc(sizeof *plan);
    if (!plan)
        return OUT_OF_MEMORY();
    struct sherd_refusal refusal;
    *plan = (struct sherd_fused_plan){*problem, fused->calls->build(fused->cudnn, problem, &refusal),
                                      fused->plans};
    fused->plans = plan;
    *graph = plan->graph;
    return *graph ? 0 : explain(fused, processor, refusal.reason);
}

int sherd_fused_attention_try(struct sherd_fused_attention *fused, const struct sherd_processor *processor,
                              const struct sherd_attention *attention, bool backward, bool *done)
{
    *done = false;
    if (attention->q.type == SHERD_F32 || attention->one_off || attention->shape.length == 1)
        return 0;
    if (!fused->has_started)
        TRY(start(fused, processor));
    if (!fused->cudnn)
        return 0;
    if (!is_aligned(attention, backward))
        return explain(fused, processor,
                       "each head must have a multiple of 8 elements, and be aligned to 16 bytes");

    int64_t planned = (int64_t)sherd_fused_attention_bytes(processor, &attention->shape);
    struct sherd_cudnn_problem problem = {.shape = attention->shape,
                                          .q_stride = attention->q.stride,
                                          .k_stride = attention->k.stride,
                                          .v_stride = attention->v.stride,
                                          .y_stride = attention->y.stride,
                                          .workspace_bytes = sherd_min(planned, processor->workspace_bytes),
                                          .type = attention->q.type,
                                          .backward = backward,
                                          .deterministic = (int16_t)(backward && processor->reproducible)};
    const struct sherd_cudnn_graph *graph;
    TRY(find_graph(fused, processor, &problem, &graph));
    struct sherd_refusal refusal;
    if (graph && !fused->calls->run(fused->cudnn, graph, attention, processor->workspace, &refusal))
        return FAIL(SHERD_ERR_DEVICE, "cuDNN: %s", refusal.reason);
    *done = graph != NULL;
    return 0;
}

void sherd_fused_attention_close(struct sherd_fused_attention *fused)
{
    while (fused->plans) {
        struct sherd_fused_plan *plan = fused->plans;
        fused->plans = plan->next;
        if (plan->graph)
            fused->calls->discard(plan->graph);
        free(plan);
    }
    if (fused->cudnn)
        fused->calls->close(fused->cudnn);
}
