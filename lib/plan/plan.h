/* One rank's plan: which blocks it owns, where each array lives, and how large each buffer is. It is all that
   the engine knows of stages and tiers. planner.h makes it. */
#ifndef SHERD_LIB_PLAN_PLAN_H
#define SHERD_LIB_PLAN_PLAN_H

#include "lib/plan/nodes.h"
#include "offload/io_queue.h"
#include "offload/pool.h"

/* What is kept from step to step. Sets of arrays are masks of SHERD_BIT. */
enum sherd_array {
    SHERD_ARRAY_WEIGHTS,
    SHERD_ARRAY_SUM,
    SHERD_ARRAY_MASTER,
    SHERD_ARRAY_STATE, /* the first; the others follow */
    SHERD_ARRAYS = SHERD_ARRAY_STATE + SHERD_MAX_STATES
};

/* The history of L-BFGS has more states than a mask has bits. They are numbered on from the plan's
   array_count, and are reached through sherd_unit_for_array. Its passes keep a few tiles in fp64. */
enum { SHERD_LONGEST_HISTORY = 100, SHERD_MOST_STATES = SHERD_MAX_STATES + 2 * SHERD_LONGEST_HISTORY };
enum { SHERD_SEARCH_TILES = 3 };

#define SHERD_BIT(array) (1U << (array))
#define SHERD_ALL_ARRAYS (SHERD_BIT(SHERD_ARRAYS) - 1)
#define SHERD_ALL_STATES (SHERD_ALL_ARRAYS & ~(SHERD_BIT(SHERD_ARRAY_STATE) - 1))

enum sherd_store {
    SHERD_STORE_HOST,
    SHERD_STORE_PINNED,
    SHERD_STORE_SHARED, /* all weights, once for the node; beside a GPU, a rank's home is its shard of those
                         */
    SHERD_STORE_DEVICE,
    SHERD_STORE_OPTIMIZER_FILE, /* this and the next are swap files */
    SHERD_STORE_PARAM_FILE,
    SHERD_STORES
};

/* The kinds of work that may stage tiles at the same time. */
enum sherd_stream_id {
    SHERD_STREAM_UPDATE, /* the host's part of it */
    SHERD_STREAM_GATHER,
    SHERD_STREAM_REDUCE,
    SHERD_STREAM_GPU_UPDATE,
    SHERD_STREAMS
};

/* The two sides of the bus, each with its processor. Sets of them are masks of SHERD_BIT. */
enum sherd_side { SHERD_HOST_SIDE, SHERD_GPU_SIDE, SHERD_SIDES };

#define SHERD_EITHER_SIDE (SHERD_BIT(SHERD_SIDES) - 1)

struct sherd_annex;

struct sherd_home {
    enum sherd_store store;
    bool whole; /* all of the unit, not just the shard; never in a file */
    int64_t offset;
    const struct sherd_annex *annex; /* NULL for all that is placed at commit */
};

struct sherd_unit_plan {
    struct sherd_unit_layout layout;
    struct sherd_range slice; /* the blocks whose gradients this rank sums */
    struct sherd_range shard; /* those it stores and updates: the slices of all its replicas */
    int64_t first_own_block;  /* counts this rank's shards of earlier units that have gradients */
    struct sherd_home homes[SHERD_ARRAYS];
    bool has_secondary; /* a part of a second copy of the weights, at this place in host memory: */
    int64_t secondary_offset;

    /* Small units share messages. Gradients are bundled as they come, and gathers in chains of mates. */
    int64_t bundled_piece_bytes; /* the most that it adds to a bundle's message; 0 if it travels alone */
    int first_mate, next_mate;   /* the latter is -1 at the end */

    bool takes_single_term; /* in place of a sum; see runtime/single_terms.h */
    unsigned sides;         /* that may update it */
    bool updated_at_once;   /* on a GPU that stages nothing for that, so the whole shard is one tile */
};

struct sherd_stream_plan {
    int slots;
    int64_t slot_bytes;
    bool pinned, has_files;
    int64_t device_slot_bytes;
    int borrowing_slots; /* of those slots: their room on the GPU is the gradient pool's */
};

enum sherd_gpu_buffer {
    SHERD_GPU_SCRATCH,
    SHERD_GPU_LANDING,  /* a piece that has been received */
    SHERD_GPU_GATHERED, /* this and the rest are in pinned memory */
    SHERD_GPU_OUTGOING,
    SHERD_GPU_REPORT, /* a table, on its way to the host */
    SHERD_GPU_BUFFERS
};

/* Kept with the GPU's arrays. */
enum sherd_gpu_table {
    SHERD_GPU_SQUARES,
    SHERD_GPU_LAMB_NORMS,
    SHERD_GPU_CULPRITS,
    SHERD_GPU_TALLY,
    SHERD_GPU_TABLES
};

struct sherd_gpu_plan {
    bool used, direct_messages;
    int64_t reserved_bytes;   /* the caller's */
    int64_t full_tile_blocks; /* a tile's, were it not made smaller for the GPU's part in the update */
    int64_t placed_elements;  /* trainable ones, while units are being placed */
    int64_t buffer_bytes[SHERD_GPU_BUFFERS], table_offsets[SHERD_GPU_TABLES];
};

