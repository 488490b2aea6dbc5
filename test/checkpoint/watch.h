/* Watches each call by which the library changes a file on this rank, and can make one of them fail. */
#ifndef SHERD_TEST_CHECKPOINT_WATCH_H
#define SHERD_TEST_CHECKPOINT_WATCH_H

#include <stdbool.h>

/* `path` is the file or folder concerned; for a rename, the old name. Returns 0 to let the call go ahead, or
   the errno with which it fails. */
extern int (*watcher)(const char *call, const char *path);

/* As on a file system without O_DIRECT. */
extern bool without_direct_io;

#endif
