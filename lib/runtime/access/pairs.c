#include "lib/runtime/access/pairs.h"

#include <string.h>

#include "base/alloc.h"
#include "mpi/collective.h"
#include "mpi/tree.h"

enum { SLAB_ELEMENTS = 8 * SHERD_BLOCK };

/* ---- One chunk of one of the walk's holders ---- */

static void access_alone(const struct sherd_walk *walk, struct sherd_range chunk)
{
    char *scratch = walk->accessor->storage->scratch.data;
    struct sherd_range own = sherd_intersect(walk->access->range, chunk);
    if (sherd_range_size(own) == 0)
        return;
    if (walk->writing) {
        sherd_walk_collect(walk, own, scratch);
        sherd_walk_store(walk, own, scratch, walk->context->plan->rank);
    } else {
        sherd_walk_deliver(walk, own, sherd_walk_stored_at(walk, own.first));
    }
}

static int read_chunk(const struct sherd_walk *walk, struct sherd_range chunk, int holder)
{
    char *scratch = walk->accessor->storage->scratch.data;
    int rank = walk->context->plan->rank;
    struct sherd_roster group = walk->holders;
    bool serving = holder == rank;
    for (int reader = serving ? group.first : rank; reader < (serving ? group.first + group.size : rank + 1);
         reader++) {
        struct sherd_range wanted = sherd_intersect(walk->accessor->requests[reader].range, chunk);
        int64_t bytes = sherd_range_size(wanted) * sherd_type_size(walk->type);
        if (bytes == 0)
            continue;
        if (reader != rank) {
            memcpy(scratch, sherd_walk_stored_at(walk, wanted.first), (size_t)bytes);
            SHERD_TRY(sherd_group_send(walk->context->group, scratch, bytes, reader));
            continue;
        }
        if (holder != rank)
            SHERD_TRY(sherd_group_receive(walk->context->group, scratch, bytes, holder));
        sherd_walk_deliver(walk, wanted, holder == rank ? sherd_walk_stored_at(walk, wanted.first) : scratch);
    }
    return 0;
}

/* Whether a lower rank writes all of these elements too. A writer and a holder cut their chunks differently,
   so whether a message is sent must follow from its own elements alone. */
static bool is_overruled(const struct sherd_walk *walk, int writer, struct sherd_range given)
{
    for (const struct sherd_access_request *lower = walk->accessor->requests;
         lower < walk->accessor->requests + writer; lower++)
        if (lower->range.first <= given.first && given.end <= lower->range.end)
            return true;
    return false;
}

static int write_chunk(const struct sherd_walk *walk, struct sherd_range chunk, int holder)
{
    char *scratch = walk->accessor->storage->scratch.data;
    int rank = walk->context->plan->rank;
    bool serving = holder == rank;
    for (int writer = serving ? walk->context->plan->ranks - 1 : rank; writer >= (serving ? 0 : rank);
         writer--) {
        struct sherd_range given = sherd_intersect(walk->accessor->requests[writer].range, chunk);
        int64_t bytes = sherd_range_size(given) * sherd_type_size(walk->type);
        if (bytes == 0 || is_overruled(walk, writer, given))
            continue;
        if (writer == rank)
            sherd_walk_collect(walk, given, scratch);
        SHERD_TRY(sherd_tree_pass(walk->context->group, writer, sherd_walk_holder_near(walk, writer, holder),
                                  scratch, bytes));
        SHERD_TRY(serving ? sherd_walk_store_with_replicas(walk, given, scratch, writer) : 0);
    }
    return 0;
}

/* ---- Whole shards ---- */

/* `member` and `blocks` are as the holder has them. */
static int walk_chunks(const struct sherd_walk *walk, const struct sherd_member *member,
                       struct sherd_range blocks, int holder)
{
    for (int64_t block = blocks.first; block < blocks.end;) {
        struct sherd_range chunk = sherd_grid_cell(walk->context->plan->chunk_blocks, block, blocks);
        struct sherd_range elements = sherd_intersect(sherd_member_elements(member, chunk), walk->hull);
        if (walk->route == SHERD_ROUTE_ALONE)
            access_alone(walk, elements);
        else
            SHERD_TRY(walk->writing ? write_chunk(walk, elements, holder)
                                    : read_chunk(walk, elements, holder));
        block = chunk.end;
    }
    return 0;
}

