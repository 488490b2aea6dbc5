/* Times the built-in MLP's training step; mlp.py runs it beside PyTorch.
   Usage: mlp CONFIG SAMPLES STEPS WIDTH... */
#include <stdio.h>
#include <stdlib.h>

#include "bench/common.h"
#include "sherd_models.h"

enum { FIRST_WIDTH = 4, WARM_UP_STEPS = 3 };

/* Reading any weight waits for an update that runs behind the caller. */
static double now_with_update_done(sherd_mlp *model)
{
    sherd_engine *engine;
    float weight;
    bench_check(sherd_mlp_engine(model, &engine));
    bench_check(engine ? sherd_read(engine, 0, "weights", 0, 1, SHERD_F32, &weight) : 0);
    return MPI_Wtime();
}

static float *make_noise(int64_t count)
{
    float *values = bench_array(count, 0);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(2 * drand48() - 1);
    return values;
}

int main(int argc, char **argv)
{
    int provided, rank, count = argc - FIRST_WIDTH;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int64_t widths[256];
    if (count < 2 || count > 256) {
        fputs("usage: mlp CONFIG SAMPLES STEPS WIDTH...\n", stderr);
        return 2;
    }
    int64_t samples = atoll(argv[2]), steps = atoll(argv[3]);
    for (int i = 0; i < count; i++)
        widths[i] = atoll(argv[FIRST_WIDTH + i]);

    sherd_config *config;
    sherd_mlp *model;
    bench_check(sherd_config_create(&config));
    bench_check(sherd_config_read_string(config, argv[1]));
    bench_check(sherd_mlp_create(MPI_COMM_WORLD, config, count, widths, &model));
    srand48(rank);
    float *inputs = make_noise(samples * widths[0]), *targets = make_noise(samples * widths[count - 1]);
    double started = 0, loss = 0;
    for (int64_t step = -WARM_UP_STEPS; step < steps; step++) {
        if (step == 0)
            started = now_with_update_done(model);
        bench_check(sherd_mlp_train(model, samples, SHERD_F32, inputs, targets, &loss));
    }
    double seconds = (now_with_update_done(model) - started) / (double)steps;
    if (rank == 0)
        printf("%.9f seconds a step; loss %.4f\n", seconds, loss);
    bench_check(sherd_mlp_free(model));
    sherd_config_free(config);
    free(inputs);
    free(targets);
    MPI_Finalize();
    return 0;
}
