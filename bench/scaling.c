/* Whether ten times the parameters, tensors or units cost about ten times the time.
   Usage: mpirun -np N scaling [FOLDER] [KEY=VALUE]..., where a folder puts all state on NVMe. */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "bench/common.h"

enum { REPEATS = 5, FACTOR = 10, SIZES = 2 };

struct shape {
    int units, tensors_per_unit;
    int64_t count;
};

static void deferred_step(sherd_engine *engine, int units)
{
    bench_check(sherd_defer_reduction(engine, 1));
    bench_empty_step(engine, units);
    bench_check(sherd_defer_reduction(engine, 0));
}

static void gather_scope(sherd_engine *engine, int units)
{
    (void)units;
    bench_check(sherd_begin_gather(engine, SHERD_NO_EDITOR));
    bench_check(sherd_end_gather(engine));
}

static void editing_scope(sherd_engine *engine, int units)
{
    (void)units;
    bench_check(sherd_begin_gather(engine, 0));
    bench_check(sherd_end_gather(engine));
}

static void read_gradients(sherd_engine *engine, int units)
{
    (void)units;
    int tensors;
    double value;
    bench_check(sherd_tensor_count(engine, &tensors));
    for (int tensor = 0; tensor < tensors; tensor++)
        bench_check(sherd_read(engine, tensor, "gradient", 0, 1, SHERD_F64, &value));
    bench_check(sherd_clear_gradients(engine));
}

static const struct {
    const char *name;
    void (*run)(sherd_engine *engine, int units);
} tasks[] = {{"step", bench_empty_step},
             {"deferred step", deferred_step},
             {"gather scope", gather_scope},
             {"editing scope", editing_scope},
             {"gradient reads", read_gradients}};

static void print_growth(const char *name, double seconds[SIZES][REPEATS])
{
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double small = bench_median(seconds[0], REPEATS), large = bench_median(seconds[1], REPEATS);
    if (rank == 0)
        printf("  %-15s %9.3f -> %9.3f ms (%.1fx)\n", name, 1e3 * small, 1e3 * large, large / small);
}

/* The two sizes take turns, so that both meet the same machine. */
static void measure(const sherd_config *config, const struct shape shapes[SIZES])
{
    sherd_engine *engines[SIZES] = {0};
    double seconds[SIZES][REPEATS];
    for (int i = 0; i < REPEATS; i++)
        for (int size = 0; size < SIZES; size++) {
            bench_check(sherd_free(engines[size]));
            bench_check(sherd_create(MPI_COMM_WORLD, config, &engines[size]));
            double started = MPI_Wtime();
            bench_add_units(engines[size], shapes[size].units, shapes[size].tensors_per_unit,
                            shapes[size].count);
            seconds[size][i] = MPI_Wtime() - started;
        }
    print_growth("set-up", seconds);
    for (size_t task = 0; task < sizeof tasks / sizeof *tasks; task++) {
        for (int i = 0; i < REPEATS; i++)
            for (int size = 0; size < SIZES; size++) {
                double started = MPI_Wtime();
                tasks[task].run(engines[size], shapes[size].units);
                seconds[size][i] = MPI_Wtime() - started;
            }
        print_growth(tasks[task].name, seconds);
    }
    for (int size = 0; size < SIZES; size++)
        bench_check(sherd_free(engines[size]));
}

static void quiet(void *context, int level, const char *message)
{
    (void)context, (void)level, (void)message;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        struct shape shapes[SIZES];
    } trials[] = {
        {"parameters", {{10, 1, 1000000}, {10, 1, 1000000L * FACTOR}}},
        {"tensors", {{10, 500, 1000}, {10, 500 * FACTOR, 1000}}},
        {"units", {{2000, 1, 2048}, {2000 * FACTOR, 1, 2048}}},
    };
    int provided, rank;
    sherd_config *config;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    bench_check(sherd_config_create(&config));
    bench_check(sherd_config_set_log(config, quiet, NULL));
    bench_check(
        sherd_config_read_string(config, "zero_optimization: {stage: 3, param_persistence_threshold: 0}"));
    bool has_folder = argc > 1 && !strchr(argv[1], '=');
    if (has_folder)
        bench_offload_everything(config, argv[1]);
    bench_apply_settings(config, argv + 1 + has_folder);

    for (size_t i = 0; i < sizeof trials / sizeof *trials; i++) {
        if (rank == 0)
            printf("%dx the %s\n", FACTOR, trials[i].name);
        measure(config, trials[i].shapes);
    }
    sherd_config_free(config);
    MPI_Finalize();
    return 0;
}
