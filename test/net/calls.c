/* The calls around the passes: pooling, scales, files, accumulations, budgets and snapshots. */
#include <math.h>
#include <stdlib.h>

#include "test/net/support.h"

enum { RANKS = 3, MOST = 256 };

#define LAYERS(activation)                                                                                   \
    "{'name': 'a', 'type': 'conv', 'out_channels': 4, 'kernel_size': 3}, {'type': '" activation "'}, "       \
    "{'name': 'b', 'type': 'conv', 'out_channels': 1, 'kernel_size': 2}"
#define ADAM "optimizer: {type: 'Adam', params: {lr: 0.01}},"

/* Each rank has another grid and another number of samples. */
struct batch {
    int64_t shape[3], inputs, outputs;
    double x[MOST], y[MOST], w[MOST];
};

static struct batch batch_of(int rank)
{
    struct batch batch = {.shape = {3 - rank, 2, 8 + 3 * rank}};
    uint64_t state = (uint64_t)rank;
    batch.inputs = count_elements(3, batch.shape);
    batch.outputs = batch.shape[0] * (batch.shape[2] - 3);
    fill_randomly(&state, MOST, batch.x);
    fill_randomly(&state, MOST, batch.y);
    for (int i = 0; i < MOST; i++)
        batch.w[i] = rank == 1 ? 1 : i % 3;
    return batch;
}

static sherd_net *make_small(const struct job *job, const char *extra)
{
    return make_net(job, describe(2, 1, LAYERS("tanh")).text, extra, 3, batch_of(job->rank).shape);
}

/* Rank 1 leaves its weights out, as they are 1. */
static double train(const struct job *job, sherd_net *net, int steps)
{
    struct batch batch = batch_of(job->rank);
    double loss = 0;
    for (int step = 0; step < steps; step++)
        REQUIRE_OK(sherd_net_train(net, 3, batch.shape, SHERD_F64, batch.x, batch.y,
                                   job->rank == 1 ? NULL : batch.w, &loss));
    return loss;
}

static void pooling_changes_no_result_on_different_grids(void)
{
    static const char *const layouts[] = {"", POOLED, "sherd: {net: {trainers_per_node: 2}}"};
    struct job job = job_in(SHERD_F64, RANKS);
    struct batch batch = batch_of(job.rank);
    double losses[3], slopes[3][MOST], outputs[3][MOST];
    float narrow[2][MOST];
    for (int i = 0; i < MOST; i++)
        narrow[0][i] = (float)batch.x[i];
    job.stage = 3;
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        sherd_net *net = make_small(&job, layouts[i]);
        CHECK_EQUAL(net_statistic(net, "trainers"), i ? i : RANKS);
        REQUIRE_OK(sherd_net_backward(net, 3, batch.shape, SHERD_F64, batch.x, batch.y,
                                      job.rank == 2 ? NULL : slopes[i]));
        REQUIRE_OK(sherd_net_step(net));
        losses[i] = train(&job, net, 2);
        REQUIRE_OK(job.rank == 1 ? sherd_net_predict(net, 3, batch.shape, SHERD_F32, narrow[0], narrow[1])
                                 : sherd_net_predict(net, 3, batch.shape, SHERD_F64, batch.x, outputs[i]));
        for (int j = 0; job.rank == 1 && j < batch.outputs; j++)
            outputs[i][j] = narrow[1][j];
        CHECK_NEAR(losses[i], losses[0], 1e-10 * losses[0]);
        check_all_near(slopes[i], slopes[0], job.rank == 2 ? 0 : batch.inputs, 1e-12);
        check_all_near(outputs[i], outputs[0], batch.outputs, job.rank == 1 ? 1e-3 : 1e-9);
        sherd_net_free(net);
    }
}

