#include "tools/netcdf_file.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <netcdf.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tools/text.h"

_Static_assert(NAME_SIZE > NC_MAX_NAME, "a name must fit");

static int check(const char *path, int error)
{
    return error ? FAIL(SHERD_ERR_FORMAT, "cannot read %s: %s", path, nc_strerror(error)) : 0;
}

const char *netcdf_version(void)
{
    static char version[32];
    const char *text = nc_inq_libvers();
    snprintf(version, sizeof version, "%.*s", (int)strcspn(text, " "), text);
    return version;
}

/* ---- The file ---- */

/* The sizes below are those of the first classic format. Later ones only add to them. */
static double padded(size_t size)
{
    return 4 * ceil((double)size / 4);
}

static int add_attributes(int file, int id, int count, double *total)
{
    for (int i = 0; i < count; i++) {
        char name[NAME_SIZE];
        nc_type type;
        size_t values, size;
        TRY(nc_inq_attname(file, id, i, name));
        TRY(nc_inq_att(file, id, name, &type, &values));
        TRY(nc_inq_type(file, type, NULL, &size));
        *total += 12 + padded(strlen(name)) + padded(values * size);
    }
    return 0;
}

static int add_variable(int file, int id, double *total)
{
    char name[NAME_SIZE];
    int ndim, dimensions[NC_MAX_VAR_DIMS], attributes;
    nc_type type;
    size_t size;
    TRY(nc_inq_varndims(file, id, &ndim));
    TRY(ndim > NC_MAX_VAR_DIMS ? NC_EMAXDIMS
                               : nc_inq_var(file, id, name, &type, &ndim, dimensions, &attributes));
    TRY(nc_inq_type(file, type, NULL, &size));
    double bytes = (double)size;
    for (int i = 0; i < ndim; i++) {
        TRY(nc_inq_dimlen(file, dimensions[i], &size));
        bytes *= (double)size;
    }
    *total += 28 + padded(strlen(name)) + 4 * ndim + bytes;
    return add_attributes(file, id, attributes, total);
}

static int least_size(int file, double *total)
{
    int dimensions, variables, attributes;
    TRY(nc_inq(file, &dimensions, &variables, &attributes, NULL));
    *total = 32;
    for (int id = 0; id < dimensions; id++) {
        char name[NAME_SIZE];
        TRY(nc_inq_dimname(file, id, name));
        *total += 8 + padded(strlen(name));
    }
    for (int id = 0; id < variables; id++)
        TRY(add_variable(file, id, total));
    return add_attributes(file, NC_GLOBAL, attributes, total);
}

/* The library reads zeros beyond the end of a classic file. */
static int check_size(const char *path, int file, int64_t size)
{
    int format;
    double bytes = 0;
    TRY(check(path, nc_inq_format(file, &format)));
    if (format == NC_FORMAT_NETCDF4 || format == NC_FORMAT_NETCDF4_CLASSIC)
        return 0;
    TRY(check(path, least_size(file, &bytes)));
    return bytes <= (double)size
               ? 0
               : FAIL(SHERD_ERR_FORMAT, "%s is cut short: it needs %.0f bytes, but has %lld", path, bytes,
                      (long long)size);
}

int netcdf_open(const char *path, int64_t size, int *file)
{
    /* The library would take some relative paths for addresses on a network. */
    char absolute[PATH_MAX];
    if (!realpath(path, absolute))
        return FAIL(SHERD_ERR_IO, "cannot open the data file %s: %s", path, strerror(errno));
    TRY(check(path, nc_open(absolute, NC_NOWRITE, file)));
    int status = check_size(path, *file, size);
    if (status)
        nc_close(*file);
    return status;
}

void netcdf_close(int file)
{
    nc_close(file);
}

/* ---- A variable ---- */

static bool is_number(nc_type type)
{
    return type >= NC_BYTE && type <= NC_UINT64 && type != NC_CHAR;
}

