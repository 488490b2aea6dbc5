#include "tools/array_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/netcdf_file.h"
#include "tools/text.h"

size_t array_file_path_length(const char *argument)
{
    const char *colon = strrchr(argument, ':');
    return !colon || access(argument, F_OK) == 0 ? strlen(argument) : (size_t)(colon - argument);
}

static int open_numpy(struct array_file *file, const char *names)
{
    struct npy_header *header = &file->npy;
    const char *path = file->path;
    if (*names)
        return FAIL(SHERD_ERR_ARGUMENT, "%s is a NumPy file, which has no variables to choose from", path);
    TRY(npy_read_header(&file->bytes, header));
    if (!header->kind)
        return FAIL(SHERD_ERR_FORMAT, "%s has dtype %s, but real numbers are needed", path, header->descr);
    if (header->axes < 1 || header->axes > MOST_DIMENSIONS)
        return FAIL(SHERD_ERR_FORMAT, "%s has %d dimensions, but needs 1 to %d, with the samples first", path,
                    header->axes, MOST_DIMENSIONS);
    if (header->is_fortran && header->axes > 1)
        return FAIL(SHERD_ERR_FORMAT, "%s is in Fortran order; save numpy.ascontiguousarray(array) instead",
                    path);
    if (file->bytes.tokens - header->start != header->values * header->size)
        return FAIL(SHERD_ERR_FORMAT,
                    "%s is damaged: its header promises %" PRId64 " bytes of values, but %" PRId64 " follow",
                    path, header->values * header->size, file->bytes.tokens - header->start);
    struct variable *variable = &file->variables[file->count++];
    snprintf(variable->name, NAME_SIZE, "the array");
    variable->ndim = header->axes;
    for (int i = 0; i < header->axes; i++) {
        snprintf(variable->dimensions[i].name, NAME_SIZE, "%d", i);
        variable->dimensions[i].extent = header->shape[i];
    }
    return 0;
}

static int open_netcdf(struct array_file *file, const char *names)
{
    TRY(netcdf_open(file->path, file->bytes.tokens, &file->netcdf));
    file->is_netcdf = true;
    for (const char *cursor = names;; cursor++) {
        char name[NAME_SIZE];
        size_t length = strcspn(cursor, ",");
        if (length >= NAME_SIZE || (length == 0 && *names))
            return FAIL(SHERD_ERR_ARGUMENT, "\"%s\" is no list of variables between commas", names);
        snprintf(name, sizeof name, "%.*s", (int)length, cursor);
        TRY(netcdf_find(file->path, file->netcdf, name, &file->variables[file->count++]));
        cursor += length;
        if (!*cursor)
            return 0;
    }
}

int array_file_open(struct array_file *file, const char *argument)
{
    size_t length = array_file_path_length(argument), count = 1;
    const char *names = argument + length + (argument[length] == ':');
    for (const char *cursor = names; *cursor; cursor++)
        count += *cursor == ',';
    *file = (struct array_file){.path = strndup(argument, length),
                                .variables = calloc(count, sizeof *file->variables)};
    if (!file->path || !file->variables)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for %s", argument);

    char head[8] = "";
    TRY(token_file_open(&file->bytes, file->path));
    TRY(token_file_read_bytes(&file->bytes, 0, (size_t)smaller(file->bytes.tokens, sizeof head), head));
    if (memcmp(head, NPY_MAGIC, strlen(NPY_MAGIC)) == 0)
        return open_numpy(file, names);
    if (memcmp(head, "CDF", 3) == 0 || memcmp(head, "\x89HDF", 4) == 0)
        return open_netcdf(file, names);
    return FAIL(SHERD_ERR_FORMAT, "%s is %s; save each array with numpy.save, or a dataset with to_netcdf",
                file->path,
                memcmp(head, "PK\3\4", 4) == 0 ? "a zip archive, as .npz and .pt files are"
                                               : "neither a NumPy nor a NetCDF file");
}

void array_file_close(struct array_file *file)
{
    if (file->is_netcdf)
        netcdf_close(file->netcdf);
    token_file_close(&file->bytes);
    free(file->variables);
    free(file->path);
    *file = (struct array_file){0};
}

int array_file_read(const struct array_file *file, const struct variable *variable, const int64_t *start,
                    const int64_t *count, double *values)
{
    if (file->is_netcdf)
        return netcdf_read(file->path, file->netcdf, variable, start, count, values);
    int64_t row = file->npy.values / file->npy.shape[0];
    return npy_read_values(&file->bytes, &file->npy, start[0] * row, count[0] * row, values);
}
