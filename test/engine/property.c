/* Random models, configs and call orders, against the serial reference.

   TEST_CASES sets how many are drawn, and TEST_SEED the first one's seed. A failure names its seed. */
#include <stdio.h>
#include <stdlib.h>

#include "test/engine/twin.h"

enum { LAUNCHED_RANKS = 5, DEFAULT_CASES = 120, MOST_UNITS = 5, MOST_HOLDS = 3 };

/* All ranks draw the same numbers. */
static uint64_t random_state;

static int below(int limit)
{
    return (int)(test_random(&random_state) % (uint64_t)limit);
}

static bool one_in(int chances)
{
    return below(chances) == 0;
}

#define ONE_OF(array) ((array)[below(COUNT_OF(array))])

static const int precisions[] = {SHERD_F32, SHERD_F64, SHERD_BF16, SHERD_F16};

/* ---- What is trained, and where ---- */

static struct job draw_job(void)
{
    static const char *const tiers[] = {"none", "cpu", "nvme"};
    static const int stages[] = {0, 1, 2, 3, 3};
    struct job job = job_on(1 + below(LAUNCHED_RANKS));
    job.type = ONE_OF(precisions);
    job.stage = ONE_OF(stages);
    job.optimizer_tier = ONE_OF(tiers);
    job.weight_tier = job.stage == 3 ? ONE_OF(tiers) : "none";
    return job;
}

/* Into units that follow each other in a circle, from any of them. */
static struct split_spec draw_split(int64_t count, int units)
{
    int rows = (int)(count % 2 == 0 ? count / 2 : count), first_unit = below(units);
    struct split_spec split = {0};
    for (int row = 0; row < rows && split.count < units; row += 1 + below(rows / 2 + 1)) {
        split.units[split.count] = (first_unit + split.count) % units;
        split.first_rows[split.count++] = row;
    }
    return split;
}

static struct model_spec draw_model(void)
{
    static const int counts[] = {0, 1, 1, 2, 3, 7, 31, 257, 1023, 1024, 1025, 2048, 3301, 7919};
    struct model_spec model = {.units = 1 + below(MOST_UNITS)};
    model.tensors = 1 + below(2 * model.units + 1);
    bool mixed = one_in(2);
    for (struct tensor_spec *spec = model.specs; spec < model.specs + model.tensors; spec++) {
        spec->unit = below(model.units);
        spec->count = one_in(8) ? below(13000) : ONE_OF(counts);
        spec->type = mixed && one_in(2) ? ONE_OF(precisions) : SHERD_WORKING;
        spec->flags = one_in(4) ? SHERD_NO_DECAY : 0;
        if (one_in(5)) {
            spec->flags = SHERD_FROZEN;
            spec->type = one_in(2) ? spec->type : SHERD_I32 + below(2);
        }
        if (spec->count > 1 && one_in(3))
            model.splits[spec - model.specs] = draw_split(spec->count, model.units);
    }
    return model;
}

static struct recipe draw_recipe(void)
{
    static const double limits[] = {0, 0, 0.3, 10, 1000};
    struct recipe recipe = one_in(2) ? sgd_recipe : adamw_recipe;
    if (recipe.rule == RULE_SGD && one_in(2))
        recipe.momentum = 0;
    if (recipe.rule == RULE_ADAMW && one_in(3)) {
        recipe.rule = RULE_LAMB;
        recipe.eps_inside_sqrt = one_in(2);
    }
    recipe.weight_decay *= below(2);
    recipe.clipping = ONE_OF(limits);
    return recipe;
}