/* Lists the variables that are no coordinates, and returns their number. *last is the id of one. */
static int list_fields(int file, char *names, size_t size, int *last)
{
    int count = 0, found = 0, ndim, dimension;
    char name[NAME_SIZE];
    nc_inq_nvars(file, &count);
    for (int id = 0; id < count; id++) {
        if (nc_inq_var(file, id, name, NULL, &ndim, NULL, NULL) || ndim == 0 ||
            nc_inq_dimid(file, name, &dimension) == NC_NOERR)
            continue;
        size_t used = strlen(names);
        snprintf(names + used, size - used, "%s%s", found++ ? ", " : "", name);
        *last = id;
    }
    return found;
}

static int find_id(const char *path, int file, const char *name, int *id)
{
    if (*name && nc_inq_varid(file, name, id) == NC_NOERR)
        return 0;
    char names[512] = "";
    int count = list_fields(file, names, sizeof names, id);
    if (count == 0)
        return FAIL(SHERD_ERR_FORMAT, "%s has no variables but coordinates, or has them in groups", path);
    if (*name)
        return FAIL(SHERD_ERR_ARGUMENT, "%s has no variable \"%s\"; it has %s", path, name, names);
    return count == 1 ? 0
                      : FAIL(SHERD_ERR_ARGUMENT, "say which variables to take, as in %s:VAR,VAR; it has %s",
                             path, names);
}

static void read_coordinate(int file, struct dimension *dimension)
{
    int id, ndim;
    size_t last = (size_t)dimension->extent - 1;
    if (dimension->extent < 2 || nc_inq_varid(file, dimension->name, &id) ||
        nc_inq_varndims(file, id, &ndim) || ndim != 1 ||
        nc_get_var1_double(file, id, &(size_t){0}, &dimension->first) ||
        nc_get_var1_double(file, id, &last, &dimension->last))
        dimension->first = dimension->last = 0;
}

static int read_dimensions(int file, struct variable *variable)
{
    int ids[MOST_DIMENSIONS], unlimited;
    TRY(nc_inq_vardimid(file, variable->id, ids));
    TRY(nc_inq_unlimdim(file, &unlimited));
    for (int i = 0; i < variable->ndim; i++) {
        size_t extent;
        TRY(nc_inq_dim(file, ids[i], variable->dimensions[i].name, &extent));
        variable->dimensions[i].extent = (int64_t)extent;
        variable->dimensions[i].is_unlimited = ids[i] == unlimited;
        read_coordinate(file, &variable->dimensions[i]);
    }
    return 0;
}

struct attribute {
    nc_type type; /* NC_NAT if it is absent */
    size_t count;
    double values[MOST_MARKS];
};

static int read_attribute(const char *path, int file, const struct variable *variable, const char *name,
                          size_t most, struct attribute *attribute)
{
    *attribute = (struct attribute){NC_NAT};
    int error = nc_inq_att(file, variable->id, name, &attribute->type, &attribute->count);
    if (error == NC_ENOTATT)
        return 0;
    TRY(check(path, error));
    if (!is_number(attribute->type) || attribute->count < 1 || attribute->count > most)
        return FAIL(SHERD_ERR_FORMAT, "in %s, the %s of %s must be %s", path, name, variable->name,
                    most > 1 ? "a number or a few" : "one number");
    return check(path, nc_get_att_double(file, variable->id, name, attribute->values));
}

/* Classic files have no unsigned types, and say so in this attribute. */
static double wrap_of(int file, int id, nc_type type)
{
    char text[8] = "";
    size_t size;
    if (nc_inq_attlen(file, id, "_Unsigned", &size) || size >= sizeof text ||
        nc_get_att_text(file, id, "_Unsigned", text) || strcasecmp(text, "true") != 0)
        return 0;
    return type == NC_BYTE ? 0x1p8 : type == NC_SHORT ? 0x1p16 : type == NC_INT ? 0x1p32 : 0;
}

static void add_mark(struct packing *packing, nc_type type, double mark)
{
    packing->marks[packing->mark_count++] = type == NC_FLOAT ? (float)mark
                                            : mark < 0       ? mark + packing->wrap
                                                             : mark;
}

