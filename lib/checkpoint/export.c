/* The two sources of an export: a running engine, whose ranks each write their own slices, and a checkpoint.
 */
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fp_env.h"
#include "base/hash.h"
#include "base/pages.h"
#include "lib/call.h"
#include "lib/checkpoint/buffers.h"
#include "lib/checkpoint/export_folder.h"
#include "lib/checkpoint/extent_reader.h"
#include "lib/checkpoint/presence.h"
#include "lib/checkpoint/slice_reader.h"
#include "lib/checkpoint/tokenizer_files.h"
#include "lib/checkpoint/user_data.h"
#include "lib/checkpoint/verify.h"
#include "mpi/collective.h"

/* ---- From an engine ---- */

static struct sherd_model_facts facts_of_engine(const sherd_engine *engine)
{
    const struct sherd_user_value *config = sherd_user_data_find(engine->saver.user_data, SHERD_MODEL_CONFIG);
    const struct sherd_user_value *hashes =
        sherd_user_data_find(engine->saver.user_data, SHERD_TOKENIZER_HASHES);
    return (struct sherd_model_facts){.config = config ? config->bytes : NULL,
                                      .config_size = config ? config->size : 0,
                                      .hashes = hashes ? hashes->bytes : NULL,
                                      .hashes_size = hashes ? hashes->size : 0,
                                      .source = engine->saver.source_folder};
}

static int list_tensors(struct sherd_export *files, const sherd_engine *engine)
{
    const struct sherd_model *model = &engine->model;
    for (const struct sherd_tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
         tensor++)
        SHERD_TRY(sherd_export_add(files, tensor->name, tensor->type, tensor->ndim, tensor->shape));
    return 0;
}

static int prepare_for_engine(struct sherd_export *files, sherd_engine *engine, int64_t file_bytes,
                              int64_t page)
{
    SHERD_TRY(list_tensors(files, engine));
    SHERD_TRY(sherd_export_lay_out(files, file_bytes));
    struct sherd_stream_plan buffers = sherd_plan_file_stream(&engine->plan);
    SHERD_TRY(sherd_page_writer_open(&files->pages, files->dir, engine->group, page, buffers.slot_bytes,
                                     buffers.slots, &engine->storage.ledger));
    if (engine->plan.rank > 0)
        return 0;
    SHERD_TRY(sherd_check_destination(files, facts_of_engine(engine)));
    return sherd_export_create_drafts(files);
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
    return sherd_page_writer_finish(&files->pages, files->file_count, status);
}

static int commit_for_engine(const struct sherd_export *files, sherd_engine *engine)
{
    struct sherd_model_facts facts = facts_of_engine(engine);
    if (facts.source && access(facts.source, F_OK) != 0)
        sherd_logf(&engine->logger, SHERD_LOG_WARNING, "%s is gone, so its tokenizer is not exported",
                   facts.source);
    return sherd_commit_export(files, facts);
}

static void keep_larger(void *into, const void *item)
{
    *(int64_t *)into = sherd_max(*(int64_t *)into, *(const int64_t *)item);
}

static int export_engine(struct sherd_export *files, sherd_engine *engine, int64_t file_bytes, int *verdict)
{
    struct sherd_group *group = engine->group;
    SHERD_TRY(sherd_save_conclude(engine)); /* the plan has buffers for one of the two */
    SHERD_TRY(sherd_update_finish(engine));
    int64_t page = sherd_page_size();
    SHERD_TRY(sherd_group_combine(group, &page, 1, sizeof page, keep_larger));
    SHERD_TRY(sherd_group_agree(group, prepare_for_engine(files, engine, file_bytes, page), verdict));
    if (!*verdict)
        SHERD_TRY(sherd_group_agree(group, put_own_slices(files, engine), verdict));
    if (!*verdict)
        SHERD_TRY(sherd_group_agree(group, group->rank == 0 ? commit_for_engine(files, engine) : 0, verdict));
    if (*verdict && group->rank == 0)
        sherd_delete_export_drafts(files->dir);
    return sherd_group_barrier(group);
}

int sherd_export_weights(sherd_engine *engine, const char *dir, int type, int64_t file_bytes)
{
    int checked = sherd_check_nothing_held(engine, "sherd_export_weights");
    if (!checked)
        checked = sherd_check_export_arguments(dir, type, file_bytes);
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_EXPORT_WEIGHTS, 0, sherd_hash_int((uint64_t)type, file_bytes),
                               checked));
    struct sherd_export files = {
        .dir = dir, .type = sherd_resolve_type(engine, type), .kernels = engine->kernels};
    int verdict = 0, status = export_engine(&files, engine, file_bytes, &verdict);
    sherd_export_free(&files);
    SHERD_TRY(sherd_call_end(engine, status));
    return verdict;
}

int sherd_check_export_folder(sherd_engine *engine, const char *dir)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    SHERD_TRY(sherd_check_folder_argument(dir));
    struct sherd_export files = {.dir = dir, .type = SHERD_F32};
    int status = list_tensors(&files, engine);
    if (!status)
        status = sherd_check_destination(&files, facts_of_engine(engine));
    sherd_export_free(&files);
    return status;
}

