#include "test/engine/twin.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct model_spec layered_model = {.units = 3,
                                         .tensors = 6,
                                         .specs = {{0, 1031, SHERD_WORKING, SHERD_FROZEN},
                                                   {0, 2310, SHERD_WORKING, 0},
                                                   {1, 3301, SHERD_WORKING, 0},
                                                   {1, 13, SHERD_I64, SHERD_FROZEN},
                                                   {1, 67, SHERD_WORKING, SHERD_NO_DECAY},
                                                   {2, 1, SHERD_WORKING, 0}}};
const struct recipe sgd_recipe = {.rule = RULE_SGD, .lr = 0.25, .momentum = 0.5, .weight_decay = 0.1};
const struct recipe adamw_recipe = {
    .rule = RULE_ADAMW, .lr = 0.1, .weight_decay = 0.1, .momentum = 0.9, .beta2 = 0.95, .eps = 1e-3};

static bool is_integer(int type)
{
    return type == SHERD_I32 || type == SHERD_I64;
}

static bool is_frozen(const struct twin *twin, int tensor)
{
    return twin->model.specs[tensor].flags & SHERD_FROZEN;
}

/* A multiple of 1/64 between -1/2 and 1/2. */
static double draw_value(struct twin *twin)
{
    return ((double)(test_random(&twin->random) % 65) - 32) / 64;
}

static void reset_sample_weights(struct twin *twin)
{
    for (int rank = 0; rank < MOST_RANKS; rank++)
        twin->sample_weights[rank] = 1;
}

struct twin_piece twin_piece_in(const struct twin *twin, int tensor, int unit)
{
    const struct tensor_spec *spec = &twin->model.specs[tensor];
    const struct split_spec *split = &twin->model.splits[tensor];
    int64_t width = spec->count % 2 == 0 ? 2 : 1;
    for (int i = 0; i < split->count; i++) {
        int64_t first = split->first_rows[i] * width;
        if (split->units[i] == unit)
            return (struct twin_piece){
                i, first, (i + 1 < split->count ? split->first_rows[i + 1] * width : spec->count) - first};
    }
    return (struct twin_piece){split->count == 0 && spec->unit == unit ? 0 : -1, 0, spec->count};
}

static bool is_split(const struct twin *twin, int tensor)
{
    return twin->model.splits[tensor].count > 0;
}

/* ---- Opening and closing ---- */

static sherd_config *configure(const struct twin *twin, const char *extra)
{
    static const char *const names[] = {[RULE_SGD] = "SGD", [RULE_ADAMW] = "AdamW", [RULE_LAMB] = "Lamb"};
    const struct recipe *r = &twin->recipe;
    char params[128];
    if (r->rule == RULE_SGD)
        snprintf(params, sizeof params, "momentum: %g", r->momentum);
    else
        snprintf(params, sizeof params, "betas: [%g, %g], eps: %g%s", r->momentum, r->beta2, r->eps,
                 r->eps_inside_sqrt ? ", eps_inside_sqrt: true" : "");
    return make_config(&twin->job,
                       "optimizer: {type: '%s', params: {lr: %g, weight_decay: %g, %s}}, "
                       "gradient_clipping: %g, gradient_accumulation_steps: %d, %s",
                       names[r->rule], r->lr, r->weight_decay, params, r->clipping, twin->accumulation_steps,
                       extra);
}

static void declare(struct twin *twin)
{
    char name[32];
    for (int unit = 0; unit < twin->model.units; unit++) {
        snprintf(name, sizeof name, "unit %d", unit);
        REQUIRE_OK(sherd_add_unit(twin->engine, name, NULL));
    }
    for (int i = 0; i < twin->model.tensors; i++) {
        struct tensor_spec spec = twin->model.specs[i];
        int ndim = spec.count % 2 == 0 ? 2 : spec.count > 1;
        int64_t shape[] = {ndim == 2 ? spec.count / 2 : spec.count, 2};
        snprintf(name, sizeof name, "tensor %d", i);
        REQUIRE_OK(sherd_add_tensor(twin->engine, spec.unit, name, spec.type, ndim, shape, spec.flags, NULL));
        const struct split_spec *split = &twin->model.splits[i];
        if (split->count > 0)
            REQUIRE_OK(sherd_split_tensor(twin->engine, i, split->count, split->units, split->first_rows));
    }
    if (twin->model.before_commit)
        twin->model.before_commit(twin->engine);
    REQUIRE_OK(sherd_commit(twin->engine));
}

