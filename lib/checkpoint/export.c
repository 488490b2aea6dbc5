/* The two sources of an export: a running engine, whose ranks each write their own slices, and a checkpoint.
 */
#include <string.h>

#include "base/alloc.h"
#include "base/fp_env.h"
#include "base/hash.h"
#include "lib/call.h"
#include "lib/checkpoint/export_files.h"
#include "lib/checkpoint/extent_reader.h"
#include "lib/checkpoint/presence.h"
#include "lib/checkpoint/slice_reader.h"
#include "lib/checkpoint/verify.h"
#include "mpi/collective.h"

/* ---- From an engine ---- */

static int prepare_for_engine(struct sherd_export *files, const sherd_engine *engine, int64_t file_bytes)
{
    const struct sherd_model *model = &engine->model;
    for (const struct sherd_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++)
        SHERD_TRY(sherd_export_add(files, strdup(tensor->name), tensor->type, tensor->ndim, tensor->shape));
    SHERD_TRY(sherd_export_lay_out(files, file_bytes, sherd_plan_file_stream(&engine->plan).slot_bytes));
    return engine->plan.rank == 0 ? sherd_export_create_drafts(files) : 0;
}

static int put_fragments(struct sherd_export *files, struct sherd_slice_reader *reader,
                         struct sherd_group *group)
{
    struct sherd_wait wait = {0};
    for (const struct sherd_fragment *fragment = &reader->current; fragment->member;) {
        const char *values;
        SHERD_TRY(sherd_slice_reader_poll(reader, &values));
        if (values) {
            SHERD_TRY(sherd_export_put(files, fragment->member->tensor, fragment->elements.first,
                                       sherd_range_size(fragment->elements), sherd_fragment_type(fragment),
                                       values));
            sherd_slice_reader_next(reader);
        }
        SHERD_TRY(values ? sherd_stay_present(group) : sherd_group_wait(group, &wait));
    }
    return 0;
}

static int put_own_slices(struct sherd_export *files, sherd_engine *engine)
{
    struct sherd_slice_reader reader;
    int status = sherd_slice_reader_open(&reader, &engine->storage);
    sherd_slice_reader_start(&reader,
                             sherd_first_fragment(&engine->plan, engine->use_order, SHERD_ALL_PIECES, false));
    if (!status)
        status = put_fragments(files, &reader, engine->group);
    sherd_slice_reader_close(&reader);
    return sherd_export_sync(files, status);
}

static int export_engine(struct sherd_export *files, sherd_engine *engine, int64_t file_bytes, int *verdict)
{
    struct sherd_group *group = engine->group;
    SHERD_TRY(sherd_save_conclude(engine)); /* the plan has buffers for one of the two */
    SHERD_TRY(sherd_update_finish(engine));
    SHERD_TRY(sherd_group_agree(group, prepare_for_engine(files, engine, file_bytes), verdict));
    if (!*verdict)
        SHERD_TRY(sherd_group_agree(group, put_own_slices(files, engine), verdict));
    if (!*verdict)
        SHERD_TRY(sherd_group_agree(
            group, group->rank == 0 ? sherd_export_commit(files, engine->saver.user_data) : 0, verdict));
    if (*verdict && group->rank == 0)
        sherd_export_delete_drafts(files);
    return sherd_group_barrier(group);
}

int sherd_export_weights(sherd_engine *engine, const char *dir, int type, int64_t file_bytes)
{
    int checked = sherd_check_nothing_held(engine, "sherd_export_weights");
    if (!checked)
        checked = sherd_check_export(dir, type, file_bytes);
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_EXPORT_WEIGHTS, 0, sherd_hash_int((uint64_t)type, file_bytes),
                               checked));
    struct sherd_export files = {.dir = dir,
                                 .type = sherd_resolve_type(engine, type),
                                 .kernels = engine->kernels,
                                 .ledger = &engine->storage.ledger};
    int verdict = 0, status = export_engine(&files, engine, file_bytes, &verdict);
    sherd_export_free(&files);
    SHERD_TRY(sherd_call_end(engine, status));
    return verdict;
}

/* ---- From a checkpoint ---- */

enum { PIECE_ELEMENTS = 1 << 18, PIECE_BYTES = 8 * PIECE_ELEMENTS };

