#include "tools/network_model.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/flags.h"
#include "tools/job.h"

static json_t *parse(int descriptor)
{
    char start[3];
    bool has_mark = read(descriptor, start, sizeof start) == sizeof start &&
                    memcmp(start, "\xEF\xBB\xBF", sizeof start) == 0;
    lseek(descriptor, has_mark ? sizeof start : 0, SEEK_SET);
    return json_loadfd(descriptor, 0, NULL);
}

static json_t *read_description(const char *source)
{
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/config.json", source);
    for (int attempt = 0; attempt < 2; attempt++) {
        struct token_file file; /* which refuses a pipe */
        json_t *description = token_file_open(&file, attempt ? source : path) ? NULL : parse(file.descriptor);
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
    TRY(widths ? flags_parse_list("--widths", widths, &model->widths, &model->width_count)
               : read_widths(model));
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

int network_model_configure(struct network_model *model, const struct run_options *options, int ranks,
                            sherd_config *config)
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
    TRY(sherd_config_get(config, ranks, "sherd.net.loss", text, sizeof text));
    /* A different sherd.mlp.loss is then refused. */
    TRY(model->widths && *text ? sherd_config_expect(config, "sherd.mlp.loss", text) : 0);
    TRY(model->widths ? sherd_config_get(config, ranks, "sherd.mlp.loss", text, sizeof text) : 0);
    const char *described = json_string_value(json_object_get(model->description, "loss"));
    snprintf(model->loss, sizeof model->loss, "%s", *text ? text : described ? described : "mse");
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

int network_model_load(struct network_model *model, const char *dir, const char *tag, int flags)
{
    if (model->mlp)
        return sherd_mlp_load(model->mlp, dir, tag, flags);
    TRY(sherd_load(model->engine, dir, tag, flags));
    return sherd_net_agree(model->net, 0); /* which finds out whether it was this network's */
}

int network_model_close(struct network_model *model)
{
    json_decref(model->description);
    free(model->widths);
    return free_engine(model);
}
