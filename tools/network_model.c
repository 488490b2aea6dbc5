#include "tools/network_model.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tools/flags.h"
#include "tools/job.h"

static json_t *read_description(const char *source)
{
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/config.json", source);
    for (int attempt = 0; attempt < 2; attempt++) {
        struct token_file file; /* which refuses a pipe */
        json_t *description =
            token_file_open(&file, attempt ? source : path) ? NULL : json_loadfd(file.descriptor, 0, NULL);
        token_file_close(&file);
        if (description)
            return description;
    }
    return NULL;
}

static const char *type_of(const json_t *description)
{
    const char *type = json_string_value(json_object_get(description, "model_type"));
    return type ? type : "";
}

bool network_model_is_at(const char *source)
{
    json_t *description = read_description(source);
    bool is_ours = strncmp(type_of(description), "sherd-", strlen("sherd-")) == 0;
    json_decref(description);
    return is_ours;
}

/* ---- Before the engine ---- */

static int read_widths(struct network_model *model)
{
    const json_t *list = json_object_get(model->description, "widths");
    model->widths = calloc(json_array_size(list) + 1, sizeof *model->widths);
    if (!model->widths)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the widths");
    for (size_t i = 0; i < json_array_size(list); i++)
        model->widths[model->width_count++] = json_integer_value(json_array_get(list, i));
    model->has_weights = true;
    return 0;
}

static int open_mlp(struct network_model *model, const char *widths)
{
    TRY(widths ? flags_parse_widths(widths, &model->widths, &model->width_count) : read_widths(model));
    if (model->width_count < 2)
        return FAIL(SHERD_ERR_ARGUMENT, "an MLP needs at least 2 widths, from the input's to the output's");
    model->inputs = model->widths[0];
    model->outputs = model->widths[model->width_count - 1];
    return 0;
}

static int64_t net_stat(const struct network_model *model, const char *name)
{
    double value = 0;
    sherd_net_stat(model->net, name, &value);
    return (int64_t)value;
}

int network_model_open(struct network_model *model, const struct run_options *options)
{
    model->source = options->model;
    model->description = model->source ? read_description(model->source) : NULL;
    if (options->widths || strcmp(type_of(model->description), "sherd-mlp") == 0)
        return open_mlp(model, options->widths);
    TRY(sherd_create_dry(NULL, 0, 1, 1, &model->engine));
    TRY(sherd_net_create(model->engine, model->source, &model->net));
    model->inputs = net_stat(model, "inputs");
    model->outputs = net_stat(model, "outputs");
    model->dimensions = (int)net_stat(model, "dimensions");
    model->has_weights = net_stat(model, "has_weights");
    return 0;
}

int network_model_output_shape(const struct network_model *model, int ndim, const int64_t *shape,
                               int *output_ndim, int64_t *output_shape)
{
    if (model->net)
        return sherd_net_output_shape(model->net, ndim, shape, output_ndim, output_shape);
    *output_ndim = 2;
    output_shape[0] = shape[0];
    output_shape[1] = model->outputs;
    return 0;
}

static int adopt_mlp_keys(const struct network_model *model, sherd_config *config)
{
    static const char *const keys[] = {"sherd.mlp.activation", "sherd.mlp.layer_norm", "sherd.mlp.residual",
                                       "sherd.mlp.loss"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        const json_t *value = json_object_get(model->description, strrchr(keys[i], '.') + 1);
        const char *text = json_is_string(value) ? json_string_value(value)
                           : json_is_true(value) ? "true"
                                                 : "false";
        TRY(sherd_config_expect(config, keys[i], text));
    }
    return 0;
}

int network_model_configure(const struct network_model *model, const struct run_options *options, int ranks,
                            sherd_config *config, bool *classifies)
{
    char text[32];
    snprintf(text, sizeof text, "%" PRId64, options->seed);
    if (options->seed)
        TRY(sherd_config_set(config, model->widths ? "sherd.mlp.seed" : "sherd.net.seed", text));
    /* Every rank is there to train. */
    TRY(sherd_config_set(config,
                         model->widths ? "sherd.mlp.trainers_per_node" : "sherd.net.trainers_per_node", "0"));
    if (!options->training) /* it has no state */
        TRY(sherd_config_set(config, "optimizer.type", "SGD"));
    if (model->widths && model->source)
        TRY(adopt_mlp_keys(model, config));
    TRY(sherd_config_get(config, ranks, model->widths ? "sherd.mlp.loss" : "sherd.net.loss", text,
                         sizeof text));
    *classifies = strcmp(text, "cross_entropy") == 0;
    return 0;
}

/* ---- With the engine ---- */

static int free_engine(struct network_model *model)
{
    int status = model->mlp ? sherd_mlp_free(model->mlp) : 0;
    if (!model->mlp) {
        sherd_net_free(model->net);
        status = sherd_free(model->engine);
    }
    model->engine = NULL;
    model->net = NULL;
    model->mlp = NULL;
    return status;
}

