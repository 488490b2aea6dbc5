/* Times a network's training step, or sherd_net_predict_alone; net.py runs both beside PyTorch.
   Usage: net train|predict CONFIG FOLDER CALLS SAMPLES CHANNELS [GRID]... */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common.h"
#include "sherd_models.h"

enum { FIRST_SIZE = 5, MOST_SIZES = 5 };

/* net_peer.py makes the same numbers, so that the results can be compared. */
static float *make_array(int ndim, const int64_t *shape, int64_t seed)
{
    int64_t count = 1;
    for (int i = 0; i < ndim; i++)
        count *= shape[i];
    float *values = bench_array(count, 0);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)((i + seed) * (i + 7) % 1021) / 512 - 1;
    return values;
}

/* Reading any weight waits for an update that runs behind the caller. */
static double now_with_update_done(sherd_net *net)
{
    sherd_engine *engine;
    float weight;
    bench_check(sherd_net_engine(net, &engine));
    bench_check(sherd_read(engine, 0, "weights", 0, 1, SHERD_F32, &weight));
    return MPI_Wtime();
}

int main(int argc, char **argv)
{
    int provided, rank, ndim = argc - FIRST_SIZE, output_ndim;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (ndim < 2 || ndim > MOST_SIZES) {
        fputs("usage: net train|predict CONFIG FOLDER CALLS SAMPLES CHANNELS [GRID]...\n", stderr);
        return 2;
    }
    bool trains = strcmp(argv[1], "train") == 0;
    int64_t calls = atoll(argv[4]), shape[MOST_SIZES], output_shape[MOST_SIZES];
    for (int i = 0; i < ndim; i++)
        shape[i] = atoll(argv[FIRST_SIZE + i]);

    sherd_config *config;
    sherd_net *net;
    bench_check(sherd_config_create(&config));
    bench_check(sherd_config_read_string(config, argv[2]));
    bench_check(sherd_net_create_on(MPI_COMM_WORLD, config, argv[3], &net));
    bench_check(sherd_net_commit(net, ndim, shape));
    bench_check(sherd_net_output_shape(net, ndim, shape, &output_ndim, output_shape));
    bench_check(trains ? 0 : sherd_net_snapshot(net));
    float *inputs = make_array(ndim, shape, 0), *outputs = make_array(output_ndim, output_shape, 100);
    double started = 0, loss = 0;
    for (int64_t call = -calls / 4 - 1; call < calls; call++) {
        if (call == 0)
            started = now_with_update_done(net);
        bench_check(trains ? sherd_net_train(net, ndim, shape, SHERD_F32, inputs, outputs, NULL, &loss)
                           : sherd_net_predict_alone(net, ndim, shape, SHERD_F32, inputs, outputs));
    }
    double seconds = (now_with_update_done(net) - started) / (double)calls;
    if (rank == 0)
        printf("%.10f seconds a call; result %.7f\n", seconds, trains ? loss : outputs[0]);
    sherd_net_free(net);
    sherd_config_free(config);
    free(inputs);
    free(outputs);
    MPI_Finalize();
    return 0;
}
