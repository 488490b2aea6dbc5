/* An inverse problem. A substance diffuses along a ring and is absorbed at an unknown rate k(x) between 0
   and 1. From the final concentration alone, this recovers k. The grid is split over the ranks, and so is k:
   a local tensor in fp64, kept with its optimizer state in files under the folder that is given. Build with:
   mpicc inverse.c $(pkg-config --cflags --libs sherd) -lm */
#include <math.h>
#include <sherd.h>
#include <stdio.h>

enum { CELLS = 3001, TIME_STEPS = 20, ITERATIONS = 300 };
static const double diffusion = 0.02, dt = 1.0 / TIME_STEPS;

static int rank, ranks, count;
static double u[TIME_STEPS + 1][CELLS + 2], observed[CELLS + 2]; /* this rank's cells are 1 to count */

static void check(int status)
{
    if (status) {
        fprintf(stderr, "%s\n", sherd_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* One time step. Its matrix is symmetric, so it is also a step of the adjoint. */
static void advance(const double *k, double *from, double *to)
{
    int left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    MPI_Sendrecv(&from[count], 1, MPI_DOUBLE, right, 0, &from[0], 1, MPI_DOUBLE, left, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Sendrecv(&from[1], 1, MPI_DOUBLE, left, 0, &from[count + 1], 1, MPI_DOUBLE, right, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 1; i <= count; i++)
        to[i] = from[i] + diffusion * (from[i - 1] - 2 * from[i] + from[i + 1]) - dt * k[i - 1] * from[i];
}

static void solve(const double *k)
{
    for (int i = 1; i <= count; i++)
        u[0][i] = 1;
    for (int step = 0; step < TIME_STEPS; step++)
        advance(k, u[step], u[step + 1]);
}

/* Of half the squared misfit, by this rank's part of k. */
static void add_gradient(const double *k, double *gradient)
{
    static double adjoint[2][CELLS + 2];
    solve(k);
    for (int i = 1; i <= count; i++)
        adjoint[TIME_STEPS % 2][i] = u[TIME_STEPS][i] - observed[i];
    for (int step = TIME_STEPS; step > 0; step--) {
        for (int i = 1; i <= count; i++)
            gradient[i - 1] -= dt * u[step - 1][i] * adjoint[step % 2][i];
        advance(k, adjoint[step % 2], adjoint[(step - 1) % 2]);
    }
}

static sherd_engine *make_engine(const char *folder, int64_t first)
{
    sherd_config *config;
    sherd_engine *engine;
    check(sherd_config_create(&config));
    check(sherd_config_read_string(
        config, "sherd: {fp64: true},"
                "optimizer: {type: 'SGD', params: {lr: 1, momentum: 0.8}},"
                "zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0,"
                "    offload_optimizer: {device: 'nvme'}, offload_param: {device: 'nvme'}}"));
    check(sherd_config_set(config, "zero_optimization.offload_optimizer.nvme_path", folder));
    check(sherd_create(MPI_COMM_WORLD, config, &engine));
    sherd_config_free(config);
    check(sherd_add_unit(engine, "medium", NULL));
    check(sherd_add_local_tensor(engine, 0, "k", SHERD_F64, 1, (int64_t[]){CELLS}, first, count, 0, NULL));
    check(sherd_set_bounds(engine, 0, 0, 1));
    check(sherd_commit(engine));
    return engine;
}

int main(int argc, char **argv)
{
    static double truth[CELLS], found[CELLS];
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int first = CELLS * rank / ranks;
    count = CELLS * (rank + 1) / ranks - first;
    for (int i = 0; i < count; i++)
        truth[i] = fmin(fmax(1.5 * sin(40.0 * (first + i) / CELLS), 0), 1); /* it touches both bounds */
    solve(truth);
    for (int i = 1; i <= count; i++)
        observed[i] = u[TIME_STEPS][i];

    sherd_engine *engine = make_engine(argc > 1 ? argv[1] : ".", first);
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        const void *k;
        void *gradient;
        check(sherd_acquire(engine, 0, SHERD_BACKWARD));
        check(sherd_weights(engine, 0, SHERD_F64, &k));
        check(sherd_gradient(engine, 0, SHERD_F64, &gradient));
        add_gradient(k, gradient);
        check(sherd_release(engine, 0));
        check(sherd_step(engine));
    }

    double error = 0;
    check(sherd_read(engine, 0, "weights", first, count, SHERD_F64, found));
    for (int i = 0; i < count; i++)
        error += pow(found[i] - truth[i], 2) / CELLS;
    check(sherd_sum(engine, &error, 1, &error));
    if (rank == 0)
        printf("root mean square error of k: %.1e\n", sqrt(error));
    check(sherd_free(engine));
    MPI_Finalize();
    return !(sqrt(error) < 1e-6);
}
