#include "lib/plan.h"

#include "base/alloc.h"

enum {
    /* A chunk stays in the second-level cache from its arrival to its sum. */
    CHUNK_BLOCKS = 64,
    TILE_BLOCKS = 1024,
    GATHER_PIECE_BYTES = 4 << 20,
    MOST_RECEIVE_SLOTS = 16,
    MOST_UPDATE_SLOTS = 8,
    MOST_OTHER_SLOTS = 4,
    IO_DEPTH = 32,
    MOST_IO_DEPTH = 1024,
    IO_REQUEST_BYTES = 4 << 20,
    MOST_IO_REQUEST_BYTES = 1 << 30,
    WIDEST_TYPE = 8,
    /* Arrays a power of two apart evict each other from the caches, which halves AdamW's speed. */
    STAGGER_BYTES = 17 * (4096 + 64),
    SMALLEST_STAGGERED = 1 << 23
};

static int lay_out_units(struct sherd_plan *plan, const struct sherd_model *model,
                         const struct sherd_settings *settings)
{
    SHERD_TRY(SHERD_ALLOCATE(plan->units, model->unit_count));
    SHERD_TRY(SHERD_ALLOCATE(plan->members, model->tensor_count));
    SHERD_TRY(SHERD_ALLOCATE(plan->member_of, model->tensor_count));
    plan->unit_count = model->unit_count;

    for (int i = 0; i < model->tensor_count; i++)
        plan->units[model->tensors[i].unit].layout.member_count++;
    struct sherd_member *next = plan->members;
    for (int i = 0; i < plan->unit_count; i++) {
        struct sherd_unit_layout *layout = &plan->units[i].layout;
        int count = layout->member_count;
        *layout = (struct sherd_unit_layout){.members = next, .dither = sherd_layout_dither(i)};
        next += count;
    }
    for (int i = 0; i < model->tensor_count; i++) {
        struct sherd_unit_layout *layout = &plan->units[model->tensors[i].unit].layout;
        plan->member_of[i] = (int)(layout->members - plan->members) + layout->member_count;
        sherd_layout_append(layout, i, &model->tensors[i], settings);
    }
    return 0;
}

/* The config's sizes are upper bounds; nothing goes below one block or one page. */
static void choose_granules(struct sherd_plan *plan, const struct sherd_settings *settings)
{
    int64_t tile_elements = settings->sub_group_size;
    if (settings->offload_param.device == SHERD_OFFLOAD_NVME)
        tile_elements = sherd_min(tile_elements, settings->offload_param.buffer_size);
    int64_t tile = sherd_clamp(tile_elements / SHERD_BLOCK, 1, TILE_BLOCKS);
    plan->chunk_blocks =
        sherd_clamp(settings->reduce_bucket_size / SHERD_BLOCK, 1, sherd_min(CHUNK_BLOCKS, tile));
    plan->tile_blocks = tile / plan->chunk_blocks * plan->chunk_blocks;
    plan->scratch_bytes = plan->chunk_blocks * SHERD_BLOCK * WIDEST_TYPE;

    int64_t size = sherd_type_size(settings->working_type);
    plan->gather_piece_bytes =
        size * sherd_clamp(settings->allgather_bucket_size, SHERD_BLOCK, GATHER_PIECE_BYTES / size);

    int64_t request = settings->aio_block_size ? settings->aio_block_size : IO_REQUEST_BYTES;
    plan->io.request_bytes =
        sherd_clamp(request, SHERD_PAGE, MOST_IO_REQUEST_BYTES) / SHERD_PAGE * SHERD_PAGE;
    plan->io.depth =
        settings->aio_queue_depth ? (int)sherd_min(settings->aio_queue_depth, MOST_IO_DEPTH) : IO_DEPTH;
}

static enum sherd_store memory_store(const struct sherd_offload_settings *offload)
{
    return offload->device == SHERD_OFFLOAD_CPU && offload->pin_memory ? SHERD_STORE_PINNED
                                                                       : SHERD_STORE_HOST;
}

