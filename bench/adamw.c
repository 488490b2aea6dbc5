/* One core's AdamW, as the whole of sherd_step with clipping, beside the memory traffic that any AdamW must
   cause: a loop that reads four arrays and writes three. Usage: adamw [parameters] */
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

int main(int argc, char **argv)
{
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    int64_t count = argc > 1 ? strtoll(argv[1], NULL, 10) : DEFAULT_COUNT;
    sherd_engine *engine = bench_engine(
        MPI_COMM_SELF, "{optimizer: {type: \"AdamW\", params: {weight_decay: 0.1}}, sherd: {threads: 1}}",
        count);
    float *arrays[4];
    for (int i = 0; i < 4; i++)
        arrays[i] = bench_array(count + 3L * STAGGER, 1);

    double ours[ROUNDS], limit[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        bench_fill_gradient(engine, count);
        bench_check(sherd_release(engine, 0));
        bench_check(sherd_reduce(engine));
        double started = MPI_Wtime();
        bench_check(sherd_step(engine));
        ours[round] = MPI_Wtime() - started;

        started = MPI_Wtime();
        plain_loop(arrays[0], arrays[1] + STAGGER, arrays[2] + 2L * STAGGER, arrays[3] + 3L * STAGGER, count);
        limit[round] = MPI_Wtime() - started;
    }
    double our_rate = 1e-6 * (double)count / bench_median(ours, ROUNDS);
    double limit_rate = 1e-6 * (double)count / bench_median(limit, ROUNDS);
    printf("AdamW %.0f M parameters/s, plain loop %.0f M/s: %.0f%%\n", our_rate, limit_rate,
           100 * our_rate / limit_rate);

    for (int i = 0; i < 4; i++)
        free(arrays[i]);
    bench_check(sherd_free(engine));
    MPI_Finalize();
    return 0;
}
