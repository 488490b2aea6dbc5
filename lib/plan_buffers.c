#include "lib/plan_buffers.h"

enum {
    /* A chunk stays in the second-level cache from its arrival to its sum. */
    CHUNK_BLOCKS = 64,
    TILE_BLOCKS = 1024,
    GATHER_PIECE_BYTES = 4 << 20,
    MOST_RECEIVE_SLOTS = 16,
    MOST_UPDATE_SLOTS = 8,
    MOST_OTHER_SLOTS = 4,
    FEWEST_OVERLAPPING_SLOTS = 3, /* being read, being worked on, being written */
    IO_DEPTH = 32,
    MOST_IO_DEPTH = 1024,
    IO_REQUEST_BYTES = 4 << 20,
    MOST_IO_REQUEST_BYTES = 1 << 30,
    IO_THREADS = 4,
    WIDEST_TYPE = 8,
    /* Looking ahead by two units hides a gather, unless they are so small that latency dominates. */
    LOOKAHEAD_UNITS = 2,
    SMALLEST_LOOKAHEAD = 1 << 20
};

/* ---- Granules: nothing goes below one block or one page ---- */

static struct sherd_io_options io_options(const struct sherd_settings *settings)
{
    int64_t request = settings->aio_block_size ? settings->aio_block_size : IO_REQUEST_BYTES;
    return (struct sherd_io_options){
        .depth =
            settings->aio_queue_depth ? (int)sherd_min(settings->aio_queue_depth, MOST_IO_DEPTH) : IO_DEPTH,
        .request_bytes = sherd_clamp(request, SHERD_PAGE, MOST_IO_REQUEST_BYTES) / SHERD_PAGE * SHERD_PAGE,
        .fallback_threads = settings->aio_threads ? (int)settings->aio_threads : IO_THREADS,
        .single_submit = settings->aio_single_submit,
        .whole_batches = !settings->aio_overlap_events};
}

void sherd_plan_granules(struct sherd_plan *plan, const struct sherd_plan_request *request)
{
    const struct sherd_settings *settings = request->settings;
    int64_t tile_elements = settings->sub_group_size;
    if (settings->stage == 3)
        tile_elements = sherd_min(tile_elements, settings->offload_param.buffer_size);
    int64_t tile = sherd_clamp(tile_elements / SHERD_BLOCK, 1,
                               request->thrift < SHERD_SMALL_STAGING ? TILE_BLOCKS : CHUNK_BLOCKS);
    plan->chunk_blocks =
        sherd_clamp(settings->reduce_bucket_size / SHERD_BLOCK, 1, sherd_min(CHUNK_BLOCKS, tile));
    plan->tile_blocks = tile / plan->chunk_blocks * plan->chunk_blocks;
    plan->scratch_bytes = plan->chunk_blocks * SHERD_BLOCK * WIDEST_TYPE;

    int64_t size = sherd_type_size(settings->working_type);
    plan->gather_piece_bytes =
        size * sherd_clamp(settings->allgather_bucket_size, SHERD_BLOCK, GATHER_PIECE_BYTES / size);
    plan->io = io_options(settings);
}

/* ---- Staging ---- */

static int64_t widest_element(const struct sherd_unit_layout *unit, enum sherd_layout layout)
{
    int64_t widest = 0;
    for (int i = 0; i < unit->member_count; i++)
        widest = sherd_max(widest, sherd_type_size(unit->members[i].types[layout]));
    return widest;
}

/* An upper bound on the bytes of `count` consecutive blocks among `blocks`. */
static int64_t most_bytes(const struct sherd_unit_layout *unit, enum sherd_layout layout,
                          struct sherd_range blocks, int64_t count)
{
    return sherd_min(sherd_range_size(sherd_layout_bytes(unit, layout, blocks)),
                     count * SHERD_BLOCK * widest_element(unit, layout));
}

static struct sherd_stream_plan plan_stream(const struct sherd_plan *plan, unsigned arrays,
                                            const struct sherd_offload_settings *offload, int most_slots)
{
    int64_t slot_bytes = 0;
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++) {
        int64_t bytes = 0;
        for (int array = 0; array < plan->array_count; array++)
            if (arrays & SHERD_BIT(array) && sherd_home_is_file(&unit->homes[array]))
                bytes += sherd_round_up(
                    most_bytes(&unit->layout, sherd_array_layout(array), unit->shard, plan->tile_blocks),
                    SHERD_PAGE);
        slot_bytes = sherd_max(slot_bytes, bytes);
    }
    return (struct sherd_stream_plan){.slots =
                                          slot_bytes ? (int)sherd_min(offload->buffer_count, most_slots) : 1,
                                      .slot_bytes = slot_bytes,
                                      .pinned = offload->pin_memory};
}

