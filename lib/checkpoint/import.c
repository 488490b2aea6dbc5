/* sherd_import_weights: check everything, agree, and only then copy. */
#include <stdio.h>
#include <stdlib.h>

#include "base/arith.h"
#include "base/status.h"
#include "lib/checkpoint/match.h"
#include "lib/checkpoint/weight_files.h"

enum { PIECE_ELEMENTS = 1 << 20 };

/* What this rank copies of one tensor. */
struct transfer {
    const struct sherd_stored_tensor *source;
    int64_t first, count;
};

struct import {
    sherd_engine *engine;
    const char *path, *prefix;
    struct sherd_weight_files files;
    int tensor_count;
    struct transfer *transfers;
    void *piece;
};

static int find_source(const struct import *import, const char *name,
                       const struct sherd_stored_tensor **source)
{
    *source = sherd_weight_files_find(&import->files, name);
    if (!*source) {
        char *prefixed;
        if (asprintf(&prefixed, "%s%s", import->prefix, name) < 0)
            return SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory while reading %s", import->path);
        *source = sherd_weight_files_find(&import->files, prefixed);
        free(prefixed);
    }
    return *source ? 0 : SHERD_FAIL(SHERD_ERR_FORMAT, "%s has no tensor \"%s\"", import->path, name);
}

static int plan_transfer(const struct import *import, int tensor, struct transfer *transfer)
{
    const struct sherd_tensor *target = &import->engine->model.tensors[tensor];
    SHERD_TRY(sherd_owned_range(import->engine, tensor, &transfer->first, &transfer->count));
    SHERD_TRY(find_source(import, target->name, &transfer->source));
    const struct sherd_stored_tensor *source = transfer->source;
    return sherd_check_fit(target, source->file->path, source->name, source->dtype, source->ndim,
                           source->shape);
}

static int prepare(struct import *import)
{
    if (!import->path)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "sherd_import_weights: the path is NULL");
    SHERD_TRY(sherd_tensor_count(import->engine, &import->tensor_count));
    SHERD_TRY(sherd_weight_files_open(&import->files, import->path));
    import->transfers = calloc((size_t)import->tensor_count + 1, sizeof *import->transfers);
    import->piece = malloc(PIECE_ELEMENTS * sizeof(double));
    if (!import->transfers || !import->piece)
        return SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory while reading %s", import->path);
    for (int tensor = 0; tensor < import->tensor_count; tensor++)
        SHERD_TRY(plan_transfer(import, tensor, &import->transfers[tensor]));
    return 0;
}

/* Ranks own different amounts, so one that has finished writes empty pieces until all have. */
static int copy_tensor(const struct import *import, int tensor)
{
    struct transfer left = import->transfers[tensor];
    double left_on_all_ranks;
    do {
        int64_t count = sherd_min(left.count, PIECE_ELEMENTS);
        int status = sherd_safetensors_read(left.source, left.first, count, import->piece);
        SHERD_TRY(sherd_agree(import->engine, status));
        SHERD_TRY(sherd_write(import->engine, tensor, "weights", left.first, count, left.source->type,
                              import->piece));
        left.first += count;
        left.count -= count;
        SHERD_TRY(sherd_sum(import->engine, &(double){(double)left.count}, 1, &left_on_all_ranks));
    } while (left_on_all_ranks > 0);
    return 0;
}

int sherd_import_weights(sherd_engine *engine, const char *path, const char *prefix)
{
    struct import import = {.engine = engine, .path = path, .prefix = prefix ? prefix : ""};
    int own_status = prepare(&import);
    int status = sherd_agree(engine, own_status);
    for (int tensor = 0; !own_status && !status && tensor < import.tensor_count; tensor++)
        status = copy_tensor(&import, tensor);
    sherd_weight_files_close(&import.files);
    free(import.transfers);
    free(import.piece);
    return status;
}
