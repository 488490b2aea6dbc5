/* NetCDF files of any format, through its C library. `path` is for the messages. */
#ifndef SHERD_TOOLS_NETCDF_FILE_H
#define SHERD_TOOLS_NETCDF_FILE_H

#include "tools/variable.h"

/* The library's version, or "no". */
const char *netcdf_version(void);

/* The file is a regular one of `size` bytes. On failure there is nothing to close. */
int netcdf_open(const char *path, int64_t size, int *file);
void netcdf_close(int file);

/* An empty name stands for the file's only variable that is not a coordinate. */
int netcdf_find(const char *path, int file, const char *name, struct variable *variable);

/* Reads a box in the variable's own order, and unpacks it. A missing value becomes NaN. */
int netcdf_read(const char *path, int file, const struct variable *variable, const int64_t *start,
                const int64_t *count, double *values);

#endif