/* Settings that must not change the result. The seed leads, to show in a failure's context. */
static void draw_tuning(char *text, size_t size, long seed, bool reproducible)
{
    static const int sizes[] = {2, 1024, 2048, 3072, 5000, 500000000};
    int drawn[7], buffers = 1 + below(4), depth = 1 + below(4), threads = 1 + one_in(8);
    for (int i = 0; i < COUNT_OF(drawn); i++)
        drawn[i] = ONE_OF(sizes);
    snprintf(
        text, size,
        "/* seed %ld */ sherd: {reproducible: %s, threads: %d, ranks_per_node: %d}, aio: {queue_depth: %d},"
        "zero_optimization: {sub_group_size: %d, reduce_bucket_size: %d, allgather_bucket_size: %d,"
        "  stage3_prefetch_bucket_size: %d, stage3_max_live_parameters: %d, stage3_max_reuse_distance: %d,"
        "  stage3_param_persistence_threshold: %d,"
        "  offload_optimizer: {buffer_count: %d}, offload_param: {buffer_count: %d}}",
        seed, reproducible ? "true" : "false", threads, below(3), depth, drawn[0], drawn[1], drawn[2],
        drawn[3], drawn[4], drawn[5], drawn[6] < 3000 ? drawn[6] : 0, buffers, buffers);
}

/* ---- The order of calls ---- */

struct holds {
    int depth;
    int backward_depth; /* of the outermost backward acquire, or 0 */
    int hand_ins;
};

/* Tensors may be left out on some or all ranks, or used several times as tied ones are. */
static void differentiate_some(struct twin *twin, int unit)
{
    for (int tensor = 0; tensor < twin->model.tensors; tensor++) {
        struct twin_piece piece = twin_piece_in(twin, tensor, unit);
        if (piece.number < 0 || twin->model.specs[tensor].flags & SHERD_FROZEN || one_in(5))
            continue;
        int ranks = one_in(4) ? below(1 << LAUNCHED_RANKS) : EVERY_RANK;
        twin_differentiate_piece(twin, tensor, unit, ranks, one_in(3) ? ADDED_FROM_ARRAY : ADDED_IN_PLACE);
        if (piece.count > 0 && one_in(60)) {
            int rank = below(twin->job.ranks);
            twin_spoil(twin, tensor, rank, piece.first + below((int)piece.count));
        }
    }
}

static bool has_split_tensor(const struct twin *twin, int unit)
{
    bool found = false;
    for (int tensor = 0; tensor < twin->model.tensors; tensor++)
        found |= twin->model.splits[tensor].count > 0 && twin_piece_in(twin, tensor, unit).number >= 0;
    return found;
}

static void acquire(struct twin *twin, int unit, struct holds *holds, bool reproducible)
{
    bool may_hand_in = !reproducible || holds->hand_ins <= has_split_tensor(twin, unit);
    bool backward = !one_in(3) && may_hand_in, overwrite = backward && one_in(4);
    twin_acquire(twin, unit, backward ? SHERD_BACKWARD | (overwrite ? SHERD_OVERWRITE : 0) : SHERD_FORWARD);
    holds->depth++;
    if (backward && !holds->backward_depth) {
        holds->backward_depth = holds->depth;
        if (overwrite)
            twin_differentiate_unit(twin, unit, OVERWRITTEN);
    }
}

/* Returns whether that was a hand-in. */
static bool release(struct twin *twin, int unit, struct holds *holds)
{
    twin_check_held_weights(twin, unit);
    if (holds->backward_depth)
        differentiate_some(twin, unit);
    twin_release(twin, unit);
    if (holds->depth-- != holds->backward_depth)
        return false;
    holds->backward_depth = 0;
    holds->hand_ins++;
    return true;
}

/* Calls that reach into the state while messages, I/O and prefetched copies of it are about. */
static void interrupt(struct twin *twin, const struct holds *holds)
{
    int tensor = below(twin->model.tensors);
    const struct tensor_spec *spec = &twin->model.specs[tensor];
    int first = below((int)spec->count + 1), count = below((int)spec->count - first + 1);
    bool held = false;
    for (int unit = 0; unit < twin->model.units; unit++)
        held |= holds[unit].depth > 0 && twin_piece_in(twin, tensor, unit).number >= 0;
    if (one_in(6) && !held)
        twin_write_weights(twin, tensor, first, count);
    if (one_in(20))
        twin_check_weights(twin);
    if (below(LAUNCHED_RANKS) == twin->job.rank)
        REQUIRE_OK(sherd_progress(twin->engine));
}

