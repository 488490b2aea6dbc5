#include "lib/checkpoint/export_files.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/text.h"
#include "lib/checkpoint/header.h"
#include "lib/checkpoint/text_file.h"
#include "lib/checkpoint/weight_files.h"

#define DEFAULT_FILE_BYTES INT64_C(5000000000)
#define OPENING            SHERD_HEADER_OPENING "}"

struct sherd_name sherd_export_file_name(const struct sherd_export *export, int file)
{
    if (export->file_count == 1)
        return (struct sherd_name){SHERD_SINGLE_WEIGHTS_NAME};
    return sherd_namef("model-%05d-of-%05d.safetensors", file + 1, export->file_count);
}

/* ---- Laying out ---- */

int sherd_check_export_arguments(const char *dir, int type, int64_t file_bytes)
{
    SHERD_TRY(sherd_check_folder_argument(dir));
    if (type != SHERD_WORKING && (!sherd_type_is_valid(type) || sherd_type_is_integer(type)))
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "weights cannot be exported as %s", sherd_type_name(type));
    if (file_bytes < 0)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "a file cannot have %lld bytes", (long long)file_bytes);
    return 0;
}

int sherd_export_add(struct sherd_export *export, const char *name, int type, int ndim, const int64_t *shape)
{
    type = sherd_type_is_integer(type) ? type : export->type;
    struct sherd_exported_tensor tensor = {name, type, ndim, shape, .bytes = sherd_type_size(type)};
    for (int axis = 0; axis < ndim; axis++)
        tensor.bytes *= shape[axis];
    SHERD_TRY_APPEND(export->tensors, export->tensor_count, tensor);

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

static void assign_files(struct sherd_export *export, int64_t file_bytes)
{
    int64_t used = 0;
    export->file_count = 1;
    for (int i = 0; i < export->tensor_count; i++) {
        struct sherd_exported_tensor *tensor = &export->tensors[i];
        if (used > 0 && tensor->bytes > file_bytes - used) {
            export->file_count++;
            used = 0;
        }
        tensor->file = export->file_count - 1;
        used += tensor->bytes;
    }
}

static int format_entry(char text[SHERD_ENTRY_SIZE], const struct sherd_exported_tensor *tensor)
{
    return sherd_format_entry(text, tensor->name, tensor->type, tensor->ndim, tensor->shape, tensor->offset);
}

int sherd_export_lay_out(struct sherd_export *export)
{
    char entry[SHERD_ENTRY_SIZE];
    assign_files(export, export->file_bytes ? export->file_bytes : DEFAULT_FILE_BYTES);
    SHERD_TRY(SHERD_ALLOCATE(export->files, export->file_count));
    /* The widest types come first, so that a reader that maps the file finds every tensor aligned. */
    for (int64_t size = 8; size >= 2; size /= 2) {
        for (int i = 0; i < export->tensor_count; i++) {
            struct sherd_exported_tensor *tensor = &export->tensors[i];
            struct sherd_exported_file *file = &export->files[tensor->file];
            file->end_tensor = i + 1;
            if (sherd_type_size(tensor->type) != size)
                continue;
            tensor->offset = file->data_bytes;
            file->data_bytes += tensor->bytes;
            file->header_bytes += format_entry(entry, tensor);
        }
    }
    for (int i = 0; i < export->file_count; i++) {
        struct sherd_exported_file *file = &export->files[i];
        file->first_tensor = i > 0 ? export->files[i - 1].end_tensor : 0;
        SHERD_TRY(
            sherd_pad_header(SHERD_HEADER_LENGTH_SIZE + (int64_t)strlen(OPENING "}") + file->header_bytes,
                             &file->header_bytes));
    }
    return 0;
}

void sherd_export_free(struct sherd_export *export)
{
    sherd_page_writer_close(&export->pages);
    free(export->tensors);
    free(export->files);
    *export = (struct sherd_export){0};
}

/* ---- Writing ---- */

int sherd_export_open_pages(struct sherd_export *export, struct sherd_group *group, int64_t page,
                            int64_t buffer_bytes, struct sherd_ledger *ledger)
{
    SHERD_TRY(sherd_page_writer_open(&export->pages, export->dir, export->file_count, group, page,
                                     buffer_bytes, ledger));
    for (int file = 0; file < export->file_count; file++)
        export->pages.files[file].header_bytes = export->files[file].header_bytes;
    return 0;
}

static int write_header(const struct sherd_export *export, const struct sherd_exported_file *file,
                        struct sherd_text_file *draft)
{
    int64_t size = file->header_bytes + file->data_bytes,
            declared = file->header_bytes - SHERD_HEADER_LENGTH_SIZE;
    SHERD_TRY(sherd_output_reserve(&draft->output, size));
    /* NFS may lack fallocate, and its clients take what lies beyond the size they know for zeros. */
    SHERD_TRY(sherd_output_resize(&draft->output, size));
    fwrite(&declared, sizeof declared, 1, draft->stream);
    fputs(OPENING, draft->stream);
    char entry[SHERD_ENTRY_SIZE];
    for (int i = file->first_tensor; i < file->end_tensor; i++)
        fwrite(entry, 1, (size_t)format_entry(entry, &export->tensors[i]), draft->stream);
    SHERD_TRY(sherd_text_flush(draft));
    fprintf(draft->stream, "%-*s", (int)(file->header_bytes - draft->size), "}");
    return 0;
}

int sherd_export_create_drafts(const struct sherd_export *export)
{
    SHERD_TRY(sherd_create_folder(export->dir));
    for (int file = 0; file < export->file_count; file++) {
        struct sherd_text_file draft;
        SHERD_TRY(sherd_text_create(&draft, export->dir, sherd_export_draft_name(file).text));
        SHERD_TRY(sherd_text_close(&draft, write_header(export, &export->files[file], &draft)));
    }
    return 0;
}

/* Infinities that were there before, as in a mask, may stay. */
static int check_range(const struct sherd_export *export, const struct sherd_exported_tensor *target,
                       const void *rounded, const void *exact, int type, int64_t count)
{
    if (sherd_all_finite(export->kernels, rounded, target->type, count) ||
        !sherd_all_finite(export->kernels, exact, type, count))
        return 0;
    return SHERD_FAIL(SHERD_ERR_UNSUPPORTED, "tensor \"%s\" has a weight that is too large for %s",
                      sherd_excerpt(target->name).text, sherd_type_name(target->type));
}

int sherd_export_put(struct sherd_export *export, int tensor, int64_t first, int64_t count, int type,
                     const void *values)
{
    const struct sherd_exported_tensor *target = &export->tensors[tensor];
    int64_t size = sherd_type_size(target->type), most = export->pages.most_bytes / size;
    for (int64_t done = 0; done < count; done += most) {
        int64_t part = sherd_min(most, count - done);
        int64_t offset = export->files[target->file].header_bytes + target->offset + (first + done) * size;
        const char *exact = (const char *)values + done * sherd_type_size(type);
        char *rounded;
        SHERD_TRY(sherd_page_writer_append(&export->pages, target->file, offset, part * size, &rounded));
        sherd_convert(export->kernels, rounded, target->type, exact, type, part);
        if (size < sherd_type_size(type) || target->type == SHERD_F16)
            SHERD_TRY(check_range(export, target, rounded, exact, type, part));
    }
    return 0;
}

int sherd_export_write_index(const struct sherd_export *export, const char *name)
{
    int64_t total = 0;
    for (int file = 0; file < export->file_count; file++)
        total += export->files[file].data_bytes;
    struct sherd_text_file index;
    SHERD_TRY(sherd_text_create(&index, export->dir, name));
    fprintf(index.stream, "{\n  \"metadata\": {\n    \"total_size\": %" PRId64 "\n  },\n  \"weight_map\": {",
            total);
    for (int i = 0; i < export->tensor_count; i++) {
        char quoted[SHERD_ENTRY_SIZE];
        sherd_quote(quoted, export->tensors[i].name);
        fprintf(index.stream, "%s\n    \"%s\": \"%s\"", i ? "," : "", quoted,
                sherd_export_file_name(export, export->tensors[i].file).text);
    }
    fputs("\n  }\n}\n", index.stream);
    return sherd_text_close(&index, 0);
}