static void fitting_scales_leaves_out_nan_and_masked_cells(void)
{
    struct job job = job_on(RANKS);
    const int64_t shape[] = {job.rank < 2, 2, 4};
    const double x[] = {job.rank, NAN, job.rank, job.rank, NAN, 5, 5, 5}, y[] = {job.rank ? 6 : 2};
    double mean[2], deviation[2];
    sherd_net *net = make_small(&job, "");
    CHECK_FAILS(sherd_net_fit_scales(net, 3, shape, SHERD_F64, x, (double[]){NAN}), SHERD_ERR_ARGUMENT,
                "target 0, counting from 0, is NaN or masked everywhere");
    CHECK_EQUAL(net_statistic(net, "has_scales"), 0);
    REQUIRE_OK(sherd_net_fit_scales(net, 3, shape, SHERD_F64, x, y));
    REQUIRE_OK(sherd_net_scales(net, SHERD_INPUTS, mean, deviation));
    CHECK(mean[0] == 0.5 && deviation[0] == 0.5 && mean[1] == 5 && deviation[1] == 1);
    REQUIRE_OK(sherd_net_scales(net, SHERD_OUTPUTS, mean, deviation));
    CHECK(mean[0] == 4 && deviation[0] == 2);

    const int64_t longer[] = {job.rank < 2, 2, 5};
    const double ramp[10] = {1, 2}, land[] = {y[0], 1e20}, weights[] = {job.rank ? 4 : 1, 0};
    CHECK_FAILS(
        sherd_net_fit_weighted_scales(net, 3, longer, SHERD_F64, ramp, land, (double[]){1, -job.rank}),
        SHERD_ERR_ARGUMENT, "the weight -1");
    REQUIRE_OK(sherd_net_fit_weighted_scales(net, 3, longer, SHERD_F64, ramp, land, weights));
    REQUIRE_OK(sherd_net_scales(net, SHERD_OUTPUTS, mean, deviation));
    CHECK_NEAR(mean[0], 5.2, 1e-14);
    CHECK_NEAR(deviation[0], 1.6, 1e-14);
    train(&job, net, 1);
    CHECK_FAILS(sherd_net_fit_scales(net, 3, shape, SHERD_F64, x, y), SHERD_ERR_STATE, "after training");
    sherd_net_free(net);
}

static void the_engines_files_carry_the_scales(void)
{
    struct job job = job_in(SHERD_F64, RANKS);
    struct path saves = scratch_path("saves"), export = scratch_path("export");
    double mean, deviation;
    sherd_net *net = make_small(&job, ADAM);
    REQUIRE_OK(sherd_net_set_scales(net, SHERD_OUTPUTS, (double[]){0.1}, (double[]){3}));
    train(&job, net, 2);
    REQUIRE_OK(sherd_save(engine_of(net), saves.text, NULL, 0));
    REQUIRE_OK(sherd_export_weights(engine_of(net), export.text, SHERD_F64, 0));
    double next = train(&job, net, 1), later = train(&job, net, 2);
    sherd_net_free(net);

    for (int pooled = 0; pooled < 2; pooled++) {
        net = make_small(&job, pooled ? ADAM POOLED : ADAM);
        sherd_engine *engine = engine_of(net);
        REQUIRE_OK(sherd_net_agree(net, engine ? sherd_load(engine, saves.text, NULL, 0) : 0));
        REQUIRE_OK(sherd_net_scales(net, SHERD_OUTPUTS, &mean, &deviation));
        CHECK(mean == 0.1 && deviation == 3);
        CHECK_NEAR(train(&job, net, 3), later, 1e-12);
        sherd_net_free(net);
    }
    net = make_net(&job, export.text, POOLED, 3, batch_of(job.rank).shape);
    CHECK_NEAR(train(&job, net, 1), next, 1e-12);
    sherd_net_free(net);

    for (int imports = 0; imports < 2; imports++) {
        net = make_small(&job, "");
        REQUIRE_OK(imports ? sherd_import_weights(engine_of(net), export.text, NULL)
                           : sherd_load(engine_of(net), saves.text, NULL, SHERD_LOAD_WEIGHTS_ONLY));
        CHECK_NEAR(train(&job, net, 1), next, 1e-12);
        sherd_net_free(net);
    }

    net = make_net(&job, describe(2, 1, LAYERS("relu")).text, ADAM, 3, batch_of(job.rank).shape);
    REQUIRE_OK(sherd_load(engine_of(net), saves.text, NULL, 0));
    CHECK_FAILS(sherd_net_snapshot(net), SHERD_ERR_FORMAT,
                "\"layers\" have {\"type\": \"tanh\"}, not {\"type\": \"relu\"}");
    sherd_net_free(net);
}