void twin_write_weights(struct twin *twin, int tensor, int64_t first, int64_t count)
{
    int type = tensor_type(twin->engine, tensor);
    double *weights = twin->tensors[tensor].weights + first;
    void *values = make_zeros(count);
    for (int64_t i = 0; i < count; i++) {
        weights[i] = draw_value(twin) * (is_integer(type) ? 64 : 2);
        set_element(values, type, i, weights[i]);
    }
    REQUIRE_OK(sherd_write(twin->engine, tensor, "weights", first, count, type, values));
    free(values);
}

static void initialise(struct twin *twin, int tensor)
{
    struct tensor_spec spec = twin->model.specs[tensor];
    struct reference_tensor *t = &twin->tensors[tensor];
    *t = (struct reference_tensor){.count = spec.count,
                                   .trainable = !is_frozen(twin, tensor),
                                   .decays = !(spec.flags & SHERD_NO_DECAY),
                                   .weights = make_zeros(spec.count),
                                   .first_moment = make_zeros(spec.count),
                                   .second_moment = make_zeros(spec.count),
                                   .sum = make_zeros(spec.count)};
    twin_write_weights(twin, tensor, 0, spec.count);
    if (t->trainable && tensor_type(twin->engine, tensor) != SHERD_F64)
        twin->tolerance = 4e-6;
}

struct twin twin_open(const struct job *job, const struct model_spec *model, struct recipe recipe,
                      int accumulation_steps, const char *config)
{
    struct twin twin = {.job = *job,
                        .recipe = recipe,
                        .model = *model,
                        .tolerance = 1e-12,
                        .accumulation_steps = accumulation_steps};
    reset_sample_weights(&twin);
    twin.engine = make_engine(job, configure(&twin, config));
    declare(&twin);
    for (int tensor = 0; tensor < model->tensors; tensor++)
        initialise(&twin, tensor);
    return twin;
}

void twin_close(struct twin *twin)
{
    twin_check_weights(twin);
    CHECK_OK(sherd_free(twin->engine));
    for (struct reference_tensor *t = twin->tensors; t < twin->tensors + twin->model.tensors; t++) {
        free(t->weights);
        free(t->first_moment);
        free(t->second_moment);
        free(t->sum);
    }
}

/* ---- Comparing ---- */

/* The index of the first element that differs by more than the twin's tolerance and the type's rounding. */
static int64_t agreeing_elements(const struct twin *twin, const void *actual, int type,
                                 const double *expected, double divisor, int64_t count)
{
    double rounding = type == SHERD_BF16 ? 0x1p-8 : type == SHERD_F16 ? 0x1p-11 : 0;
    for (int64_t i = 0; i < count; i++) {
        double found = element(actual, type, i), wanted = expected[i] / divisor;
        double tolerance = twin->tolerance * (1 + fabs(wanted)) + rounding * fabs(wanted);
        bool agrees = isnan(wanted) ? isnan(found) : fabs(found - wanted) <= tolerance;
        if (!agrees && !CHECK_NEAR(found, wanted, tolerance))
            return i;
    }
    return count;
}

void twin_check_held_weights(struct twin *twin, int unit)
{
    for (int tensor = 0; tensor < twin->model.tensors; tensor++) {
        struct twin_piece piece = twin_piece_in(twin, tensor, unit);
        if (piece.number < 0)
            continue;
        const struct reference_tensor *t = &twin->tensors[tensor];
        const void *held;
        int type = tensor_type(twin->engine, tensor);
        REQUIRE_OK(is_split(twin, tensor)
                       ? sherd_piece_weights(twin->engine, tensor, piece.number, type, &held)
                       : sherd_weights(twin->engine, tensor, type, &held));
        CHECK((uintptr_t)held % 64 == 0);
        CHECK_EQUAL(agreeing_elements(twin, held, type, t->weights + piece.first, 1, piece.count),
                    piece.count);
    }
}

