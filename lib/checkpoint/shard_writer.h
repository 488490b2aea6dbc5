/* Writes this rank's shard of a checkpoint, as a job that can be resumed and can run on a worker. It clears
   each unit's being_saved as soon as the unit has been copied out. */
#ifndef SHERD_LIB_CHECKPOINT_SHARD_WRITER_H
#define SHERD_LIB_CHECKPOINT_SHARD_WRITER_H

#include "lib/checkpoint/file_writer.h"
#include "lib/checkpoint/header.h"
#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/slice_reader.h"

/* All zero is closed. */
struct sherd_shard_writer {
    sherd_engine *engine;
    int *order;
    int released; /* units of that order */
    struct sherd_header header;
    struct sherd_slice_reader source;
    struct sherd_file_writer file;
    int64_t piece_bytes_taken;

    _Atomic int64_t activity; /* rises whenever something moves; any thread may read it */
    struct sherd_shard_record record;
};

/* Shards are numbered in the order of their ranges, which with shard groups is not that of the ranks. */
static inline int sherd_own_shard_number(const sherd_engine *engine)
{
    return sherd_slice_number(engine->plan.partition, engine->plan.rank);
}

/* `path` must outlive the writer. Close it even if this fails. */
int sherd_shard_writer_open(struct sherd_shard_writer *writer, sherd_engine *engine, const char *path,
                            uint64_t id);

/* Lets go of all units. */
void sherd_shard_writer_close(struct sherd_shard_writer *writer);

/* Does a bounded share of the work. If nothing can be done and `may_sleep`, it waits briefly for the disk.
   Once *finished, the file is durable and the record is set. */
int sherd_shard_writer_step(struct sherd_shard_writer *writer, bool may_sleep, bool *finished);

#endif
