/* The arrays that FILE[:VAR,...] names: a NumPy file's one, or some variables of a NetCDF file. */
#ifndef SHERD_TOOLS_ARRAY_FILE_H
#define SHERD_TOOLS_ARRAY_FILE_H

#include "tools/npy.h"
#include "tools/variable.h"

/* All zero is no file. */
struct array_file {
    char *path;
    struct variable *variables;
    int count;
    bool is_netcdf; /* otherwise the dimensions are named by their numbers */
    int netcdf;
    struct token_file bytes;
    struct npy_header npy;
};

/* The caller closes the file whether or not this succeeds. */
int array_file_open(struct array_file *file, const char *argument);
void array_file_close(struct array_file *file);

/* How much of the argument is the path: all of it if there is such a file, and else up to the last colon. */
size_t array_file_path_length(const char *argument);

/* Reads a box of a variable, with NaN for missing values. In a NumPy file it must be whole in all but the
 * first dimension. */
int array_file_read(const struct array_file *file, const struct variable *variable, const int64_t *start,
                    const int64_t *count, double *values);

#endif
