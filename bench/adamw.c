/* One core's AdamW, as the whole of sherd_step with clipping, beside the memory traffic that any AdamW must
   cause: a loop that reads four arrays and writes three. Then the same step in other precisions, and with
   gradients whose squares would be subnormal. Usage: adamw [parameters [KEY=VALUE]...] */
#include <stdio.h>
#include <stdlib.h>

#include "bench/common.h"

enum { ROUNDS = 15, DEFAULT_COUNT = 64 << 20 };

/* Elements between the arrays' starts, so that they use different cache sets; the plain loop is fastest so.
 */
enum { STAGGER = 17680 };

#if defined(__x86_64__) && defined(__GNUC__)
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static void
plain_loop(float *weights, const float *gradient, float *m, float *v, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        weights[i] += gradient[i];
        m[i] += gradient[i];
        v[i] += gradient[i];
    }
}

struct variant {
    const char *name, *config;
    float gradient_size;
};

static const struct variant variants[] = {
    {"AdamW", "", 1e-3F},
    {"with vanishing gradients", "", 1e-21F},
    {"in bf16", "bf16: {enabled: true}", 1e-3F},
    {"in fp16", "fp16: {enabled: true, loss_scale: 1}", 1e-3F},
    {"with bf16 state",
     "bf16: {enabled: true, bf16_master_weights_and_grads: true, bf16_optimizer_states: true}", 1e-3F}};

static sherd_engine *create(const struct variant *variant, int64_t count, char **settings)
{
    sherd_config *config;
    sherd_engine *engine;
    bench_check(sherd_config_create(&config));
    bench_check(sherd_config_read_string(
        config, "optimizer: {type: 'AdamW', params: {weight_decay: 0.1}}, sherd: {threads: 1}"));
    bench_check(*variant->config ? sherd_config_read_string(config, variant->config) : 0);
    bench_apply_settings(config, settings);
    bench_check(sherd_create(MPI_COMM_SELF, config, &engine));
    sherd_config_free(config);
    bench_add_units(engine, 1, 1, count);
    return engine;
}

static double time_step(sherd_engine *engine, const float *gradient)
{
    bench_check(sherd_acquire(engine, 0, SHERD_BACKWARD));
    bench_check(sherd_add_gradient(engine, 0, SHERD_F32, gradient));
    bench_check(sherd_release(engine, 0));
    bench_check(sherd_reduce(engine));
    double started = MPI_Wtime();
    bench_check(sherd_step(engine));
    return MPI_Wtime() - started;
}

static void measure(const struct variant *variant, int64_t count, char **settings, float *const arrays[4])
{
    sherd_engine *engine = create(variant, count, settings);
    float *gradient = bench_array(count, 0);
    for (int64_t i = 0; i < count; i++)
        gradient[i] = variant->gradient_size * (float)(i % 251 - 125);

    double ours[ROUNDS], limit[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        ours[round] = time_step(engine, gradient);
        double started = MPI_Wtime();
        plain_loop(arrays[0], arrays[1] + STAGGER, arrays[2] + 2L * STAGGER, arrays[3] + 3L * STAGGER, count);
        limit[round] = MPI_Wtime() - started;
    }
    double our_rate = 1e-6 * (double)count / bench_median(ours, ROUNDS);
    double limit_rate = 1e-6 * (double)count / bench_median(limit, ROUNDS);
    printf("%s %.0f M parameters/s, plain loop %.0f M/s: %.0f%%\n", variant->name, our_rate, limit_rate,
           100 * our_rate / limit_rate);
    free(gradient);
    bench_check(sherd_free(engine));
}

int main(int argc, char **argv)
{
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    int64_t count = argc > 1 ? strtoll(argv[1], NULL, 10) : DEFAULT_COUNT;
    float *arrays[4];
    for (int i = 0; i < 4; i++)
        arrays[i] = bench_array(count + 3L * STAGGER, 1);
    for (size_t i = 0; i < sizeof variants / sizeof *variants; i++)
        measure(&variants[i], count, argv + (argc > 1 ? 2 : 1), arrays);
    for (int i = 0; i < 4; i++)
        free(arrays[i]);
    MPI_Finalize();
    return 0;
}
