/* One rank on a GPU beside the hardware's limits: AdamW, as the whole of sherd_step with clipping, against a
   copy on the GPU; offloaded gradients and weights against copies from and to pinned memory; and an offloaded
   AdamW against a plain loop. Usage: gpu [KEY=VALUE]... */
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/common.h"

enum { UNITS = 32, UNIT_SIZE = 16 << 20, ROUNDS = 15, COPY_BYTES = 1 << 30 };

#define PARAMETERS ((double)UNITS * UNIT_SIZE)

static char **settings;
static void *noise; /* a unit's gradient in either type */

static void check_cuda(cudaError_t code)
{
    bench_check(code == cudaSuccess ? 0 : sherd_set_error(SHERD_ERR_DEVICE, cudaGetErrorString(code)));
}

static double now_with_gpu_idle(void)
{
    check_cuda(cudaDeviceSynchronize());
    return MPI_Wtime();
}

static double copy_rate(void *to, const void *from)
{
    double seconds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double started = now_with_gpu_idle();
        for (int i = 0; i < 4; i++)
            check_cuda(cudaMemcpyAsync(to, from, COPY_BYTES, cudaMemcpyDefault, NULL));
        seconds[round] = (now_with_gpu_idle() - started) / 4;
    }
    return COPY_BYTES / bench_median(seconds, ROUNDS);
}

static void report(const char *what, double bytes_per_parameter, double *seconds, double limit)
{
    double median = bench_median(seconds, ROUNDS), rate = bytes_per_parameter * PARAMETERS / median;
    printf("%-26s %7.2f ms (%.2f to %.2f), %6.1f GB/s of %6.1f: %.0f%%\n", what, 1e3 * median,
           1e3 * seconds[0], 1e3 * seconds[ROUNDS - 1], 1e-9 * rate, 1e-9 * limit, 100 * rate / limit);
}

static sherd_engine *make_engine(const char *text)
{
    sherd_config *config;
    sherd_engine *engine;
    bench_check(sherd_config_create(&config));
    bench_check(sherd_config_read_string(
        config, "sherd: {device: 'cuda'}, optimizer: {params: {weight_decay: 0.1}}"));
    bench_check(sherd_config_read_string(config, text));
    bench_apply_settings(config, settings);
    bench_check(sherd_create(MPI_COMM_SELF, config, &engine));
    sherd_config_free(config);
    bench_check(sherd_set_gpu(engine, 0));
    bench_add_units(engine, UNITS, 1, UNIT_SIZE);
    return engine;
}

static void backward(sherd_engine *engine, int type, size_t size)
{
    for (int unit = UNITS - 1; unit >= 0; unit--) {
        void *gradient;
        bench_check(sherd_acquire(engine, unit, SHERD_BACKWARD | SHERD_OVERWRITE));
        bench_check(sherd_gradient(engine, unit, type, &gradient));
        check_cuda(cudaMemcpyAsync(gradient, noise, UNIT_SIZE * size, cudaMemcpyDefault, NULL));
        bench_check(sherd_release(engine, unit));
    }
    bench_check(sherd_reduce(engine));
}

static void forward(sherd_engine *engine)
{
    for (int unit = 0; unit < UNITS; unit++) {
        bench_check(sherd_acquire(engine, unit, SHERD_FORWARD));
        bench_check(sherd_release(engine, unit));
    }
}

/* The update reads four fp32 arrays and writes three, and any 16-bit weights. */
static void time_adamw(bool half, double limit)
{
    double seconds[ROUNDS], updates;
    sherd_engine *engine = make_engine(half ? "bf16: {enabled: true}" : "{}");
    for (int round = 0; round < ROUNDS; round++) {
        backward(engine, SHERD_WORKING, half ? 2 : 4);
        double started = now_with_gpu_idle();
        bench_check(sherd_step(engine));
        seconds[round] = now_with_gpu_idle() - started;
    }
    bench_check(sherd_stat(engine, "updates", &updates));
    bench_check(updates == ROUNDS ? 0 : sherd_set_error(SHERD_ERR_NONFINITE, "an update was skipped"));
    report(half ? "AdamW, bf16" : "AdamW, fp32", half ? 30 : 28, seconds, limit);
    bench_check(sherd_free(engine));
}

