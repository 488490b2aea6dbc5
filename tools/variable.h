/* An array in a file, as it lies there. */
#ifndef SHERD_TOOLS_VARIABLE_H
#define SHERD_TOOLS_VARIABLE_H

#include <stdbool.h>
#include <stdint.h>

enum { MOST_DIMENSIONS = 8, MOST_MARKS = 16, NAME_SIZE = 257 };

struct dimension {
    char name[NAME_SIZE];
    int64_t extent;
    bool is_unlimited;
    double first, last; /* of its coordinate; both 0 without one */
};

/* How a NetCDF variable's stored numbers become values, by the CF conventions. */
struct packing {
    double marks[MOST_MARKS]; /* of missing values */
    int mark_count;
    double wrap; /* what a negative number lacks, if the type stands for an unsigned one */
    double scale, offset;
    double unwritten; /* the library's fill value, where it may also be a packed number; or NaN */
    bool is_single;   /* the values are fp32 */
};

struct variable {
    char name[NAME_SIZE];
    int ndim;
    struct dimension dimensions[MOST_DIMENSIONS];
    int id; /* these two are for NetCDF */
    struct packing packing;
};

#endif
