/* How much of stage 3's communication hides behind computing that takes as long. The computing is a fixed
   amount of arithmetic, so whatever the engine and the network take from the core counts against them.
   Usage: overlap [calls|thread|neither], under the launcher; bench/overlap.sh gives it a slow network. */
#include <stdio.h>
#include <string.h>

#include "bench/common.h"

enum { UNITS = 24, COUNT = 1 << 20, ROUNDS = 5, SLICE = 1 << 18, CALIBRATION_SLICES = 500 };

/* About a millisecond. */
static void compute_slice(void)
{
    static volatile double sink = 1;
    double x = sink;
    for (int i = 0; i < SLICE; i++)
        x = x * 0.999999 + 1e-6;
    sink = x;
}

static void compute(sherd_engine *polled, int slices)
{
    for (int i = 0; i < slices; i++) {
        compute_slice();
        if (polled)
            bench_check(sherd_progress(polled));
    }
}

static double slowest_since(double started)
{
    double seconds = MPI_Wtime() - started;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static double time_computing(int slices)
{
    double started = MPI_Wtime();
    compute(NULL, slices);
    return slowest_since(started);
}

/* A unit's backward pass takes twice as long as its forward pass. */
static double time_step(sherd_engine *engine, int slices, int polls)
{
    double started = MPI_Wtime();
    for (int i = 0; i < 2 * UNITS; i++) {
        int unit = i < UNITS ? i : 2 * UNITS - 1 - i;
        bench_check(
            sherd_acquire(engine, unit, i < UNITS ? SHERD_FORWARD : SHERD_BACKWARD | SHERD_OVERWRITE));
        compute(polls ? engine : NULL, i < UNITS ? slices : 2 * slices);
        bench_check(sherd_release(engine, unit));
    }
    bench_check(sherd_step(engine));
    return slowest_since(started);
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "calls";
    int provided, rank, threaded = strcmp(mode, "thread") == 0, polls = strcmp(mode, "calls") == 0;
    MPI_Init_thread(&argc, &argv, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sherd_config *config;
    sherd_engine *engine;
    bench_check(sherd_config_create(&config));
    bench_check(sherd_config_read_string(
        config, "{zero_optimization: {stage: 3}, sherd: {threads: 1, ranks_per_node: 1}}"));
    bench_check(sherd_config_set(config, "sherd.progress_thread", threaded ? "true" : "false"));
    bench_check(sherd_create(MPI_COMM_WORLD, config, &engine));
    sherd_config_free(config);
    bench_add_units(engine, UNITS, 1, COUNT);

    time_step(engine, 0, 0);
    int slices = (int)(time_step(engine, 0, 0) / (3 * UNITS) / time_computing(CALIBRATION_SLICES) *
                           CALIBRATION_SLICES +
                       0.5);
    double talking[ROUNDS], computing[ROUNDS], both[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        talking[round] = time_step(engine, 0, 0);
        computing[round] = time_computing(3 * UNITS * slices);
        both[round] = time_step(engine, slices, polls);
    }
    double talk = bench_median(talking, ROUNDS), work = bench_median(computing, ROUNDS),
           step = bench_median(both, ROUNDS);
    if (rank == 0)
        printf("%-8s communication %.3f s, computing %.3f s, both %.3f s: %.0f%% hidden\n", mode, talk, work,
               step, 100 * (talk + work - step) / talk);
    bench_check(sherd_free(engine));
    MPI_Finalize();
    return 0;
}
