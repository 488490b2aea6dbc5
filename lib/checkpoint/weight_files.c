#include "lib/checkpoint/weight_files.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/status.h"
#include "lib/checkpoint/names.h"

static int reserve_files(struct sherd_weight_files *set, size_t count)
{
    set->files = calloc(count + 1, sizeof *set->files);
    return set->files ? 0 : SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory for %zu weight files", count);
}

static int open_single(struct sherd_weight_files *set, const char *path)
{
    SHERD_TRY(reserve_files(set, 1));
    return sherd_safetensors_open(&set->files[set->file_count++], path);
}

/* Links are followed all the same: Hugging Face's cache consists of them. */
static bool is_plain_name(const char *name)
{
    return name && name[0] && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

/* `opened` maps the names of the files that are open to their positions. */
static int add_mapping(struct sherd_weight_files *set, json_t *opened, const char *folder, const char *tensor,
                       const char *file_name)
{
    if (!is_plain_name(file_name))
        return SHERD_FAIL(SHERD_ERR_FORMAT,
                          "%s/" SHERD_WEIGHT_INDEX_NAME
                          " is damaged: tensor \"%s\" must be in a file of the same folder",
                          folder, tensor);
    char path[PATH_MAX];
    SHERD_TRY(sherd_join_path(path, folder, file_name));
    if (!json_object_get(opened, file_name)) {
        json_object_set_new(opened, file_name, json_integer((json_int_t)set->file_count));
        SHERD_TRY(sherd_safetensors_open(&set->files[set->file_count++], path));
    }
    if (json_object_set(set->file_of_tensor, tensor, json_object_get(opened, file_name)) != 0)
        return SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory while reading %s/" SHERD_WEIGHT_INDEX_NAME,
                          folder);
    if (!sherd_weight_files_find(set, tensor))
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s lacks tensor \"%s\", which the index puts there", path,
                          tensor);
    return 0;
}

static int open_mapped(struct sherd_weight_files *set, const char *folder, json_t *map)
{
    if (!json_is_object(map))
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s/" SHERD_WEIGHT_INDEX_NAME " is damaged: it has no weight_map",
                          folder);
    SHERD_TRY(reserve_files(set, json_object_size(map)));
    set->file_of_tensor = json_object();
    json_t *opened = json_object();
    int status = 0;
    for (void *item = json_object_iter(map); item && !status; item = json_object_iter_next(map, item))
        status = add_mapping(set, opened, folder, json_object_iter_key(item),
                             json_string_value(json_object_iter_value(item)));
    json_decref(opened);
    return status;
}

static int open_indexed(struct sherd_weight_files *set, const char *folder, const char *index_path)
{
    struct sherd_input_file file;
    json_t *index = NULL;
    int status = sherd_input_open(&file, index_path);
    if (!status)
        status = sherd_input_read_json(&file, 0, file.size, &index);
    if (!status)
        status = open_mapped(set, folder, json_object_get(index, "weight_map"));
    json_decref(index);
    sherd_input_close(&file);
    return status;
}

int sherd_weight_files_open(struct sherd_weight_files *set, const char *path)
{
    *set = (struct sherd_weight_files){0};
    struct stat facts;
    if (stat(path, &facts) != 0 || !S_ISDIR(facts.st_mode))
        return open_single(set, path);

    char inside[PATH_MAX];
    SHERD_TRY(sherd_join_path(inside, path, SHERD_SINGLE_WEIGHTS_NAME));
    if (lstat(inside, &facts) == 0)
        return open_single(set, inside);
    SHERD_TRY(sherd_join_path(inside, path, SHERD_WEIGHT_INDEX_NAME));
    if (lstat(inside, &facts) == 0)
        return open_indexed(set, path, inside);
    return SHERD_FAIL(SHERD_ERR_IO,
                      "%s holds neither " SHERD_SINGLE_WEIGHTS_NAME " nor " SHERD_WEIGHT_INDEX_NAME, path);
}

void sherd_weight_files_close(struct sherd_weight_files *set)
{
    for (size_t i = 0; i < set->file_count; i++)
        sherd_safetensors_close(&set->files[i]);
    free(set->files);
    json_decref(set->file_of_tensor);
    *set = (struct sherd_weight_files){0};
}

const struct sherd_stored_tensor *sherd_weight_files_find(const struct sherd_weight_files *set,
                                                          const char *name)
{
    if (!set->file_of_tensor)
        return set->file_count ? sherd_safetensors_find(&set->files[0], name) : NULL;
    const json_t *position = json_object_get(set->file_of_tensor, name);
    return position ? sherd_safetensors_find(&set->files[json_integer_value(position)], name) : NULL;
}
