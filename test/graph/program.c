/* Random graphs, whose values have any number of uses, against a serial fp64 evaluation and its differences.
 */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "models/graph/build.h"
#include "models/graph/network.h"
#include "models/graph/units.h"
#include "sherd_models.h"
#include "test/support/harness.h"

enum { GRAPHS = 40, STEPS = 12, WIDTH = 5, SAMPLES = 3, MOST = 64, ELEMENTS = WIDTH * WIDTH };

static const float inputs[SAMPLES][WIDTH] = {
    {0.5F, -1, 0.25F, 2, -0.75F}, {1, 0.125F, -0.5F, -1.5F, 0}, {-2, 1, 0.75F, 0.5F, 1.25F}};
static const float targets[SAMPLES][WIDTH] = {{1, 0, -1, 0.5F, 2}, {0, -1, 1, 1, -0.5F}, {2, 1, 0, -2, 1}};

static int draw(uint64_t *state, int count)
{
    return (int)(test_random(state) % (uint64_t)count);
}

static int add_weight(struct sherd_graph *graph, uint64_t *state, struct sherd_graph_weight weight)
{
    char name[16];
    snprintf(name, sizeof name, "%d", graph->weight_count);
    weight.flags = draw(state, 4) == 0 ? SHERD_FROZEN : 0;
    return sherd_graph_add_weight(graph, name, "weight", weight);
}

/* Each step takes the latest value, so that all are used, and perhaps any earlier one too. */
static int add_step(struct sherd_graph *graph, uint64_t *state, int x, int other)
{
    int kind = draw(state, 4), optional = draw(state, 2) ? other : 0;
    if (kind == 0)
        return ADD_NODE(graph, ADD, .inputs = {other, x});
    if (kind == 1)
        return ADD_NODE(graph, ACTIVATION, .inputs = {x, optional}, .function = SHERD_TANH);
    struct sherd_graph_weight vector = sherd_new_vector(WIDTH, SHERD_UNIFORM, 1);
    int first =
        add_weight(graph, state, kind == 2 ? vector : sherd_new_matrix(WIDTH, WIDTH, SHERD_UNIFORM, 0.6));
    int bias = draw(state, 2) ? add_weight(graph, state, vector) : 0;
    if (kind == 2)
        return ADD_NODE(graph, NORM, .inputs = {x}, .weights = {first, bias}, .epsilon = 0.25F);
    return ADD_NODE(graph, LINEAR, .inputs = {x, optional}, .weights = {first, bias},
                    .linear.inputs_first = draw(state, 2));
}

static void build(struct sherd_graph *graph, uint64_t *state)
{
    sherd_graph_init(graph);
    int wanted = ADD_NODE(graph, INPUT, .array = 1, .shape = {SHERD_PER_SAMPLE, WIDTH, SHERD_F32});
    int first = ADD_NODE(graph, INPUT, .array = 0, .shape = {SHERD_PER_SAMPLE, WIDTH, SHERD_WORKING}),
        x = first;
    for (int step = 0; step < STEPS; step++) {
        if (step == 0 || draw(state, 3) == 0) {
            sherd_graph_begin_block(graph, "block %d", step);
            graph->blocks[graph->block_count - 1].is_recomputed = draw(state, 2);
        }
        x = add_step(graph, state, x, first + draw(state, x - first + 1));
    }
    int last =
        sherd_graph_add_weight(graph, "last", "weight", sherd_new_matrix(WIDTH, WIDTH, SHERD_UNIFORM, 0.6));
    graph->output = ADD_NODE(graph, LINEAR, .inputs = {x}, .weights = {last}, .linear.gives_fp32 = true);
    graph->loss = ADD_NODE(graph, SCORE, .inputs = {graph->output, wanted}, .loss = SHERD_MSE);
    REQUIRE_OK(graph->status);
}

/* ---- The reference; number 0 of both tables is zeros ---- */

static double weights[MOST][ELEMENTS];