/* Acquires and releases in any order, with several units held at once. Returns whether it handed any in. */
static bool wander(struct twin *twin, bool reproducible)
{
    struct holds holds[MOST_UNITS] = {0};
    bool handed_in = false;
    for (int moves = below(3 * twin->model.units + 2), visits = 0; moves > 0; moves--) {
        /* Starting off as a forward pass does sets prefetching going. */
        int unit = one_in(2) ? visits++ % twin->model.units : below(twin->model.units);
        interrupt(twin, holds);
        if (holds[unit].depth == 0 || (holds[unit].depth < MOST_HOLDS && one_in(3)))
            acquire(twin, unit, &holds[unit], reproducible);
        else
            handed_in |= release(twin, unit, &holds[unit]);
    }
    for (int unit = 0; unit < twin->model.units; unit++)
        while (holds[unit].depth > 0)
            handed_in |= release(twin, unit, &holds[unit]);
    return handed_in;
}

static void steer(struct twin *twin, bool reproducible)
{
    static const double choices[] = {0, 0, 0.5, 1, 2, 5};
    int tensor = below(twin->model.tensors);
    if (one_in(6) && !(twin->model.specs[tensor].flags & SHERD_FROZEN))
        twin_set_trainable(twin, tensor, !twin->tensors[tensor].trainable);
    if (one_in(4) && !reproducible)
        REQUIRE_OK(sherd_defer_reduction(twin->engine, below(2)));
    if (one_in(3)) {
        double weights[LAUNCHED_RANKS];
        for (int rank = 0; rank < LAUNCHED_RANKS; rank++)
            weights[rank] = ONE_OF(choices);
        twin_set_sample_weights(twin, weights);
    }
}

static void micro_step(struct twin *twin, bool reproducible)
{
    steer(twin, reproducible);
    interrupt(twin, (struct holds[MOST_UNITS]){{0}});
    bool orderly = one_in(2); /* so that prefetching gets to guess right, and then wrong */
    bool in_scope = orderly && one_in(8);
    if (in_scope)
        REQUIRE_OK(sherd_begin_gather(twin->engine, below(twin->job.ranks + 1) - 1));
    if (orderly)
        twin_pass(twin);
    for (int unit = 0; orderly && unit < twin->model.units; unit++)
        if (has_split_tensor(twin, unit) && one_in(2))
            twin_backward(twin, unit); /* again, as for a tied embedding */
    if ((orderly || wander(twin, reproducible)) && one_in(6))
        twin_check_gradients(twin);
    if (in_scope)
        REQUIRE_OK(sherd_end_gather(twin->engine));
    if (one_in(8))
        REQUIRE_OK(sherd_reduce(twin->engine));
    if (one_in(25))
        twin_clear_gradients(twin);
    twin_step(twin);
    if (one_in(8))
        twin_check_weights(twin);
}

static void run_case(long seed)
{
    random_state = (uint64_t)seed;
    struct job job = draw_job();
    if (job.comm == MPI_COMM_NULL)
        return;
    struct model_spec model = draw_model();
    struct recipe recipe = draw_recipe();
    bool reproducible = one_in(5);
    int accumulation_steps = 1 + below(3);
    char tuning[1024];
    draw_tuning(tuning, sizeof tuning, seed, reproducible);

    struct twin twin = twin_open(&job, &model, recipe, accumulation_steps, tuning);
    for (int i = 0; i < 3 * accumulation_steps + 1; i++)
        micro_step(&twin, reproducible);
    twin_close(&twin);
}

static long setting(const char *variable, long fallback)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : fallback;
}

static void random_training_equals_the_serial_reference(void)
{
    long first = setting("TEST_SEED", 1), cases = setting("TEST_CASES", DEFAULT_CASES);
    for (long seed = first; seed < first + cases; seed++)
        run_case(seed);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(random_training_equals_the_serial_reference), {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "5", .cases = cases});
}