static void choose_homes(const struct sherd_plan *plan, const struct sherd_settings *settings,
                         bool persistent, struct sherd_home homes[SHERD_ARRAYS])
{
    const struct sherd_offload_settings *optimizer = &settings->offload_optimizer,
                                        *param = &settings->offload_param;
    bool state_in_file = plan->uses_store[SHERD_STORE_OPTIMIZER_FILE];
    bool weights_in_file = plan->uses_store[SHERD_STORE_PARAM_FILE] && !persistent;

    if (settings->stage < 3 || persistent)
        homes[SHERD_ARRAY_WEIGHTS] = (struct sherd_home){.store = SHERD_STORE_HOST, .whole = true};
    else if (weights_in_file)
        homes[SHERD_ARRAY_WEIGHTS] = (struct sherd_home){.store = SHERD_STORE_PARAM_FILE};
    else
        homes[SHERD_ARRAY_WEIGHTS] =
            (struct sherd_home){.store = memory_store(param), .whole = plan->ranks == 1};

    /* Gradients go to the drive only when everything else has, since they are written and read every step. */
    if (settings->stage < 2)
        homes[SHERD_ARRAY_SUM] = (struct sherd_home){.store = SHERD_STORE_HOST, .whole = true};
    else
        homes[SHERD_ARRAY_SUM].store =
            state_in_file && weights_in_file ? SHERD_STORE_OPTIMIZER_FILE : memory_store(optimizer);

    for (int array = SHERD_ARRAY_MASTER; array < plan->array_count; array++)
        homes[array].store = state_in_file ? SHERD_STORE_OPTIMIZER_FILE : memory_store(optimizer);
}

struct sherd_range sherd_plan_extent(const struct sherd_plan *plan, const struct sherd_unit_plan *unit,
                                     int array, struct sherd_range tile)
{
    const struct sherd_home *home = &unit->homes[array];
    enum sherd_layout layout = sherd_array_layout(array);
    int64_t before = sherd_range_size(sherd_layout_bytes(
        &unit->layout, layout, (struct sherd_range){home->whole ? 0 : unit->shard.first, tile.first}));
    int64_t bytes = sherd_range_size(sherd_layout_bytes(&unit->layout, layout, tile));
    if (sherd_home_is_file(home) && unit->layout.bytes[layout] > 0) {
        /* Rounding a tile up takes less than a page, so a spare page for each earlier one keeps them apart.
         */
        int64_t earlier_tiles = tile.first / plan->tile_blocks - unit->shard.first / plan->tile_blocks;
        before = sherd_round_up(before, SHERD_PAGE) + earlier_tiles * SHERD_PAGE;
        bytes = sherd_round_up(bytes, SHERD_PAGE);
    }
    return (struct sherd_range){home->offset + before, home->offset + before + bytes};
}

static void reserve_space(struct sherd_plan *plan, struct sherd_unit_plan *unit, int array)
{
    struct sherd_home *home = &unit->homes[array];
    int64_t *end = &plan->store_bytes[home->store];
    home->offset = *end;
    if (home->whole)
        *end += unit->layout.bytes[sherd_array_layout(array)];
    else if (unit->shard.first < unit->shard.end)
        *end = sherd_plan_extent(plan, unit, array, sherd_plan_tile(plan, unit, unit->shard.end - 1)).end;
    plan->array_bytes[array] += *end - home->offset;
    if (!sherd_home_is_file(home) && *end - home->offset >= SMALLEST_STAGGERED)
        *end += STAGGER_BYTES;
}

static void place_units(struct sherd_plan *plan, const struct sherd_settings *settings)
{
    int64_t persistent_elements = 0;
    for (int i = 0; i < plan->unit_count; i++) {
        struct sherd_unit_plan *unit = &plan->units[i];
        unit->slice = sherd_layout_slice(&unit->layout, plan->rank, plan->ranks);
        unit->shard = plan->replicated ? (struct sherd_range){0, unit->layout.blocks} : unit->slice;
        unit->first_own_block = plan->own_blocks;
        plan->own_blocks += sherd_range_size(unit->shard);

        int64_t elements = unit->layout.elements;
        bool persistent = elements <= settings->param_persistence_threshold &&
                          persistent_elements + elements <= settings->model_persistence_threshold;
        persistent_elements += persistent ? elements : 0;
        choose_homes(plan, settings, persistent, unit->homes);
        for (int array = 0; array < plan->array_count; array++)
            reserve_space(plan, unit, array);
    }
}

static int64_t largest_staged_tile(const struct sherd_plan *plan, unsigned arrays)
{
    int64_t largest = 0;
    bool files = plan->uses_store[SHERD_STORE_OPTIMIZER_FILE] || plan->uses_store[SHERD_STORE_PARAM_FILE];
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++) {
        for (int64_t block = unit->shard.first; files && block < unit->shard.end;) {
            struct sherd_range tile = sherd_plan_tile(plan, unit, block);
            int64_t bytes = 0;
            for (int array = 0; array < plan->array_count; array++)
                if (arrays & SHERD_BIT(array) && sherd_home_is_file(&unit->homes[array]))
                    bytes += sherd_range_size(sherd_plan_extent(plan, unit, array, tile));
            largest = sherd_max(largest, bytes);
            block = tile.end;
        }
    }
    return largest;
}