static double element_of(const struct sherd_graph_node *node, double values[][WIDTH], int i)
{
    const double *x = values[node->inputs[0]], other = values[node->inputs[1]][i],
                 *w = weights[node->weights[0]];
    double sum = 0, mean = 0, bias = weights[node->weights[1]][i];
    switch (node->kind) {
    case SHERD_NODE_ADD:
        return x[i] + other;
    case SHERD_NODE_ACTIVATION:
        return tanh(x[i]) * (node->inputs[1] ? other : 1);
    case SHERD_NODE_LINEAR:
        for (int k = 0; k < WIDTH; k++)
            sum += x[k] * w[node->linear.inputs_first ? k * WIDTH + i : i * WIDTH + k];
        return sum + bias + other;
    default:
        for (int k = 0; node->weights[1] && k < WIDTH; k++)
            mean += x[k] / WIDTH;
        for (int k = 0; k < WIDTH; k++)
            sum += pow(x[k] - mean, 2) / WIDTH;
        return (x[i] - mean) / sqrt(sum + node->epsilon) * w[i] + bias;
    }
}

static double reference_loss(const struct sherd_graph *graph)
{
    double loss = 0, values[MOST][WIDTH] = {0};
    for (int sample = 0; sample < SAMPLES; sample++) {
        for (int id = 1; id <= graph->output; id++)
            for (int i = 0; i < WIDTH; i++)
                values[id][i] = graph->nodes[id].kind == SHERD_NODE_INPUT
                                    ? inputs[sample][i]
                                    : element_of(&graph->nodes[id], values, i);
        for (int i = 0; i < WIDTH; i++)
            loss += pow(values[graph->output][i] - targets[sample][i], 2) / (SAMPLES * WIDTH);
    }
    return loss;
}

static double reference_slope(const struct sherd_graph *graph, double *weight)
{
    const double step = 1e-6, kept = *weight;
    *weight = kept + step;
    double above = reference_loss(graph);
    *weight = kept - step;
    double below = reference_loss(graph);
    *weight = kept;
    return (above - below) / (2 * step);
}

/* ---- The checks ---- */

static void check_gradients(const struct sherd_graph *graph, sherd_engine *engine, const double *totals)
{
    memset(weights, 0, sizeof weights);
    for (int id = 1; id < graph->weight_count; id++)
        REQUIRE_OK(sherd_read(engine, graph->weights[id].tensor, "weights", 0,
                              graph->weights[id].rows * graph->weights[id].columns, SHERD_F64, weights[id]));
    double loss = reference_loss(graph);
    CHECK_NEAR(totals[0] / totals[1], loss, 1e-5 * loss);
    for (int id = 1; id < graph->weight_count; id++) {
        const struct sherd_graph_weight *weight = &graph->weights[id];
        int64_t count = weight->flags & SHERD_FROZEN ? 0 : weight->rows * weight->columns;
        double gradient[ELEMENTS];
        REQUIRE_OK(count ? sherd_read(engine, weight->tensor, "gradient", 0, count, SHERD_F64, gradient) : 0);
        for (int i = 0; i < count; i++)
            CHECK_NEAR(gradient[i], reference_slope(graph, &weights[id][i]), 2e-5 * (1 + loss));
    }
}

static void check_that_live_buffers_are_apart(const struct sherd_program *program)
{
    const struct sherd_buffer *end = program->buffers + program->buffer_count;
    for (const struct sherd_buffer *a = program->buffers + 1; a < end; a++) {
        CHECK(a->offset + a->bytes <= program->buffer_bytes);
        for (const struct sherd_buffer *b = a + 1; b < end; b++)
            if (a->bytes > 0 && b->bytes > 0 && a->first_task <= b->last_task &&
                b->first_task <= a->last_task)
                CHECK(a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset);
    }
}