/* How many acquires the engine looks ahead, reductions it queues, and rounds of messages it stages. */
enum { SHERD_PREFETCH_WINDOW = 32, SHERD_REDUCE_JOBS = 4, SHERD_STAGING_ROUNDS = 2 };

enum { SHERD_MOST_BUNDLED = 64, SHERD_LARGEST_BUNDLED_UNIT = 256 << 10 };

/* A partial sum's slot starts with its sample weight, and the sum stays aligned. */
enum { SHERD_SLOT_HEADER_BYTES = 64 };

struct sherd_levels_plan {
    int radices[SHERD_TEAMS]; /* 0 where all exchanges are direct */
    int64_t gather_slot_bytes;
    int64_t sum_slot_bytes; /* as much again takes the sums that arrive */
};

/* Limits on the units that are gathered without being held. */
struct sherd_lookahead {
    int64_t bytes;
    int64_t prefetch_elements, reuse_elements, live_elements;
};

/* What a plan gives up to save memory; each level includes those before it. */
enum { SHERD_AMPLE, SHERD_NO_LOOKAHEAD, SHERD_SMALL_STAGING };

/* A unit's optimizer state, gradient and weights; the first two leave a GPU together. */
enum { SHERD_SPILLS_PER_UNIT = 3, SHERD_EVICTIONS_PER_UNIT = 2 };

/* How the bytes of an all-gather or a reduce-scatter get from rank to rank. */
enum sherd_transport_kind {
    SHERD_BY_MESSAGES,
    SHERD_BY_SHARED_MEMORY,  /* within a node, and by messages between nodes */
    SHERD_BY_HOST_STAGING,   /* from and to a GPU, through pinned memory */
    SHERD_BY_SHARED_WEIGHTS, /* the same, but offloaded weights are copied from shared memory */
    SHERD_BY_GPU_MESSAGES    /* MPI is given addresses on the GPU */
};

struct sherd_plan_request {
    const struct sherd_model *model;
    const struct sherd_settings *settings;
    int states, history, update_passes; /* the optimizer's */
    int rank, ranks;
    int node_ranks, gpu_ranks; /* those that share sherd.host_memory and sherd.device_memory */
    struct sherd_sharing sharing;
    int thrift;
    int spills;    /* where the settings leave offload open: how many things go to files, cheapest first */
    int evictions; /* and how many go from the GPU to the host */
    bool any_rank_evicts;
    int gpu_extras; /* how many of those in gpu_extras.h it takes */
    bool direct_messages;
};

struct sherd_plan {
    int rank, ranks;
    struct sherd_partition partition;
    struct sherd_sharing sharing;
    enum sherd_transport_kind transport;
    bool replicated;         /* several ranks update each shard */
    bool reduce_at_boundary; /* earlier micro-steps add up locally */
    bool reduce_in_group;    /* or within the shard group */
    bool shares_weights, pins_shared_store;
    double sum_scale;    /* a power of two by which sums are kept in range */
    bool gathers;        /* weights are ever out of date, or not whole */
    bool updates_behind; /* the update goes on after sherd_step has returned */
    int update_passes;
    int array_count, history; /* the second counts the states beyond those arrays */

    struct sherd_unit_plan *units;
    int unit_count;
    struct sherd_member *members; /* by unit */
    int member_count;
    int *member_of;   /* by piece, with a tensor's pieces together */
    int *first_piece; /* by tensor: its place in that list */
    int64_t own_blocks;

    /* Two grids of blocks. A tile is what is staged from a file; a whole number of chunks, which are what is
       summed from a message, make one. */
    int64_t tile_blocks, chunk_blocks;
    int64_t gather_piece_bytes;
    int receive_slots;
    int64_t receive_slot_bytes;
    int64_t scratch_bytes;                    /* a chunk of any type */
    int64_t bundle_bytes, bundle_piece_bytes; /* limits on all units of a bundle, and on one message */
    int64_t outgoing_bytes;                   /* for bundles and a node's sums, on their way to other nodes */
    int64_t gathered_sums_bytes;              /* shared, where neighbours are replicas */
    struct sherd_levels_plan levels;
    struct sherd_pool_shape weights_pool, gradient_pool;
    struct sherd_pool_shape local_pool; /* for local units' weights, which neighbours cannot share */
    struct sherd_lookahead lookahead;
    struct sherd_stream_plan streams[SHERD_STREAMS];
    struct sherd_io_options io;
    struct sherd_gpu_plan gpu;

    bool uses_store[SHERD_STORES];
    int64_t store_bytes[SHERD_STORES];
    int64_t array_bytes[SHERD_ARRAYS];
    int64_t rearranging_bytes;          /* taken only while cells are read, written or permuted */
    int64_t other_bytes;                /* tables, and what the caller has reserved */
    int64_t host_budget, device_budget; /* this rank's shares; 0 without one */
};

