#include "lib/checkpoint/export_folder.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/fp_env.h"
#include "lib/checkpoint/durable.h"
#include "lib/checkpoint/tokenizer_files.h"
#include "lib/checkpoint/weight_files.h"

enum { LARGEST_PARSED_CONFIG = 1 << 20 };

struct destination {
    const struct sherd_export *export;
    const char *dir;
    const char *source;                             /* the folder with its tokenizer, or NULL */
    const struct sherd_user_value *config, *hashes; /* likewise NULL if they are unknown */
    struct sherd_tokenizer_files old, copied;
};

static int with_destination(const struct sherd_export *export, int (*work)(const struct destination *))
{
    const struct sherd_user_data *data = export->user_data;
    struct destination to = {export, export->dir, data->source_folder,
                             sherd_user_data_find(data, SHERD_MODEL_CONFIG),
                             .hashes = sherd_user_data_find(data, SHERD_TOKENIZER_HASHES)};
    fenv_t callers;
    sherd_fp_enter(&callers);
    int status = sherd_list_tokenizer_files(&to.old, to.dir);
    if (!status)
        status = sherd_list_tokenizer_files(&to.copied, to.source);
    if (!status)
        status = work(&to);
    sherd_fp_leave(&callers);
    sherd_free_tokenizer_files(&to.old);
    sherd_free_tokenizer_files(&to.copied);
    return status;
}

/* ---- Whose files they are ---- */

/* The size of a regular file in the folder, or -1. */
static int64_t size_of(const struct destination *to, const char *name)
{
    char path[PATH_MAX];
    struct stat facts;
    bool found = !sherd_join_path(path, to->dir, name) && stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
    return found ? facts.st_size : -1;
}

static bool holds_a_model(const struct destination *to)
{
    static const char *const names[] = {SHERD_MODEL_CONFIG, SHERD_SINGLE_WEIGHTS_NAME,
                                        SHERD_WEIGHT_INDEX_NAME, "pytorch_model.bin",
                                        "pytorch_model.bin.index.json"};
    for (int i = 0; i < SHERD_COUNT_OF(names); i++)
        if (size_of(to, names[i]) >= 0)
            return true;
    return false;
}

/* Without the keys that say how a model was saved, and not what it is. */
static json_t *essence_of(json_t *config)
{
    static const char *const keys[] = {"dtype",
                                       "torch_dtype",
                                       "architectures",
                                       "auto_map",
                                       "transformers_weights",
                                       "transformers_version",
                                       "_name_or_path",
                                       "use_cache"};
    for (int i = 0; i < SHERD_COUNT_OF(keys); i++)
        json_object_del(config, keys[i]);
    return config;
}

static bool has_same_config(const struct destination *to)
{
    char path[PATH_MAX];
    int64_t size = size_of(to, SHERD_MODEL_CONFIG);
    if (!to->config || size < 0 || sherd_max(size, to->config->size) > LARGEST_PARSED_CONFIG ||
        sherd_join_path(path, to->dir, SHERD_MODEL_CONFIG))
        return false;
    json_t *theirs = essence_of(json_load_file(path, 0, NULL));
    json_t *ours = essence_of(json_loadb(to->config->bytes, (size_t)to->config->size, 0, NULL));
    bool same = json_equal(theirs, ours);
    json_decref(theirs);
    json_decref(ours);
    return same;
}

static bool has_same_tensors(const struct destination *to)
{
    const struct sherd_export *export = to->export;
    struct sherd_weight_files set;
    bool same = sherd_weight_files_open(&set, to->dir, INT64_MAX) == 0;
    size_t count = 0;
    for (int i = 0; same && i < set.file_count; i++)
        count += set.files[i]->tensor_count;
    same &= count == (size_t) export->tensor_count;
    for (int i = 0; same && i < export->tensor_count; i++) {
        const struct sherd_exported_tensor *ours = &export->tensors[i];
        const struct sherd_stored_tensor *theirs = sherd_weight_files_find(&set, ours->name);
        same = theirs && theirs->ndim == ours->ndim &&
               memcmp(theirs->shape, ours->shape, (size_t)ours->ndim * sizeof *ours->shape) == 0;
    }
    sherd_weight_files_close(&set);
    return same;
}

/* By its hash, if those of the model's own files are known. Otherwise it is taken to belong to the model
   beside it. */
static bool is_own_file(const struct destination *to, const char *name)
{
    char line[SHERD_HASH_LINE_SIZE];
    if (!to->hashes)
        return to->config ? has_same_config(to) : has_same_tensors(to);
    return sherd_hash_tokenizer_file(to->dir, name, line) == 0 &&
           memmem(to->hashes->bytes, (size_t)to->hashes->size, line, strlen(line));
}

static int refuse(const struct destination *to, const char *name)
{
    return SHERD_FAIL(SHERD_ERR_IO,
                      "cannot export to %s: its %s belongs to another model, and would stay beside the new "
                      "weights; export to a new folder, or remove that file",
                      to->dir, name);
}

static int check(const struct destination *to)
{
    if (size_of(to, "adapter_config.json") >= 0)
        return refuse(to, "adapter_config.json");
    if (!to->config && size_of(to, SHERD_MODEL_CONFIG) >= 0 && !has_same_tensors(to))
        return refuse(to, SHERD_MODEL_CONFIG);
    /* A tokenizer without a model has been put there for this one. */
    if (to->copied.has_tokenizer || !holds_a_model(to))
        return 0;
    for (int i = 0; i < to->old.count; i++)
        if (!sherd_has_tokenizer_file(&to->copied, to->old.names[i]) && !is_own_file(to, to->old.names[i]))
            return refuse(to, to->old.names[i]);
    return 0;
}

