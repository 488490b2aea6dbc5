/* Trains a bf16 MLP through cuBLAS, as a caller of the engine, with weights and optimizer offloaded to the
   host. gpu_mlp.py trains the same one with FSDP2. Usage: gpu_mlp LAYERS WIDTH SAMPLES STEPS [KEY=VALUE]...
 */
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <stdio.h>
#include <stdlib.h>

extern "C" {
#include "bench/common.h"
}

typedef __nv_bfloat16 bf16;

enum { THREADS = 256, BLOCKS = 2048, WARM_UP_STEPS = 3 };

#define FOR_EACH(i, count)                                                                                   \
    for (int64_t i = blockIdx.x * THREADS + threadIdx.x; i < (count); i += BLOCKS * THREADS)

struct mlp {
    int layers, width, samples;
    int64_t size; /* of one layer's activations */
    sherd_engine *engine;
    cublasHandle_t blas;
    bf16 *activations, *slopes[2];
    float *loss;
};

static void check(cudaError_t code)
{
    bench_check(code == cudaSuccess ? 0 : sherd_set_error(SHERD_ERR_DEVICE, cudaGetErrorString(code)));
}

static void check(cublasStatus_t code)
{
    bench_check(
        code == CUBLAS_STATUS_SUCCESS ? 0 : sherd_set_error(SHERD_ERR_DEVICE, cublasGetStatusString(code)));
}

/* Between -1 and 1. */
static __host__ __device__ float noise(int64_t index)
{
    uint32_t bits = (uint32_t)index;
    for (int round = 0; round < 2; round++)
        bits = (bits ^ bits >> 16) * 0x45d9f3bU;
    return (float)(bits >> 8) / (1 << 23) - 1;
}

static __global__ void make_inputs(bf16 *inputs, int64_t count)
{
    FOR_EACH (i, count)
        inputs[i] = noise(-1 - i);
}

static __global__ void rectify(bf16 *values, int64_t count)
{
    FOR_EACH (i, count)
        values[i] = fmaxf(values[i], 0);
}

static __global__ void mask(bf16 *slopes, const bf16 *outputs, int64_t count)
{
    FOR_EACH (i, count)
        slopes[i] = (float)outputs[i] > 0 ? (float)slopes[i] : 0;
}

/* The mean squared difference from the inputs. */
static __global__ void start_backward(bf16 *slopes, float *loss, const bf16 *outputs, const bf16 *inputs,
                                      int64_t count)
{
    float sum = 0;
    FOR_EACH (i, count) {
        float error = (float)outputs[i] - (float)inputs[i];
        slopes[i] = 2 * error / (float)count;
        sum += error * error;
    }
    for (int width = 16; width > 0; width /= 2)
        sum += __shfl_down_sync(~0U, sum, width);
    if (threadIdx.x % 32 == 0)
        atomicAdd(loss, sum / (float)count);
}

/* The column-major product c, which has `width` rows. */
static void multiply(const mlp &net, cublasOperation_t op_a, const void *a, cublasOperation_t op_b,
                     const void *b, void *c, int columns, int depth)
{
    const float one = 1, zero = 0;
    check(cublasGemmEx(net.blas, op_a, op_b, net.width, columns, depth, &one, a, CUDA_R_16BF, net.width, b,
                       CUDA_R_16BF, net.width, &zero, c, CUDA_R_16BF, net.width, CUBLAS_COMPUTE_32F,
                       CUBLAS_GEMM_DEFAULT));
}

static void forward(const mlp &net, int layer)
{
    const void *weights;
    bf16 *inputs = net.activations + layer * net.size;
    bench_check(sherd_acquire(net.engine, layer, SHERD_FORWARD));
    bench_check(sherd_weights(net.engine, layer, SHERD_BF16, &weights));
    multiply(net, CUBLAS_OP_T, weights, CUBLAS_OP_N, inputs, inputs + net.size, net.samples, net.width);
    bench_check(sherd_release(net.engine, layer));
    rectify<<<BLOCKS, THREADS>>>(inputs + net.size, net.size);
}