static void the_loss_changes_only_if_the_config_says_so(void)
{
    struct job job = job_in(SHERD_F64, RANKS);
    struct path saves = scratch_path("huber-saves"), export = scratch_path("huber");
    sherd_net *net = make_small(&job, "sherd: {net: {loss: 'huber', huber_delta: 0.25}}");
    REQUIRE_OK(sherd_save(engine_of(net), saves.text, NULL, 0));
    REQUIRE_OK(sherd_export_weights(engine_of(net), export.text, SHERD_F64, 0));
    double huber = train(&job, net, 1);
    sherd_net_free(net);
    net = make_net(&job, export.text, "", 3, batch_of(job.rank).shape);
    CHECK_EQUAL(train(&job, net, 1), huber);
    sherd_net_free(net);

    net = make_small(&job, "");
    double mse = train(&job, net, 1);
    CHECK(mse > 2 * huber);
    REQUIRE_OK(sherd_load(engine_of(net), saves.text, NULL, 0));
    CHECK_FAILS(sherd_net_snapshot(net), SHERD_ERR_FORMAT, "trained with the loss \"huber\"");
    sherd_net_free(net);
    net = make_net(&job, export.text, "sherd: {net: {loss: 'mse'}}", 3, batch_of(job.rank).shape);
    REQUIRE_OK(sherd_load(engine_of(net), saves.text, NULL, 0));
    CHECK_EQUAL(train(&job, net, 1), mse);
    sherd_net_free(net);
}

/* The last bias moves by the sum of all d_outputs, and the caller's own tensor by the sum of its gradients.
 */
static void check_sums(const struct job *job, const char *source, const char *clipping, bool is_clipped)
{
    sherd_config *config = make_bare_config();
    REQUIRE_OK(
        sherd_config_read_string(config, "optimizer: {type: 'SGD', params: {lr: 1}}, sherd: {fp64: true}"));
    REQUIRE_OK(sherd_config_read_string(config, clipping));
    sherd_engine *engine = make_engine(job, config);
    sherd_net *net;
    struct batch batch = batch_of(job->rank);
    add_vector(engine, "own", SHERD_WORKING, VECTOR_SIZE, 0);
    REQUIRE_OK(sherd_net_create(engine, source, &net));
    CHECK_FAILS(sherd_net_step(net), SHERD_ERR_STATE, "after sherd_net_commit");
    REQUIRE_OK(sherd_net_commit(net, 3, batch.shape));
    double *before = read_field(engine, 4, "weights");
    for (int i = 0; i < MOST; i++)
        batch.y[i] = 1;
    for (int call = 0; call < 2; call++)
        REQUIRE_OK(sherd_net_backward(net, 3, batch.shape, SHERD_F64, batch.x, batch.y, NULL));
    hand_in(engine, A, 2);
    REQUIRE_OK(sherd_net_step(net));
    double factor = is_clipped ? 1 / statistic(engine, "grad_norm") : 1;
    field_is(engine, 4, "weights", before[0] - factor * 2 * (3 * 5 + 2 * 8 + 11), 1e-8);
    field_is(engine, A, "weights", -factor * 2 * RANKS, 1e-8);
    free(before);
    sherd_net_free(net);
    REQUIRE_OK(sherd_free(engine));
}

static void backward_sums_and_clips_only_if_asked(void)
{
    struct job job = job_in(SHERD_F64, RANKS);
    sherd_net *net = make_small(&job, "");
    REQUIRE_OK(sherd_export_weights(engine_of(net), scratch_path("start").text, SHERD_F64, 0));
    sherd_net_free(net);
    check_sums(&job, scratch_path("start").text, "", false);
    check_sums(&job, describe(2, 1, LAYERS("tanh")).text, "gradient_clipping: 1", true);
}