void twin_check_weights(struct twin *twin)
{
    for (int tensor = 0; tensor < twin->model.tensors; tensor++) {
        const struct reference_tensor *t = &twin->tensors[tensor];
        int type = tensor_type(twin->engine, tensor);
        type = is_integer(type) ? type : SHERD_F64;
        double *weights = make_zeros(t->count);
        REQUIRE_OK(sherd_read(twin->engine, tensor, "weights", 0, t->count, type, weights));
        CHECK_EQUAL(agreeing_elements(twin, weights, type, t->weights, 1, t->count), t->count);
        free(weights);
    }
}

static double weight_so_far(const struct twin *twin)
{
    double total = twin->total_weight;
    for (int rank = 0; rank < twin->job.ranks; rank++)
        total += twin->sample_weights[rank];
    return total;
}

void twin_check_gradients(struct twin *twin)
{
    double weight = weight_so_far(twin);
    for (int tensor = 0; weight > 0 && tensor < twin->model.tensors; tensor++) {
        const struct reference_tensor *t = &twin->tensors[tensor];
        if (!t->trainable)
            continue;
        double *gradient = read_field(twin->engine, tensor, "gradient");
        CHECK_EQUAL(agreeing_elements(twin, gradient, SHERD_F64, t->sum, weight, t->count), t->count);
        free(gradient);
    }
}

/* ---- Passes ---- */

void twin_acquire(struct twin *twin, int unit, int use)
{
    REQUIRE_OK(sherd_acquire(twin->engine, unit, use));
    twin_check_held_weights(twin, unit);
}

void twin_release(struct twin *twin, int unit)
{
    double scale; /* a dynamic one has to be fetched even for a hand-in of zeros */
    REQUIRE_OK(sherd_loss_scale(twin->engine, &scale));
    REQUIRE_OK(sherd_release(twin->engine, unit));
}

static void deliver(struct twin *twin, int tensor, struct twin_piece piece, const double *values,
                    enum delivery delivery)
{
    sherd_engine *engine = twin->engine;
    bool split = is_split(twin, tensor);
    if (delivery == ADDED_FROM_ARRAY) {
        REQUIRE_OK(split ? sherd_add_piece_gradient(engine, tensor, piece.number, SHERD_F64, values)
                         : sherd_add_gradient(engine, tensor, SHERD_F64, values));
        return;
    }
    void *buffer;
    int type = tensor_type(engine, tensor);
    REQUIRE_OK(split ? sherd_piece_gradient(engine, tensor, piece.number, type, &buffer)
                     : sherd_gradient(engine, tensor, type, &buffer));
    CHECK((uintptr_t)buffer % 64 == 0);
    for (int64_t i = 0; i < piece.count; i++)
        set_element(buffer, type, i, values[i] + (delivery == OVERWRITTEN ? 0 : element(buffer, type, i)));
}

void twin_differentiate_piece(struct twin *twin, int tensor, int unit, int ranks, enum delivery delivery)
{
    struct twin_piece piece = twin_piece_in(twin, tensor, unit);
    double scale, *own = make_zeros(piece.count), *sum = twin->tensors[tensor].sum + piece.first;
    REQUIRE_OK(sherd_loss_scale(twin->engine, &scale));
    for (int rank = 0; rank < twin->job.ranks; rank++) {
        double weight = twin->sample_weights[rank];
        for (int64_t i = 0; ranks & 1 << rank && i < piece.count; i++) {
            double gradient = draw_value(twin);
            sum[i] += weight * gradient;
            if (rank == twin->job.rank)
                own[i] = weight > 0 ? gradient * scale : NAN;
        }
    }
    if (ranks & 1 << twin->job.rank)
        deliver(twin, tensor, piece, own, delivery);
    free(own);
}

