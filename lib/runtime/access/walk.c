#include "lib/runtime/access/walk.h"

#include <string.h>

#include "mpi/tree.h"

struct sherd_walk sherd_walk_begin(const struct sherd_accessor *accessor, const struct sherd_access *access,
                                   bool writing)
{
    const int *types = sherd_plan_member(accessor->context->plan, access->tensor)->types;
    bool mastered = access->array == SHERD_ARRAY_WEIGHTS && types[SHERD_LAYOUT_MASTER] != SHERD_ABSENT;
    int array = mastered ? SHERD_ARRAY_MASTER : access->array;
    return (struct sherd_walk){.accessor = accessor,
                               .context = accessor->context,
                               .access = access,
                               .writing = writing,
                               .array = array,
                               .type = types[sherd_array_layout(array)],
                               .divisor = array == SHERD_ARRAY_SUM ? access->divisor : 1};
}

void sherd_walk_turn_to_holders(struct sherd_walk *walk, const struct sherd_unit_plan *unit,
                                enum sherd_team_id team)
{
    walk->unit = unit;
    walk->team = team;
    walk->holders = sherd_team_roster(walk->context->plan->partition, team);
}

bool sherd_walk_turn_to_piece(struct sherd_walk *walk, int piece)
{
    const struct sherd_plan *plan = walk->context->plan;
    const struct sherd_tensor *tensor = sherd_walk_tensor(walk);
    walk->member = sherd_plan_piece(plan, walk->access->tensor, piece);
    sherd_walk_turn_to_holders(walk, &plan->units[walk->member->unit],
                               tensor->is_local ? SHERD_TEAM_ALL : SHERD_TEAM_SHARDS);
    struct sherd_range all =
        tensor->pieces ? tensor->pieces[piece].elements : (struct sherd_range){0, tensor->count};
    return sherd_range_size(sherd_intersect(all, walk->hull)) > 0;
}

/* ---- This rank's tiles ---- */

int sherd_walk_quiesce(const struct sherd_walk *walk)
{
    if (walk->writing && walk->access->array == SHERD_ARRAY_WEIGHTS)
        SHERD_TRY(sherd_prefetch_flush(walk->accessor->prefetcher));
    return sherd_storage_quiesce(walk->accessor->storage);
}

int sherd_walk_open_tile(struct sherd_walk *walk, struct sherd_range tile)
{
    unsigned arrays = SHERD_BIT(walk->array) | (walk->writing ? SHERD_BIT(walk->access->array) : 0);
    if (walk->writing && walk->array != SHERD_ARRAY_SUM)
        SHERD_TRY(sherd_storage_await_save(walk->accessor->storage, walk->member->unit));
    return sherd_storage_open_tile(walk->accessor->storage, sherd_walk_stream(walk), walk->unit, tile, arrays,
                                   walk->writing ? arrays : 0, walk->views);
}

int sherd_walk_end_piece(const struct sherd_walk *walk)
{
    SHERD_WAIT_UNTIL(walk->context->group, sherd_stream_is_empty(sherd_walk_stream(walk)));
    if (walk->writing && walk->access->array == SHERD_ARRAY_WEIGHTS)
        sherd_all_gather_invalidate(walk->accessor->prefetcher->gather, walk->member->unit);
    return 0;
}

/* Brings what depends on freshly written elements into line: working weights, or a gradient's norm. */
static void derive(const struct sherd_walk *walk, struct sherd_range elements, int source)
{
    const struct sherd_member *member = walk->member;
    if (walk->array == SHERD_ARRAY_MASTER)
        sherd_convert(walk->context->kernels,
                      sherd_view_at(walk->views[SHERD_ARRAY_WEIGHTS], member, elements.first),
                      member->types[SHERD_LAYOUT_WEIGHTS], sherd_walk_stored_at(walk, elements.first),
                      walk->type, sherd_range_size(elements));
    if (walk->array != SHERD_ARRAY_SUM)
        return;
    for (struct sherd_block block = sherd_blocks(&walk->unit->layout, sherd_member_blocks(member, elements));
         sherd_next_block(&block);)
        sherd_adder_record(walk->accessor->gradients->adder, walk->unit, &block,
                           sherd_block_squares(walk->context->kernels,
                                               sherd_walk_stored_at(walk, block.first), walk->type,
                                               block.count),
                           source);
}

