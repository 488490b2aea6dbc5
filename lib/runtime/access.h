/* Reading and writing ranges of a tensor's arrays, wherever they are. */
#ifndef SHERD_LIB_RUNTIME_ACCESS_H
#define SHERD_LIB_RUNTIME_ACCESS_H

#include "lib/runtime/access/accessor.h"

/* (C) */
int sherd_access_read(const struct sherd_accessor *accessor, const struct sherd_access *access, void *values);
int sherd_access_write(const struct sherd_accessor *accessor, const struct sherd_access *access,
                       const void *values);

#endif
