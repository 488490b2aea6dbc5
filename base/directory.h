#ifndef SHERD_BASE_DIRECTORY_H
#define SHERD_BASE_DIRECTORY_H

/* Creates a directory and its parents where they are missing; other processes may do so at the same time.
   Returns 0 or an errno value. */
int sherd_make_directories(const char *path);

#endif