static inline enum sherd_layout sherd_array_layout(int array)
{
    static const enum sherd_layout layouts[] = {SHERD_LAYOUT_WEIGHTS, SHERD_LAYOUT_SUM, SHERD_LAYOUT_MASTER};
    return array < SHERD_ARRAY_STATE ? layouts[array] : SHERD_LAYOUT_STATE;
}

static inline int sherd_plan_states(const struct sherd_plan *plan)
{
    return plan->array_count - SHERD_ARRAY_STATE + plan->history;
}

static inline int64_t sherd_search_tile_elements(const struct sherd_plan *plan)
{
    return plan->history ? sherd_min(plan->tile_blocks, plan->own_blocks) * SHERD_BLOCK : 0;
}

/* The place of any array in the unit that sherd_unit_for_array gives. */
static inline int sherd_array_lane(const struct sherd_plan *plan, int array)
{
    return array < plan->array_count ? array : SHERD_ARRAY_STATE;
}

/* For an array of the history: the unit as if its states were that array and the next. */
struct sherd_unit_plan sherd_unit_for_array(const struct sherd_plan *plan, const struct sherd_unit_plan *unit,
                                            int array);

/* The array that has a tensor's weights at full precision. */
static inline int sherd_precise_array(const struct sherd_member *member)
{
    return member->types[SHERD_LAYOUT_MASTER] == SHERD_ABSENT ? SHERD_ARRAY_WEIGHTS : SHERD_ARRAY_MASTER;
}

/* The type that holds those and the optimizer's state exactly. A checkpoint has all of them in it. */
static inline int sherd_precise_type(const struct sherd_member *member)
{
    int weights = member->types[sherd_array_layout(sherd_precise_array(member))];
    int state = member->types[SHERD_LAYOUT_STATE];
    return sherd_type_size(state) > sherd_type_size(weights) ? state : weights;
}

static inline bool sherd_home_is_file(const struct sherd_home *home)
{
    return home->store >= SHERD_STORE_OPTIMIZER_FILE;
}

/* Whether the host sees the array only through a stream's staging. */
static inline bool sherd_home_is_staged(const struct sherd_home *home)
{
    return home->store >= SHERD_STORE_DEVICE;
}

static inline const struct sherd_member *sherd_plan_piece(const struct sherd_plan *plan, int tensor,
                                                          int piece)
{
    return &plan->members[plan->member_of[plan->first_piece[tensor] + piece]];
}

/* The first piece, whose types are those of all. */
static inline const struct sherd_member *sherd_plan_member(const struct sherd_plan *plan, int tensor)
{
    return sherd_plan_piece(plan, tensor, 0);
}

/* The member's elements that this rank stores and updates. */
static inline struct sherd_range sherd_plan_owned(const struct sherd_plan *plan,
                                                  const struct sherd_member *member)
{
    return sherd_member_elements(member, plan->units[member->unit].shard);
}

static inline bool sherd_has_gradient(const struct sherd_unit_plan *unit)
{
    return unit->layout.bytes[SHERD_LAYOUT_GRADIENT] > 0;
}

/* A block's number among all those that this rank owns in units that have gradients. */
static inline int64_t sherd_own_block(const struct sherd_unit_plan *unit, int64_t block)
{
    return unit->first_own_block + block - unit->shard.first;
}

/* The tile of this rank's shard that has `block`. */
static inline struct sherd_range sherd_plan_tile(const struct sherd_plan *plan,
                                                 const struct sherd_unit_plan *unit, int64_t block)
{
    return sherd_grid_cell(plan->tile_blocks, block, unit->shard);
}

/* A reduction's chunks and tiles start with the slice. All owners' pieces then have one size in each turn of
   an exchange, where a short one would leave its link idle. Only a sum in a file must keep to its tiles. */
static inline int64_t sherd_reduction_origin(const struct sherd_unit_plan *unit, struct sherd_range slice)
{
    return sherd_home_is_file(&unit->homes[SHERD_ARRAY_SUM]) ? 0 : slice.first;
}

/* The slice's chunk or tile, of `cell` blocks, that has `block`. */
static inline struct sherd_range sherd_reduction_cell(const struct sherd_unit_plan *unit, int64_t cell,
                                                      int64_t block, struct sherd_range slice)
{
    int64_t first = block - (block - sherd_reduction_origin(unit, slice)) % cell;
    return sherd_intersect((struct sherd_range){first, first + cell}, slice);
}

static inline int64_t sherd_count_chunks(const struct sherd_plan *plan, const struct sherd_unit_plan *unit,
                                         struct sherd_range slice)
{
    int64_t origin = sherd_reduction_origin(unit, slice);
    return sherd_grid_cells(plan->chunk_blocks,
                            (struct sherd_range){slice.first - origin, slice.end - origin});
}

/* Where in its store an array's block begins. */
int64_t sherd_plan_offset(const struct sherd_plan *plan, const struct sherd_unit_plan *unit, int array,
                          int64_t block);

/* The bytes of its store that an array's tile, or part of one, takes. In a file they are whole pages, which
 * no other tile shares. */
struct sherd_range sherd_plan_extent(const struct sherd_plan *plan, const struct sherd_unit_plan *unit,
                                     int array, struct sherd_range tile);

#endif
