/* Arrays on the GPU give what the same arrays give in host memory. The emulator faults if the host touches
   one, and gives a wrong result if the network does not follow the caller's stream. */
#include <math.h>

#include "test/emulator/emulator.h"
#include "test/net/support.h"

enum { SAMPLES = 3, SIZE = 2 * 6, COUNT = SAMPLES * SIZE, BYTES = COUNT * sizeof(double) };
enum { X, TARGETS, WEIGHTS, SLOPES, Y, DX, ARRAYS };

#define ON_GPU "sherd: {device: 'cuda'},"

static const int64_t shape[] = {SAMPLES, 2, 6};

static void fill_arrays(double arrays[ARRAYS][COUNT])
{
    uint64_t state = 3;
    for (int i = 0; i < ARRAYS; i++)
        fill_randomly(&state, COUNT, arrays[i]);
    for (int i = 0; i < COUNT; i++) {
        arrays[WEIGHTS][i] = fmax(arrays[WEIGHTS][i], 0);
        arrays[TARGETS][i] = arrays[WEIGHTS][i] == 0 ? NAN : 3 * arrays[TARGETS][i];
    }
}

/* Bit i of `placement` puts array i on the GPU. Returns the loss. */
static double use_network(unsigned placement, double arrays[ARRAYS][COUNT])
{
    struct job job = job_in(SHERD_F64, 1);
    sherd_net *net = make_net(&job,
                              describe(2, 1,
                                       "{'name': 'c', 'type': 'conv', 'out_channels': 2, 'kernel_size': 3, "
                                       "'padding': 1}, {'type': 'tanh'}")
                                  .text,
                              ON_GPU, 3, shape);
    struct sherd_processor *caller = open_caller(engine_of(net));
    void *at[ARRAYS];
    double loss;
    fill_arrays(arrays);
    for (int i = 0; i < ARRAYS; i++)
        at[i] = placement >> i & 1 ? put_on_gpu(caller, arrays[i], BYTES) : arrays[i];
    REQUIRE_OK(sherd_net_fit_scales(net, 3, shape, SHERD_F64, at[X], at[TARGETS]));
    REQUIRE_OK(sherd_net_train(net, 3, shape, SHERD_F64, at[X], at[TARGETS], at[WEIGHTS], &loss));
    int64_t waits = emulator_waits();
    REQUIRE_OK(sherd_net_predict(net, 3, shape, SHERD_F64, at[X], at[Y]));
    REQUIRE_OK(sherd_net_backward(net, 3, shape, SHERD_F64, at[X], at[SLOPES], at[DX]));
    CHECK(placement != (1 << ARRAYS) - 1 || emulator_waits() == waits);
    for (int i = 0; i < ARRAYS; i++)
        if (placement >> i & 1)
            take_from_gpu(caller, arrays[i], at[i], BYTES);
    sherd_net_free(net);
    close_caller(caller);
    return loss;
}

static void each_array_may_lie_on_either_side(void)
{
    static const unsigned placements[] = {(1 << ARRAYS) - 1, 1 << X | 1 << WEIGHTS | 1 << DX,
                                          1 << TARGETS | 1 << SLOPES | 1 << Y};
    double expected[ARRAYS][COUNT], arrays[ARRAYS][COUNT], loss = use_network(0, expected);
    for (int i = 0; i < COUNT_OF(placements); i++) {
        test_context("placement %u", placements[i]);
        CHECK_NEAR(use_network(placements[i], arrays), loss, 1e-14);
        check_all_near(arrays[Y], expected[Y], COUNT, 1e-13);
        check_all_near(arrays[DX], expected[DX], COUNT, 1e-13);
    }
}

static void the_mlp_takes_them_too(void)
{
    static const char *const configs[] = {ON_GPU, "sherd: {device: 'cuda', mlp: {loss: 'cross_entropy'}}",
                                          "sherd: {device: 'cuda', mlp: {trainers_per_node: 1}}"};
    struct job job = job_on(1);
    double arrays[ARRAYS][COUNT], losses[2];
    for (int i = 0; i < COUNT_OF(configs); i++) {
        sherd_mlp *model;
        sherd_engine *engine;
        sherd_config *config = net_config(&job, configs[i]);
        REQUIRE_OK(sherd_mlp_create(job.comm, config, 3, (int64_t[]){SIZE, 8, SIZE}, &model));
        sherd_config_free(config);
        REQUIRE_OK(sherd_mlp_engine(model, &engine));
        struct sherd_processor *caller = open_caller(engine);
        fill_arrays(arrays);
        void *x = put_on_gpu(caller, arrays[X], BYTES), *y = put_on_gpu(caller, arrays[WEIGHTS], BYTES);
        if (i < 2) {
            REQUIRE_OK(sherd_mlp_evaluate(model, SAMPLES, SHERD_F64, arrays[X], arrays[WEIGHTS], &losses[0]));
            REQUIRE_OK(sherd_mlp_train(model, SAMPLES, SHERD_F64, x, y, &losses[1]));
            CHECK_EQUAL(losses[1], losses[0]);
            REQUIRE_OK(sherd_mlp_predict(model, SAMPLES, SHERD_F64, arrays[X], arrays[DX]));
        }
        CHECK_FAILS(sherd_mlp_predict(model, SAMPLES, SHERD_F64, x, y), i < 2 ? 0 : SHERD_ERR_UNSUPPORTED,
                    i < 2 ? "" : "pooled in host memory");
        take_from_gpu(caller, arrays[X], x, BYTES);
        take_from_gpu(caller, arrays[Y], y, BYTES);
        check_all_near(arrays[Y], arrays[DX], i < 2 ? COUNT : 0, 0);
        CHECK_OK(sherd_mlp_free(model));
        close_caller(caller);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(each_array_may_lie_on_either_side), TEST_CASE(the_mlp_takes_them_too), {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "1", .cases = cases});
}