static struct sherd_stream_plan plan_stream(const struct sherd_plan *plan, unsigned arrays,
                                            const struct sherd_offload_settings *offload, int most_slots)
{
    int64_t slot_bytes = largest_staged_tile(plan, arrays);
    return (struct sherd_stream_plan){.slots =
                                          slot_bytes ? (int)sherd_min(offload->buffer_count, most_slots) : 1,
                                      .slot_bytes = slot_bytes,
                                      .pinned = offload->pin_memory};
}

static void plan_streams(struct sherd_plan *plan, const struct sherd_settings *settings)
{
    const struct sherd_offload_settings *optimizer = &settings->offload_optimizer,
                                        *param = &settings->offload_param;
    const struct sherd_offload_settings *updated =
        optimizer->device == SHERD_OFFLOAD_NVME ? optimizer : param;
    plan->streams[SHERD_STREAM_UPDATE] = plan_stream(plan, SHERD_ALL_ARRAYS, updated, MOST_UPDATE_SLOTS);
    plan->streams[SHERD_STREAM_FETCH] =
        plan_stream(plan, SHERD_BIT(SHERD_ARRAY_WEIGHTS), param, MOST_OTHER_SLOTS);
    plan->streams[SHERD_STREAM_REDUCE] =
        plan_stream(plan, SHERD_BIT(SHERD_ARRAY_SUM), optimizer, MOST_OTHER_SLOTS);
}

struct two_largest {
    int64_t first, second;
};

static void consider(struct two_largest *sizes, int64_t size)
{
    sizes->second = sherd_max(sizes->second, sherd_min(sizes->first, size));
    sizes->first = sherd_max(sizes->first, size);
}

/* The pool is for the usual pattern: two units held at once, such as a tied embedding and a layer, while the
   layer before is being reduced. */
static void plan_buffers(struct sherd_plan *plan)
{
    struct two_largest weights = {0}, gradients = {0};
    int64_t widest = 0, most_blocks = 0;
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++) {
        consider(&weights,
                 unit->homes[SHERD_ARRAY_WEIGHTS].whole ? 0 : unit->layout.bytes[SHERD_LAYOUT_WEIGHTS]);
        consider(&gradients, unit->layout.bytes[SHERD_LAYOUT_GRADIENT]);
        most_blocks = sherd_max(most_blocks, sherd_range_size(unit->slice));
        for (int i = 0; i < unit->layout.member_count; i++) {
            const int *types = unit->layout.members[i].types;
            widest = sherd_max(widest, sherd_max(sherd_type_size(types[SHERD_LAYOUT_SENT_GRADIENT]),
                                                 sherd_type_size(types[SHERD_LAYOUT_SENT_SUM])));
        }
    }
    int64_t gaps = gradients.second / 16; /* that small units leave between large ones */
    plan->pool_bytes = weights.first + weights.second + gradients.first + 2 * gradients.second + gaps;
    plan->receive_slots = (int)sherd_clamp(2 * (int64_t)(plan->ranks - 1), 1, MOST_RECEIVE_SLOTS);
    plan->receive_slot_bytes =
        plan->ranks > 1 ? sherd_min(plan->chunk_blocks, most_blocks) * SHERD_BLOCK * widest : 0;
}

int sherd_plan_make(struct sherd_plan *plan, const struct sherd_model *model,
                    const struct sherd_settings *settings, int states, int rank, int ranks)
{
    *plan = (struct sherd_plan){
        .rank = rank,
        .ranks = ranks,
        .replicated = settings->stage == 0,
        .reduce_at_boundary = settings->stage < 2 && !settings->reproducible,
        .array_count = SHERD_ARRAY_STATE + states,
        .uses_store = {[SHERD_STORE_HOST] = true,
                       [SHERD_STORE_PINNED] = true,
                       [SHERD_STORE_OPTIMIZER_FILE] =
                           settings->offload_optimizer.device == SHERD_OFFLOAD_NVME,
                       [SHERD_STORE_PARAM_FILE] = settings->offload_param.device == SHERD_OFFLOAD_NVME}};
    SHERD_TRY(lay_out_units(plan, model, settings));
    choose_granules(plan, settings);
    place_units(plan, settings);
    plan_streams(plan, settings);
    plan_buffers(plan);
    return 0;
}

void sherd_plan_destroy(struct sherd_plan *plan)
{
    free(plan->units);
    free(plan->members);
    free(plan->member_of);
    *plan = (struct sherd_plan){0};
}

int64_t sherd_plan_host_bytes(const struct sherd_plan *plan)
{
    int64_t bytes = plan->store_bytes[SHERD_STORE_HOST] + plan->store_bytes[SHERD_STORE_PINNED] +
                    plan->pool_bytes + plan->receive_slots * plan->receive_slot_bytes + plan->scratch_bytes;
    for (int i = 0; i < SHERD_STREAMS; i++)
        bytes += plan->streams[i].slots * plan->streams[i].slot_bytes;
    return bytes;
}
