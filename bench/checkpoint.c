/* Saves a model, and loads it into a new engine as a restarted job would. Prints one JSON line for
   bench/checkpoint.py. Usage: mpirun -np N checkpoint FOLDER UNITS PARAMETERS_PER_UNIT [KEY=VALUE]... */
#include <stdio.h>
#include <stdlib.h>

#include "bench/common.h"
#include "lib/checkpoint/slice_writer.h"

static double verified_at;

/* The linker puts this between a load's two passes. */
// NOLINTBEGIN(bugprone-reserved-identifier)
int __real_sherd_overwrite_slices(struct sherd_storage *storage, struct sherd_range units, int fields,
                                  sherd_slice_source source, void *context);

int __wrap_sherd_overwrite_slices(struct sherd_storage *storage, struct sherd_range units, int fields,
                                  sherd_slice_source source, void *context)
{
    verified_at = MPI_Wtime();
    return __real_sherd_overwrite_slices(storage, units, fields, source, context);
}
// NOLINTEND(bugprone-reserved-identifier)

static sherd_engine *create(int units, int64_t count, char **settings)
{
    sherd_config *config;
    sherd_engine *engine;
    bench_check(sherd_config_create(&config));
    bench_check(sherd_config_set(config, "zero_optimization.stage", "3"));
    bench_apply_settings(config, settings);
    bench_check(sherd_create(MPI_COMM_WORLD, config, &engine));
    sherd_config_free(config);
    bench_add_units(engine, units, 1, count);
    return engine;
}

/* A drive that compresses would find zeros too easy. */
static void fill_moments(sherd_engine *engine, int units)
{
    int64_t first, count;
    for (int tensor = 0; tensor < units; tensor++) {
        bench_check(sherd_owned_range(engine, tensor, &first, &count));
        float *values = bench_array(count, 0);
        bench_check(sherd_read(engine, tensor, "weights", first, count, SHERD_F32, values));
        bench_check(sherd_write(engine, tensor, "exp_avg", first, count, SHERD_F32, values));
        bench_check(sherd_write(engine, tensor, "exp_avg_sq", first, count, SHERD_F32, values));
        free(values);
    }
}

static double time_together(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Wtime();
}

int main(int argc, char **argv)
{
    int units;
    int64_t count;
    int rank = bench_start_on_drive(argc, argv, &units, &count);

    sherd_engine *engine = create(units, count, argv + 4);
    fill_moments(engine, units);
    double started = time_together();
    bench_check(sherd_save(engine, argv[1], NULL, 0));
    double save_seconds = MPI_Wtime() - started;
    bench_check(sherd_free(engine));

    engine = create(units, count, argv + 4);
    started = time_together();
    bench_check(sherd_load(engine, argv[1], NULL, 0));
    double verify_seconds = verified_at - started, read_seconds = MPI_Wtime() - verified_at;
    /* That pass also waited for the kernel to hand over the new engine's pages, and this one does not. */
    bench_check(sherd_load(engine, argv[1], NULL, 0));
    if (rank == 0)
        printf("{\"save\": %.4f, \"verify\": %.4f, \"read\": %.4f, \"reread\": %.4f}\n", save_seconds,
               verify_seconds, read_seconds, MPI_Wtime() - verified_at);
    bench_check(sherd_free(engine));
    MPI_Finalize();
    return 0;
}