static void one_ranks_mistake_reaches_all_and_changes_nothing(void)
{
    struct job job = job_in(SHERD_F64, RANKS);
    struct batch batch = batch_of(job.rank);
    bool odd = job.rank == 2;
    for (int pooled = 0; pooled < 2; pooled++) {
        const char *extra =
            pooled ? "gradient_accumulation_steps: 2," POOLED : "gradient_accumulation_steps: 2";
        sherd_net *net = make_small(&job, extra), *twin = make_small(&job, extra);
        sherd_engine *engine = engine_of(net);
        CHECK_FAILS(sherd_net_predict(net, 3, (int64_t[]){1, 2, odd ? 3 : 8}, SHERD_F64, batch.x, batch.y),
                    SHERD_ERR_ARGUMENT, "rank 2: layer \"b\" gets the grid 1");
        CHECK_FAILS(sherd_net_train(net, 3, (int64_t[]){1, 2, 4}, SHERD_F64, batch.x, batch.y,
                                    (double[]){odd ? -1 : 1}, NULL),
                    SHERD_ERR_ARGUMENT, "the weight -1");
        CHECK_FAILS(sherd_net_train(net, 3, (int64_t[]){1, 2, 4}, SHERD_F64, batch.x, batch.y,
                                    (double[]){odd ? 1e20 : 1}, NULL),
                    SHERD_ERR_ARGUMENT, "scale them all");
        CHECK_FAILS(sherd_net_predict_alone(net, 3, batch.shape, SHERD_F64, batch.x, batch.y),
                    SHERD_ERR_STATE, "sherd_net_snapshot");

        REQUIRE_OK(sherd_net_backward(net, 3, batch.shape, SHERD_F64, batch.x, batch.y, NULL));
        CHECK_FAILS(sherd_net_train(net, 3, batch.shape, SHERD_F64, batch.x, batch.y, NULL, NULL),
                    SHERD_ERR_STATE, "are summed");
        if (engine) {
            CHECK_FAILS(sherd_set_sample_weight(engine, 2), SHERD_ERR_STATE, "are summed");
            REQUIRE_OK(sherd_clear_gradients(engine));
        }
        train(&job, net, 1);
        CHECK_FAILS(sherd_net_backward(net, 3, batch.shape, SHERD_F64, batch.x, batch.y, NULL),
                    SHERD_ERR_STATE, "cannot share an accumulation");
        CHECK_EQUAL(train(&job, net, 3), train(&job, twin, 4));
        sherd_net_free(net);
        sherd_net_free(twin);
    }
    sherd_net *net;
    CHECK_FAILS(
        sherd_net_create_on(job.comm, NULL, describe(2, 1, odd ? LAYERS("elu") : LAYERS("tanh")).text, &net),
        SHERD_ERR_MISMATCH, "its description");
    CHECK_FAILS(sherd_net_step(NULL), SHERD_ERR_ARGUMENT, "NULL");
}

static void a_larger_batch_gets_room_within_the_budget(void)
{
    enum { LONG = 1 << 21 };
    struct job job = job_on(RANKS);
    float *x = calloc(LONG, 3 * sizeof *x), *y = x + 2 * (size_t)LONG;
    REQUIRE(x != NULL);
    sherd_net *net = make_small(&job, "sherd: {host_memory: '96MiB'}");
    double planned = net_statistic(net, "activation_bytes"), loss = train(&job, net, 1);
    REQUIRE_OK(sherd_net_predict(net, 3, (int64_t[]){2, 2, LONG / 256}, SHERD_F32, x, y));
    double grown = net_statistic(net, "activation_bytes");
    CHECK(grown > planned);
    CHECK_FAILS(sherd_net_predict(net, 3, (int64_t[]){1, 2, job.rank == 1 ? LONG : 8}, SHERD_F32, x, y),
                SHERD_ERR_MEMORY, "but sherd.host_memory leaves");
    CHECK_EQUAL(net_statistic(net, "activation_bytes"), grown);
    CHECK(train(&job, net, 1) != loss);
    sherd_net_free(net);
    free(x);
}

/* ---- An MLP as a network ---- */

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define IS_SANITIZED
#endif
#endif

static _Thread_local volatile int allocations;

#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) &&                 \
    !defined(IS_SANITIZED)
/* These also see the allocations of OpenMP and BLAS. */
// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

SHERD_API void *malloc(size_t size)
{
    allocations++;
    return __libc_malloc(size);
}

SHERD_API void *calloc(size_t count, size_t size)
{
    allocations++;
    return __libc_calloc(count, size);
}

