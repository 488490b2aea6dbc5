#include "test/command/arrays.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/models/files.h"

enum { MOST_HEADER_BYTES = 256 };

void write_npy(const char *name, int version, const char *descr, const char *fortran_order, const char *shape,
               const void *data, size_t size)
{
    char *file = calloc(MOST_HEADER_BYTES + size, 1);
    if (!file)
        test_give_up();
    int start = version == 1 ? 10 : 12;
    sprintf(file, "\x93NUMPY%c", version);
    int length = sprintf(file + start, "{'descr': '%s', 'fortran_order': %s, 'shape': %s, }  \n", descr,
                         fortran_order, shape);
    file[8] = (char)length;
    memcpy(file + start + length, data, size);
    write_file(name, file, (size_t)(start + length) + size);
    free(file);
}
