/* NumPy's .npy files. */
#ifndef SHERD_TOOLS_NPY_H
#define SHERD_TOOLS_NPY_H

#include "tools/token_file.h"

#define NPY_MAGIC "\x93NUMPY"

enum { NPY_MOST_AXES = 64 };

struct npy_header {
    char descr[64]; /* as the file has it, with its quotes */
    char kind;      /* b, i, u or f, and 0 for any other type */
    int size;       /* of a value: 1, 2, 4 or 8 */
    bool is_big_endian, is_fortran;
    int axes;
    int64_t shape[NPY_MOST_AXES], values;
    int64_t start; /* of the values, in bytes */
};

/* The file was opened as one of bytes. */
int npy_read_header(const struct token_file *file, struct npy_header *header);

/* The header's `kind` is not 0. */
int npy_read_values(const struct token_file *file, const struct npy_header *header, int64_t first,
                    int64_t count, double *values);

#endif
