/* An MLP's checkpoints and exports: the engine's, with config.json checked and its scales restored. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "models/mlp/mlp.h"
#include "models/net/collectives.h"
#include "models/net/record.h"
#include "models/net/scales.h"

static int save(sherd_net *net, const char *dir, const char *tag, int flags)
{
    TRY(sherd_net_begin_collective(net, "sherd_mlp_save", NULL, 0, 0));
    return sherd_net_end_collective(net, net->engine ? sherd_save(net->engine, dir, tag, flags) : 0);
}

int sherd_mlp_save(sherd_mlp *model, const char *dir, const char *tag, int flags)
{
    return WITHOUT_TRAPS(1, save(sherd_net_of(model), dir, tag, flags));
}

static int export(sherd_net *net, const char *dir, int type)
{
    TRY(sherd_net_begin_collective(net, "sherd_mlp_export", NULL, 0, 0));
    return sherd_net_end_collective(net, net->engine ? sherd_export_weights(net->engine, dir, type, 0) : 0);
}

int sherd_mlp_export(sherd_mlp *model, const char *dir, int type)
{
    return WITHOUT_TRAPS(1, export(sherd_net_of(model), dir, type));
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
    if (asprintf(&path, "%s/" SHERD_MODEL_CONFIG, source->dir) < 0)
        return OUT_OF_MEMORY();
    int status = sherd_read_json(path, record);
    free(path);
    return status;
}

static int read_scales(const sherd_net *net, const struct source *source, double *scales)
{
    json_t *record = NULL;
    int status = find_record(source, &record);
    if (!status)
        status = sherd_net_read_record(net, source->dir, record, scales);
    json_decref(record);
    return status;
}

static int read_weights(sherd_engine *engine, const struct source *source)
{
    return source->is_checkpoint ? sherd_load(engine, source->dir, source->tag, source->flags)
                                 : sherd_import_weights(engine, source->dir, NULL);
}

static int restore(sherd_net *net, const struct source *source, double *scales)
{
    int checked = !source->dir ? FAIL(SHERD_ERR_ARGUMENT, "%s: the folder is NULL", source->call)
                  : scales     ? 0
                               : OUT_OF_MEMORY();
    TRY(sherd_net_begin_collective(net, source->call, NULL, 0, checked));
    TRY(checked);
    /* A save in the background would change which checkpoint is the latest. */
    TRY(sherd_net_end_collective(net, net->engine ? sherd_finish_save(net->engine) : 0));
    TRY(sherd_agree(net->forum, net->rank == 0 ? read_scales(net, source, scales) : 0));
    TRY(sherd_net_end_collective(net, net->engine ? read_weights(net->engine, source) : 0));
    net->has_learnt = true;
    TRY(sherd_net_broadcast(net, scales, sherd_net_scale_count(net)));
    return sherd_net_adopt_scales(net, scales);
}

static int restore_from(sherd_net *net, struct source source)
{
    double *scales = sherd_net_copy_scales(net);
    int status = WITHOUT_TRAPS(1, restore(net, &source, scales));
    free(scales);
    return status;
}

int sherd_mlp_load(sherd_mlp *model, const char *dir, const char *tag, int flags)
{
    return restore_from(sherd_net_of(model), (struct source){__func__, dir, tag, flags, true});
}

int sherd_mlp_import(sherd_mlp *model, const char *dir)
{
    return restore_from(sherd_net_of(model), (struct source){.call = __func__, .dir = dir});
}
