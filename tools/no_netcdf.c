/* In place of netcdf_file.c, where the library is absent. */
#include "tools/netcdf_file.h"
#include "tools/text.h"

static int refuse(const char *path)
{
    return FAIL(SHERD_ERR_UNSUPPORTED,
                "%s is a NetCDF file, but this sherd was built without NetCDF; install libnetcdf-dev and "
                "configure again, or save the arrays with numpy.save",
                path);
}

const char *netcdf_version(void)
{
    return "no";
}

int netcdf_open(const char *path, int64_t size, int *file)
{
    (void)size;
    *file = -1;
    return refuse(path);
}

void netcdf_close(int file)
{
    (void)file;
}

int netcdf_find(const char *path, int file, const char *name, struct variable *variable)
{
    (void)file, (void)name, (void)variable;
    return refuse(path);
}

// NOLINTBEGIN(readability-non-const-parameter)
int netcdf_read(const char *path, int file, const struct variable *variable, const int64_t *start,
                const int64_t *count, double *values)
{
    (void)file, (void)variable, (void)start, (void)count, (void)values;
    return refuse(path);
}
// NOLINTEND(readability-non-const-parameter)