SHERD_API void *aligned_alloc(size_t alignment, size_t size)
{
    allocations++;
    return __libc_memalign(alignment, size);
}

SHERD_API void *memalign(size_t alignment, size_t size);
SHERD_API void *memalign(size_t alignment, size_t size)
{
    return aligned_alloc(alignment, size);
}
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
#endif

static sherd_mlp *make_mlp(const struct job *job, sherd_net **net)
{
    sherd_mlp *model;
    sherd_config *config = net_config(job, "sherd: {mlp: {layer_norm: true, residual: true}}");
    REQUIRE_OK(sherd_mlp_create(job->comm, config, 4, (int64_t[]){3, 32, 32, 2}, &model));
    sherd_config_free(config);
    REQUIRE_OK(sherd_mlp_set_scales(model, SHERD_INPUTS, (double[]){1, 0, 0}, (double[]){2, 1, 0.5}));
    REQUIRE_OK(sherd_mlp_set_scales(model, SHERD_OUTPUTS, (double[]){5, 0}, (double[]){3, 1}));
    REQUIRE_OK(sherd_mlp_net(model, net));
    REQUIRE_OK(sherd_net_snapshot(*net));
    return model;
}

static void the_jacobian_is_that_of_the_mlps_predictions(void)
{
    enum { SAMPLES = 150 };
    struct job job = job_in(SHERD_F64, RANKS);
    double x[SAMPLES][3], jacobian[SAMPLES][2][3], y[2][2];
    sherd_net *net;
    sherd_mlp *model = make_mlp(&job, &net);
    sherd_net_free(net);
    fill_randomly(&(uint64_t){(uint64_t)job.rank}, 3 * (int64_t)SAMPLES, *x);
    REQUIRE_OK(sherd_net_jacobian_alone(net, 2, (int64_t[]){SAMPLES, 3}, SHERD_F64, x, jacobian));
    for (int sample = 0; sample < SAMPLES; sample++) {
        int input = sample % 3;
        for (int side = 0; side < 2; side++) {
            x[sample][input] += side ? 2e-6 : -1e-6;
            REQUIRE_OK(sherd_mlp_predict_alone(model, 1, SHERD_F64, x[sample], y[side]));
        }
        for (int output = 0; output < 2; output++)
            CHECK_NEAR(jacobian[sample][output][input], (y[1][output] - y[0][output]) / 2e-6, 1e-7);
    }
    CHECK_OK(sherd_mlp_free(model));

    net = make_small(&job, "");
    CHECK_FAILS(sherd_net_jacobian_alone(net, 3, (int64_t[]){1, 2, 8}, SHERD_F64, x, jacobian),
                SHERD_ERR_ARGUMENT, "without a grid");
    sherd_net_free(net);
}

static void one_column_allocates_nothing(void)
{
    if (allocations == 0) {
        test_skip("allocations cannot be counted in this build");
        return;
    }
    for (int type = SHERD_F64; type <= SHERD_F32; type++) {
        struct job job = job_in(type, RANKS);
        const int64_t shape[] = {1, 3};
        double x[3] = {1, 2, 3}, y[2];
        sherd_net *net;
        sherd_mlp *model = make_mlp(&job, &net);
        /* The first round lets BLAS set itself up. */
        for (int round = 0; round < 2; round++) {
            int before = allocations;
            int status = sherd_net_predict_alone(net, 2, shape, SHERD_F64, x, y);
            CHECK(round == 0 || allocations == before);
            CHECK_OK(status);
        }
        CHECK_OK(sherd_mlp_free(model));
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(pooling_changes_no_result_on_different_grids),
                                             TEST_CASE(fitting_scales_leaves_out_nan_and_masked_cells),
                                             TEST_CASE(the_engines_files_carry_the_scales),
                                             TEST_CASE(the_loss_changes_only_if_the_config_says_so),
                                             TEST_CASE(backward_sums_and_clips_only_if_asked),
                                             TEST_CASE(one_ranks_mistake_reaches_all_and_changes_nothing),
                                             TEST_CASE(a_larger_batch_gets_room_within_the_budget),
                                             TEST_CASE(the_jacobian_is_that_of_the_mlps_predictions),
                                             TEST_CASE(one_column_allocates_nothing),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
