/* The smallest program with its own gradients: fits a million weights to a known target.
   Build with: mpicc fit.c $(pkg-config --cflags --libs sherd) */
#include <sherd.h>
#include <stdio.h>

enum { COUNT = 1000000, STEPS = 100 };

static void check(int status)
{
    if (status) {
        fprintf(stderr, "%s\n", sherd_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char **argv)
{
    int provided, unit, tensor;
    sherd_config *config;
    sherd_engine *engine;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    check(sherd_config_create(&config));
    check(sherd_config_set(config, "zero_optimization.stage", "3"));
    check(sherd_config_set(config, "optimizer.params.lr", "0.05"));
    check(sherd_create(MPI_COMM_WORLD, config, &engine));
    check(sherd_add_unit(engine, "field", &unit));
    check(sherd_add_tensor(engine, unit, "x", SHERD_F32, 1, (int64_t[]){COUNT}, 0, &tensor));
    check(sherd_commit(engine));

    double loss = 0;
    for (int step = 0; step < STEPS; step++) {
        const void *weights;
        void *gradient;
        check(sherd_acquire(engine, unit, SHERD_BACKWARD));
        check(sherd_weights(engine, tensor, SHERD_F32, &weights));
        check(sherd_gradient(engine, tensor, SHERD_F32, &gradient));
        loss = 0;
        for (int i = 0; i < COUNT; i++) {
            float error = ((const float *)weights)[i] - (float)i / COUNT;
            ((float *)gradient)[i] += error;
            loss += error * error / 2;
        }
        check(sherd_release(engine, unit));
        check(sherd_step(engine));
    }
    printf("mean loss %.2g\n", loss / COUNT);

    check(sherd_free(engine));
    sherd_config_free(config);
    MPI_Finalize();
    return loss / COUNT > 1e-4;
}