int sherd_check_destination(const struct sherd_export *export)
{
    return with_destination(export, check);
}

/* ---- Drafts of the other files ---- */

/* Their numbers follow those of the weights. */
enum { CONFIG_DRAFT, INDEX_DRAFT, FIRST_COPY_DRAFT };

static struct sherd_name draft_name(const struct destination *to, int draft)
{
    return sherd_export_draft_name(to->export->file_count + draft);
}

static int draft_copy(const struct destination *to, int number)
{
    char target[PATH_MAX], piece[1 << 15];
    SHERD_TRY(sherd_join_path(target, to->dir, to->copied.names[number]));
    SHERD_TRY(sherd_create_folder(dirname(target)));
    struct sherd_input_file from;
    struct sherd_output_file draft = {0};
    int status = sherd_input_open(&from, to->source, to->copied.names[number]);
    if (!status)
        status = sherd_output_create(&draft, to->dir, draft_name(to, FIRST_COPY_DRAFT + number).text);
    for (int64_t offset = 0; !status && offset < from.size; offset += (int64_t)sizeof piece) {
        int64_t size = sherd_min(from.size - offset, sizeof piece);
        status = sherd_input_read(&from, offset, size, piece);
        status = status ? status : sherd_output_write(&draft, offset, piece, size);
    }
    sherd_input_close(&from);
    return sherd_output_close(&draft, true, status);
}

static int write_drafts(const struct destination *to)
{
    if (to->config)
        SHERD_TRY(sherd_write_file(to->dir, draft_name(to, CONFIG_DRAFT).text, to->config->bytes,
                                   to->config->size));
    if (to->export->file_count > 1)
        SHERD_TRY(sherd_export_write_index(to->export, draft_name(to, INDEX_DRAFT).text));
    for (int i = 0; i < to->copied.count; i++)
        SHERD_TRY(draft_copy(to, i));
    return 0;
}

void sherd_delete_export_drafts(const char *dir)
{
    DIR *listing = opendir(dir);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (strncmp(entry->d_name, SHERD_EXPORT_DRAFT_PREFIX, strlen(SHERD_EXPORT_DRAFT_PREFIX)) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

/* ---- Committing ---- */

static bool is_part_of_another_split(const char *name, int file_count)
{
    char total[6];
    int length = 0;
    return sscanf(name, "model-%*5[0-9]-of-%5[0-9].safetensors%n", total, &length) == 1 && length > 0 &&
           !name[length] && (file_count == 1 || strtol(total, NULL, 10) != file_count);
}

static int delete_earlier_parts(const struct sherd_export *export)
{
    DIR *listing = opendir(export->dir);
    if (!listing)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open the folder %s", export->dir);
    int status = 0;
    for (const struct dirent *entry; !status && (entry = readdir(listing));)
        if (is_part_of_another_split(entry->d_name, export->file_count))
            status = sherd_delete_in(export->dir, entry->d_name);
    closedir(listing);
    return status;
}

static int commit_tokenizer(const struct destination *to)
{
    for (int i = 0; to->copied.has_tokenizer && i < to->old.count; i++)
        if (!sherd_has_tokenizer_file(&to->copied, to->old.names[i]))
            SHERD_TRY(sherd_delete_in(to->dir, to->old.names[i]));
    for (int i = 0; i < to->copied.count; i++)
        SHERD_TRY(sherd_rename_in(to->dir, draft_name(to, FIRST_COPY_DRAFT + i).text, to->copied.names[i]));
    return 0;
}

/* Readers start from the single file or else from the index. So an earlier index goes before any file that it
   names is replaced, and an earlier single file must not hide the new index. */
static int commit_weights(const struct destination *to)
{
    const struct sherd_export *export = to->export;
    bool indexed = export->file_count > 1;
    SHERD_TRY(indexed ? sherd_delete_in(to->dir, SHERD_WEIGHT_INDEX_NAME) : 0);
    for (int file = 0; file < export->file_count; file++)
        SHERD_TRY(sherd_rename_in(to->dir, sherd_export_draft_name(file).text,
                                  sherd_export_file_name(export, file).text));
    SHERD_TRY(indexed ? sherd_rename_in(to->dir, draft_name(to, INDEX_DRAFT).text, SHERD_WEIGHT_INDEX_NAME)
                      : 0);
    SHERD_TRY(sherd_delete_in(to->dir, indexed ? SHERD_SINGLE_WEIGHTS_NAME : SHERD_WEIGHT_INDEX_NAME));
    return delete_earlier_parts(export);
}

/* All that needs disk space comes before the first rename. Another model's config goes first and ours comes
   last, so that a kill between them leaves nothing that loads. */
static int commit(const struct destination *to)
{
    SHERD_TRY(write_drafts(to));
    SHERD_TRY(to->config && !has_same_config(to) ? sherd_delete_in(to->dir, SHERD_MODEL_CONFIG) : 0);
    SHERD_TRY(commit_tokenizer(to));
    SHERD_TRY(commit_weights(to));
    SHERD_TRY(to->config ? sherd_rename_in(to->dir, draft_name(to, CONFIG_DRAFT).text, SHERD_MODEL_CONFIG)
                         : 0);
    return sherd_sync_folder(to->dir);
}

int sherd_commit_export(const struct sherd_export *export)
{
    return with_destination(export, commit);
}
