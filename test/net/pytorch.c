/* An exported U-Net against what PyTorch has computed with it; see make_fixture.py. */
#include <math.h>
#include <stdio.h>

#include "test/net/support.h"

enum { SAMPLES = 3, SIZE = 2 * 4 * 6, ELEMENTS = SAMPLES * SIZE, LARGEST_TENSOR = 128 };

#define ADAMW "optimizer: {type: 'AdamW', params: {lr: 0.01, eps: 1e-3, weight_decay: 0.1}},"

static json_t *record;
static struct path folder;
static double inputs[ELEMENTS], targets[ELEMENTS], weights[ELEMENTS], d_outputs[ELEMENTS];

static int64_t read_list(const json_t *object, const char *name, double *values, int64_t room)
{
    const json_t *list = json_object_get(object, name);
    int64_t count = (int64_t)json_array_size(list);
    REQUIRE(count > 0 && count <= room);
    for (int64_t i = 0; i < count; i++)
        values[i] = json_number_value(json_array_get(list, (size_t)i));
    return count;
}

/* The targets that do not count become NaN. */
static void load_record(void)
{
    struct path path;
    snprintf(folder.text, sizeof folder.text, "%s/test/net/unet", test_source_dir());
    snprintf(path.text, sizeof path.text, "%s/test/net/unet/expected.json", test_source_dir());
    json_decref(record);
    record = json_load_file(path.text, 0, NULL);
    read_list(record, "inputs", inputs, ELEMENTS);
    read_list(record, "targets", targets, ELEMENTS);
    read_list(record, "weights", weights, ELEMENTS);
    read_list(record, "d_outputs", d_outputs, ELEMENTS);
    for (int i = 0; i < ELEMENTS; i++)
        targets[i] = weights[i] == 0 ? NAN : targets[i];
}

struct share {
    int64_t shape[4], first; /* the first element */
};

/* Of three ranks, the second has no samples. */
static struct share share_of(const struct job *job)
{
    static const int cuts[][4] = {{0, 3}, {0, 1, 3}, {0, 2, 2, 3}};
    const int *own = &cuts[job->ranks - 1][job->rank];
    return (struct share){{own[1] - own[0], 2, 4, 6}, (int64_t)own[0] * SIZE};
}

static void check_array(const char *name, struct share share, const double *values, double tolerance)
{
    double expected[ELEMENTS];
    read_list(record, name, expected, ELEMENTS);
    check_all_near(values, expected + share.first, share.shape[0] * SIZE, tolerance);
}

static void check_weights(sherd_engine *engine, const char *name, double tolerance)
{
    const json_t *tensors = json_object_get(record, name);
    for (int tensor = 0; engine && tensor < (int)json_object_size(tensors); tensor++) {
        double expected[LARGEST_TENSOR], values[LARGEST_TENSOR];
        REQUIRE_OK(sherd_tensor_info(engine, tensor, &name, NULL, NULL, NULL));
        int64_t count = read_list(tensors, name, expected, LARGEST_TENSOR);
        REQUIRE_OK(sherd_read(engine, tensor, "weights", 0, count, SHERD_F64, values));
        check_all_near(values, expected, count, tolerance);
    }
}

static void check_unet(const struct job *job, const char *layout, double tolerance)
{
    char extra[256];
    double results[ELEMENTS], loss;
    struct share share = share_of(job);
    int64_t first = share.first;
    test_context("%d ranks, stage %d, type %d; %s", job->ranks, job->stage, job->type, layout);
    sherd_net *net = make_net(job, folder.text, layout, 4, share.shape);
    REQUIRE_OK(sherd_net_predict(net, 4, share.shape, SHERD_F64, inputs + first, results));
    check_array("outputs", share, results, tolerance);
    REQUIRE_OK(sherd_net_snapshot(net));
    REQUIRE_OK(
        sherd_net_backward(net, 4, share.shape, SHERD_F64, inputs + first, d_outputs + first, results));
    check_array("d_inputs", share, results, tolerance);
    REQUIRE_OK(sherd_net_step(net));
    check_weights(engine_of(net), "after_backward", job->type == SHERD_F64 ? tolerance : 10 * tolerance);

    struct share all = {{SAMPLES, 2, 4, 6}, 0};
    REQUIRE_OK(sherd_net_predict_alone(net, 4, all.shape, SHERD_F64, inputs, results));
    check_array("outputs", all, results, fmin(tolerance, 1e-5));
    REQUIRE_OK(sherd_net_adjoint_alone(net, 4, all.shape, SHERD_F64, inputs, d_outputs, results));
    check_array("d_inputs", all, results, fmin(tolerance, 1e-5));
    sherd_net_free(net);

    snprintf(extra, sizeof extra, ADAMW "%s", layout);
    net = make_net(job, folder.text, extra, 4, share.shape);
    REQUIRE_OK(sherd_net_train(net, 4, share.shape, SHERD_F64, inputs + first, targets + first,
                               weights + first, &loss));
    CHECK_NEAR(loss, json_number_value(json_object_get(record, "mse")), tolerance);
    check_weights(engine_of(net), "after_training", tolerance);
    sherd_net_free(net);
}

static void outputs_gradients_and_steps_are_pytorchs_in_fp64(void)
{
    load_record();
    for (int ranks = 1; ranks <= 3; ranks++) {
        struct job job = job_in(SHERD_F64, ranks);
        job.stage = ranks == 2 ? 1 : 3;
        if (job.comm != MPI_COMM_NULL)
            check_unet(&job, ranks == 3 ? "sherd: {unit_size: 50}" : "", 1e-10);
    }
    struct job job = job_in(SHERD_F64, 3);
    check_unet(&job, "sherd: {net: {trainers_per_node: 2}}", 1e-10);
}

/* The loss scale must stay inside the network. */
static void other_precisions_come_close(void)
{
    load_record();
    struct job job = job_in(SHERD_F32, 3);
    job.stage = 2;
    check_unet(&job, "", 1e-5);
    job.type = SHERD_F16;
    check_unet(&job, "fp16: {loss_scale: 64}", 2e-2);
}

static void each_loss_is_pytorchs(void)
{
    static const char *const names[] = {"mae", "huber", "cross_entropy"};
    struct job job = job_in(SHERD_F64, 3);
    struct share share = share_of(&job);
    load_record();
    for (int i = 0; i < COUNT_OF(names); i++) {
        char extra[256];
        double loss;
        snprintf(extra, sizeof extra, "sherd: {net: {loss: '%s', huber_delta: 0.5}}", names[i]);
        for (int j = 0; i == 2 && j < ELEMENTS; j++)
            targets[j] = fabs(targets[j]);
        sherd_net *net = make_net(&job, folder.text, extra, 4, share.shape);
        REQUIRE_OK(sherd_net_evaluate(net, 4, share.shape, SHERD_F64, inputs + share.first,
                                      targets + share.first, weights + share.first, &loss));
        CHECK_NEAR(loss, json_number_value(json_object_get(record, names[i])), 1e-10);
        sherd_net_free(net);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(outputs_gradients_and_steps_are_pytorchs_in_fp64),
                                             TEST_CASE(other_precisions_come_close),
                                             TEST_CASE(each_loss_is_pytorchs),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