int sherd_walk_own_shard(struct sherd_walk *walk)
{
    const struct sherd_plan *plan = walk->context->plan;
    struct sherd_range blocks =
        sherd_intersect(sherd_member_blocks(walk->member, walk->hull), walk->unit->shard);
    for (int64_t block = blocks.first; block < blocks.end;) {
        struct sherd_range tile = sherd_grid_cell(plan->tile_blocks, block, blocks);
        SHERD_TRY(sherd_walk_open_tile(walk, tile));
        SHERD_TRY(walk_chunks(walk, walk->member, tile, plan->rank));
        sherd_stream_pop(sherd_walk_stream(walk));
        block = tile.end;
    }
    return 0;
}

/* Where the walk's local tensor lies in another rank's unit. */
static struct sherd_member member_on(const struct sherd_walk *walk, int holder)
{
    const struct sherd_access_request *there = &walk->accessor->requests[holder];
    return (struct sherd_member){.origin = there->held.first,
                                 .count = sherd_range_size(there->held),
                                 .first_block = there->first_block};
}

static int walk_other_shard(const struct sherd_walk *walk, int holder)
{
    const struct sherd_unit_layout *layout = &walk->unit->layout;
    struct sherd_member member = layout->is_local ? member_on(walk, holder) : *walk->member;
    struct sherd_range blocks = sherd_member_blocks(&member, walk->access->range);
    if (!layout->is_local)
        blocks = sherd_intersect(blocks, sherd_member_slice(walk->context->plan->partition, layout,
                                                            walk->team, holder - walk->holders.first));
    return walk_chunks(walk, &member, blocks, holder);
}

static int walk_holders(struct sherd_walk *walk)
{
    for (int holder = walk->holders.first; holder < walk->holders.first + walk->holders.size; holder++) {
        walk->divisor = walk->accessor->requests[holder].divisor;
        SHERD_TRY(holder == walk->context->plan->rank ? sherd_walk_own_shard(walk)
                                                      : walk_other_shard(walk, holder));
    }
    return sherd_walk_end_piece(walk);
}

/* Adds in fp64, so that the result is rounded to the caller's type only once. */
static int read_slab_of_both_sums(struct sherd_walk walk, const struct sherd_unit_plan *second,
                                  struct sherd_range slab, double *total)
{
    const struct sherd_walk callers = walk;
    struct sherd_access access = *walk.access;
    access.range = sherd_intersect(access.range, slab);
    access.type = SHERD_F64;
    walk.access = &access;
    walk.values = (char *)total;
    walk.hull = slab;
    SHERD_TRY(walk_holders(&walk));
    walk.adding = true;
    sherd_walk_turn_to_holders(&walk, second, SHERD_TEAM_ALL);
    SHERD_TRY(walk_holders(&walk));
    if (sherd_range_size(access.range) > 0)
        sherd_convert(walk.context->kernels, sherd_walk_value_at(&callers, access.range.first),
                      callers.access->type, total, SHERD_F64, sherd_range_size(access.range));
    return 0;
}

/* A read leaves the two sums apart, or it would change the bits of the update. */
static int read_both_sums(const struct sherd_walk *walk, const struct sherd_unit_plan *second)
{
    const struct sherd_member *member = walk->member;
    struct sherd_range wanted =
        sherd_intersect(walk->hull, (struct sherd_range){member->origin, member->origin + member->count});
    double *total;
    SHERD_TRY(SHERD_ALLOCATE(total, SLAB_ELEMENTS));
    int status = 0;
    for (int64_t first = wanted.first; !status && first < wanted.end; first += SLAB_ELEMENTS)
        status = read_slab_of_both_sums(
            *walk, second, (struct sherd_range){first, sherd_min(first + SLAB_ELEMENTS, wanted.end)}, total);
    free(total);
    return status;
}

int sherd_walk_in_pairs(struct sherd_walk *walk)
{
    const struct sherd_unit_plan *second =
        sherd_second_sum_of(walk->accessor->gradients->second_sums, walk->member->unit);
    return walk->array == SHERD_ARRAY_SUM && second ? read_both_sums(walk, second) : walk_holders(walk);
}