static int read_packing(const char *path, int file, nc_type type, struct variable *variable)
{
    struct attribute fill, missing, scale, offset;
    TRY(read_attribute(path, file, variable, "_FillValue", 1, &fill));
    TRY(read_attribute(path, file, variable, "missing_value", MOST_MARKS - 1, &missing));
    TRY(read_attribute(path, file, variable, "scale_factor", 1, &scale));
    TRY(read_attribute(path, file, variable, "add_offset", 1, &offset));
    struct packing *packing = &variable->packing;
    *packing = (struct packing){.wrap = wrap_of(file, variable->id, type),
                                .scale = scale.count ? scale.values[0] : 1,
                                .offset = offset.values[0]};
    if (!isfinite(packing->scale) || !isfinite(packing->offset))
        return FAIL(SHERD_ERR_FORMAT, "in %s, the scale_factor or add_offset of %s is not finite", path,
                    variable->name);
    /* As in xarray, so that both give the same numbers. */
    packing->is_single = scale.type == NC_FLOAT &&
                         (!offset.count || (offset.type == NC_FLOAT && type != NC_INT && type != NC_UINT));
    /* Without an attribute, cells that were never written have the library's own fill value. */
    if (fill.count || type == NC_FLOAT || type == NC_DOUBLE)
        add_mark(packing, type, fill.count ? fill.values[0] : NC_FILL_DOUBLE);
    bool is_unmarked = !fill.count && !missing.count && !packing->wrap;
    packing->unwritten = is_unmarked && type == NC_SHORT ? NC_FILL_SHORT
                         : is_unmarked && type == NC_INT ? NC_FILL_INT
                                                         : (double)NAN;
    for (size_t i = 0; i < missing.count; i++)
        add_mark(packing, type, missing.values[i]);
    return 0;
}

int netcdf_find(const char *path, int file, const char *name, struct variable *variable)
{
    nc_type type;
    TRY(find_id(path, file, name, &variable->id));
    TRY(check(path, nc_inq_var(file, variable->id, variable->name, &type, &variable->ndim, NULL, NULL)));
    if (!is_number(type))
        return FAIL(SHERD_ERR_FORMAT, "in %s, %s does not hold numbers", path, variable->name);
    if (variable->ndim > MOST_DIMENSIONS)
        return FAIL(SHERD_ERR_FORMAT, "in %s, %s has more than %d dimensions", path, variable->name,
                    MOST_DIMENSIONS);
    TRY(check(path, read_dimensions(file, variable)));
    return read_packing(path, file, type, variable);
}

static double unpack(const struct packing *packing, double stored)
{
    if (stored < 0)
        stored += packing->wrap;
    for (int i = 0; i < packing->mark_count; i++)
        if (stored == packing->marks[i])
            return NAN;
    if (!packing->is_single)
        return stored * packing->scale + packing->offset;
    return (float)((float)((float)stored * packing->scale) + packing->offset);
}

int netcdf_read(const char *path, int file, const struct variable *variable, const int64_t *start,
                const int64_t *count, double *values)
{
    size_t starts[MOST_DIMENSIONS] = {0}, counts[MOST_DIMENSIONS] = {0}, size = 1;
    for (int i = 0; i < variable->ndim; i++) {
        starts[i] = (size_t)start[i];
        size *= counts[i] = (size_t)count[i];
    }
    TRY(check(path, nc_get_vara_double(file, variable->id, starts, counts, values)));
    /* xarray takes these for numbers and netCDF4 for gaps. One alone is just the least of a packed range. */
    for (size_t i = 1; i < size; i++)
        if (values[i] == variable->packing.unwritten && values[i - 1] == values[i])
            return FAIL(
                SHERD_ERR_FORMAT,
                "in %s, %s has no _FillValue, but runs of %.0f, which NetCDF puts in unwritten cells; set "
                "its _FillValue to that if they are missing, or else to a number that it does not use",
                path, variable->name, values[i]);
    for (size_t i = 0; i < size; i++)
        values[i] = unpack(&variable->packing, values[i]);
    return 0;
}
