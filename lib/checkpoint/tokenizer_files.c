#include "lib/checkpoint/tokenizer_files.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/arith.h"

#include "lib/checkpoint/input_file.h"
#include "lib/checkpoint/names.h"

#define GENERATION_CONFIG "generation_config.json"

/* Narrow enough to leave out data that were tokenized into the same folder. */
static bool is_tokenizer_file(const char *name)
{
    static const char *const patterns[] = {"tokenizer.json",     "tokenizer.*.json",
                                           "tokenizer.model*",   "tokenizer_config.json",
                                           "tokenization_*.py",  "special_tokens_map.json",
                                           "added_tokens.json",  "vocab.json",
                                           "vocab.txt",          "merges.txt",
                                           "bpe.codes",          "tekken.json",
                                           "tiktoken.model",     "*.tiktoken",
                                           "spiece.model",       "sentencepiece*.model",
                                           "spm*.model",         "chat_template.jinja",
                                           "chat_template.json", "additional_chat_templates/*.jinja",
                                           GENERATION_CONFIG};
    for (int i = 0; i < SHERD_COUNT_OF(patterns); i++)
        if (fnmatch(patterns[i], name, FNM_PATHNAME | FNM_PERIOD) == 0)
            return true;
    return false;
}

static int add_if_wanted(struct sherd_tokenizer_files *list, int listing, const char *prefix,
                         const char *entry)
{
    char name[SHERD_HASH_LINE_SIZE];
    struct stat facts;
    snprintf(name, sizeof name, "%s%s", prefix, entry);
    if (!is_tokenizer_file(name) || fstatat(listing, entry, &facts, 0) != 0 || !S_ISREG(facts.st_mode))
        return 0;
    SHERD_TRY_APPEND(list->names, list->count, strdup(name));
    list->has_tokenizer |= strcmp(name, GENERATION_CONFIG) != 0;
    return list->names[list->count - 1] ? 0 : SHERD_OUT_OF_MEMORY();
}

static int add_folder(struct sherd_tokenizer_files *list, const char *folder, const char *prefix)
{
    char path[PATH_MAX];
    SHERD_TRY(sherd_join_path(path, folder, prefix));
    DIR *listing = opendir(path);
    if (!listing)
        return errno == ENOENT || errno == ENOTDIR
                   ? 0
                   : SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open the folder %s", path);
    int status = 0;
    for (const struct dirent *entry; !status && (entry = readdir(listing));)
        status = add_if_wanted(list, dirfd(listing), prefix, entry->d_name);
    closedir(listing);
    return status;
}

int sherd_list_tokenizer_files(struct sherd_tokenizer_files *list, const char *folder)
{
    *list = (struct sherd_tokenizer_files){0};
    if (!folder)
        return 0;
    SHERD_TRY(add_folder(list, folder, ""));
    return add_folder(list, folder, SHERD_TEMPLATE_FOLDER "/");
}

void sherd_free_tokenizer_files(struct sherd_tokenizer_files *list)
{
    for (int i = 0; i < list->count; i++)
        free(list->names[i]);
    free(list->names);
    *list = (struct sherd_tokenizer_files){0};
}

bool sherd_has_tokenizer_file(const struct sherd_tokenizer_files *list, const char *name)
{
    for (int i = 0; i < list->count; i++)
        if (strcmp(list->names[i], name) == 0)
            return true;
    return false;
}

/* ---- Hashes ---- */

int sherd_hash_tokenizer_file(const char *folder, const char *name, char line[SHERD_HASH_LINE_SIZE])
{
    struct sherd_input_file file;
    uint64_t hash = 0;
    int status = sherd_input_open(&file, folder, name);
    if (!status)
        status = sherd_input_hash(&file, 0, &hash);
    sherd_input_close(&file);
    snprintf(line, SHERD_HASH_LINE_SIZE, "%.16s %s\n", sherd_hex(hash).text, name);
    return status;
}

static int store_hashes(struct sherd_user_data *data, int64_t room, struct sherd_tokenizer_files *list,
                        char **text)
{
    size_t size = 0;
    SHERD_TRY(sherd_list_tokenizer_files(list, data->source_folder));
    SHERD_TRY(SHERD_ALLOCATE(*text, (int64_t)list->count * SHERD_HASH_LINE_SIZE));
    for (int i = 0; i < list->count; i++, size += strlen(*text + size))
        SHERD_TRY(sherd_hash_tokenizer_file(data->source_folder, list->names[i], *text + size));
    return sherd_user_data_set(data, SHERD_TOKENIZER_HASHES, *text, list->has_tokenizer ? (int64_t)size : -1,
                               room);
}

int sherd_note_source_folder(struct sherd_user_data *data, const char *dir, int64_t room)
{
    char *folder = realpath(dir, NULL), *text = NULL;
    if (!folder)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open the folder %s", dir);
    free(data->source_folder);
    data->source_folder = folder;
    struct sherd_tokenizer_files list;
    int status = store_hashes(data, room, &list, &text);
    free(text);
    sherd_free_tokenizer_files(&list);
    return status;
}