static void backward(const mlp &net, int layer)
{
    const void *weights;
    void *gradient;
    bf16 *inputs = net.activations + layer * net.size, *slopes = net.slopes[(layer + 1) % 2];
    mask<<<BLOCKS, THREADS>>>(slopes, inputs + net.size, net.size);
    bench_check(sherd_acquire(net.engine, layer, SHERD_BACKWARD | SHERD_OVERWRITE));
    bench_check(sherd_weights(net.engine, layer, SHERD_BF16, &weights));
    bench_check(sherd_gradient(net.engine, layer, SHERD_BF16, &gradient));
    multiply(net, CUBLAS_OP_N, inputs, CUBLAS_OP_T, slopes, gradient, net.width, net.samples);
    if (layer > 0)
        multiply(net, CUBLAS_OP_N, weights, CUBLAS_OP_N, slopes, net.slopes[layer % 2], net.samples,
                 net.width);
    bench_check(sherd_release(net.engine, layer));
}

static float step(const mlp &net)
{
    float loss;
    for (int layer = 0; layer < net.layers; layer++)
        forward(net, layer);
    check(cudaMemsetAsync(net.loss, 0, sizeof loss));
    start_backward<<<BLOCKS, THREADS>>>(net.slopes[net.layers % 2], net.loss,
                                        net.activations + net.layers * net.size, net.activations, net.size);
    for (int layer = net.layers - 1; layer >= 0; layer--)
        backward(net, layer);
    check(cudaMemcpy(&loss, net.loss, sizeof loss, cudaMemcpyDeviceToHost));
    bench_check(sherd_step(net.engine));
    return loss;
}

/* Reading any weight waits for the whole update. */
static double now_with_update_done(const mlp &net)
{
    float weight;
    bench_check(sherd_read(net.engine, 0, "weights", 0, 1, SHERD_F32, &weight));
    return MPI_Wtime();
}

static void make_engine(mlp &net, char **settings)
{
    sherd_config *config;
    bench_check(sherd_config_create(&config));
    bench_check(sherd_config_read_string(
        config,
        "sherd: {device: 'cuda'}, bf16: {enabled: true}, gradient_clipping: 0,"
        "optimizer: {type: 'AdamW', params: {lr: 1e-5, weight_decay: 0.1}},"
        "zero_optimization: {stage: 3, offload_optimizer: {device: 'cpu'}, offload_param: {device: 'cpu'}}"));
    bench_apply_settings(config, settings);
    bench_check(sherd_create(MPI_COMM_WORLD, config, &net.engine));
    sherd_config_free(config);
    bench_check(sherd_set_gpu(net.engine, 0));

    int64_t count = (int64_t)net.width * net.width;
    float *weights = bench_array(count, 0), bound = sqrtf(6 / (float)net.width);
    bench_add_units(net.engine, net.layers, 1, count);
    for (int layer = 0; layer < net.layers; layer++) {
        for (int64_t i = 0; i < count; i++)
            weights[i] = bound * noise(layer * count + i);
        bench_check(sherd_write(net.engine, layer, "weights", 0, count, SHERD_F32, weights));
    }
    free(weights);
}

int main(int argc, char **argv)
{
    int provided, rank;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc < 5 || atoi(argv[1]) < 1 || atoi(argv[2]) < 1 || atoi(argv[3]) < 1 || atoi(argv[4]) < 1)
        bench_check(
            sherd_set_error(SHERD_ERR_ARGUMENT, "usage: gpu_mlp LAYERS WIDTH SAMPLES STEPS [KEY=VALUE]..."));
    mlp net = {.layers = atoi(argv[1]), .width = atoi(argv[2]), .samples = atoi(argv[3])};
    int steps = atoi(argv[4]);
    net.size = (int64_t)net.width * net.samples;
    make_engine(net, argv + 5);
    check(cublasCreate(&net.blas));
    check(cudaMalloc(&net.activations, (net.layers + 1) * net.size * sizeof(bf16)));
    for (bf16 *&slopes : net.slopes)
        check(cudaMalloc(&slopes, net.size * sizeof(bf16)));
    check(cudaMalloc(&net.loss, sizeof(float)));
    make_inputs<<<BLOCKS, THREADS>>>(net.activations, net.size);

    float first_loss = step(net), last_loss = 0;
    for (int i = 1; i < WARM_UP_STEPS; i++)
        step(net);
    double started = now_with_update_done(net);
    for (int i = 0; i < steps; i++)
        last_loss = step(net);
    double seconds = (now_with_update_done(net) - started) / steps;
    if (rank == 0)
        printf("Sherd: %.1f ms a step; loss %.4f, then %.4f\n", 1e3 * seconds, first_loss, last_loss);
    bench_check(sherd_free(net.engine));
    MPI_Finalize();
    return 0;
}