int network_model_build(struct network_model *model, const sherd_config *config, int ndim,
                        const int64_t *shape)
{
    TRY(job_agree(free_engine(model)));
    if (model->widths) {
        TRY(sherd_mlp_create(MPI_COMM_WORLD, config, model->width_count, model->widths, &model->mlp));
        TRY(sherd_mlp_engine(model->mlp, &model->engine));
        TRY(sherd_mlp_net(model->mlp, &model->net));
        return model->source ? sherd_mlp_import(model->mlp, model->source) : 0;
    }
    TRY(sherd_create(MPI_COMM_WORLD, config, &model->engine));
    TRY(sherd_net_create(model->engine, model->source, &model->net));
    return sherd_net_commit(model->net, ndim, shape);
}

static int read_saved_description(const char *dir, const char *tag, json_t **description)
{
    sherd_checkpoint *checkpoint;
    int64_t size = 0;
    TRY(sherd_checkpoint_open(dir, tag, &checkpoint));
    int status = sherd_checkpoint_user_data(checkpoint, SHERD_MODEL_CONFIG, NULL, 0, &size);
    char *text = calloc((size_t)(size + 2), 1);
    if (!status && size > 0)
        status = text ? sherd_checkpoint_user_data(checkpoint, SHERD_MODEL_CONFIG, text, size, &size)
                      : FAIL(SHERD_ERR_MEMORY, "out of memory for the checkpoint's config");
    *description = status || !text ? NULL : json_loads(text, 0, NULL);
    free(text);
    sherd_checkpoint_close(checkpoint);
    return status;
}

/* A list that is left out stands for `usual` in every place. */
static int read_list(const json_t *saved, const char *key, double usual, int64_t count, double *values)
{
    const json_t *list = json_object_get(saved, key);
    if (list && json_array_size(list) != (size_t)count)
        return FAIL(SHERD_ERR_FORMAT, "the checkpoint's %s does not have %" PRId64 " numbers", key, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = list ? json_number_value(json_array_get(list, (size_t)i)) : usual;
    return 0;
}

static int take_scales(struct network_model *model, const json_t *saved, int side)
{
    static const char *const keys[][2] = {[SHERD_INPUTS] = {"input_mean", "input_deviation"},
                                          [SHERD_OUTPUTS] = {"output_mean", "output_deviation"}};
    if (!json_object_get(saved, keys[side][0]) && !json_object_get(saved, keys[side][1]) &&
        !json_object_get(model->description, keys[side][0]) &&
        !json_object_get(model->description, keys[side][1]))
        return 0;
    int64_t count = side == SHERD_INPUTS ? model->inputs : model->outputs;
    double *values = calloc(2 * (size_t)count, sizeof *values);
    int status = values ? 0 : FAIL(SHERD_ERR_MEMORY, "out of memory for the scales");
    for (int i = 0; i < 2 && !status; i++)
        status = read_list(saved, keys[side][i], i, count, values + i * count);
    status = sherd_agree(model->engine, status);
    if (!status && values)
        status = sherd_net_set_scales(model->net, side, values, values + count);
    free(values);
    return status;
}

/* Tensors of the right shapes can still belong to another model, such as one with another activation. */
static int compare_layers(const struct network_model *model, const json_t *saved, const char *dir)
{
    static const char *const keys[] = {"model_type", "input",      "layers",  "widths",
                                       "activation", "layer_norm", "residual"};
    int64_t size;
    TRY(sherd_user_data(model->engine, SHERD_MODEL_CONFIG, NULL, 0, &size));
    char *text = calloc((size_t)(size + 2), 1);
    if (!text)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the model's config");
    int status = sherd_user_data(model->engine, SHERD_MODEL_CONFIG, text, size, &size);
    json_t *own = json_loads(text, 0, NULL);
    for (size_t i = 0; i < sizeof keys / sizeof *keys && !status; i++)
        if (json_object_get(own, keys[i]) &&
            !json_equal(json_object_get(own, keys[i]), json_object_get(saved, keys[i])))
            status = FAIL(SHERD_ERR_FORMAT, "the checkpoint in %s is of another model: its \"%s\" differs",
                          dir, keys[i]);
    json_decref(own);
    free(text);
    return status;
}

int network_model_load(struct network_model *model, const char *dir, const char *tag, int flags)
{
    json_t *saved = NULL;
    int status = read_saved_description(dir, tag, &saved);
    status = sherd_agree(model->engine, status ? status : compare_layers(model, saved, dir));
    if (!status)
        status = model->mlp && !flags ? sherd_mlp_load(model->mlp, dir, tag, 0)
                                      : sherd_load(model->engine, dir, tag, flags);
    for (int side = SHERD_INPUTS; flags && !status && side <= SHERD_OUTPUTS; side++)
        status = take_scales(model, saved, side);
    json_decref(saved);
    return status;
}

int network_model_close(struct network_model *model)
{
    json_decref(model->description);
    free(model->widths);
    return free_engine(model);
}
