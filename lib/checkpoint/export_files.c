#include "lib/checkpoint/export_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "lib/checkpoint/durable.h"
#include "lib/checkpoint/names.h"
#include "lib/checkpoint/user_data.h"
#include "lib/checkpoint/weight_files.h"
#include "lib/config/text.h"

#define DEFAULT_FILE_BYTES INT64_C(5000000000)
#define TEXT_DRAFT_NAME    ".sherd-export.draft"

static struct sherd_name draft_name(int file)
{
    struct sherd_name name;
    snprintf(name.text, sizeof name.text, ".sherd-export-%05d.draft", file + 1);
    return name;
}

static struct sherd_name final_name(const struct sherd_export *files, int file)
{
    struct sherd_name name = {SHERD_SINGLE_WEIGHTS_NAME};
    if (files->file_count > 1)
        snprintf(name.text, sizeof name.text, "model-%05d-of-%05d.safetensors", file + 1, files->file_count);
    return name;
}

/* ---- Laying out ---- */

int sherd_check_export(const char *dir, int type, int64_t file_bytes)
{
    SHERD_TRY(sherd_check_folder_argument(dir));
    if (type != SHERD_WORKING && (!sherd_type_is_valid(type) || sherd_type_is_integer(type)))
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "weights cannot be exported as %s", sherd_type_name(type));
    if (file_bytes < 0)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "a file cannot have %lld bytes", (long long)file_bytes);
    return 0;
}

int sherd_export_add(struct sherd_export *files, char *name, int type, int ndim, const int64_t *shape)
{
    struct sherd_exported_tensor *grown =
        name ? sherd_grow(files->tensors, files->tensor_count, sizeof *grown) : NULL;
    if (!grown) {
        free(name);
        return SHERD_OUT_OF_MEMORY();
    }
    files->tensors = grown;
    struct sherd_exported_tensor *tensor = &grown[files->tensor_count++];
    *tensor = (struct sherd_exported_tensor){
        .name = name, .type = sherd_type_is_integer(type) ? type : files->type, .ndim = ndim, .shape = shape};
    tensor->bytes = sherd_type_size(tensor->type);
    for (int axis = 0; axis < ndim; axis++)
        tensor->bytes *= shape[axis];

    json_t *as_json = json_string(name);
    bool allowed = as_json && strcmp(name, "__metadata__") != 0;
    json_decref(as_json);
    if (!allowed)
        return SHERD_FAIL(SHERD_ERR_UNSUPPORTED,
                          "tensor \"%s\" cannot be exported: safetensors needs a name in UTF-8, other than "
                          "\"__metadata__\"",
                          sherd_excerpt(name).text);
    return 0;
}

static void assign_files(struct sherd_export *files, int64_t file_bytes)
{
    int64_t used = 0;
    files->file_count = 1;
    for (int i = 0; i < files->tensor_count; i++) {
        struct sherd_exported_tensor *tensor = &files->tensors[i];
        if (used > 0 && tensor->bytes > file_bytes - used) {
            files->file_count++;
            used = 0;
        }
        tensor->file = files->file_count - 1;
        used += tensor->bytes;
    }
}

int sherd_export_lay_out(struct sherd_export *files, int64_t file_bytes, int64_t buffer_bytes)
{
    assign_files(files, file_bytes ? file_bytes : DEFAULT_FILE_BYTES);
    SHERD_TRY(SHERD_ALLOCATE(files->headers, files->file_count));
    for (int file = 0; file < files->file_count; file++)
        SHERD_TRY(sherd_header_begin(&files->headers[file], json_pack("{s:s}", "format", "pt")));
    /* The widest types come first, so that a reader that maps the file finds every tensor aligned. */
    for (int64_t size = 8; size >= 2; size /= 2) {
        for (int i = 0; i < files->tensor_count; i++) {
            struct sherd_exported_tensor *tensor = &files->tensors[i];
            struct sherd_header *header = &files->headers[tensor->file];
            if (sherd_type_size(tensor->type) != size)
                continue;
            tensor->offset = header->data_bytes;
            SHERD_TRY(sherd_header_add(header, tensor->name, tensor->type, tensor->ndim, tensor->shape));
        }
    }
    for (int file = 0; file < files->file_count; file++)
        SHERD_TRY(sherd_header_seal(&files->headers[file]));
    return sherd_region_map(&files->converted, buffer_bytes, false, files->ledger);
}

