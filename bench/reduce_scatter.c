/* The engine's reduce-scatter, from the hand-in to the complete sum with its norm, beside MPI's own.
   Usage: mpirun -np N reduce_scatter [MiB] */
#include <stdio.h>
#include <stdlib.h>

#include "bench/common.h"

enum { ROUNDS = 21, DEFAULT_MIB = 64 };
enum { OURS, BLOCKING, NONBLOCKING, CONTENDERS };

static double start_together(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Wtime();
}

static double slowest_since(double started)
{
    double seconds = MPI_Wtime() - started;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

int main(int argc, char **argv)
{
    int provided, rank, ranks;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long mib = argc > 1 ? strtol(argv[1], NULL, 10) : DEFAULT_MIB;
    int slice = (int)((mib << 18) / ranks);
    int64_t count = (int64_t)slice * ranks;
    sherd_engine *engine = bench_engine(
        MPI_COMM_WORLD, "{zero_optimization: {stage: 2}, sherd: {threads: 1, shared_memory: false}}", count);
    float *whole = bench_array(count, 1), *sum = bench_array(slice, 0);

    double seconds[CONTENDERS][ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        bench_fill_gradient(engine, count);
        double started = start_together();
        bench_check(sherd_release(engine, 0));
        bench_check(sherd_reduce(engine));
        seconds[OURS][round] = slowest_since(started);
        bench_check(sherd_clear_gradients(engine));

        started = start_together();
        MPI_Reduce_scatter_block(whole, sum, slice, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        seconds[BLOCKING][round] = slowest_since(started);

        MPI_Request request;
        started = start_together();
        MPI_Ireduce_scatter_block(whole, sum, slice, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        seconds[NONBLOCKING][round] = slowest_since(started);
    }

    static const char *const names[] = {"Sherd", "MPI_Reduce_scatter_block", "MPI_Ireduce_scatter_block"};
    double ours = bench_median(seconds[OURS], ROUNDS);
    for (int i = 0; rank == 0 && i < CONTENDERS; i++) {
        double median = bench_median(seconds[i], ROUNDS);
        printf("%-26s %ld MiB on %d ranks: %7.2f ms, %5.2fx\n", names[i], mib, ranks, 1e3 * median,
               median / ours);
    }
    free(whole);
    free(sum);
    bench_check(sherd_free(engine));
    MPI_Finalize();
    return 0;
}