static void time_gradients(double limit)
{
    double seconds[ROUNDS];
    sherd_engine *engine = make_engine(
        "bf16: {enabled: true}, zero_optimization: {stage: 2, offload_optimizer: {device: 'cpu'}}");
    for (int round = 0; round < ROUNDS; round++) {
        double started = now_with_gpu_idle();
        backward(engine, SHERD_WORKING, 2);
        seconds[round] = now_with_gpu_idle() - started;
        bench_check(sherd_clear_gradients(engine));
    }
    report("fp32 sums to the host", 4, seconds, limit);
    bench_check(sherd_free(engine));
}

static void time_weights(double limit)
{
    double seconds[ROUNDS];
    sherd_engine *engine =
        make_engine("bf16: {enabled: true}, zero_optimization: {stage: 3, offload_param: {device: 'cpu'}}");
    for (int round = 0; round < ROUNDS; round++) {
        double started = now_with_gpu_idle();
        forward(engine);
        seconds[round] = now_with_gpu_idle() - started;
        bench_check(sherd_step(engine));
    }
    report("bf16 weights to the GPU", 2, seconds, limit);
    bench_check(sherd_free(engine));
}

/* The memory traffic that any AdamW on the host must cause, on as many threads as there are cores. */
static double host_rate(void)
{
    const int64_t count = (int64_t)UNITS * UNIT_SIZE, stagger = 17680; /* for different cache sets */
    float *all = bench_array(4 * (count + stagger), 1);
    float *weights = all, *sums = weights + count + stagger, *m = sums + count + stagger,
          *v = m + count + stagger;
    double seconds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double started = MPI_Wtime();
#pragma omp parallel for simd
        for (int64_t i = 0; i < count; i++) {
            weights[i] += sums[i];
            m[i] += sums[i];
            v[i] += sums[i];
        }
        seconds[round] = MPI_Wtime() - started;
    }
    free(all);
    return 28 * PARAMETERS / bench_median(seconds, ROUNDS);
}

static void time_host_adamw(double limit)
{
    double seconds[ROUNDS];
    sherd_engine *engine = make_engine("bf16: {enabled: true}, zero_optimization: {stage: 3, offload_param: "
                                       "{device: 'cpu'}, offload_optimizer: {device: 'cpu'}}");
    for (int round = 0; round < ROUNDS; round++) {
        float weight;
        backward(engine, SHERD_WORKING, 2);
        double started = now_with_gpu_idle();
        bench_check(sherd_step(engine));
        bench_check(sherd_read(engine, 0, "weights", 0, 1, SHERD_F32, &weight)); /* waits for the update */
        seconds[round] = now_with_gpu_idle() - started;
    }
    report("AdamW on the host, bf16", 30, seconds, limit);
    bench_check(sherd_free(engine));
}

int main(int argc, char **argv)
{
    int provided;
    void *other, *pinned;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    settings = argv + 1;
    check_cuda(cudaMalloc(&noise, COPY_BYTES));
    check_cuda(cudaMalloc(&other, COPY_BYTES));
    check_cuda(cudaMallocHost(&pinned, COPY_BYTES));
    for (uint32_t i = 0; i < COPY_BYTES / 2;
         i++) /* small numbers of both signs, as bf16 or in pairs as fp32 */
        ((uint16_t *)pinned)[i] = (uint16_t)(0x3800 | (i * 2654435761U >> 16 & 0x83ff));

    double to_gpu = copy_rate(noise, pinned), to_host = copy_rate(pinned, noise);
    double on_gpu = 2 * copy_rate(other, noise); /* read and written */
    time_adamw(false, on_gpu);
    time_adamw(true, on_gpu);
    time_gradients(to_host);
    time_weights(to_gpu);
    time_host_adamw(host_rate());
    MPI_Finalize();
    return 0;
}