void twin_differentiate_unit(struct twin *twin, int unit, enum delivery delivery)
{
    for (int tensor = 0; tensor < twin->model.tensors; tensor++)
        if (twin_piece_in(twin, tensor, unit).number >= 0 && !is_frozen(twin, tensor))
            twin_differentiate_piece(twin, tensor, unit, EVERY_RANK, delivery);
}

void twin_spoil(struct twin *twin, int tensor, int rank, int64_t index)
{
    struct twin_piece piece = {.number = -1};
    for (int unit = 0; piece.number < 0 || index < piece.first || index >= piece.first + piece.count; unit++)
        piece = twin_piece_in(twin, tensor, unit);
    if (twin->sample_weights[rank] > 0)
        twin->tensors[tensor].sum[index] = NAN;
    double *values = make_zeros(piece.count);
    values[index - piece.first] = rank == twin->job.rank ? NAN : 0;
    deliver(twin, tensor, piece, values, ADDED_IN_PLACE);
    free(values);
}

void twin_forward(struct twin *twin)
{
    for (int unit = 0; unit < twin->model.units; unit++) {
        twin_acquire(twin, unit, SHERD_FORWARD);
        twin_release(twin, unit);
    }
}

void twin_backward(struct twin *twin, int unit)
{
    twin_acquire(twin, unit, SHERD_BACKWARD);
    twin_differentiate_unit(twin, unit, ADDED_IN_PLACE);
    twin_release(twin, unit);
}

void twin_pass(struct twin *twin)
{
    twin_forward(twin);
    for (int unit = twin->model.units - 1; unit >= 0; unit--)
        twin_backward(twin, unit);
}

void twin_recomputing_pass(struct twin *twin)
{
    twin_forward(twin);
    for (int unit = twin->model.units - 1; unit >= 0; unit--) {
        twin_acquire(twin, unit, SHERD_BACKWARD);
        twin_differentiate_unit(twin, unit, ADDED_IN_PLACE);
        twin_acquire(twin, unit, SHERD_FORWARD);
        twin_release(twin, unit);
        twin_release(twin, unit);
    }
}

/* ---- Steps ---- */

void twin_set_sample_weights(struct twin *twin, const double *weights)
{
    memcpy(twin->sample_weights, weights, (size_t)twin->job.ranks * sizeof *weights);
    REQUIRE_OK(sherd_set_sample_weight(twin->engine, weights[twin->job.rank]));
}

void twin_set_trainable(struct twin *twin, int tensor, bool trainable)
{
    twin->tensors[tensor].trainable = trainable;
    REQUIRE_OK(sherd_set_trainable(twin->engine, tensor, trainable));
}

static void start_accumulating(struct twin *twin)
{
    reset_sample_weights(twin);
    twin->total_weight = 0;
    twin->micro_steps = 0;
}

void twin_clear_gradients(struct twin *twin)
{
    REQUIRE_OK(sherd_clear_gradients(twin->engine));
    reference_update(&twin->recipe, twin->tensors, twin->model.tensors, 0);
    start_accumulating(twin);
}

void twin_step(struct twin *twin)
{
    bool boundary = ++twin->micro_steps == twin->accumulation_steps;
    CHECK_EQUAL(statistic(twin->engine, "at_boundary"), boundary);
    REQUIRE_OK(sherd_step(twin->engine));
    twin->total_weight = weight_so_far(twin);
    reset_sample_weights(twin);
    if (boundary) {
        double norm = reference_update(&twin->recipe, twin->tensors, twin->model.tensors, twin->total_weight);
        if (!isnan(norm))
            CHECK_NEAR(statistic(twin->engine, "grad_norm"), norm, twin->tolerance * norm);
        CHECK_EQUAL(statistic(twin->engine, "applied"), twin->total_weight > 0 && !isnan(norm));
        start_accumulating(twin);
    }
    CHECK_EQUAL(statistic(twin->engine, "micro_step"), twin->micro_steps);
}

void twin_train(struct twin *twin, int micro_steps)
{
    for (int i = 0; i < micro_steps; i++) {
        twin_pass(twin);
        twin_step(twin);
    }
}
