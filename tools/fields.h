/* The arrays of a file as numbered samples of [channels][grid], whatever the order of their dimensions.

   Some dimensions count the samples and some span the grid. All others count channels, and each variable's
   channels follow those of the one before. */
#ifndef SHERD_TOOLS_FIELDS_H
#define SHERD_TOOLS_FIELDS_H

#include "tools/array_file.h"

enum { MOST_NAMES = 32, MOST_GRID_DIMENSIONS = 3 };

struct names {
    char texts[MOST_NAMES][NAME_SIZE];
    int count;
};

/* What the named dimensions stand for. fields_open chooses where a list is empty. */
struct axes {
    struct names samples, grid;
    struct names channels; /* orders those of a variable that has several */
};

/* `text` has names between commas, and may be NULL. */
int names_parse(const char *flag, const char *text, struct names *names);

enum side {
    /* A variable that lacks a dimension of the samples or the grid is repeated along it. */
    INPUTS,
    /* None is repeated. A dimension of the grid may have another name than in the axes. */
    TARGETS
};

/* All zero is no file. */
struct fields {
    struct array_file file;
    struct axes axes;
    int64_t samples, channels, cells;
    int64_t sample_extents[MOST_NAMES], grid[MOST_GRID_DIMENSIONS];
    double *stored; /* one variable's part of a sample */
};

/* The grid gets so many `dimensions`. A NumPy array has its samples first and its grid last, whatever the
   axes say. The caller closes the fields whether or not this succeeds. */
int fields_open(struct fields *fields, const char *argument, enum side side, const struct axes *axes,
                int dimensions);
void fields_close(struct fields *fields);

/* Fails if a coordinate of the grid or the channels runs the other way in one of them. */
int fields_check_directions(const struct fields *a, const struct fields *b);

/* Fails unless both have the same samples, and their coordinates agree. */
int fields_check_pair(const struct fields *inputs, const struct fields *targets);

/* Reads a sample and nothing more. A missing value becomes NaN, and an infinite one is an error. */
int fields_read(const struct fields *fields, int64_t sample, double *values);

/* A hash of some evenly spaced samples, which does not depend on the file's format. */
int fields_fingerprint(const struct fields *fields, uint64_t *hash);

/* Such as "12 samples (time), 4 channels (u, t along level), grid 6 x 8 (y, x)". */
struct description {
    char text[640];
};
struct description fields_describe(const struct fields *fields);

#endif