/* Puts the master's extra bits back wherever the working weight is what it was. */
static void keep_unedited(const struct sherd_walk *walk, float *edited, const float *master, int64_t count)
{
    const struct sherd_kernels *kernels = walk->context->kernels;
    int working = walk->member->types[SHERD_LAYOUT_WEIGHTS];
    uint16_t before[SHERD_BLOCK], after[SHERD_BLOCK];
    for (int64_t first = 0; first < count; first += SHERD_BLOCK) {
        int64_t part = sherd_min(SHERD_BLOCK, count - first);
        kernels->from_f32(before, working, master + first, part);
        kernels->from_f32(after, working, edited + first, part);
        for (int64_t i = 0; i < part; i++)
            if (before[i] == after[i])
                edited[first + i] = master[first + i];
    }
}

void sherd_walk_store(const struct sherd_walk *walk, struct sherd_range elements, void *values, int source)
{
    int64_t count = sherd_range_size(elements);
    if (walk->access->is_edit && walk->array == SHERD_ARRAY_MASTER && walk->type == SHERD_F32)
        keep_unedited(walk, values, sherd_walk_stored_at(walk, elements.first), count);
    memcpy(sherd_walk_stored_at(walk, elements.first), values, (size_t)(count * sherd_type_size(walk->type)));
    derive(walk, elements, source);
}

/* ---- The caller's values ---- */

static void convert_scaled(const struct sherd_kernels *kernels, char *to, int to_type, const char *from,
                           int from_type, int64_t count, double divisor)
{
    if (divisor == 1) {
        sherd_convert(kernels, to, to_type, from, from_type, count);
        return;
    }
    struct sherd_block_buffer wide;
    for (int64_t i = 0; i < count; i += SHERD_BLOCK) {
        int64_t part = sherd_min(SHERD_BLOCK, count - i);
        sherd_convert(kernels, &wide, SHERD_F64, from + i * sherd_type_size(from_type), from_type, part);
        kernels->f64->divide(&wide, &wide, divisor, part);
        sherd_convert(kernels, to + i * sherd_type_size(to_type), to_type, &wide, SHERD_F64, part);
    }
}

static void add_to_values(const struct sherd_walk *walk, struct sherd_range elements, const char *stored)
{
    const struct sherd_kernels *kernels = walk->context->kernels;
    struct sherd_block_buffer term;
    for (int64_t i = elements.first; i < elements.end; i += SHERD_BLOCK) {
        int64_t part = sherd_min(SHERD_BLOCK, elements.end - i);
        convert_scaled(kernels, (char *)&term, SHERD_F64,
                       stored + (i - elements.first) * sherd_type_size(walk->type), walk->type, part,
                       walk->divisor);
        sherd_block_add(kernels, sherd_walk_value_at(walk, i), SHERD_F64, false, &term, SHERD_F64, 1, part);
    }
}

void sherd_walk_deliver(const struct sherd_walk *walk, struct sherd_range elements, const void *stored)
{
    if (walk->adding)
        add_to_values(walk, elements, stored);
    else
        convert_scaled(walk->context->kernels, sherd_walk_value_at(walk, elements.first), walk->access->type,
                       stored, walk->type, sherd_range_size(elements), walk->divisor);
}

void sherd_walk_collect(const struct sherd_walk *walk, struct sherd_range elements, void *to_store)
{
    convert_scaled(walk->context->kernels, to_store, walk->type, sherd_walk_value_at(walk, elements.first),
                   walk->access->type, sherd_range_size(elements), 1 / walk->divisor);
}

/* ---- Replicas ---- */

int sherd_walk_store_with_replicas(const struct sherd_walk *walk, struct sherd_range elements, char *values,
                                   int writer)
{
    int rank = walk->context->plan->rank, stride = walk->holders.size;
    struct sherd_roster replicas = {rank % stride, stride, walk->context->plan->ranks / stride};
    SHERD_TRY(sherd_tree_broadcast(walk->context->group, replicas, sherd_walk_holder_near(walk, writer, rank),
                                   values, sherd_range_size(elements) * sherd_type_size(walk->type)));
    sherd_walk_store(walk, elements, values, writer);
    return 0;
}
