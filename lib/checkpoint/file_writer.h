/* Writes files of known size, one after another and each from start to end, past the page cache where it can,
   and hashes them on the way.
   Nothing here waits for the disk except sherd_file_writer_finish. */
#ifndef SHERD_LIB_CHECKPOINT_FILE_WRITER_H
#define SHERD_LIB_CHECKPOINT_FILE_WRITER_H

#include "lib/checkpoint/checksum.h"
#include "lib/checkpoint/durable.h"
#include "lib/runtime/storage.h"

/* All zero is closed. */
struct sherd_file_writer {
    struct sherd_output_file output;
    struct sherd_file file; /* the same, for the stream */
    bool direct;
    struct sherd_stream stream;
    struct sherd_ledger *ledger;
    XXH3_state_t *hash;
    int64_t first_tile; /* the file's, in the stream */
    int64_t taken;      /* bytes */
    int64_t flushed;    /* those that the page cache has been told to write */
};

/* Close it even if this fails. */
int sherd_file_writer_open(struct sherd_file_writer *writer, struct sherd_storage *storage);
void sherd_file_writer_close(struct sherd_file_writer *writer);

/* Creates the next file, once any earlier one is finished. */
int sherd_file_writer_begin(struct sherd_file_writer *writer, const char *folder, const char *name,
                            int64_t size);

/* Takes some of the bytes, and returns how many: none while all buffers are with the disk. */
int64_t sherd_file_writer_put(struct sherd_file_writer *writer, const char *bytes, int64_t size);

int sherd_file_writer_poll(struct sherd_file_writer *writer);

static inline bool sherd_file_writer_is_done(const struct sherd_file_writer *writer)
{
    return writer->taken == writer->file.bytes && sherd_stream_is_empty(&writer->stream);
}

/* Once it is done: makes the file durable. */
int sherd_file_writer_finish(struct sherd_file_writer *writer, uint64_t *checksum);

#endif
