/* The MLP on a GPU. What enters a product has the working type, and what leaves one is fp32. Rows of samples
   are columns to cuBLAS. */
#include <stdlib.h>

#include "models/mlp/cublas.h"
#include "models/mlp/cuda_kernels.h"
#include "models/mlp/network.h"

enum { ALIGNMENT = 256 };

struct activations {
    void *input;
    float *linear, *moments;
};

struct state {
    int gpu, callers_gpu;
    cudaStream_t stream;
    struct sherd_cublas cublas;
    char *memory;
    float *slope; /* of the loss, by the output of the next layer to go backward; before that, the inputs */
    void *dlinear;
    float *losses, *losses_on_host;
    struct activations kept[]; /* by layer */
};

static int check(int code)
{
    if (code == cudaSuccess)
        return 0;
    (void)cudaGetLastError();
    return FAIL(code == cudaErrorMemoryAllocation ? SHERD_ERR_MEMORY : SHERD_ERR_DEVICE,
                "the MLP on the GPU: %s", cudaGetErrorString((cudaError_t)code));
}

/* Evaluates to the status of `call`, made with the model's GPU selected. */
#define ON_GPU(state, call) (select_own(state), select_callers(state, call))

static void select_own(struct state *state)
{
    if (cudaGetDevice(&state->callers_gpu) != cudaSuccess || state->callers_gpu != state->gpu)
        cudaSetDevice(state->gpu);
}

static int select_callers(const struct state *state, int status)
{
    if (state->callers_gpu != state->gpu)
        cudaSetDevice(state->callers_gpu);
    return status;
}

/* ---- Memory ---- */

struct allotment {
    char *memory; /* NULL while measuring */
    int64_t rows;
    double bytes;
};

static void *allot(struct allotment *allotment, int64_t columns, int type)
{
    void *array = allotment->memory ? allotment->memory + (int64_t)allotment->bytes : NULL;
    int64_t bytes = allotment->rows * columns * (type == SHERD_F32 ? 4 : 2),
            lines = (bytes + ALIGNMENT - 1) / ALIGNMENT;
    allotment->bytes += (double)lines * ALIGNMENT;
    return array;
}

/* Without a state it only measures. */
static double lay_out(const struct sherd_mlp_network *network, int64_t rows, struct state *state)
{
    struct allotment allotment = {state ? state->memory : NULL, rows, 0};
    for (int i = 0; i < network->spec->layers; i++) {
        struct activations kept;
        kept.input = allot(&allotment, network->layers[i].inputs, network->compute.type);
        kept.linear = allot(&allotment, network->layers[i].outputs, SHERD_F32);
        kept.moments = allot(&allotment, 2, SHERD_F32);
        if (state)
            state->kept[i] = kept;
    }
    float *slope = allot(&allotment, network->spec->widest, SHERD_F32);
    void *dlinear = allot(&allotment, network->spec->widest, network->compute.type);
    float *losses = allot(&allotment, 1, SHERD_F32);
    if (state) {
        state->slope = slope;
        state->dlinear = dlinear;
        state->losses = losses;
    }
    return allotment.bytes;
}

static double measure(const struct sherd_mlp_network *network, int64_t rows)
{
    return lay_out(network, rows, NULL);
}

static int start_stream(sherd_engine *engine, struct state *state)
{
    TRY(check(cudaStreamCreateWithFlags(&state->stream, cudaStreamNonBlocking)));
    TRY(sherd_set_stream(engine, state->stream));
    return sherd_cublas_open(&state->cublas, state->stream);
}

static int open_state(struct sherd_mlp_network *network)
{
    double gpu;
    TRY(sherd_stat(network->compute.engine, "gpu", &gpu));
    struct state *state = network->state =
        calloc(1, sizeof *state + (size_t)network->spec->layers * sizeof *state->kept);
    if (!state)
        return OUT_OF_MEMORY();
    state->gpu = state->callers_gpu = (int)gpu;
    return ON_GPU(state, start_stream(network->compute.engine, state));
}

static void close_state(struct sherd_mlp_network *network)
{
    struct state *state = network->state;
    select_own(state);
    sherd_cublas_close(&state->cublas);
    cudaFree(state->memory);
    if (state->stream)
        cudaStreamDestroy(state->stream);
    select_callers(state, 0);
    free(state->losses_on_host);
    free(state);
}

static int reallocate(struct state *state, double bytes)
{
    void *memory = state->memory;
    state->memory = NULL;
    TRY(check(cudaFree(memory)));
    TRY(check(cudaMalloc(&memory, (size_t)bytes)));
    state->memory = memory;
    return 0;
}

static int make_room(struct sherd_mlp_network *network, int64_t rows)
{
    struct state *state = network->state;
    free(state->losses_on_host);
    state->losses_on_host = malloc((size_t)rows * sizeof(float));
    if (!state->losses_on_host)
        return OUT_OF_MEMORY();
    TRY(ON_GPU(state, reallocate(state, measure(network, rows))));
    lay_out(network, rows, state);
    return 0;
}

static int copy(const struct state *state, float *to, const float *from, int64_t count)
{
    return check(cudaMemcpyAsync(to, from, (size_t)count * sizeof *to, cudaMemcpyDefault, state->stream));
}

