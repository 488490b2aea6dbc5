#include "test/engine/table.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const struct {
    int count, units[4];
    int64_t first_rows[4];
} cuts[CUTS] = {[IN_THREE] = {3, {2, 0, 1}, {0, 11, 40}}, [IN_FOUR] = {4, {1, 2, 3, 4}, {0, 1, 30, 66}}};

sherd_engine *describe_table(const struct job *job, enum cut cut, int flags, const char *config)
{
    sherd_engine *engine = make_engine(job, make_config(job, "/* cut %d */ %s", cut, config));
    for (int unit = 0; unit < TABLE_UNITS; unit++) {
        char name[32];
        snprintf(name, sizeof name, "unit %d", unit);
        REQUIRE_OK(sherd_add_unit(engine, name, NULL));
    }
    const int64_t shape[] = {TABLE_ROWS, TABLE_WIDTH}, length = 1500;
    REQUIRE_OK(sherd_add_tensor(engine, 0, "table", SHERD_WORKING, 2, shape, flags, NULL));
    REQUIRE_OK(sherd_add_tensor(engine, 0, "bias", SHERD_WORKING, 1, shape, flags, NULL));
    REQUIRE_OK(sherd_add_tensor(engine, 1, "vector", SHERD_WORKING, 1, &length, flags, NULL));
    for (int tensor = TABLE; cut != UNCUT && tensor <= BIAS; tensor++)
        REQUIRE_OK(
            sherd_split_tensor(engine, tensor, cuts[cut].count, cuts[cut].units, cuts[cut].first_rows));
    return engine;
}

sherd_engine *make_table(const struct job *job, enum cut cut, const char *config)
{
    sherd_engine *engine = describe_table(job, cut, 0, config);
    REQUIRE_OK(sherd_commit(engine));
    for (int tensor = 0; tensor < TABLE_TENSORS; tensor++)
        REQUIRE_OK(sherd_init_random(engine, tensor, tensor == BIAS ? SHERD_UNIFORM : SHERD_NORMAL, 0.5, 7));
    return engine;
}

static bool has_piece_in(sherd_engine *engine, int tensor, int unit)
{
    int count, found = -1;
    REQUIRE_OK(sherd_piece_count(engine, tensor, &count));
    for (int piece = 0; piece < count && found != unit; piece++)
        REQUIRE_OK(sherd_piece_info(engine, tensor, piece, &found, NULL, NULL));
    return found == unit;
}

/* Through the calls that name no piece. */
static void differentiate(sherd_engine *engine, int tensor, int batch)
{
    const void *weights;
    void *gradient;
    int64_t first, count;
    double scale;
    int type = tensor_type(engine, tensor);
    REQUIRE_OK(sherd_loss_scale(engine, &scale));
    REQUIRE_OK(sherd_local_range(engine, tensor, &first, &count));
    REQUIRE_OK(sherd_weights(engine, tensor, type, &weights));
    REQUIRE_OK(sherd_gradient(engine, tensor, type, &gradient));
    for (int64_t i = 0; i < count; i++) {
        uint64_t state = (uint64_t)(((first + i) * TABLE_TENSORS + tensor) * 1009 + batch);
        double noise =
            ldexp((double)(test_random(&state) % 2001) / 1000 - 1, -(int)(test_random(&state) % 12));
        set_element(gradient, type, i, scale * (noise + element(weights, type, i) / 1024));
    }
}

void differentiate_table(sherd_engine *engine, int batch, bool only_table)
{
    for (int unit = TABLE_UNITS - 1; unit >= 0; unit--) {
        if (only_table && !has_piece_in(engine, TABLE, unit))
            continue;
        double scale;
        REQUIRE_OK(sherd_loss_scale(engine, &scale));
        REQUIRE_OK(sherd_acquire(engine, unit, SHERD_BACKWARD));
        for (int tensor = 0; tensor < (only_table ? TABLE + 1 : TABLE_TENSORS); tensor++)
            if (has_piece_in(engine, tensor, unit))
                differentiate(engine, tensor, batch);
        REQUIRE_OK(sherd_release(engine, unit));
    }
}

void train_table(sherd_engine *engine, int first_batch, int count)
{
    for (int batch = first_batch; batch < first_batch + count; batch++) {
        differentiate_table(engine, batch, false);
        REQUIRE_OK(sherd_step(engine));
    }
}

double table_difference(sherd_engine *one, sherd_engine *other, const char *field)
{
    double largest = 0;
    for (int tensor = 0; tensor < TABLE_TENSORS; tensor++) {
        double *a = read_field(one, tensor, field), *b = read_field(other, tensor, field);
        for (int64_t i = 0, count = tensor_size(one, tensor); i < count; i++)
            largest = isnan(a[i] - b[i]) ? INFINITY : fmax(largest, fabs(a[i] - b[i]));
        free(a);
        free(b);
    }
    return largest;
}