static void any_graph_gets_its_gradients(void)
{
    static const char *const unit_sizes[] = {"0", "40", "12"};
    for (int seed = 0; seed < GRAPHS; seed++) {
        test_context("seed %d", seed);
        sherd_config *config;
        sherd_engine *engine;
        REQUIRE_OK(sherd_config_create(&config));
        REQUIRE_OK(sherd_config_read_string(
            config,
            "gradient_accumulation_steps: 2, zero_optimization: {stage: 3, param_persistence_threshold: 0}"));
        REQUIRE_OK(sherd_config_set(config, "sherd.unit_size", unit_sizes[seed % 3]));
        REQUIRE_OK(sherd_create(MPI_COMM_WORLD, config, &engine));
        sherd_config_free(config);

        struct sherd_network network = {0};
        struct sherd_batch batch = {SAMPLES, 1};
        build(&network.graph, &(uint64_t){(uint64_t)seed});
        REQUIRE_OK(sherd_network_init(&network, engine));
        REQUIRE_OK(
            sherd_network_compile(&network, (struct sherd_batch[SHERD_PURPOSES]){[SHERD_TO_TRAIN] = batch}));
        REQUIRE_OK(sherd_network_commit(&network));
        REQUIRE_OK(sherd_graph_randomise(&network.graph, engine, seed));
        double totals[2];
        REQUIRE_OK(sherd_network_train(&network, batch, (const void *[]){inputs, targets}, SAMPLES * WIDTH, 1,
                                       totals));

        check_gradients(&network.graph, engine, totals);
        check_that_live_buffers_are_apart(&network.programs[SHERD_TO_TRAIN]);
        sherd_network_destroy(&network);
        CHECK_OK(sherd_free(engine));
    }
}

static void a_node_that_does_not_fit_stops_the_building(void)
{
    struct sherd_graph graph;
    sherd_graph_init(&graph);
    sherd_graph_begin_block(&graph, "encoder");
    int x = ADD_NODE(&graph, INPUT, .shape = {SHERD_PER_SAMPLE, 3, SHERD_WORKING});
    int matrix = sherd_graph_add_weight(&graph, "layer", "weight", sherd_new_matrix(3, 4, SHERD_NORMAL, 1));
    CHECK_EQUAL(ADD_NODE(&graph, LINEAR, .inputs = {x}, .weights = {matrix}), 0);
    CHECK_EQUAL(ADD_NODE(&graph, ADD, .inputs = {x, x}), 0);
    CHECK_FAILS(graph.status, SHERD_ERR_ARGUMENT, "a linear layer in encoder");
    sherd_graph_destroy(&graph);
}

/* ---- Plans of whole models ---- */

static double planned(const char *config_text, const char *source, int64_t samples, const char *statistic)
{
    sherd_config *config;
    sherd_engine *engine;
    sherd_gpt2 *model;
    double value;
    REQUIRE_OK(sherd_config_create(&config));
    REQUIRE_OK(sherd_config_read_string(config, config_text));
    REQUIRE_OK(sherd_create_dry(config, 0, 2, 2, &engine));
    REQUIRE_OK(sherd_gpt2_create(source, &model));
    REQUIRE_OK(sherd_gpt2_attach(model, engine, samples, 1024, SHERD_RECOMPUTE));
    REQUIRE_OK(strcmp(statistic, "activation_bytes") == 0 ? sherd_gpt2_stat(model, statistic, &value)
                                                          : sherd_stat(engine, statistic, &value));
    sherd_gpt2_free(model);
    sherd_free(engine);
    sherd_config_free(config);
    return value;
}

static void neither_the_table_nor_the_logits_set_the_floor(void)
{
    const double table = 50257. * 768 * sizeof(float), logits = 50257. * 1024 * sizeof(float);
    const char *ample = "zero_optimization: {stage: 3}";
    const char *tight =
        "zero_optimization: {stage: 3, stage3_max_live_parameters: 0}, sherd: {host_memory: '4GiB'}";
    CHECK(planned(ample, "gpt2", 1, "planned_buffer_bytes") > 2 * table);
    CHECK(planned(tight, "gpt2", 1, "planned_buffer_bytes") < table);
    for (int i = 0; i < 2; i++)
        CHECK(planned(i ? tight : ample, "gpt2", 5, "activation_bytes") -
                  planned(i ? tight : ample, "gpt2", 4, "activation_bytes") <
              0.6 * logits);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(any_graph_gets_its_gradients),
        TEST_CASE(a_node_that_does_not_fit_stops_the_building),
        TEST_CASE(neither_the_table_nor_the_logits_set_the_floor),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
