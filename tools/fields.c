#include "tools/fields.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "tools/text.h"

#define MOST_VALUES 0x1p40 /* in a sample; and as many samples */

/* ---- Names ---- */

/* Both return -1 if there is none. */
static int find_name(const struct names *names, const char *name)
{
    for (int i = 0; i < names->count; i++)
        if (strcmp(names->texts[i], name) == 0)
            return i;
    return -1;
}

static int find_dimension(const struct variable *variable, const char *name)
{
    for (int i = 0; i < variable->ndim; i++)
        if (strcmp(variable->dimensions[i].name, name) == 0)
            return i;
    return -1;
}

static int add_name(struct names *names, const char *name)
{
    if (find_name(names, name) >= 0)
        return 0;
    if (names->count == MOST_NAMES)
        return FAIL(SHERD_ERR_FORMAT, "the variables have more than %d dimensions among them", MOST_NAMES);
    snprintf(names->texts[names->count++], NAME_SIZE, "%s", name);
    return 0;
}

int names_parse(const char *flag, const char *text, struct names *names)
{
    for (const char *cursor = text; cursor;) {
        char name[NAME_SIZE];
        size_t length = strcspn(cursor, ",");
        snprintf(name, sizeof name, "%.*s", (int)length, cursor);
        if (length == 0 || length >= NAME_SIZE || find_name(names, name) >= 0)
            return FAIL(SHERD_ERR_ARGUMENT, "%s needs different names between commas, not \"%s\"", flag,
                        text);
        TRY(add_name(names, name));
        cursor = cursor[length] ? cursor + length + 1 : NULL;
    }
    return 0;
}

