/* A stdio stream into a new file, for text too large to build in memory. Errors name the file. */
#ifndef SHERD_LIB_CHECKPOINT_TEXT_FILE_H
#define SHERD_LIB_CHECKPOINT_TEXT_FILE_H

#include <stdio.h>

#include "lib/checkpoint/checksum.h"
#include "lib/checkpoint/durable.h"

/* All zero is closed. An open one must not be moved. */
struct sherd_text_file {
    FILE *stream;
    XXH3_state_t *hash; /* or NULL; it takes in all that is flushed, and is freed with the file */
    int64_t size;       /* of what is flushed */
    int status;
    struct sherd_output_file output;
    char buffer[1 << 16];
};

/* Only on success is there a file to close. */
int sherd_text_create(struct sherd_text_file *file, const char *folder, const char *name);

/* Returns the first failure of any write so far. */
int sherd_text_flush(struct sherd_text_file *file);

/* Makes the file durable unless `status` is a failure already, and returns the first failure. */
int sherd_text_close(struct sherd_text_file *file, int status);

#endif
