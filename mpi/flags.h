/* How neighbours tell each other that shared memory is ready: each has a row of flags, which it alone writes.

   A flag is raised with a stamp that hashes all calls so far. So ranks whose calls differ never take each
   other's data for what they expect; they wait, until the comparison of calls stops them. */
#ifndef SHERD_MPI_FLAGS_H
#define SHERD_MPI_FLAGS_H

#include <stdatomic.h>

#include "base/hash.h"
#include "mpi/segment.h"

static inline int64_t sherd_flags_row_bytes(int64_t flags)
{
    return flags * (int64_t)sizeof(_Atomic uint64_t);
}

/* For the `number`th piece of work of some kind, queued in the current call. */
static inline uint64_t sherd_flags_stamp(const struct sherd_group *group, int64_t number)
{
    return sherd_hash_int(group->calls.history, number);
}

static inline _Atomic uint64_t *sherd_flags_row(const struct sherd_segment *flags, int neighbour)
{
    return (_Atomic uint64_t *)(void *)sherd_segment_part(flags, neighbour);
}

/* A neighbour that sees the flag also sees all that this rank wrote before it. */
static inline void sherd_flags_raise(const struct sherd_segment *flags, int64_t flag, uint64_t stamp)
{
    atomic_store_explicit(&sherd_flags_row(flags, flags->neighbours.index)[flag], stamp,
                          memory_order_release);
}

static inline uint64_t sherd_flags_read(const struct sherd_segment *flags, int neighbour, int64_t flag)
{
    return atomic_load_explicit(&sherd_flags_row(flags, neighbour)[flag], memory_order_acquire);
}

static inline bool sherd_flags_all_raised(const struct sherd_segment *flags, int64_t flag, uint64_t stamp)
{
    for (int neighbour = 0; neighbour < flags->neighbours.count; neighbour++)
        if (sherd_flags_read(flags, neighbour, flag) != stamp)
            return false;
    return true;
}

#endif
