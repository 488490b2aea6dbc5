/* Whether ten times the parameters, tensors or units cost about ten times the time, in set-up and in a step.
   Usage: mpirun -np N scaling [FOLDER], where a folder puts all state on NVMe. */
#include <stdio.h>

#include "bench/common.h"

enum { STEPS = 7, FACTOR = 10 };

struct shape {
    int units, tensors_per_unit;
    int64_t count;
};

struct cost {
    double set_up, step;
};

static struct cost measure(const sherd_config *config, struct shape shape)
{
    sherd_engine *engine;
    double seconds[STEPS];
    bench_check(sherd_create(MPI_COMM_WORLD, config, &engine));
    double started = MPI_Wtime();
    bench_add_units(engine, shape.units, shape.tensors_per_unit, shape.count);
    double set_up = MPI_Wtime() - started;
    for (int i = 0; i < STEPS; i++) {
        started = MPI_Wtime();
        bench_empty_step(engine, shape.units);
        seconds[i] = MPI_Wtime() - started;
    }
    bench_check(sherd_free(engine));
    return (struct cost){set_up, bench_median(seconds, STEPS)};
}

static void quiet(void *context, int level, const char *message)
{
    (void)context, (void)level, (void)message;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        struct shape small, large;
    } trials[] = {
        {"parameters", {10, 1, 4000000}, {10, 1, 4000000L * FACTOR}},
        {"tensors", {10, 500, 1000}, {10, 500 * FACTOR, 1000}},
        {"units", {500, 1, 10000}, {500 * FACTOR, 1, 10000}},
    };
    int provided, rank;
    sherd_config *config;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    bench_check(sherd_config_create(&config));
    bench_check(sherd_config_set_log(config, quiet, NULL));
    bench_check(
        sherd_config_read_string(config, "{zero_optimization: {stage: 3, param_persistence_threshold: 0}}"));
    if (argc > 1)
        bench_offload_everything(config, argv[1]);

    for (size_t i = 0; i < sizeof trials / sizeof *trials; i++) {
        struct cost small = measure(config, trials[i].small), large = measure(config, trials[i].large);
        if (rank == 0)
            printf("%dx the %-10s set-up %.3f -> %.3f s (%.1fx), step %.3f -> %.3f s (%.1fx)\n", FACTOR,
                   trials[i].name, small.set_up, large.set_up, large.set_up / small.set_up, small.step,
                   large.step, large.step / small.step);
    }
    sherd_config_free(config);
    MPI_Finalize();
    return 0;
}
