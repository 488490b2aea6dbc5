/* An MLP's checkpoints and exports: the engine's, with config.json checked and its scales restored. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "models/mlp/collectives.h"
#include "models/mlp/scales.h"

static int save(sherd_mlp *model, const char *dir, const char *tag, int flags)
{
    TRY(sherd_mlp_begin_collective(model, "sherd_mlp_save", NULL, 0, 0));
    return sherd_mlp_end_collective(model, model->engine ? sherd_save(model->engine, dir, tag, flags) : 0);
}

int sherd_mlp_save(sherd_mlp *model, const char *dir, const char *tag, int flags)
{
    return WITHOUT_TRAPS(1, save(model, dir, tag, flags));
}

static int export(sherd_mlp *model, const char *dir, int type)
{
    TRY(sherd_mlp_begin_collective(model, "sherd_mlp_export", NULL, 0, 0));
    return sherd_mlp_end_collective(model,
                                    model->engine ? sherd_export_weights(model->engine, dir, type, 0) : 0);
}

int sherd_mlp_export(sherd_mlp *model, const char *dir, int type)
{
    return WITHOUT_TRAPS(1, export(model, dir, type));
}

/* ---- Reading ---- */

struct source {
    const char *call, *dir, *tag;
    int flags;
    bool is_checkpoint;
};

static int parse_record(const sherd_checkpoint *checkpoint, json_t **record)
{
    int64_t size;
    TRY(sherd_checkpoint_user_data(checkpoint, SHERD_MODEL_CONFIG, NULL, 0, &size));
    char *text = calloc((size_t)(size + 2), 1);
    int status =
        text ? sherd_checkpoint_user_data(checkpoint, SHERD_MODEL_CONFIG, text, sherd_max(size, 0), &size)
             : OUT_OF_MEMORY();
    if (!status)
        *record = json_loads(text, 0, NULL);
    free(text);
    return status;
}

static int find_record(const struct source *source, json_t **record)
{
    if (source->is_checkpoint) {
        sherd_checkpoint *checkpoint;
        TRY(sherd_checkpoint_open(source->dir, source->tag, &checkpoint));
        int status = parse_record(checkpoint, record);
        sherd_checkpoint_close(checkpoint);
        return status;
    }
    char *path;
    json_error_t error;
    if (asprintf(&path, "%s/" SHERD_MODEL_CONFIG, source->dir) < 0)
        return OUT_OF_MEMORY();
    *record = json_load_file(path, 0, &error);
    int status = *record ? 0
                 : json_error_code(&error) == json_error_cannot_open_file
                     ? FAIL(SHERD_ERR_IO, "cannot open %s", path)
                     : FAIL(SHERD_ERR_FORMAT, "%s:%d: %s", path, error.line, error.text);
    free(path);
    return status;
}

static int read_scales(const sherd_mlp *model, const struct source *source, double *scales)
{
    json_t *record = NULL;
    int status = find_record(source, &record);
    if (!status)
        status = sherd_mlp_read_record(&model->spec, source->dir, record, scales);
    json_decref(record);
    return status;
}

static int read_weights(sherd_engine *engine, const struct source *source)
{
    return source->is_checkpoint ? sherd_load(engine, source->dir, source->tag, source->flags)
                                 : sherd_import_weights(engine, source->dir, NULL);
}

static int restore(sherd_mlp *model, const struct source *source, double *scales)
{
    int checked = !source->dir ? FAIL(SHERD_ERR_ARGUMENT, "%s: the folder is NULL", source->call)
                  : scales     ? 0
                               : OUT_OF_MEMORY();
    TRY(sherd_mlp_begin_collective(model, source->call, NULL, 0, checked));
    TRY(checked);
    /* A save in the background would change which checkpoint is the latest. */
    TRY(sherd_mlp_end_collective(model, model->engine ? sherd_finish_save(model->engine) : 0));
    TRY(sherd_agree(model->forum, model->rank == 0 ? read_scales(model, source, scales) : 0));
    TRY(sherd_mlp_end_collective(model, model->engine ? read_weights(model->engine, source) : 0));
    model->has_learnt = true;
    TRY(sherd_mlp_broadcast(model, scales, sherd_mlp_scale_count(&model->spec)));
    return sherd_mlp_adopt_scales(model, scales);
}

static int restore_from(sherd_mlp *model, struct source source)
{
    double *scales = sherd_mlp_copy_scales(model);
    int status = WITHOUT_TRAPS(1, restore(model, &source, scales));
    free(scales);
    return status;
}

int sherd_mlp_load(sherd_mlp *model, const char *dir, const char *tag, int flags)
{
    return restore_from(model, (struct source){__func__, dir, tag, flags, true});
}

int sherd_mlp_import(sherd_mlp *model, const char *dir)
{
    return restore_from(model, (struct source){.call = __func__, .dir = dir});
}