static SHERD_PRINTF(2, 3) void append(struct description *description, const char *format, ...)
{
    size_t used = strlen(description->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(description->text + used, sizeof description->text - used, format, arguments);
    va_end(arguments);
}

/* Such as "u(time, y, x)". */
static struct description signature(const struct fields *fields, const struct variable *variable)
{
    struct description text = {""};
    append(&text, "%s%s(", variable->name, fields->file.is_netcdf ? "" : " of shape ");
    for (int i = 0; i < variable->ndim; i++)
        if (fields->file.is_netcdf)
            append(&text, "%s%s", i ? ", " : "", variable->dimensions[i].name);
        else
            append(&text, "%s%" PRId64, i ? ", " : "", variable->dimensions[i].extent);
    append(&text, ")");
    return text;
}

static bool counts_channels(const struct axes *axes, const char *name)
{
    return find_name(&axes->samples, name) < 0 && find_name(&axes->grid, name) < 0;
}

/* ---- Choosing the axes ---- */

/* The first of those with most dimensions. */
static const struct variable *leader_of(const struct array_file *file)
{
    const struct variable *leader = file->variables;
    for (int i = 1; i < file->count; i++)
        if (file->variables[i].ndim > leader->ndim)
            leader = &file->variables[i];
    return leader;
}

static const char *usual_sample_dimension(const struct variable *leader)
{
    static const char *const usual[] = {"sample", "samples", "batch", "time"};
    for (size_t i = 0; i < sizeof usual / sizeof *usual; i++)
        for (int j = 0; j < leader->ndim; j++)
            if (strcasecmp(leader->dimensions[j].name, usual[i]) == 0)
                return leader->dimensions[j].name;
    for (int j = 0; j < leader->ndim; j++)
        if (leader->dimensions[j].is_unlimited)
            return leader->dimensions[j].name;
    return leader->dimensions[0].name;
}

/* The places that are open go to the leader's last free dimensions. */
static int choose_grid(struct fields *fields, const struct variable *leader, enum side side, int dimensions)
{
    struct names *grid = &fields->axes.grid;
    if (grid->count != dimensions) {
        for (int i = 0; i < grid->count; i++) /* a network that flattens them keeps their order */
            TRY(add_name(&fields->axes.channels, grid->texts[i]));
        *grid = (struct names){.count = dimensions};
    }
    for (int place = dimensions - 1, next = leader->ndim - 1; place >= 0; place--) {
        char *name = grid->texts[place];
        if (*name && (side == INPUTS || find_dimension(leader, name) >= 0))
            continue;
        while (next >= 0 && !counts_channels(&fields->axes, leader->dimensions[next].name))
            next--;
        if (next < 0)
            return FAIL(SHERD_ERR_FORMAT,
                        "in %s, %s has too few dimensions: the network needs one for the samples and %d for "
                        "its grid",
                        fields->file.path, signature(fields, leader).text, dimensions);
        memcpy(name, leader->dimensions[next].name, NAME_SIZE);
    }
    return 0;
}

static int find_extents(const struct fields *fields, const struct names *names, const char *role,
                        int64_t *extents, double *product)
{
    const struct array_file *file = &fields->file;
    for (int i = 0; i < names->count; i++) {
        extents[i] = -1;
        for (const struct variable *variable = file->variables; variable < file->variables + file->count;
             variable++) {
            int at = find_dimension(variable, names->texts[i]);
            extents[i] = at < 0 ? extents[i] : variable->dimensions[at].extent;
        }
        if (extents[i] < 0)
            return FAIL(SHERD_ERR_FORMAT, "in %s, %s has no dimension \"%s\", which is to %s", file->path,
                        signature(fields, leader_of(file)).text, names->texts[i], role);
        *product *= (double)extents[i];
    }
    return 0;
}

/* ---- Checking the variables ---- */

/* Repeating a variable would be wrong where it has the dimension under another name, as on a staggered grid.
 */
static int check_repeatable(const struct fields *fields, const struct variable *variable, enum side side,
                            const struct names *names)
{
    const struct variable *leader = leader_of(&fields->file);
    bool is_foreign = false;
    for (int i = 0; i < variable->ndim; i++) {
        const char *name = variable->dimensions[i].name;
        is_foreign |= counts_channels(&fields->axes, name) && find_dimension(leader, name) < 0;
    }
    for (int i = 0; i < names->count && (side == TARGETS || is_foreign); i++)
        if (find_dimension(variable, names->texts[i]) < 0)
            return FAIL(SHERD_ERR_FORMAT,
                        "in %s, %s lacks the dimension \"%s\" of %s; put the variables on one grid",
                        fields->file.path, signature(fields, variable).text, names->texts[i],
                        signature(fields, leader).text);
    return 0;
}

static int add_channels(struct fields *fields, const struct variable *variable, double *total)
{
    double channels = 1;
    for (int i = 0; i < variable->ndim; i++) {
        const struct dimension *dimension = &variable->dimensions[i];
        if (dimension->extent < 1 || find_dimension(variable, dimension->name) != i)
            return FAIL(SHERD_ERR_FORMAT, "in %s, %s %s", fields->file.path, signature(fields, variable).text,
                        dimension->extent < 1 ? "is empty" : "has a dimension twice");
        if (!counts_channels(&fields->axes, dimension->name))
            continue;
        TRY(add_name(&fields->axes.channels, dimension->name));
        channels *= (double)dimension->extent;
    }
    *total += channels;
    return 0;
}

int fields_open(struct fields *fields, const char *argument, enum side side, const struct axes *axes,
                int dimensions)
{
    *fields = (struct fields){0};
    TRY(array_file_open(&fields->file, argument));
    const struct array_file *file = &fields->file;
    const struct variable *leader = leader_of(file);
    if (leader->ndim == 0)
        return FAIL(SHERD_ERR_FORMAT, "in %s, %s is a single number", file->path, leader->name);
    if (file->is_netcdf)
        fields->axes = *axes;
    if (!fields->axes.samples.count)
        TRY(add_name(&fields->axes.samples, usual_sample_dimension(leader)));

    double samples = 1, cells = 1, channels = 0;
    TRY(find_extents(fields, &fields->axes.samples, "count the samples; --sample-dims names others",
                     fields->sample_extents, &samples));
    TRY(choose_grid(fields, leader, side, dimensions));
    TRY(find_extents(fields, &fields->axes.grid, "span the grid", fields->grid, &cells));
    for (int i = 0; i < dimensions; i++)
        if (find_name(&fields->axes.samples, fields->axes.grid.texts[i]) >= 0)
            return FAIL(SHERD_ERR_ARGUMENT,
                        "in %s, \"%s\" cannot both count the samples and span the grid; see --sample-dims",
                        file->path, fields->axes.grid.texts[i]);
    for (int i = 0; i < file->count; i++) {
        TRY(add_channels(fields, &file->variables[i], &channels));
        TRY(check_repeatable(fields, &file->variables[i], side, &fields->axes.samples));
        TRY(check_repeatable(fields, &file->variables[i], side, &fields->axes.grid));
    }
    if (samples > MOST_VALUES || channels * cells > MOST_VALUES)
        return FAIL(SHERD_ERR_FORMAT, "%s has more than 2^40 samples, or values in one", file->path);
    fields->samples = (int64_t)samples;
    fields->channels = (int64_t)channels;
    fields->cells = (int64_t)cells;
    fields->stored = malloc((size_t)(fields->channels * fields->cells) * sizeof *fields->stored);
    return fields->stored ? 0 : FAIL(SHERD_ERR_MEMORY, "out of memory for a sample of %s", file->path);
}

void fields_close(struct fields *fields)
{
    array_file_close(&fields->file);
    free(fields->stored);
    fields->stored = NULL;
}

/* ---- Comparing files ---- */

/* One without a coordinate, if no variable has it. */
static const struct dimension *dimension_in(const struct fields *fields, const char *name)
{
    static const struct dimension absent;
    for (int i = 0; i < fields->file.count; i++) {
        int at = find_dimension(&fields->file.variables[i], name);
        if (at >= 0)
            return &fields->file.variables[i].dimensions[at];
    }
    return &absent;
}

/* Latitudes, for one, are as often stored from the north as from the south. */
static int check_direction(const struct fields *a, const char *in_a, const struct fields *b, const char *in_b)
{
    const struct dimension *one = dimension_in(a, in_a), *other = dimension_in(b, in_b);
    if (!((one->last - one->first) * (other->last - other->first) < 0))
        return 0;
    return FAIL(SHERD_ERR_FORMAT,
                "the coordinate \"%s\" runs in opposite directions in %s and %s; sort one of them by it",
                in_b, a->file.path, b->file.path);
}

int fields_check_directions(const struct fields *a, const struct fields *b)
{
    for (int i = 0; i < a->axes.grid.count && a->axes.grid.count == b->axes.grid.count; i++)
        TRY(check_direction(a, a->axes.grid.texts[i], b, b->axes.grid.texts[i]));
    for (int i = 0; i < b->axes.channels.count; i++)
        TRY(check_direction(a, b->axes.channels.texts[i], b, b->axes.channels.texts[i]));
    return 0;
}

/* Longitudes may start at 0 or at -180. Half a cell is allowed, as between the parts of a staggered grid. */
static int check_origin(const struct fields *inputs, const struct fields *targets, const char *name)
{
    const struct dimension *one = dimension_in(inputs, name), *other = dimension_in(targets, name);
    double span = fmin(fabs(one->last - one->first), fabs(other->last - other->first));
    double shift = fmax(fabs(one->first - other->first), fabs(one->last - other->last));
    if (one->extent != other->extent || !(span > 0 && shift * (double)(one->extent - 1) > 0.75 * span))
        return 0;
    return FAIL(
        SHERD_ERR_FORMAT,
        "the coordinate \"%s\" goes from %g to %g in %s, but from %g to %g in %s; put them on one grid", name,
        one->first, one->last, inputs->file.path, other->first, other->last, targets->file.path);
}

/* The first of the samples' dimensions may be shifted, as for a forecast. */
static int check_coordinates(const struct fields *inputs, const struct fields *targets)
{
    const struct axes *axes = &targets->axes;
    TRY(fields_check_directions(inputs, targets));
    for (int i = 0; i < axes->samples.count; i++) {
        TRY(check_direction(inputs, axes->samples.texts[i], targets, axes->samples.texts[i]));
        TRY(i > 0 ? check_origin(inputs, targets, axes->samples.texts[i]) : 0);
    }
    for (int i = 0; i < axes->grid.count; i++)
        TRY(check_origin(inputs, targets, axes->grid.texts[i]));
    return 0;
}

int fields_check_pair(const struct fields *inputs, const struct fields *targets)
{
    bool is_alike = inputs->samples == targets->samples;
    for (int i = 0; inputs->file.is_netcdf && targets->file.is_netcdf && i < inputs->axes.samples.count; i++)
        is_alike &= inputs->sample_extents[i] == targets->sample_extents[i];
    if (is_alike)
        return check_coordinates(inputs, targets);
    return FAIL(
        SHERD_ERR_FORMAT, "the inputs and the targets have different samples: %s has %s, but %s has %s",
        inputs->file.path, fields_describe(inputs).text, targets->file.path, fields_describe(targets).text);
}

/* ---- Reading ---- */

/* A walk over stored values in the order of a sample. A stride of 0 repeats them. */
struct walk {
    int axes;
    int64_t extents[MOST_DIMENSIONS + MOST_GRID_DIMENSIONS], strides[MOST_DIMENSIONS + MOST_GRID_DIMENSIONS];
};

static struct walk walk_of(const struct fields *fields, const struct variable *variable, const int64_t *count)
{
    int64_t strides[MOST_DIMENSIONS];
    for (int i = variable->ndim - 1; i >= 0; i--)
        strides[i] = i + 1 < variable->ndim ? strides[i + 1] * count[i + 1] : 1;
    const struct axes *axes = &fields->axes;
    struct walk walk = {0};
    for (int i = 0; i < axes->channels.count; i++) {
        int at = find_dimension(variable, axes->channels.texts[i]);
        if (at < 0 || !counts_channels(axes, axes->channels.texts[i]))
            continue;
        walk.extents[walk.axes] = count[at];
        walk.strides[walk.axes++] = strides[at];
    }
    for (int i = 0; i < axes->grid.count; i++) {
        int at = find_dimension(variable, axes->grid.texts[i]);
        walk.extents[walk.axes] = fields->grid[i];
        walk.strides[walk.axes++] = at < 0 ? 0 : strides[at];
    }
    return walk;
}

/* Returns the end of what it wrote. */
static double *gather(const struct walk *walk, const double *stored, double *values)
{
    int64_t index[MOST_DIMENSIONS + MOST_GRID_DIMENSIONS] = {0}, offset = 0;
    for (int axis = 0; axis >= 0;) {
        *values++ = stored[offset];
        for (axis = walk->axes - 1; axis >= 0; axis--) {
            offset += walk->strides[axis];
            if (++index[axis] < walk->extents[axis])
                break;
            offset -= walk->strides[axis] * walk->extents[axis];
            index[axis] = 0;
        }
    }
    return values;
}

static int read_variable(const struct fields *fields, const struct variable *variable, int64_t sample,
                         double **values)
{
    int64_t start[MOST_DIMENSIONS] = {0}, count[MOST_DIMENSIONS] = {0}, rest = sample;
    for (int i = 0; i < variable->ndim; i++)
        count[i] = variable->dimensions[i].extent;
    for (int i = fields->axes.samples.count - 1; i >= 0; rest /= fields->sample_extents[i--]) {
        int at = find_dimension(variable, fields->axes.samples.texts[i]);
        if (at >= 0) {
            start[at] = rest % fields->sample_extents[i];
            count[at] = 1;
        }
    }
    TRY(array_file_read(&fields->file, variable, start, count, fields->stored));
    struct walk walk = walk_of(fields, variable, count);
    const double *value = *values;
    for (*values = gather(&walk, fields->stored, *values); value < *values; value++)
        if (isinf(*value))
            return FAIL(SHERD_ERR_NONFINITE,
                        "in %s, %s has an infinite value in sample %" PRId64 ", counting from 0; mark it as "
                        "missing with NaN",
                        fields->file.path, variable->name, sample);
    return 0;
}

int fields_read(const struct fields *fields, int64_t sample, double *values)
{
    for (int i = 0; i < fields->file.count; i++)
        TRY(read_variable(fields, &fields->file.variables[i], sample, &values));
    return 0;
}

int fields_fingerprint(const struct fields *fields, uint64_t *hash)
{
    enum { MOST_SAMPLES = 256, USUAL_VALUES = 1 << 21 };
    int64_t size = fields->channels * fields->cells;
    int64_t count = smaller(smaller(fields->samples, MOST_SAMPLES), 2 + USUAL_VALUES / size);
    double *values = calloc((size_t)size, sizeof *values);
    if (!values)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for a sample of %s", fields->file.path);
    int status = 0;
    for (int64_t i = 0; i < count && !status; i++) {
        status = fields_read(fields, i * fields->samples / count, values);
        for (int64_t j = 0; j < size; j++)
            values[j] = isnan(values[j]) ? NAN : values[j] + 0; /* one NaN, and one zero */
        *hash = XXH3_64bits_withSeed(values, (size_t)size * sizeof *values, *hash);
    }
    free(values);
    return status;
}

/* ---- Describing ---- */

static void append_extents(struct description *text, const int64_t *extents, int count)
{
    for (int i = 0; i < count; i++)
        append(text, "%s%" PRId64, i ? " x " : "", extents[i]);
}

static void append_names(struct description *text, const struct fields *fields, const struct names *names)
{
    for (int i = 0; fields->file.is_netcdf && i < names->count; i++)
        append(text, "%s%s%s", i ? ", " : " (", names->texts[i], i + 1 == names->count ? ")" : "");
}

struct description fields_describe(const struct fields *fields)
{
    const struct axes *axes = &fields->axes;
    struct description text = {""};
    append_extents(&text, fields->sample_extents, axes->samples.count);
    append(&text, " sample%s", fields->samples > 1 ? "s" : "");
    append_names(&text, fields, &axes->samples);
    append(&text, ", %" PRId64 " channel%s", fields->channels, fields->channels > 1 ? "s" : "");
    for (int i = 0; fields->file.is_netcdf && i < fields->file.count; i++) {
        const struct variable *variable = &fields->file.variables[i];
        append(&text, "%s%s", i ? ", " : " (", variable->name);
        for (int j = 0, found = 0; j < axes->channels.count; j++)
            if (find_dimension(variable, axes->channels.texts[j]) >= 0 &&
                counts_channels(axes, axes->channels.texts[j]))
                append(&text, " %s %s", found++ ? "and" : "along", axes->channels.texts[j]);
        append(&text, "%s", i + 1 == fields->file.count ? ")" : "");
    }
    append(&text, "%s", axes->grid.count ? ", grid " : "");
    append_extents(&text, fields->grid, axes->grid.count);
    append_names(&text, fields, &axes->grid);
    return text;
}
