/* The memory and files that a plan asks for, and access to its arrays tile by tile, whatever their tier. */
#ifndef SHERD_LIB_RUNTIME_STORAGE_H
#define SHERD_LIB_RUNTIME_STORAGE_H

#include <limits.h>

#include "lib/runtime/context.h"
#include "offload/pool.h"
#include "offload/stream.h"
#include "offload/swap.h"

/* How the update and a save, which both run behind the caller, keep others off a unit's shard. */
struct sherd_shard_guard {
    _Atomic int64_t pending_tiles; /* the update has written it once there are none, */
    struct sherd_event written;    /* and a GPU has come this far */
    atomic_bool being_saved;       /* its weights and state have yet to be read, so they must not change */
};

struct sherd_storage {
    const struct sherd_context *context;
    const struct sherd_plan *plan;
    struct sherd_shard_guard *guards; /* by unit */
    bool is_updating; /* the update has its streams; at other times anyone may use the host's */
    struct sherd_ledger ledger;
    char swap_folder[PATH_MAX]; /* the optimizer's nvme_path, made absolute for files that come later */
    struct sherd_io_options io; /* the plan's, without threads where they are not allowed */
    struct sherd_region regions[SHERD_STORES];
    struct sherd_swap files[SHERD_STORES];
    struct sherd_stream streams[SHERD_STREAMS];
    struct sherd_pool weights_pool, local_pool, gradient_pool;
    struct sherd_region received, scratch, outgoing, bundle, gathered_sums, gpu_buffers[SHERD_GPU_BUFFERS];
    struct sherd_region relayed_slices, relayed_sums;
    struct sherd_region replies; /* mapped only while a load passes values between ranks */
};

/* Stores for arrays that are added after commit. All zero is closed. */
struct sherd_annex {
    struct sherd_region regions[SHERD_STORES];
    struct sherd_swap swap; /* for SHERD_STORE_OPTIMIZER_FILE */
};

/* Its memory has arbitrary contents. Close it even if this fails. */
int sherd_annex_open(struct sherd_annex *annex, const int64_t bytes[SHERD_STORES], const char *nvme_path,
                     struct sherd_ledger *ledger);
void sherd_annex_close(struct sherd_annex *annex, struct sherd_ledger *ledger);

/* Sets up the ledger, and takes no memory. The context and `topology`, which may be NULL, must outlive it. */
void sherd_storage_init(struct sherd_storage *storage, const struct sherd_context *context,
                        const struct sherd_topology *topology);

/* Takes all but what neighbours share. Close the storage even if this fails. */
int sherd_storage_open(struct sherd_storage *storage);

/* Where slots are to come from elsewhere; otherwise sherd_storage_open makes the pools. */
int sherd_storage_open_pools(struct sherd_storage *storage, struct sherd_slot_source weights,
                             struct sherd_slot_source gradients);

/* With `keep_memory`, everything that MPI might still touch stays mapped. */
void sherd_storage_close(struct sherd_storage *storage, bool keep_memory);

/* Gives the memory of idle pools and staging back to the kernel, and takes it again. */
void sherd_storage_vacate_buffers(struct sherd_storage *storage);
int sherd_storage_occupy_buffers(struct sherd_storage *storage);

/* What this rank keeps of an array that is in memory, which may be a GPU's: the whole unit, or its shard. */
struct sherd_view sherd_storage_view(const struct sherd_storage *storage, const struct sherd_unit_plan *unit,
                                     int array);

/* In a mask of arrays to read: the sum is a single term (single_terms.h). */
#define SHERD_AS_SINGLE_TERM SHERD_BIT(SHERD_ARRAYS)

/* That term, from the view of a tile of the sum. */
struct sherd_view sherd_single_term_view(const struct sherd_unit_plan *unit, struct sherd_range tile,
                                         struct sherd_view sum);

/* Queues a tile of the arrays in the masks `reads` and `writes` on a stream that has room. Wherever they are,
 * the tile will be in host memory, or with `to_gpu` on the GPU. Part of a tile that is written must also be
 * read. */
void sherd_storage_push_to(const struct sherd_storage *storage, struct sherd_stream *stream,
                           const struct sherd_unit_plan *unit, struct sherd_range tile, unsigned reads,
                           unsigned writes, bool to_gpu);

static inline void sherd_storage_push(const struct sherd_storage *storage, struct sherd_stream *stream,
                                      const struct sherd_unit_plan *unit, struct sherd_range tile,
                                      unsigned reads, unsigned writes)
{
    sherd_storage_push_to(storage, stream, unit, tile, reads, writes, false);
}

/* Whether the stream's oldest tile, which is `tile`, is ready. If so it sets a view for every array; those
   that were not asked for have no data. */
bool sherd_storage_front(const struct sherd_stream *stream, const struct sherd_unit_plan *unit,
                         struct sherd_range tile, struct sherd_view views[SHERD_ARRAYS]);

/* Waits for room, pushes the tile, and waits until it is in host memory. The caller pops it. */
int sherd_storage_open_tile(const struct sherd_storage *storage, struct sherd_stream *stream,
                            const struct sherd_unit_plan *unit, struct sherd_range tile, unsigned reads,
                            unsigned writes, struct sherd_view views[SHERD_ARRAYS]);

/* Whether the update is done with the unit's shard; on a GPU, as of its `written` event. */
static inline bool sherd_storage_is_current(const struct sherd_storage *storage, int unit)
{
    return storage->guards[unit].pending_tiles == 0;
}

static inline bool sherd_update_has_gradient_pool(const struct sherd_storage *storage)
{
    return storage->is_updating && storage->streams[SHERD_STREAM_GPU_UPDATE].crossing.borrowing_slots > 0;
}

/* Waits until no save needs the unit's weights and optimizer state. */
int sherd_storage_await_save(const struct sherd_storage *storage, int unit);

/* Waits for all that is queued on the GPU, and for the caller's work there up to its latest release. */
int sherd_storage_await_device(const struct sherd_storage *storage);

/* Waits for the update, and then for the GPU. */
int sherd_storage_quiesce(const struct sherd_storage *storage);

int64_t sherd_storage_io_bytes(const struct sherd_storage *storage, bool written);

/* Describes what had to give way on this rank (pinning, io_uring, direct I/O), or writes "". */
void sherd_storage_fallbacks(const struct sherd_storage *storage, char *text, size_t size);

#endif
