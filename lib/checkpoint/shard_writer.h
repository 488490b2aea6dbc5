/* Writes this rank's shards of a checkpoint, as a job that can be resumed and can run on a worker. It clears
   each unit's being_saved as soon as the unit has been copied out.

   A shard holds one range of each tensor, so a rank writes one for each piece number. That of piece 0 has all
   the tensors that are not split, and comes last: a split embedding is the first thing that the next step
   needs. */
#ifndef SHERD_LIB_CHECKPOINT_SHARD_WRITER_H
#define SHERD_LIB_CHECKPOINT_SHARD_WRITER_H

#include "lib/checkpoint/file_writer.h"
#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/shard_header.h"

/* All zero is closed. */
struct sherd_shard_writer {
    const struct sherd_contents *contents;
    const char *folder;
    uint64_t id;
    struct sherd_shard_record *records;
    int *order;

    /* The shard that is being written. */
    int piece;
    int released; /* units of the order */
    struct sherd_shard_header header;
    struct sherd_slice_reader source;
    struct sherd_file_writer file;
    int64_t fragment_bytes_taken;

    _Atomic int64_t activity; /* rises whenever something moves; any thread may read it */
};

/* The writer sets this rank's `records`, which are by shard. They and `folder` must outlive it. Close it even
   if this fails. */
int sherd_shard_writer_open(struct sherd_shard_writer *writer, const struct sherd_contents *contents,
                            const char *folder, uint64_t id, struct sherd_shard_record *records);

/* Lets go of all units. */
void sherd_shard_writer_close(struct sherd_shard_writer *writer);

/* Does a bounded share of the work. If nothing can be done and `may_sleep`, it waits briefly for the disk.
   Once *finished, the files are durable and the records are set. */
int sherd_shard_writer_step(struct sherd_shard_writer *writer, bool may_sleep, bool *finished);

#endif
