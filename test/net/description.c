/* What a description may say, and how each mistake is refused. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/net/support.h"

#define CONV "{'name': 'c', 'type': 'conv', 'out_channels': 4, 'kernel_size': 3"

static sherd_engine *make_dry(const char *text)
{
    sherd_config *config = make_bare_config();
    sherd_engine *engine;
    REQUIRE_OK(sherd_config_read_string(config, text));
    REQUIRE_OK(sherd_create_dry(config, 0, 4, 1, &engine));
    sherd_config_free(config);
    return engine;
}

static void expect_refusal(const char *source, int status, const char *words)
{
    sherd_engine *engine = make_dry("");
    sherd_net *net = (sherd_net *)&net;
    CHECK_FAILS(sherd_net_create(engine, source, &net), status, words);
    CHECK(net == NULL);
    sherd_free(engine);
}

static void mistakes_are_named_with_their_layer_and_a_remedy(void)
{
    static const char *const mistakes[][2] = {
        {"{'name': 'a', 'type': 'cnov'}",
         "layer \"a\" has the unknown type \"cnov\"; did you mean \"conv\"?"},
        {"{'type': 'Conv2d'}", "layer 1 of 1 has the unknown type \"Conv2d\"; did you mean \"conv\"?"},
        {"{'type': 'transformer_block'}", "these are known: linear conv"},
        {"{'type': 'batch_norm'}", "use a group_norm"},
        {"{'type': 'BatchNorm2d'}", "use a group_norm"},
        {"{'type': 'Dropout'}", "leave it out"},
        {"{'name': 'a'}", "needs a \"type\""},
        {"7", "layer 1 of 1 must be an object"},
        {CONV ", 'strides': 2}", "layer \"c\" has the unknown key \"strides\"; did you mean \"stride\"?"},
        {CONV ", 'in_channels': 2}", "leave that key out"},
        {CONV ", 'stride': 0}", "\"stride\" to be an integer from 1 to 32768"},
        {CONV ", 'stride': 1.5}", "\"stride\" to be an integer"},
        {CONV ", 'dilation': [1, 2, 3]}", "3 values in \"dilation\", but its grid has 2"},
        {CONV ", 'padding': 'same', 'stride': 2}", "cannot be \"same\""},
        {CONV ", 'padding_mode': 'reflection'}", "did you mean \"reflect\"?"},
        {CONV ", 'groups': 4}", "must divide its 2 input and 4 output channels"},
        {CONV ", 'bias': 1}", "true or false"},
        {"{'type': 'conv', 'out_channels': 4, 'kernel_size': 3}", "needs a \"name\""},
        {"{'name': 'c', 'type': 'conv', 'out_channels': 4}", "\"kernel_size\" to be an integer"},
        {"{'name': 'c', 'type': 'conv', 'out_channels': 99999, 'kernel_size': 999}",
         "more than 2147483647 weights"},
        {"{'name': 'c', 'type': 'conv_transpose', 'out_channels': 1, 'kernel_size': 2, 'output_padding': 1}",
         "less than its stride"},
        {"{'name': 'l', 'type': 'linear', 'out_features': 4}", "layer \"l\" takes no grid"},
        {"{'type': 'flatten', 'out_features': 8}, " CONV "}", "layer \"c\" needs a grid"},
        {"{'type': 'flatten', 'out_features': 7}", "its 2 channels times"},
        {"{'type': 'max_pool', 'kernel_size': 2, 'padding': 2}", "at most half"},
        {"{'name': 'g', 'type': 'group_norm', 'num_groups': 3}", "must divide its 2 channels"},
        {CONV "}, {'name': 's', 'type': 'add', 'inputs': ['c', 'input']}",
         "\"s\" has inputs with 4 and 2 channels"},
        {CONV "}, {'type': 'add'}", "has 1 input, but needs two names"},
        {CONV "}, {'type': 'relu', 'inputs': ['inptu']}", "did you mean \"input\"?"},
        {CONV "}, {'type': 'relu', 'inputs': 'c'}", "a list of 1 to 256 names"},
        {CONV "}, " CONV "}", "the name of an earlier layer"},
        {"{'name': 'a\\nb', 'type': 'relu'}", "layer \"a?b\" needs its \"name\""},
        {CONV ", 'inputs': ['r']}, {'name': 'r', 'type': 'relu'}, {'type': 'tanh'}",
         "layer \"r\" is in a circle: its input, layer \"c\""},
        {CONV "}, {'type': 'relu', 'inputs': ['input']}", "layer \"c\" leads nowhere"},
        {"{'type': 'relu'}", "nothing to train"},
        {"", "a list of 1 to 10000 \"layers\""},
        {"{'type': 'relu', 'type': 'tanh'}", "duplicate"},
    };
    for (int i = 0; i < COUNT_OF(mistakes); i++)
        expect_refusal(describe(2, 2, mistakes[i][0]).text, SHERD_ERR_FORMAT, mistakes[i][1]);
    expect_refusal(describe(2, 4, CONV "}").text, SHERD_ERR_FORMAT,
                   "\"dimensions\" to be an integer from 0 to 3");
    expect_refusal("{\"model_type\": \"sherd-mlp\"}", SHERD_ERR_FORMAT, "sherd_mlp_import");
    expect_refusal("{\"model_type\": \"sherd-net\", \"layer\": []}", SHERD_ERR_FORMAT,
                   "did you mean \"layers\"?");
    expect_refusal(test_scratch_dir(), SHERD_ERR_IO, "config.json");
    expect_refusal("/dev/null", SHERD_ERR_FORMAT, "no description");
    expect_refusal(NULL, SHERD_ERR_ARGUMENT, "NULL");
}

static void layers_may_come_in_any_order_and_to_the_stated_depth(void)
{
    enum { DEPTH = 10000, ROOM = 64 * DEPTH };
    char *text = malloc(ROOM);
    REQUIRE(text != NULL);
    int length = snprintf(text, ROOM, "{'model_type': 'sherd-net', 'input': {'channels': 3}, 'layers': [");
    for (int i = 1; i < DEPTH - 1; i++)
        length += snprintf(text + length, (size_t)(ROOM - length),
                           "{'name': '%d', 'type': 'tanh', 'inputs': ['%d']},", i, i + 1);
    snprintf(text + length, (size_t)(ROOM - length),
             "{'name': '%d', 'type': 'linear', 'out_features': 2, 'inputs': ['input']}, {'type': 'relu', "
             "'inputs': ['1']}]}",
             DEPTH - 1);
    write_json("deep.json", text);
    free(text);
    sherd_engine *engine = make_dry("");
    sherd_net *net, *second;
    REQUIRE_OK(sherd_net_create(engine, scratch_path("deep.json").text, &net));
    CHECK_FAILS(sherd_net_create(engine, scratch_path("deep.json").text, &second), SHERD_ERR_STATE,
                "has a model already");
    CHECK_EQUAL(net_statistic(net, "layers"), DEPTH);
    CHECK_EQUAL(net_statistic(net, "parameters"), 8);
    sherd_net_free(net);
    sherd_free(engine);
}

static void check_shape(const sherd_net *net, int64_t rows, int64_t columns, int64_t output_rows,
                        int64_t output_columns)
{
    int ndim;
    int64_t shape[5];
    REQUIRE_OK(sherd_net_output_shape(net, 4, (int64_t[]){5, 2, rows, columns}, &ndim, shape));
    CHECK(ndim == 4 && shape[0] == 5 && shape[1] == 4 && shape[2] == output_rows &&
          shape[3] == output_columns);
}

static void grids_follow_the_windows_and_are_planned(void)
{
    sherd_engine *engine = make_dry("");
    sherd_net *net;
    REQUIRE_OK(sherd_net_create(
        engine,
        describe(2, 2, CONV "}, {'name': 'p', 'type': 'max_pool', 'kernel_size': [2, 3], 'ceil_mode': true}")
            .text,
        &net));
    check_shape(net, 9, 8, 4, 2);
    check_shape(net, 4, 9, 1, 3);
    CHECK_EQUAL(net_statistic(net, "halo"), 6);
    CHECK_EQUAL(net_statistic(net, "alignment"), 6);
    CHECK_FAILS(sherd_net_commit(net, 4, (int64_t[]){1, 2, 2, 9}), SHERD_ERR_ARGUMENT,
                "layer \"c\" gets the grid 2 x 9, which is too small");
    CHECK_FAILS(sherd_net_commit(net, 4, (int64_t[]){1, 9, 9, 2}), SHERD_ERR_ARGUMENT, "9 channels");
    CHECK_FAILS(sherd_net_commit(net, 3, (int64_t[]){1, 2, 9}), SHERD_ERR_ARGUMENT, "3 dimensions");
    CHECK_FAILS(sherd_net_commit(net, 4, (int64_t[]){1, 2, 1 << 20, 1 << 20}), SHERD_ERR_ARGUMENT,
                "split the grid");
    REQUIRE_OK(sherd_net_commit(net, 4, (int64_t[]){10, 2, 502, 502}));
    CHECK(net_statistic(net, "activation_bytes") > 10. * 4 * 500 * 500 * sizeof(float));
    CHECK(statistic(engine, "planned_host_bytes") > net_statistic(net, "activation_bytes"));
    CHECK_FAILS(sherd_net_commit(net, 4, (int64_t[]){1, 2, 9, 9}), SHERD_ERR_STATE, "only once");
    sherd_net_free(net);
    sherd_free(engine);

    struct path unet;
    snprintf(unet.text, sizeof unet.text, "%s/test/net/unet", test_source_dir());
    engine = make_dry("");
    REQUIRE_OK(sherd_net_create(engine, unet.text, &net));
    CHECK_EQUAL(net_statistic(net, "halo"), -1);
    CHECK_FAILS(sherd_net_commit(net, 4, (int64_t[]){1, 2, 5, 6}), SHERD_ERR_ARGUMENT,
                "the grids 3 x 3 and 2 x 3");
    sherd_free(engine);
    sherd_net_free(net);

    engine = make_dry(POOLED);
    CHECK_FAILS(sherd_net_create(engine, unet.text, &net), SHERD_ERR_CONFIG, "sherd_net_create_on");
    sherd_free(engine);
}

/* On a field of ones, only zeros in the padding make a cell differ from the middle one. */
static void each_axis_has_its_own_padding(void)
{
    const int64_t shape[] = {1, 1, 3, 3};
    const double ones[9] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    double y[3][3];
    struct job job = job_in(SHERD_F64, 1);
    const char *layer = "{'name': 'c', 'type': 'conv', 'out_channels': 1, 'kernel_size': 3, 'padding': 1, "
                        "'padding_mode': ['zeros', 'circular']}";
    sherd_net *net = make_net(&job, describe(1, 2, layer).text, "", 4, shape);
    REQUIRE_OK(sherd_net_predict(net, 4, shape, SHERD_F64, ones, y));
    CHECK(y[1][0] == y[1][1] && y[1][2] == y[1][1]);
    CHECK(y[0][1] != y[1][1] && y[2][1] != y[1][1]);
    sherd_net_free(net);
}