static int locate_weights(const struct sherd_checkpoint *checkpoint, struct sherd_extents *extents)
{
    const struct sherd_manifest *manifest = &checkpoint->manifest;
    struct sherd_demand *demands;
    SHERD_TRY(SHERD_ALLOCATE(demands, manifest->tensor_count));
    for (int i = 0; i < manifest->tensor_count; i++)
        demands[i] = (struct sherd_demand){i, {0, manifest->tensors[i].count}, {i + 1}};
    int status = sherd_find_extents(checkpoint, demands, manifest->tensor_count, NULL, extents);
    free(demands);
    return status;
}

static int prepare_for_checkpoint(struct sherd_export *files, const struct sherd_manifest *manifest,
                                  int64_t file_bytes)
{
    SHERD_TRY(sherd_kernels_select(NULL, &files->kernels));
    for (const struct sherd_saved_tensor *tensor = manifest->tensors;
         tensor < manifest->tensors + manifest->tensor_count; tensor++) {
        char *name = calloc(strlen(tensor->name) + 1, 1);
        if (name)
            sherd_unescape(tensor->name, name, INT64_MAX);
        SHERD_TRY(sherd_export_add(files, name, tensor->type, tensor->ndim, tensor->shape));
    }
    SHERD_TRY(sherd_export_lay_out(files, file_bytes, PIECE_BYTES));
    return sherd_export_create_drafts(files);
}

static int put_tensors(struct sherd_export *files, struct sherd_extent_reader *reader, void *piece)
{
    const struct sherd_manifest *manifest = &reader->checkpoint->manifest;
    for (int i = 0; i < manifest->tensor_count; i++) {
        const struct sherd_saved_tensor *tensor = &manifest->tensors[i];
        for (int64_t first = 0; first < tensor->count; first += PIECE_ELEMENTS) {
            int64_t count = sherd_min(PIECE_ELEMENTS, tensor->count - first);
            SHERD_TRY(sherd_extent_reader_copy(reader, piece, count * sherd_type_size(tensor->type)));
            SHERD_TRY(sherd_export_put(files, i, first, count, tensor->type, piece));
        }
    }
    return 0;
}

static int put_extents(struct sherd_export *files, const struct sherd_checkpoint *checkpoint,
                       struct sherd_extents extents)
{
    char *piece;
    SHERD_TRY(SHERD_ALLOCATE(piece, PIECE_BYTES));
    struct sherd_extent_reader reader;
    int status = sherd_extent_reader_open(&reader, checkpoint, extents, NULL);
    if (!status)
        status = put_tensors(files, &reader, piece);
    sherd_extent_reader_close(&reader);
    free(piece);
    return sherd_export_sync(files, status);
}

static int export_checkpoint(struct sherd_export *files, const struct sherd_checkpoint *checkpoint,
                             int64_t file_bytes, struct sherd_extents *extents)
{
    SHERD_TRY(locate_weights(checkpoint, extents));
    SHERD_TRY(sherd_verify_shards(checkpoint, NULL));
    SHERD_TRY(prepare_for_checkpoint(files, &checkpoint->manifest, file_bytes));
    SHERD_TRY(put_extents(files, checkpoint, *extents));
    return sherd_export_commit(files, checkpoint->manifest.user_data);
}

int sherd_checkpoint_export(const sherd_checkpoint *checkpoint, const char *dir, int type, int64_t file_bytes)
{
    SHERD_TRY(sherd_check_pointer(checkpoint, "checkpoint"));
    SHERD_TRY(sherd_check_export(dir, type, file_bytes));
    struct sherd_ledger ledger = {0};
    struct sherd_export files = {.dir = dir,
                                 .type = type == SHERD_WORKING ? checkpoint->manifest.working_type : type,
                                 .ledger = &ledger};
    struct sherd_extents extents = {0};
    fenv_t callers;
    sherd_fp_enter(&callers);
    int status = export_checkpoint(&files, checkpoint, file_bytes, &extents);
    sherd_fp_leave(&callers);
    if (status)
        sherd_export_delete_drafts(&files);
    sherd_export_free(&files);
    free(extents.items);
    return status;
}