/* ---- From a checkpoint ---- */

enum { PIECE_ELEMENTS = 1 << 18, PIECE_BYTES = 8 * PIECE_ELEMENTS };

static int locate_weights(const struct sherd_checkpoint *checkpoint, struct sherd_extents *extents)
{
    const struct sherd_manifest *manifest = &checkpoint->manifest;
    struct sherd_demands demands = {.count = manifest->tensor_count};
    SHERD_TRY(SHERD_ALLOCATE(demands.items, demands.count));
    for (int i = 0; i < demands.count; i++)
        demands.items[i] = (struct sherd_demand){i, false, {0, manifest->tensors[i].count}, i};
    int status = sherd_find_extents(checkpoint, &demands, NULL, extents);
    free(demands.items);
    return status;
}

/* What an export from a checkpoint allocates beside its files. */
struct conversion {
    struct sherd_ledger ledger;
    struct sherd_extents extents;
    char *names, *config, *hashes;
    struct sherd_model_facts facts;
};

static int list_saved_tensors(struct sherd_export *files, const struct sherd_manifest *manifest, char **names)
{
    size_t size = 0;
    for (int i = 0; i < manifest->tensor_count; i++)
        size += strlen(manifest->tensors[i].name) + 1;
    SHERD_TRY(SHERD_ALLOCATE(*names, size));
    char *name = *names;
    for (const struct sherd_saved_tensor *tensor = manifest->tensors;
         tensor < manifest->tensors + manifest->tensor_count; tensor++) {
        int64_t length = sherd_unescape(tensor->name, name, INT64_MAX);
        SHERD_TRY(sherd_export_add(files, name, tensor->type, tensor->ndim, tensor->shape));
        name += length + 1;
    }
    return 0;
}

/* *bytes stays NULL if the user data lack the name. */
static int read_user_value(const struct sherd_manifest *manifest, const char *name, char **bytes,
                           int64_t *size)
{
    const struct sherd_saved_value *value = sherd_manifest_find_value(manifest, name);
    if (!value)
        return 0;
    *size = value->size;
    SHERD_TRY(SHERD_ALLOCATE(*bytes, value->size));
    return sherd_manifest_read_value(manifest, value, *bytes, value->size);
}

static int plan_conversion(struct sherd_export *files, const struct sherd_manifest *manifest,
                           int64_t file_bytes, struct conversion *conversion)
{
    struct sherd_model_facts *facts = &conversion->facts;
    SHERD_TRY(sherd_kernels_select(NULL, &files->kernels));
    SHERD_TRY(list_saved_tensors(files, manifest, &conversion->names));
    SHERD_TRY(sherd_export_lay_out(files, file_bytes));
    SHERD_TRY(read_user_value(manifest, SHERD_MODEL_CONFIG, &conversion->config, &facts->config_size));
    SHERD_TRY(read_user_value(manifest, SHERD_TOKENIZER_HASHES, &conversion->hashes, &facts->hashes_size));
    facts->config = conversion->config;
    facts->hashes = conversion->hashes;
    return sherd_check_destination(files, *facts);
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
    return sherd_page_writer_finish(&files->pages, files->file_count, status);
}

static int export_checkpoint(struct sherd_export *files, const struct sherd_checkpoint *checkpoint,
                             int64_t file_bytes, struct conversion *conversion)
{
    SHERD_TRY(locate_weights(checkpoint, &conversion->extents));
    SHERD_TRY(sherd_verify_shards(checkpoint, NULL));
    SHERD_TRY(plan_conversion(files, &checkpoint->manifest, file_bytes, conversion));
    SHERD_TRY(sherd_page_writer_open(&files->pages, files->dir, NULL, sherd_page_size(), PIECE_BYTES, 0,
                                     &conversion->ledger));
    SHERD_TRY(sherd_export_create_drafts(files));
    SHERD_TRY(put_extents(files, checkpoint, conversion->extents));
    return sherd_commit_export(files, conversion->facts);
}

int sherd_checkpoint_export(const sherd_checkpoint *checkpoint, const char *dir, int type, int64_t file_bytes)
{
    SHERD_TRY(sherd_check_pointer(checkpoint, "checkpoint"));
    SHERD_TRY(sherd_check_export_arguments(dir, type, file_bytes));
    struct sherd_export files = {.dir = dir,
                                 .type = type == SHERD_WORKING ? checkpoint->manifest.working_type : type};
    struct conversion conversion = {0};
    fenv_t callers;
    sherd_fp_enter(&callers);
    int status = export_checkpoint(&files, checkpoint, file_bytes, &conversion);
    sherd_fp_leave(&callers);
    if (status)
        sherd_delete_export_drafts(dir);
    sherd_export_free(&files);
    free(conversion.extents.items);
    free(conversion.names);
    free(conversion.config);
    free(conversion.hashes);
    return status;
}