static void expect_tensor_refusal(const char *layers, const char *words)
{
    struct job job = job_on(1);
    sherd_net *net;
    sherd_config *config = net_config(&job, "");
    write_text("folder/config.json", describe(2, 2, layers).text);
    REQUIRE_OK(sherd_net_create_on(job.comm, config, scratch_path("folder").text, &net));
    CHECK_FAILS(sherd_net_commit(net, 4, (int64_t[]){1, 2, 9, 9}), SHERD_ERR_FORMAT, words);
    sherd_net_free(net);
    sherd_config_free(config);
}

static void a_folders_tensors_must_be_the_layers(void)
{
    struct job job = job_on(1);
    sherd_net *net = make_net(&job, describe(2, 2, CONV "}").text, "", 4, (int64_t[]){1, 2, 9, 9});
    REQUIRE_OK(sherd_export_weights(engine_of(net), scratch_path("folder").text, SHERD_F32, 0));
    sherd_net_free(net);
    expect_tensor_refusal(CONV ", 'bias': false}", "the tensor \"c.bias\", which the model lacks");
    expect_tensor_refusal(CONV ", 'groups': 2}", "\"c.weight\" has shape");
    expect_tensor_refusal("{'name': 'c1', 'type': 'conv', 'out_channels': 4, 'kernel_size': 3}",
                          "no tensor \"c1.weight\"; did you mean \"c.weight\"?");

    char marked[sizeof(struct description) + 3];
    snprintf(marked, sizeof marked, "\xEF\xBB\xBF%s", describe(2, 2, CONV "}").text);
    write_text("folder/config.json", marked);
    sherd_net_free(make_net(&job, scratch_path("folder").text, "", 4, (int64_t[]){1, 2, 9, 9}));
    REQUIRE(rename(scratch_path("folder/model.safetensors").text, scratch_path("folder/net.pt").text) == 0);
    expect_refusal(scratch_path("folder").text, SHERD_ERR_UNSUPPORTED, "has net.pt but no model.safetensors");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(mistakes_are_named_with_their_layer_and_a_remedy),
                                             TEST_CASE(layers_may_come_in_any_order_and_to_the_stated_depth),
                                             TEST_CASE(grids_follow_the_windows_and_are_planned),
                                             TEST_CASE(each_axis_has_its_own_padding),
                                             TEST_CASE(a_folders_tensors_must_be_the_layers),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "1", .cases = cases});
}