static void plan_staging(struct sherd_plan *plan, const struct sherd_plan_request *request)
{
    const struct sherd_offload_settings *optimizer = &request->settings->offload_optimizer;
    const struct sherd_offload_settings *param = &request->settings->offload_param;
    bool only_weights = param->device == SHERD_OFFLOAD_NVME && optimizer->device != SHERD_OFFLOAD_NVME;
    bool small = request->thrift >= SHERD_SMALL_STAGING;
    int update_slots = small ? FEWEST_OVERLAPPING_SLOTS : MOST_UPDATE_SLOTS;
    int other_slots = small ? FEWEST_OVERLAPPING_SLOTS : MOST_OTHER_SLOTS;
    plan->streams[SHERD_STREAM_UPDATE] =
        plan_stream(plan, SHERD_ALL_ARRAYS, only_weights ? param : optimizer, update_slots);
    plan->streams[SHERD_STREAM_FETCH] = plan_stream(plan, SHERD_BIT(SHERD_ARRAY_WEIGHTS), param, other_slots);
    plan->streams[SHERD_STREAM_REDUCE] =
        plan_stream(plan, SHERD_BIT(SHERD_ARRAY_SUM), optimizer, other_slots);

    plan->receive_slots =
        (int)sherd_min(2 * (int64_t)(plan->ranks - 1) + (plan->ranks == 1), MOST_RECEIVE_SLOTS);
    for (const struct sherd_unit_plan *unit = plan->units;
         plan->ranks > 1 && unit < plan->units + plan->unit_count; unit++)
        for (int layout = SHERD_LAYOUT_SENT_GRADIENT; layout <= SHERD_LAYOUT_SENT_SUM; layout++)
            plan->receive_slot_bytes =
                sherd_max(plan->receive_slot_bytes, most_bytes(&unit->layout, (enum sherd_layout)layout,
                                                               unit->slice, plan->chunk_blocks));
}

/* ---- Pools. They have room for any two units to be held at once, such as a tied embedding and a layer. ----
 */

struct loan_sizes {
    int64_t largest, second;
    int count;
};

static void note_loan(struct loan_sizes *sizes, int64_t bytes)
{
    sizes->second = sherd_max(sizes->second, sherd_min(sizes->largest, bytes));
    sizes->largest = sherd_max(sizes->largest, bytes);
    sizes->count++;
}

/* With `spare` small slots for units that are not held. */
static struct sherd_pool_shape shape_pool(struct loan_sizes sizes, int spare)
{
    int large = sizes.largest > sizes.second;
    int small = (int)sherd_min(sherd_max(1 + spare, 2 - large), sizes.count - large);
    return (struct sherd_pool_shape){small, large, sizes.second, sizes.largest};
}

/* Even an empty loan takes room. */
static int64_t loan_bytes(int64_t bytes)
{
    return sherd_max(bytes, SHERD_LOAN_ALIGNMENT);
}

static void plan_weights_pool(struct sherd_plan *plan, const struct sherd_plan_request *request)
{
    const struct sherd_settings *settings = request->settings;
    struct loan_sizes sizes = {0};
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++)
        if (!unit->homes[SHERD_ARRAY_WEIGHTS].whole)
            note_loan(&sizes, loan_bytes(unit->layout.bytes[SHERD_LAYOUT_WEIGHTS]));

    int64_t elements = sherd_max(sizes.second / sherd_type_size(settings->working_type), 1);
    int64_t wanted = sherd_clamp(settings->prefetch_bucket_size, elements, LOOKAHEAD_UNITS * elements);
    int64_t allowed = sherd_min(sherd_max(wanted, SMALLEST_LOOKAHEAD), settings->max_live_parameters);
    bool useful = request->thrift == SHERD_AMPLE &&
                  (settings->prefetch_bucket_size > 0 || settings->max_reuse_distance > 0);
    int spare = useful ? (int)sherd_min(allowed / elements, SHERD_HORIZON) : 0;
    plan->weights_pool = shape_pool(sizes, spare);
    plan->lookahead = (struct sherd_lookahead){.bytes = spare * sizes.second,
                                               .prefetch_elements = settings->prefetch_bucket_size,
                                               .reuse_elements = settings->max_reuse_distance,
                                               .live_elements = settings->max_live_parameters};
}

static void plan_gradient_pool(struct sherd_plan *plan, const struct sherd_plan_request *request)
{
    bool sends_sums = plan->reduce_at_boundary && request->settings->accumulation_steps > 1;
    struct loan_sizes sizes = {0};
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++) {
        const int64_t *bytes = unit->layout.bytes;
        int64_t handed_in = bytes[SHERD_LAYOUT_GRADIENT] +
                            (unit->layout.narrowed_for_sending ? bytes[SHERD_LAYOUT_SENT_GRADIENT] : 0);
        note_loan(&sizes, loan_bytes(sherd_max(handed_in, sends_sums ? bytes[SHERD_LAYOUT_SENT_SUM] : 0)));
    }
    /* The spare slot is being reduced behind the caller. */
    bool waits = plan->ranks > 1 || plan->streams[SHERD_STREAM_REDUCE].slot_bytes > 0;
    plan->gradient_pool = shape_pool(sizes, waits && request->thrift == SHERD_AMPLE);
}

void sherd_plan_buffers(struct sherd_plan *plan, const struct sherd_plan_request *request)
{
    plan_staging(plan, request);
    plan_weights_pool(plan, request);
    plan_gradient_pool(plan, request);
}

int64_t sherd_plan_buffer_bytes(const struct sherd_plan *plan)
{
    int64_t bytes = sherd_pool_shape_bytes(plan->weights_pool) + sherd_pool_shape_bytes(plan->gradient_pool) +
                    plan->receive_slots * plan->receive_slot_bytes + plan->scratch_bytes;
    for (int i = 0; i < SHERD_STREAMS; i++)
        bytes += plan->streams[i].slots * plan->streams[i].slot_bytes;
    return bytes;
}
