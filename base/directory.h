#ifndef SHERD_BASE_DIRECTORY_H
#define SHERD_BASE_DIRECTORY_H

#include <limits.h>

/* Creates a directory and its parents where they are missing; other processes may do so at the same time.
   Returns 0 or an errno value. */
int sherd_make_directories(const char *path);

/* Spells `path` so that a later chdir does not change its meaning. It stays as it is if it is empty, or if
   the working directory has no name that fits. */
void sherd_absolute_path(char absolute[PATH_MAX], const char *path);

#endif
