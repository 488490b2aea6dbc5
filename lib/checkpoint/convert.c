/* Exports the weights of a checkpoint, without an engine. */
#include <string.h>

#include "base/alloc.h"
#include "base/fp_env.h"
#include "base/pages.h"
#include "lib/checkpoint/export_folder.h"
#include "lib/checkpoint/extent_reader.h"
#include "lib/checkpoint/tokenizer_files.h"
#include "lib/checkpoint/verify.h"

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
