/* sherd_import_weights: check everything, agree, and only then copy. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/hash.h"
#include "lib/call.h"
#include "lib/checkpoint/match.h"
#include "lib/checkpoint/presence.h"
#include "lib/checkpoint/slice_writer.h"
#include "lib/checkpoint/weight_files.h"
#include "mpi/collective.h"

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
    struct transfer *transfers;
    char *piece;
    int64_t piece_count, piece_used;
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
    const struct sherd_plan *plan = &import->engine->plan;
    struct sherd_range held =
        sherd_member_elements(sherd_plan_member(plan, tensor), plan->units[target->unit].shard);
    *transfer = (struct transfer){.first = held.first, .count = sherd_range_size(held)};
    SHERD_TRY(find_source(import, target->name, &transfer->source));
    const struct sherd_stored_tensor *source = transfer->source;
    return sherd_check_fit(target, source->file->path, source->name, source->dtype, source->ndim,
                           source->shape);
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

/* Reads on from where the transfer has got to. */
static int read_piece(struct import *import, struct transfer *left)
{
    import->piece_count = sherd_min(left->count, PIECE_ELEMENTS);
    import->piece_used = 0;
    SHERD_TRY(sherd_safetensors_read(left->source, left->first, import->piece_count, import->piece));
    left->first += import->piece_count;
    left->count -= import->piece_count;
    return sherd_stay_present(import->engine->group);
}

static int check_finite(struct import *import, struct transfer left)
{
    const struct sherd_stored_tensor *source = left.source;
    while (left.count > 0) {
        SHERD_TRY(read_piece(import, &left));
        if (!sherd_all_finite(import->engine->kernels, import->piece, source->type, import->piece_count))
            return SHERD_FAIL(SHERD_ERR_FORMAT, "%s: tensor \"%s\" has Inf or NaN", source->file->path,
                              source->name);
    }
    return 0;
}

static int check_files(struct import *import)
{
    const struct sherd_model *model = &import->engine->model;
    SHERD_TRY(sherd_weight_files_open(&import->files, import->path));
    SHERD_TRY(SHERD_ALLOCATE(import->transfers, model->tensor_count));
    SHERD_TRY(SHERD_ALLOCATE(import->piece, PIECE_ELEMENTS * sizeof(double)));
    for (int tensor = 0; tensor < model->tensor_count; tensor++)
        SHERD_TRY(plan_transfer(import, tensor, &import->transfers[tensor]));
    for (int tensor = 0; tensor < model->tensor_count; tensor++)
        if (!(model->tensors[tensor].flags & SHERD_FROZEN)) /* which may be a mask, with infinities */
            SHERD_TRY(check_finite(import, import->transfers[tensor]));
    import->piece_count = 0;
    return 0;
}

static int supply(void *context, int tensor, int field, int type, void *values, int64_t count)
{
    (void)field;
    struct import *import = context;
    struct transfer *left = &import->transfers[tensor];
    for (int64_t done = 0, part; done < count; done += part, import->piece_used += part) {
        if (import->piece_used == import->piece_count)
            SHERD_TRY(read_piece(import, left));
        part = sherd_min(count - done, import->piece_count - import->piece_used);
        sherd_convert(import->engine->kernels, (char *)values + done * sherd_type_size(type), type,
                      import->piece + import->piece_used * sherd_type_size(left->source->type),
                      left->source->type, part);
    }
    return 0;
}

static int import_weights(struct import *import, int *verdict)
{
    SHERD_TRY(sherd_save_conclude(import->engine));
    SHERD_TRY(sherd_group_agree(import->engine->group, check_files(import), verdict));
    if (*verdict)
        return 0;
    mention_unused(import);
    return sherd_overwrite_slices(import->engine, 1, supply, import);
}

int sherd_import_weights(sherd_engine *engine, const char *path, const char *prefix)
{
    struct import import = {.engine = engine, .path = path, .prefix = prefix ? prefix : ""};
    int checked = sherd_check_nothing_held(engine, "sherd_import_weights");
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_IMPORT_WEIGHTS, 0,
                               sherd_hash_text(sherd_hash_text(0, import.prefix), path),
                               checked ? checked : sherd_check_pointer(path, "path")));
    int verdict = 0, status = import_weights(&import, &verdict);
    sherd_weight_files_close(&import.files);
    free(import.transfers);
    free(import.piece);
    SHERD_TRY(sherd_call_end(engine, status));
    return verdict;
}
