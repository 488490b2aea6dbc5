#include "lib/checkpoint/weight_files.h"

#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "lib/checkpoint/names.h"

static int add_file(struct sherd_weight_files *set, const char *path)
{
    SHERD_TRY_APPEND(set->files, set->file_count, malloc(sizeof **set->files));
    struct sherd_safetensors *file = set->files[set->file_count - 1];
    if (!file) {
        set->file_count--;
        return SHERD_OUT_OF_MEMORY();
    }
    int status = sherd_safetensors_open(file, path, set->room);
    set->room = file->room;
    return status;
}

/* ---- An index ---- */

struct index {
    struct sherd_weight_files *set;
    const char *path, *folder;
    bool has_map;
};

/* Links are followed all the same: Hugging Face's cache consists of them. */
static bool is_plain_name(const char *name)
{
    return name && name[0] && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static int read_mapping(struct sherd_json_reader *reader, const char *tensor, void *context)
{
    const struct index *index = context;
    struct sherd_weight_files *set = index->set;
    json_t *value;
    SHERD_TRY(sherd_json_parse(reader, &value));
    const char *file_name = json_string_value(value);
    if (!is_plain_name(file_name))
        return SHERD_FAIL(SHERD_ERR_FORMAT,
                          "%s is damaged: tensor \"%s\" must be in a file of the same folder", index->path,
                          tensor);
    char path[PATH_MAX];
    SHERD_TRY(sherd_join_path(path, index->folder, file_name));
    int file = set->file_count - 1;
    while (file >= 0 && strcmp(set->files[file]->file.path, path) != 0)
        file--;
    if (file < 0) {
        file = set->file_count;
        SHERD_TRY(add_file(set, path));
    }
    struct sherd_stored_tensor *stored = sherd_safetensors_find(set->files[file], tensor);
    if (!stored)
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s lacks tensor \"%s\", which the index puts there", path,
                          tensor);
    stored->is_listed = true;
    return 0;
}

static int read_member(struct sherd_json_reader *reader, const char *key, void *context)
{
    struct index *index = context;
    if (strcmp(key, "weight_map") != 0 || sherd_json_peek(reader) != '{')
        return sherd_json_skip(reader);
    index->has_map = true;
    return sherd_json_visit(reader, read_mapping, index);
}

static int open_indexed(struct sherd_weight_files *set, const char *path)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    struct index index = {.set = set, .path = path, .folder = dirname(folder)};
    struct sherd_input_file file;
    int status = sherd_input_open(&file, NULL, path);
    if (!status)
        status = sherd_json_read_object(&file, 0, file.size, read_member, &index);
    sherd_input_close(&file);
    return status || index.has_map
               ? status
               : SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: it has no weight_map", path);
}

/* ---- The set ---- */

int sherd_weight_files_open(struct sherd_weight_files *set, const char *path, int64_t room)
{
    *set = (struct sherd_weight_files){.room = room};
    struct stat facts;
    if (stat(path, &facts) != 0 || !S_ISDIR(facts.st_mode))
        return fnmatch("*.index.json", path, 0) == 0 ? open_indexed(set, path) : add_file(set, path);

    char inside[PATH_MAX];
    SHERD_TRY(sherd_join_path(inside, path, SHERD_SINGLE_WEIGHTS_NAME));
    if (lstat(inside, &facts) == 0)
        return add_file(set, inside);
    SHERD_TRY(sherd_join_path(inside, path, SHERD_WEIGHT_INDEX_NAME));
    if (lstat(inside, &facts) == 0)
        return open_indexed(set, inside);
    return SHERD_FAIL(SHERD_ERR_IO,
                      "%s holds neither " SHERD_SINGLE_WEIGHTS_NAME " nor " SHERD_WEIGHT_INDEX_NAME, path);
}

void sherd_weight_files_close(struct sherd_weight_files *set)
{
    for (int i = 0; i < set->file_count; i++) {
        sherd_safetensors_close(set->files[i]);
        free(set->files[i]);
    }
    free(set->files);
    *set = (struct sherd_weight_files){0};
}

struct sherd_stored_tensor *sherd_weight_files_find(const struct sherd_weight_files *set, const char *name)
{
    struct sherd_stored_tensor *best = NULL;
    for (int i = 0; i < set->file_count && !(best && best->is_listed); i++) {
        struct sherd_stored_tensor *found = sherd_safetensors_find(set->files[i], name);
        best = found ? found : best;
    }
    return best;
}

struct sherd_stored_tensor *sherd_weight_files_match(const struct sherd_weight_files *set, const char *prefix,
                                                     const char *name)
{
    char prefixed[SHERD_LONGEST_ESCAPED_NAME];
    struct sherd_stored_tensor *found = sherd_weight_files_find(set, name);
    if (!found && prefix && snprintf(prefixed, sizeof prefixed, "%s%s", prefix, name) < (int)sizeof prefixed)
        found = sherd_weight_files_find(set, prefixed);
    if (!found && prefix && strncmp(name, prefix, strlen(prefix)) == 0)
        found = sherd_weight_files_find(set, name + strlen(prefix));
    return found;
}