/* The engine's copies and messages go on while the host waits. */
static int download(const struct sherd_mlp_network *network, float *to, const float *from, int64_t count)
{
    const struct state *state = network->state;
    while (cudaStreamQuery(state->stream) == cudaErrorNotReady)
        TRY(sherd_progress(network->compute.engine));
    TRY(copy(state, to, from, count));
    return check(cudaStreamSynchronize(state->stream));
}

/* ---- Layers ---- */

static struct sherd_cuda_layer arrays_of(const struct sherd_mlp_network *network, int index)
{
    const struct sherd_mlp_layer *layer = &network->layers[index];
    const struct activations *kept = &((struct state *)network->state)->kept[index];
    return (struct sherd_cuda_layer){.type = network->compute.type,
                                     .rows = (int)network->batch.rows,
                                     .width = (int)layer->outputs,
                                     .is_hidden = layer->is_hidden,
                                     .activation = layer->activation,
                                     .bias = layer->linear.bias.weights,
                                     .gain = layer->norm.weight.weights,
                                     .shift = layer->norm.bias.weights,
                                     .dbias = layer->linear.bias.gradient,
                                     .dgain = layer->norm.weight.gradient,
                                     .dshift = layer->norm.bias.gradient,
                                     .shortcut = layer->has_shortcut ? kept->input : NULL,
                                     .linear = kept->linear,
                                     .moments = kept->moments,
                                     .output = layer->is_hidden ? kept[1].input : NULL};
}

static int queue_forward(const struct sherd_mlp_network *network, struct state *state, int index)
{
    const struct sherd_mlp_layer *layer = &network->layers[index];
    struct sherd_cuda_layer arrays = arrays_of(network, index);
    int inputs = (int)layer->inputs, type = arrays.type;
    void *input = state->kept[index].input;
    if (index == 0) {
        TRY(copy(state, state->slope, network->batch.inputs, arrays.rows * layer->inputs));
        TRY(check(sherd_cuda_round(state->stream, type, arrays.rows * layer->inputs, state->slope, input)));
    }
    TRY(sherd_cublas_multiply(&state->cublas, arrays.width, arrays.rows, inputs,
                              (struct sherd_matrix){layer->linear.weight.weights, type, inputs, true},
                              (struct sherd_matrix){input, type, inputs, false}, 0,
                              (struct sherd_matrix){arrays.linear, SHERD_F32, arrays.width, false}));
    return check(sherd_cuda_finish_layer(state->stream, &arrays));
}

static int queue_backward(const struct sherd_mlp_network *network, struct state *state, int index)
{
    const struct sherd_mlp_layer *layer = &network->layers[index];
    const struct sherd_parameter *weight = &layer->linear.weight;
    struct sherd_cuda_layer arrays = arrays_of(network, index);
    int inputs = (int)layer->inputs, type = arrays.type;
    TRY(check(sherd_cuda_start_layer_backward(state->stream, &arrays, state->slope, state->dlinear)));
    TRY(sherd_cublas_multiply(&state->cublas, inputs, arrays.width, arrays.rows,
                              (struct sherd_matrix){state->kept[index].input, type, inputs, false},
                              (struct sherd_matrix){state->dlinear, type, arrays.width, true}, 0,
                              (struct sherd_matrix){weight->gradient, type, inputs, false}));
    if (index == 0)
        return 0;
    return sherd_cublas_multiply(&state->cublas, inputs, arrays.rows, arrays.width,
                                 (struct sherd_matrix){weight->weights, type, inputs, false},
                                 (struct sherd_matrix){state->dlinear, type, arrays.width, false},
                                 layer->has_shortcut,
                                 (struct sherd_matrix){state->slope, SHERD_F32, inputs, false});
}

static int queue_comparison(const struct sherd_mlp_network *network, struct state *state, float factor)
{
    struct sherd_cuda_layer last = arrays_of(network, network->spec->layers - 1);
    TRY(copy(state, state->slope, network->batch.targets, (int64_t)last.rows * last.width));
    return check(sherd_cuda_compare(state->stream, network->spec->loss, last.rows, last.width, factor,
                                    last.linear, state->slope, state->losses));
}

static int forward(struct sherd_mlp_network *network, int index)
{
    return ON_GPU(network->state, queue_forward(network, network->state, index));
}

static int backward(struct sherd_mlp_network *network, int index)
{
    return ON_GPU(network->state, queue_backward(network, network->state, index));
}

static int compare(struct sherd_mlp_network *network, float factor)
{
    return ON_GPU(network->state, queue_comparison(network, network->state, factor));
}

static int fetch_loss(struct sherd_mlp_network *network, double *sum)
{
    struct state *state = network->state;
    TRY(ON_GPU(state, download(network, state->losses_on_host, state->losses, network->batch.rows)));
    *sum = 0;
    for (int64_t row = 0; row < network->batch.rows; row++)
        *sum += state->losses_on_host[row];
    return 0;
}

static int fetch_outputs(struct sherd_mlp_network *network)
{
    struct sherd_cuda_layer last = arrays_of(network, network->spec->layers - 1);
    return ON_GPU(network->state,
                  download(network, network->batch.targets, last.linear, (int64_t)last.rows * last.width));
}

const struct sherd_mlp_processor sherd_mlp_cuda = {measure,  open_state, close_state, make_room,    forward,
                                                   backward, compare,    fetch_loss,  fetch_outputs};
