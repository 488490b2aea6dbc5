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

/* What an export from a checkpoint allocates beside its files. */
struct conversion {
    struct sherd_ledger ledger;
    struct sherd_extents extents;
    struct sherd_extent_reader reader;
    struct sherd_user_data user_data; /* those that an export looks at */
    char *names, *piece;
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

static int load_value(const struct sherd_manifest *manifest, const char *name, struct sherd_user_data *data)
{
    const struct sherd_saved_value *value = sherd_manifest_find_value(manifest, name);
    return value ? sherd_manifest_load_value(manifest, value, data) : 0;
}

static int put_tensors(struct sherd_export *files, struct sherd_extent_reader *reader, void *piece)
{
    const struct sherd_manifest *manifest = reader->manifest;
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

static int convert(struct sherd_export *files, const struct sherd_manifest *manifest,
                   struct conversion *conversion)
{
    SHERD_TRY(sherd_verify_shards(manifest, NULL));
    SHERD_TRY(sherd_find_all_extents(manifest, false, &conversion->extents));
    SHERD_TRY(sherd_kernels_select(NULL, &files->kernels));
    SHERD_TRY(list_saved_tensors(files, manifest, &conversion->names));
    SHERD_TRY(sherd_export_lay_out(files));
    SHERD_TRY(load_value(manifest, SHERD_MODEL_CONFIG, &conversion->user_data));
    SHERD_TRY(load_value(manifest, SHERD_TOKENIZER_HASHES, &conversion->user_data));
    SHERD_TRY(sherd_check_destination(files));

    SHERD_TRY(sherd_export_open_pages(files, NULL, sherd_page_size(), PIECE_BYTES, &conversion->ledger));
    SHERD_TRY(sherd_export_create_drafts(files));
    SHERD_TRY(SHERD_ALLOCATE(conversion->piece, PIECE_BYTES));
    SHERD_TRY(
        sherd_extent_reader_open(&conversion->reader, manifest, conversion->extents, NULL, SHERD_FILE_SLOTS));
    SHERD_TRY(put_tensors(files, &conversion->reader, conversion->piece));
    sherd_extent_reader_close(&conversion->reader);
    SHERD_TRY(sherd_page_writer_finish(&files->pages, 0));
    return sherd_commit_export(files);
}

int sherd_checkpoint_export(const sherd_checkpoint *checkpoint, const char *dir, int type, int64_t file_bytes)
{
    SHERD_TRY(sherd_check_pointer(checkpoint, "checkpoint"));
    SHERD_TRY(sherd_check_export_arguments(dir, type, file_bytes));
    struct conversion conversion = {0};
    type = type == SHERD_WORKING ? checkpoint->manifest.working_type : type;
    struct sherd_export files = {dir, type, file_bytes, .user_data = &conversion.user_data};
    fenv_t callers;
    sherd_fp_enter(&callers);
    int status = convert(&files, &checkpoint->manifest, &conversion);
    sherd_fp_leave(&callers);
    if (status)
        sherd_delete_export_drafts(dir);
    sherd_export_free(&files);
    sherd_extent_reader_close(&conversion.reader);
    sherd_user_data_clear(&conversion.user_data);
    free(conversion.extents.items);
    free(conversion.names);
    free(conversion.piece);
    return status;
}