void sherd_export_free(struct sherd_export *files)
{
    for (int i = 0; i < files->tensor_count; i++)
        free(files->tensors[i].name);
    for (int file = 0; files->headers && file < files->file_count; file++)
        sherd_header_free(&files->headers[file]);
    free(files->tensors);
    free(files->headers);
    sherd_region_unmap(&files->converted, files->ledger);
    *files = (struct sherd_export){0};
}

/* ---- Drafts ---- */

int sherd_export_create_drafts(const struct sherd_export *files)
{
    SHERD_TRY(sherd_create_folder(files->dir));
    for (int file = 0; file < files->file_count; file++) {
        const struct sherd_header *header = &files->headers[file];
        char path[PATH_MAX];
        int descriptor;
        SHERD_TRY(sherd_join_path(path, files->dir, draft_name(file).text));
        SHERD_TRY(sherd_create_file(path, &descriptor));
        int status = sherd_reserve_file(descriptor, path, header->size + header->data_bytes);
        if (!status)
            status = sherd_write_at(descriptor, path, 0, header->bytes, header->size);
        SHERD_TRY(sherd_sync_and_close(descriptor, path, status));
    }
    return 0;
}

void sherd_export_delete_drafts(const struct sherd_export *files)
{
    char path[PATH_MAX];
    /* This runs after a failure, whose message must stand. */
    for (int file = -1; file < files->file_count; file++)
        if (snprintf(path, sizeof path, "%s/%s", files->dir,
                     file < 0 ? TEXT_DRAFT_NAME : draft_name(file).text) < PATH_MAX)
            unlink(path);
}

int sherd_export_sync(struct sherd_export *files, int status)
{
    if (!files->is_open)
        return status;
    files->is_open = false;
    return sherd_sync_and_close(files->descriptor, files->open_path, status);
}

static int open_draft(struct sherd_export *files, int file)
{
    if (files->is_open && files->open_file == file)
        return 0;
    SHERD_TRY(sherd_export_sync(files, 0));
    SHERD_TRY(sherd_join_path(files->open_path, files->dir, draft_name(file).text));
    files->descriptor = open(files->open_path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    if (files->descriptor < 0)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open %s, which all ranks must see",
                                files->open_path);
    files->is_open = true;
    files->open_file = file;
    return 0;
}

/* Infinities that were there before, as in a mask, may stay. */
static int check_range(const struct sherd_export *files, const struct sherd_exported_tensor *target,
                       const void *exact, int type, int64_t count)
{
    if (sherd_all_finite(files->kernels, files->converted.data, target->type, count) ||
        !sherd_all_finite(files->kernels, exact, type, count))
        return 0;
    return SHERD_FAIL(SHERD_ERR_UNSUPPORTED, "tensor \"%s\" has a weight that is too large for %s",
                      sherd_excerpt(target->name).text, sherd_type_name(target->type));
}

int sherd_export_put(struct sherd_export *files, int tensor, int64_t first, int64_t count, int type,
                     const void *values)
{
    const struct sherd_exported_tensor *target = &files->tensors[tensor];
    int64_t size = sherd_type_size(target->type), most = files->converted.bytes / size;
    SHERD_TRY(open_draft(files, target->file));
    for (int64_t done = 0; done < count; done += most) {
        int64_t part = sherd_min(most, count - done);
        int64_t offset = files->headers[target->file].size + target->offset + (first + done) * size;
        const char *exact = (const char *)values + done * sherd_type_size(type);
        sherd_convert(files->kernels, files->converted.data, target->type, exact, type, part);
        if (size < sherd_type_size(type) || target->type == SHERD_F16)
            SHERD_TRY(check_range(files, target, exact, type, part));
        SHERD_TRY(
            sherd_write_at(files->descriptor, files->open_path, offset, files->converted.data, part * size));
        /* Otherwise all the work would be left to the final sync, which answers no other rank. */
        sync_file_range(files->descriptor, offset, part * size, SYNC_FILE_RANGE_WRITE);
    }
    return 0;
}

