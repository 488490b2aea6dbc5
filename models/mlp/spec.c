#include "models/mlp/spec.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LAYERS = 1 << 20, MOST_WIDTH = 1 << 28, VALUE_SIZE = 64 };

static const char *const activation_names[SHERD_ACTIVATIONS] = {"relu", "gelu", "silu", "tanh"};
static const char *const loss_names[SHERD_LOSSES] = {"mse", "mae", "cross_entropy"};
static const char *const truth_names[] = {"false", "true"};

/* ---- From the caller ---- */

static int read_choice(const sherd_config *config, int ranks, const char *key, const char *const *names,
                       int count, int *choice)
{
    char text[VALUE_SIZE];
    TRY(sherd_config_get(config, ranks, key, text, sizeof text));
    for (*choice = 0; *choice < count; ++*choice)
        if (strcmp(names[*choice], text) == 0)
            return 0;
    return FAIL(SHERD_ERR_UNSUPPORTED, "this MLP does not know %s=%s", key, text);
}

static int read_integer(const sherd_config *config, int ranks, const char *key, int64_t *value)
{
    char text[VALUE_SIZE];
    TRY(sherd_config_get(config, ranks, key, text, sizeof text));
    *value = strtoll(text, NULL, 10);
    return 0;
}

static int copy_widths(struct sherd_mlp_spec *spec, int count, const int64_t *widths)
{
    if (count < 2 || count > MOST_LAYERS || !widths)
        return FAIL(SHERD_ERR_ARGUMENT, "an MLP needs 2 to %d widths, from the input's to the output's",
                    MOST_LAYERS);
    for (int i = 0; i < count; i++) {
        if (widths[i] < 1 || widths[i] > MOST_WIDTH)
            return FAIL(SHERD_ERR_ARGUMENT, "the width %lld is outside 1 to %d", (long long)widths[i],
                        MOST_WIDTH);
        spec->widest = sherd_max(spec->widest, widths[i]);
    }
    spec->widths = malloc((size_t)count * sizeof *widths);
    if (!spec->widths)
        return OUT_OF_MEMORY();
    memcpy(spec->widths, widths, (size_t)count * sizeof *widths);
    spec->layers = count - 1;
    return 0;
}

int sherd_mlp_read_spec(struct sherd_mlp_spec *spec, const sherd_config *config, int ranks, int count,
                        const int64_t *widths)
{
    int activation, loss, layer_norm, residual;
    TRY(read_choice(config, ranks, "sherd.mlp.activation", activation_names, SHERD_ACTIVATIONS, &activation));
    TRY(read_choice(config, ranks, "sherd.mlp.loss", loss_names, SHERD_LOSSES, &loss));
    TRY(read_choice(config, ranks, "sherd.mlp.layer_norm", truth_names, 2, &layer_norm));
    TRY(read_choice(config, ranks, "sherd.mlp.residual", truth_names, 2, &residual));
    *spec = (struct sherd_mlp_spec){.activation = (enum sherd_activation)activation,
                                    .loss = (enum sherd_loss)loss,
                                    .layer_norm = layer_norm,
                                    .residual = residual};
    TRY(read_integer(config, ranks, "sherd.mlp.seed", &spec->seed));
    TRY(read_integer(config, ranks, "sherd.mlp.trainers_per_node", &spec->trainers_per_node));
    TRY(copy_widths(spec, count, widths));
    if (spec->loss == SHERD_CROSS_ENTROPY && widths[count - 1] < 2)
        return FAIL(SHERD_ERR_ARGUMENT, "cross_entropy needs an output for each of at least 2 classes");
    return 0;
}

void sherd_mlp_reset_scales(const struct sherd_mlp_spec *spec, double *scales)
{
    for (int side = SHERD_INPUTS; side <= SHERD_OUTPUTS; side++) {
        struct sherd_mlp_side_scales own = sherd_mlp_side(spec, scales, side);
        for (int64_t i = 0; i < own.width; i++) {
            own.mean[i] = 0;
            own.deviation[i] = 1;
        }
    }
}

/* ---- config.json ---- */

/* A list that is left out stands for `usual` in every place. */
struct scale_list {
    const char *key;
    double *values, usual;
    int64_t count;
};

