#include "models/ops/cuda/convolutions.h"

#include <math.h>

#include "base/types.h"
#include "models/ops/cuda/runtime.h"
#include "models/ops/windows.h"
#include "models/support.h"

enum { VECTOR_BYTES = 16, LEAST_OFFER = 64 << 10, MOST_OFFER = 1 << 30, CHANNEL_STEP = 8 };

/* The workspace has these parts, in this order. */
struct parts {
    double offer;   /* cuDNN's own */
    double weights; /* an aligned copy of them, or of their gradient */
    double padded;  /* the inputs or their gradient, where cuDNN cannot pad them */
};

/* Whether zeros at both ends alike give the result's size. */
static bool pads_evenly(const struct sherd_convolution_shape *shape)
{
    bool evenly = pads_with_zeros(shape->padding);
    for (const struct sherd_window *axis = shape->axes; axis < shape->axes + SHERD_AXES; axis++) {
        int64_t spare = axis->input + 2 * axis->padding - padded_size(axis);
        evenly &= spare >= 0 && spare < axis->stride;
    }
    return evenly;
}

static double aligned(double bytes)
{
    return ceil(bytes / SHERD_ARRAY_ALIGNMENT) * SHERD_ARRAY_ALIGNMENT;
}

/* NVIDIA gives no formula. The algorithms for tensor cores copy all three arrays with the channels last and
   rounded up, and the offer allows twice that. It depends on this layer alone, and so does the algorithm. */
static struct parts parts_of(int type, const struct sherd_convolution_shape *plain)
{
    double size = (double)sherd_type_size(type), samples = (double)plain->samples, cells = 1;
    for (int i = 0; i < SHERD_AXES; i++)
        cells *= (double)sherd_max(padded_size(&plain->axes[i]), plain->axes[i].input);
    double weights = (double)weight_count(plain) * size;
    double fields =
        samples * size *
        ((double)sherd_round_up(plain->inputs, CHANNEL_STEP) * cells +
         (double)sherd_round_up(plain->outputs, CHANNEL_STEP) * (double)output_cells(plain->axes));
    return (struct parts){aligned(fmin(LEAST_OFFER + 2 * (fields + weights), MOST_OFFER)), aligned(weights),
                          pads_evenly(plain) ? 0 : samples * (double)plain->inputs * cells * size};
}

double sherd_cuda_convolution_bytes(const struct sherd_processor *processor,
                                    const struct sherd_convolution_shape *shape)
{
    struct sherd_convolution_shape plain = plain_shape(shape);
    struct parts parts = parts_of(processor->working_type, &plain);
    return fmax(parts.offer + parts.weights + parts.padded,
                sherd_cuda_planes_bytes(shape->samples * shape->outputs));
}

/* ---- Passes ---- */

static bool is_aligned(struct sherd_matrix array)
{
    return (uintptr_t)array.data % VECTOR_BYTES == 0;
}

static const char *objection_to(const struct sherd_convolution_pass *pass)
{
    const struct sherd_convolution_shape *shape = &pass->shape;
    if (shape->samples *
            sherd_max(shape->inputs * input_cells(shape->axes), shape->outputs * output_cells(shape->axes)) >
        INT32_MAX)
        return "a layer has 2^31 elements or more";
    return is_aligned(pass->inputs) && is_aligned(pass->outputs) ? NULL
                                                                 : "an array is not aligned to 16 bytes";
}

static int copy_weights(cudaStream_t stream, const struct sherd_convolution_pass *to,
                        const struct sherd_convolution_pass *from)
{
    if (to->weights.data == from->weights.data)
        return 0;
    return sherd_cuda_check(
        cudaMemcpyAsync(to->weights.data, from->weights.data,
                        (size_t)(weight_count(&to->shape) * sherd_type_size(to->weights.type)),
                        cudaMemcpyDeviceToDevice, stream));
}

/* Where a weight lies in its buffer depends on the stage, which must not change the result. */
static int try_cudnn(struct sherd_cuda_convolutions *state, char *workspace, struct parts parts,
                     const struct sherd_convolution_pass *pass, const char **refusal)
{
    struct sherd_convolution_pass own = *pass;
    bool correlates = pass->kind == SHERD_CORRELATE, add = pass->base.data || pass->bias.data;
    if (!is_aligned(pass->weights))
        own.weights.data = workspace + (int64_t)parts.offer;
    TRY(correlates ? 0 : copy_weights(state->stream, &own, pass));
    TRY(add ? sherd_cuda_check(sherd_cuda_start_pass(state->stream, pass)) : 0);
    TRY(sherd_cudnn_convolve(&state->cudnn, state->stream, &own, add, workspace, (int64_t)parts.offer,
                             refusal));
    return correlates && !*refusal ? copy_weights(state->stream, pass, &own) : 0;
}