/* ---- Committing ---- */

/* Takes over `text`, which is NULL if memory has run out. */
static int replace_file(const char *dir, const char *name, char *text, int64_t size)
{
    char path[PATH_MAX];
    int status = text ? sherd_join_path(path, dir, TEXT_DRAFT_NAME) : SHERD_OUT_OF_MEMORY();
    if (!status)
        status = sherd_write_file(path, text, size);
    free(text);
    return status ? status : sherd_rename_in(dir, TEXT_DRAFT_NAME, name);
}

static int write_config(const char *dir, const json_t *user_data)
{
    int64_t size;
    SHERD_TRY(sherd_copy_user_data(user_data, SHERD_MODEL_CONFIG, NULL, 0, &size));
    if (size < 0)
        return 0;
    const char *escaped = json_string_value(json_object_get(user_data, SHERD_MODEL_CONFIG));
    char *text = malloc((size_t)size + 1);
    if (text)
        sherd_unescape(escaped, text, size);
    return replace_file(dir, SHERD_MODEL_CONFIG, text, size);
}

static int write_index(const struct sherd_export *files)
{
    json_t *map = json_object();
    json_int_t total = 0;
    bool complete = true;
    for (const struct sherd_exported_tensor *tensor = files->tensors;
         tensor < files->tensors + files->tensor_count; tensor++) {
        complete &=
            json_object_set_new(map, tensor->name, json_string(final_name(files, tensor->file).text)) == 0;
        total += tensor->bytes;
    }
    json_t *index = json_pack("{s:{s:I}, s:o}", "metadata", "total_size", total, "weight_map", map);
    char *text = complete ? json_dumps(index, JSON_INDENT(2)) : NULL;
    json_decref(index);
    return replace_file(files->dir, SHERD_WEIGHT_INDEX_NAME, text, text ? (int64_t)strlen(text) : 0);
}

static bool is_part_of_another_split(const char *name, int file_count)
{
    char total[6];
    int length = 0;
    return sscanf(name, "model-%*5[0-9]-of-%5[0-9].safetensors%n", total, &length) == 1 && length > 0 &&
           !name[length] && (file_count == 1 || strtol(total, NULL, 10) != file_count);
}

static int delete_earlier_parts(const struct sherd_export *files)
{
    DIR *listing = opendir(files->dir);
    if (!listing)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open the folder %s", files->dir);
    int status = 0;
    for (const struct dirent *entry; !status && (entry = readdir(listing));)
        if (is_part_of_another_split(entry->d_name, files->file_count))
            status = sherd_delete_in(files->dir, entry->d_name);
    closedir(listing);
    return status;
}

/* Readers start from the single file or else from the index. So an earlier index goes before any file that it
   names is replaced, and an earlier single file must not hide the new index. */
int sherd_export_commit(const struct sherd_export *files, const json_t *user_data)
{
    bool indexed = files->file_count > 1;
    SHERD_TRY(write_config(files->dir, user_data));
    SHERD_TRY(indexed ? sherd_delete_in(files->dir, SHERD_WEIGHT_INDEX_NAME) : 0);
    for (int file = 0; file < files->file_count; file++)
        SHERD_TRY(sherd_rename_in(files->dir, draft_name(file).text, final_name(files, file).text));
    SHERD_TRY(indexed ? write_index(files) : 0);
    SHERD_TRY(sherd_delete_in(files->dir, indexed ? SHERD_SINGLE_WEIGHTS_NAME : SHERD_WEIGHT_INDEX_NAME));
    SHERD_TRY(delete_earlier_parts(files));
    return sherd_sync_folder(files->dir);
}
