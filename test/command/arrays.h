/* NumPy files for the tests of the command. */
#ifndef SHERD_TEST_COMMAND_ARRAYS_H
#define SHERD_TEST_COMMAND_ARRAYS_H

#include <stddef.h>

/* Writes a file in the scratch folder. The texts go into its header as they stand. */
void write_npy(const char *name, int version, const char *descr, const char *fortran_order, const char *shape,
               const void *data, size_t size);

#endif