static int run_evenly_padded(struct sherd_cuda_convolutions *state, const struct sherd_processor *processor,
                             struct parts parts, const struct sherd_convolution_pass *pass)
{
    const char *refusal = objection_to(pass);
    TRY(refusal ? 0 : try_cudnn(state, processor->workspace, parts, pass, &refusal));
    if (!refusal)
        return 0;
    if (!state->has_explained && processor->engine) {
        state->has_explained = true;
        TRY(sherd_model_notice(
            processor->engine,
            "a convolution runs in Sherd's own kernel, which is far slower than cuDNN's: %s", refusal));
    }
    return sherd_cuda_check(sherd_cuda_convolve_directly(state->stream, pass));
}

static int run(struct sherd_cuda_convolutions *state, const struct sherd_processor *processor,
               struct sherd_convolution_pass pass)
{
    struct parts parts = parts_of(pass.inputs.type, &pass.shape);
    if (pads_evenly(&pass.shape))
        return run_evenly_padded(state, processor, parts, &pass);

    struct sherd_convolution_pass bare = pass;
    bare.inputs.data = (char *)processor->workspace + (int64_t)(parts.offer + parts.weights);
    for (int i = 0; i < SHERD_AXES; i++) {
        bare.shape.axes[i].input = padded_size(&pass.shape.axes[i]);
        bare.shape.axes[i].padding = 0;
        bare.shape.padding[i] = SHERD_PAD_ZEROS;
    }
    if (pass.kind != SHERD_SCATTER) {
        TRY(sherd_cuda_check(sherd_cuda_pad(state->stream, &pass, bare.inputs)));
        return run_evenly_padded(state, processor, parts, &bare);
    }
    bare.base.data = bare.bias.data = NULL;
    TRY(run_evenly_padded(state, processor, parts, &bare));
    return sherd_cuda_check(sherd_cuda_fold(state->stream, &pass, bare.inputs));
}

/* ---- The operation ---- */

/* `x` and `y` are on the sides of the layer's x and y. */
static struct sherd_convolution_pass pass_of(const struct sherd_convolution *convolution,
                                             enum sherd_pass kind, struct sherd_matrix x,
                                             struct sherd_matrix y)
{
    bool transposed = convolution->shape.transposed;
    return (struct sherd_convolution_pass){
        plain_shape(&convolution->shape), kind, transposed ? y : x, transposed ? x : y,
        .weights = kind == SHERD_CORRELATE ? convolution->dweights : convolution->weights};
}

int sherd_cuda_convolve(struct sherd_cuda_convolutions *state, const struct sherd_processor *processor,
                        const struct sherd_convolution *convolution)
{
    struct sherd_convolution_pass pass =
        pass_of(convolution, convolution->shape.transposed ? SHERD_SCATTER : SHERD_GATHER, convolution->x,
                convolution->y);
    pass.bias = convolution->bias;
    return run(state, processor, pass);
}

int sherd_cuda_convolve_backward(struct sherd_cuda_convolutions *state,
                                 const struct sherd_processor *processor,
                                 const struct sherd_convolution *convolution)
{
    const struct sherd_convolution_shape *shape = &convolution->shape;
    /* A bias has the gradient that it would have in a group norm. */
    struct sherd_group_norm sums = {shape->samples,
                                    shape->outputs,
                                    output_cells(shape->axes),
                                    1,
                                    .dy = convolution->dy,
                                    .dbias = convolution->dbias};
    if (convolution->dbias.data)
        TRY(sherd_cuda_check(sherd_cuda_group_norm_backward(state->stream, &sums, processor->workspace)));
    if (convolution->dweights.data)
        TRY(run(state, processor, pass_of(convolution, SHERD_CORRELATE, convolution->x, convolution->dy)));
    struct sherd_convolution_pass pass = pass_of(
        convolution, shape->transposed ? SHERD_GATHER : SHERD_SCATTER, convolution->dx, convolution->dy);
    pass.base = convolution->base;
    return convolution->dx.data ? run(state, processor, pass) : 0;
}
