/* sherd_import_weights: check everything, agree, and only then copy. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/fp_env.h"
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

static bool is_imported(const struct import *import, const struct sherd_stored_tensor *stored)
{
    const struct sherd_model *model = &import->engine->model;
    size_t length = strlen(import->prefix);
    return sherd_model_has_tensor(model, stored->name) ||
           (strncmp(stored->name, import->prefix, length) == 0 &&
            sherd_model_has_tensor(model, stored->name + length));
}

/* A model that is described with too few layers would otherwise lose the rest in silence. */
static void mention_unused(const struct import *import)
{
    const char *example = NULL;
    size_t count = 0;
    for (const struct sherd_safetensors *file = import->files.files;
         file < import->files.files + import->files.file_count; file++)
        for (size_t i = 0; i < file->tensor_count; i++)
            if (!is_imported(import, &file->tensors[i])) {
                example = file->tensors[i].name;
                count++;
            }
    if (count > 0)
        sherd_logf(&import->engine->logger, SHERD_LOG_NOTICE,
                   "ignoring %zu tensor%s of %s that the model lacks, such as \"%s\"", count,
                   count > 1 ? "s" : "", import->path, example);
}

/* A frozen tensor may be a mask, with infinities. */
static int check_finite(const struct import *import, int tensor, int64_t count)
{
    const struct sherd_stored_tensor *source = import->transfers[tensor].source;
    if (import->engine->model.tensors[tensor].flags & SHERD_FROZEN)
        return 0;
    fenv_t callers;
    sherd_fp_enter(&callers);
    bool finite = true;
    for (int64_t first = 0; finite && first < count; first += SHERD_BLOCK)
        finite = isfinite(sherd_block_squares(import->engine->kernels,
                                              (char *)import->piece + first * sherd_type_size(source->type),
                                              source->type, sherd_min(SHERD_BLOCK, count - first)));
    sherd_fp_leave(&callers);
    return finite ? 0
                  : SHERD_FAIL(SHERD_ERR_FORMAT, "%s: tensor \"%s\" has Inf or NaN", source->file->path,
                               source->name);
}

/* Ranks own different amounts, so one that has finished writes empty pieces until all have. */
static int copy_tensor(const struct import *import, int tensor)
{
    struct transfer left = import->transfers[tensor];
    double left_on_all_ranks;
    do {
        int64_t count = sherd_min(left.count, PIECE_ELEMENTS);
        int status = sherd_safetensors_read(left.source, left.first, count, import->piece);
        SHERD_TRY(sherd_agree(import->engine, status ? status : check_finite(import, tensor, count)));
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
    if (!status)
        mention_unused(&import);
    sherd_weight_files_close(&import.files);
    free(import.transfers);
    free(import.piece);
    return status;
}