enum { SCALE_LISTS = 4 };

static struct scale_list scale_list(const struct sherd_mlp_spec *spec, double *scales, int number)
{
    static const char *const keys[SCALE_LISTS] = {"input_mean", "input_deviation", "output_mean",
                                                  "output_deviation"};
    struct sherd_mlp_side_scales side = sherd_mlp_side(spec, scales, SHERD_INPUTS + number / 2);
    return (struct scale_list){keys[number], number % 2 ? side.deviation : side.mean, number % 2, side.width};
}

static json_t *describe_layers(const struct sherd_mlp_spec *spec)
{
    json_t *widths = json_array();
    bool complete = true;
    for (int i = 0; i <= spec->layers; i++)
        complete &= json_array_append_new(widths, json_integer(spec->widths[i])) == 0;
    json_t *record =
        json_pack("{s:s, s:O, s:s, s:b, s:b, s:s}", "model_type", "sherd-mlp", "widths",
                  complete ? widths : NULL, "activation", activation_names[spec->activation], "layer_norm",
                  spec->layer_norm, "residual", spec->residual, "loss", loss_names[spec->loss]);
    json_decref(widths);
    return record;
}

static bool add_list(json_t *record, struct scale_list list)
{
    bool is_usual = true, complete = true;
    for (int64_t i = 0; i < list.count; i++)
        is_usual &= list.values[i] == list.usual;
    if (is_usual)
        return true;
    json_t *values = json_array();
    for (int64_t i = 0; i < list.count; i++)
        complete &= json_array_append_new(values, json_real(list.values[i])) == 0;
    return json_object_set_new(record, list.key, values) == 0 && complete;
}

int sherd_mlp_record(const struct sherd_mlp_spec *spec, double *scales, sherd_engine *engine)
{
    json_t *record = describe_layers(spec);
    bool complete = true;
    for (int i = 0; i < SCALE_LISTS; i++)
        complete &= add_list(record, scale_list(spec, scales, i));
    char *text = complete ? json_dumps(record, 0) : NULL;
    int status =
        text ? sherd_set_user_data(engine, SHERD_MODEL_CONFIG, text, (int64_t)strlen(text)) : OUT_OF_MEMORY();
    json_decref(record);
    free(text);
    return status;
}

static int compare_member(const char *source, const char *key, const json_t *found, const json_t *own)
{
    if (json_equal(found, own))
        return 0;
    char texts[2][4 * VALUE_SIZE] = {"", ""};
    json_dumpb(found, texts[0], sizeof *texts - 1, JSON_ENCODE_ANY);
    json_dumpb(own, texts[1], sizeof *texts - 1, JSON_ENCODE_ANY);
    return FAIL(SHERD_ERR_FORMAT, "%s is of another model: its \"%s\" is %s, not %s", source, key,
                found ? texts[0] : "missing", texts[1]);
}

static int read_list(const char *source, const json_t *record, struct scale_list list)
{
    const json_t *values = json_object_get(record, list.key);
    bool valid = !values || json_array_size(values) == (size_t)list.count;
    for (int64_t i = 0; valid && i < list.count; i++) {
        const json_t *value = json_array_get(values, (size_t)i);
        list.values[i] = values ? json_number_value(value) : list.usual;
        valid = !values || (json_is_number(value) && (list.usual == 0 || list.values[i] > 0));
    }
    return valid ? 0
                 : FAIL(SHERD_ERR_FORMAT, "%s is damaged: \"%s\" must be %lld%s numbers", source, list.key,
                        (long long)list.count, list.usual ? " positive" : "");
}

int sherd_mlp_read_record(const struct sherd_mlp_spec *spec, const char *source, const json_t *record,
                          double *scales)
{
    json_t *own = describe_layers(spec);
    int status = own ? 0 : OUT_OF_MEMORY();
    for (void *member = json_object_iter(own); member && !status;
         member = json_object_iter_next(own, member)) {
        const char *key = json_object_iter_key(member);
        status = compare_member(source, key, json_object_get(record, key), json_object_iter_value(member));
    }
    json_decref(own);
    for (int i = 0; i < SCALE_LISTS && !status; i++)
        status = read_list(source, record, scale_list(spec, scales, i));
    return status;
}
