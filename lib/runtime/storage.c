#include "lib/runtime/storage.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/directory.h"

_Static_assert((int)SHERD_ARRAYS <= (int)SHERD_STREAM_LANES, "each array has a lane of its own");

static int open_file(struct sherd_storage *storage, enum sherd_store store, const char *directory)
{
    const struct sherd_plan *plan = storage->plan;
    if (!plan->uses_store[store])
        return 0;
    return sherd_swap_open(&storage->files[store], directory, plan->store_bytes[store], &storage->ledger);
}

static int map_buffer(struct sherd_storage *storage, struct sherd_region *region, int64_t bytes, bool on_gpu)
{
    return on_gpu ? sherd_region_map_device(region, bytes, &storage->ledger)
                  : sherd_region_map(region, bytes, storage->plan->gpu.used, &storage->ledger);
}

static int open_gpu_memory(struct sherd_storage *storage)
{
    const struct sherd_plan *plan = storage->plan;
    struct sherd_region *arrays = &storage->regions[SHERD_STORE_DEVICE];
    SHERD_TRY(map_buffer(storage, arrays, plan->store_bytes[SHERD_STORE_DEVICE], true));
    sherd_device_zero(storage->ledger.device, SHERD_QUEUE_COMPUTE, arrays->data, arrays->bytes);
    sherd_device_drain(storage->ledger.device);
    for (int i = 0; i < SHERD_GPU_BUFFERS; i++)
        SHERD_TRY(
            map_buffer(storage, &storage->gpu_buffers[i], plan->gpu.buffer_bytes[i], i < SHERD_GPU_GATHERED));
    for (int i = 0; i < SHERD_STREAMS; i++) {
        bool updates = i == SHERD_STREAM_GPU_UPDATE;
        /* Whoever reads the sums on the host settles the GPU first, so a reduction need not wait for them. */
        struct sherd_crossing crossing = {
            .slot_bytes = plan->streams[i].device_slot_bytes,
            .borrowing_slots = plan->streams[i].borrowing_slots,
            .to_device = updates ? SHERD_QUEUE_UPDATE_TO_DEVICE : SHERD_QUEUE_TO_DEVICE,
            .to_host = updates ? SHERD_QUEUE_UPDATE_TO_HOST : SHERD_QUEUE_TO_HOST,
            .hurries = i == SHERD_STREAM_REDUCE,
            .gives_way = updates};
        SHERD_TRY(sherd_stream_extend(&storage->streams[i], crossing, &storage->ledger));
    }
    return 0;
}

void sherd_storage_init(struct sherd_storage *storage, const struct sherd_context *context,
                        const struct sherd_topology *topology)
{
    const struct sherd_plan *plan = context->plan;
    *storage = (struct sherd_storage){.context = context,
                                      .plan = plan,
                                      .ledger = {.topology = topology, .device = context->device},
                                      .io = plan->io};
    storage->io.fallback_threads *= context->may_start_threads;
    storage->io.timeline = context->timeline;
    if (plan->host_budget > 0)
        storage->ledger.host_limit = plan->host_budget - plan->other_bytes;
    if (plan->device_budget > 0)
        storage->ledger.device_limit = sherd_max(plan->device_budget - plan->gpu.reserved_bytes, 1);
}

int sherd_storage_open(struct sherd_storage *storage)
{
    const struct sherd_settings *settings = storage->context->settings;
    const struct sherd_plan *plan = storage->plan;
    struct sherd_ledger *ledger = &storage->ledger;
    SHERD_TRY(SHERD_ALLOCATE(storage->guards, plan->unit_count));
    sherd_absolute_path(storage->swap_folder, settings->offload_optimizer.nvme_path);
    SHERD_TRY(open_file(storage, SHERD_STORE_OPTIMIZER_FILE, settings->offload_optimizer.nvme_path));
    SHERD_TRY(open_file(storage, SHERD_STORE_PARAM_FILE, settings->offload_param.nvme_path));
    for (int store = SHERD_STORE_HOST; store <= SHERD_STORE_PINNED; store++)
        SHERD_TRY(sherd_region_map(&storage->regions[store], plan->store_bytes[store],
                                   store == SHERD_STORE_PINNED, ledger));
    for (int i = 0; i < SHERD_STREAMS; i++) {
        const struct sherd_stream_plan *stream = &plan->streams[i];
        SHERD_TRY(sherd_stream_init(&storage->streams[i], stream->slots, stream->slot_bytes, stream->pinned,
                                    stream->has_files ? &storage->io : NULL, ledger));
    }
    if (plan->gpu.used)
        SHERD_TRY(open_gpu_memory(storage));
    SHERD_TRY(map_buffer(storage, &storage->received, plan->receive_slots * plan->receive_slot_bytes,
                         plan->gpu.direct_messages));
    SHERD_TRY(sherd_region_map(&storage->scratch, plan->scratch_bytes, false, ledger));
    SHERD_TRY(sherd_region_map(&storage->outgoing, plan->outgoing_bytes, false, ledger));
    SHERD_TRY(sherd_region_map(&storage->bundle, plan->bundle_bytes, false, ledger));
    SHERD_TRY(sherd_region_map(&storage->relayed_slices, plan->levels.gather_slot_bytes, false, ledger));
    SHERD_TRY(map_buffer(storage, &storage->relayed_sums, 2 * plan->levels.sum_slot_bytes, false));
    struct sherd_slot_source private = {0};
    SHERD_TRY(sherd_pool_init(&storage->local_pool, plan->local_pool, plan->unit_count, private, ledger));
    return plan->sharing.used ? 0 : sherd_storage_open_pools(storage, private, private);
}

int sherd_storage_open_pools(struct sherd_storage *storage, struct sherd_slot_source weights,
                             struct sherd_slot_source gradients)
{
    const struct sherd_plan *plan = storage->plan;
    SHERD_TRY(sherd_pool_init(&storage->weights_pool, plan->weights_pool, plan->unit_count, weights,
                              &storage->ledger));
    /* A unit can have a gradient and a local sum on loan, the reductions have theirs, and one more is being
     * filled. */
    return sherd_pool_init(&storage->gradient_pool, plan->gradient_pool,
                           2 * plan->unit_count + SHERD_REDUCE_JOBS * SHERD_MOST_BUNDLED + 1, gradients,
                           &storage->ledger);
}

/* Returns NULL after the last. */
static struct sherd_region *buffer_number(struct sherd_storage *storage, int number)
{
    struct {
        struct sherd_region *first;
        int count;
    } groups[] = {{storage->weights_pool.slots, storage->weights_pool.slot_count},
                  {storage->local_pool.slots, storage->local_pool.slot_count},
                  {storage->gradient_pool.slots, storage->gradient_pool.slot_count},
                  {&storage->received, 1},
                  {&storage->scratch, 1},
                  {&storage->outgoing, 1},
                  {&storage->bundle, 1},
                  {&storage->relayed_slices, 1},
                  {&storage->relayed_sums, 1},
                  {&storage->gathered_sums, 1},
                  {storage->gpu_buffers, SHERD_GPU_BUFFERS}};
    for (int i = 0; i < SHERD_COUNT_OF(groups); number -= groups[i++].count)
        if (number < groups[i].count)
            return &groups[i].first[number];
    return NULL;
}

void sherd_storage_vacate_buffers(struct sherd_storage *storage)
{
    sherd_pool_trim(&storage->weights_pool);
    sherd_pool_trim(&storage->local_pool);
    sherd_pool_trim(&storage->gradient_pool);
    for (int i = 0; buffer_number(storage, i); i++)
        sherd_region_vacate(buffer_number(storage, i), &storage->ledger);
    for (int i = 0; i < SHERD_STREAMS; i++)
        sherd_stream_vacate(&storage->streams[i], &storage->ledger);
}

int sherd_storage_occupy_buffers(struct sherd_storage *storage)
{
    for (int i = 0; buffer_number(storage, i); i++)
        SHERD_TRY(sherd_region_occupy(buffer_number(storage, i), &storage->ledger));
    for (int i = 0; i < SHERD_STREAMS; i++)
        SHERD_TRY(sherd_stream_occupy(&storage->streams[i], &storage->ledger));
    return 0;
}

void sherd_storage_close(struct sherd_storage *storage, bool keep_memory)
{
    for (int i = 0; i < SHERD_STREAMS; i++)
        sherd_stream_destroy(&storage->streams[i], &storage->ledger);
    for (int store = 0; store < SHERD_STORES; store++)
        sherd_swap_close(&storage->files[store], &storage->ledger);
    free(storage->guards);
    storage->guards = NULL;
    if (keep_memory)
        return;
    for (int store = 0; store < SHERD_STORES; store++)
        sherd_region_unmap(&storage->regions[store], &storage->ledger);
    for (int i = 0; buffer_number(storage, i); i++)
        sherd_region_unmap(buffer_number(storage, i), &storage->ledger);
    sherd_region_unmap(&storage->replies, &storage->ledger);
    sherd_pool_destroy(&storage->weights_pool);
    sherd_pool_destroy(&storage->local_pool);
    sherd_pool_destroy(&storage->gradient_pool);
}

int sherd_annex_open(struct sherd_annex *annex, const int64_t bytes[SHERD_STORES], const char *nvme_path,
                     struct sherd_ledger *ledger)
{
    for (int store = SHERD_STORE_HOST; store <= SHERD_STORE_PINNED; store++)
        if (bytes[store] > 0)
            SHERD_TRY(
                sherd_region_map(&annex->regions[store], bytes[store], store == SHERD_STORE_PINNED, ledger));
    if (bytes[SHERD_STORE_DEVICE] > 0)
        SHERD_TRY(
            sherd_region_map_device(&annex->regions[SHERD_STORE_DEVICE], bytes[SHERD_STORE_DEVICE], ledger));
    int64_t in_file = bytes[SHERD_STORE_OPTIMIZER_FILE];
    return in_file > 0 ? sherd_swap_open(&annex->swap, nvme_path, in_file, ledger) : 0;
}

void sherd_annex_close(struct sherd_annex *annex, struct sherd_ledger *ledger)
{
    for (int store = 0; store < SHERD_STORES; store++)
        sherd_region_unmap(&annex->regions[store], ledger);
    sherd_swap_close(&annex->swap, ledger);
}

/* NULL in an annex that has nothing in that store. */
static char *memory_at(const struct sherd_storage *storage, const struct sherd_home *home, int64_t offset)
{
    char *start = (home->annex ? home->annex->regions : storage->regions)[home->store].data;
    return start ? start + offset : NULL;
}

static struct sherd_view view_from(const struct sherd_unit_plan *unit, int array, char *data,
                                   int64_t first_block)
{
    enum sherd_layout layout = sherd_array_layout(array);
    struct sherd_range before = {0, first_block};
    return (struct sherd_view){data, data ? sherd_layout_bytes(&unit->layout, layout, before).end : 0,
                               layout};
}

struct sherd_view sherd_storage_view(const struct sherd_storage *storage, const struct sherd_unit_plan *unit,
                                     int array)
{
    const struct sherd_home *home = &unit->homes[array];
    return view_from(unit, array, memory_at(storage, home, home->offset),
                     home->whole ? 0 : unit->shard.first);
}

struct sherd_view sherd_single_term_view(const struct sherd_unit_plan *unit, struct sherd_range tile,
                                         struct sherd_view sum)
{
    return (struct sherd_view){sum.data, sherd_layout_bytes(&unit->layout, SHERD_LAYOUT_GRADIENT, tile).first,
                               SHERD_LAYOUT_GRADIENT};
}

void sherd_storage_push_to(const struct sherd_storage *storage, struct sherd_stream *stream,
                           const struct sherd_unit_plan *unit, struct sherd_range tile, unsigned reads,
                           unsigned writes, bool to_gpu)
{
    struct sherd_span spans[SHERD_STREAM_LANES] = {0};
    for (int array = 0; array < storage->plan->array_count; array++) {
        if (!((reads | writes) & SHERD_BIT(array)))
            continue;
        const struct sherd_home *home = &unit->homes[array];
        struct sherd_range extent = sherd_plan_extent(storage->plan, unit, array, tile);
        int64_t lead = sherd_plan_offset(storage->plan, unit, array, tile.first) - extent.first;
        if (array == SHERD_ARRAY_SUM && reads & SHERD_AS_SINGLE_TERM) {
            extent = sherd_layout_bytes(&unit->layout, SHERD_LAYOUT_GRADIENT, tile);
            extent = (struct sherd_range){home->offset + extent.first, home->offset + extent.end};
        }
        spans[array] = (struct sherd_span){.offset = extent.first,
                                           .bytes = sherd_range_size(extent),
                                           .lead = lead,
                                           .read = reads & SHERD_BIT(array),
                                           .written = writes & SHERD_BIT(array),
                                           .on_device = home->store == SHERD_STORE_DEVICE};
        if (sherd_home_is_file(home))
            spans[array].file = home->annex ? &home->annex->swap.file : &storage->files[home->store].file;
        else
            spans[array].data = memory_at(storage, home, extent.first);
    }
    sherd_stream_push_to(stream, spans, to_gpu);
}

bool sherd_storage_front(const struct sherd_stream *stream, const struct sherd_unit_plan *unit,
                         struct sherd_range tile, struct sherd_view views[SHERD_ARRAYS])
{
    const struct sherd_span *spans = sherd_stream_front(stream);
    for (int array = 0; spans && array < SHERD_ARRAYS; array++)
        views[array] = view_from(
            unit, array, spans[array].data ? spans[array].data + spans[array].lead : NULL, tile.first);
    return spans;
}

int sherd_storage_open_tile(const struct sherd_storage *storage, struct sherd_stream *stream,
                            const struct sherd_unit_plan *unit, struct sherd_range tile, unsigned reads,
                            unsigned writes, struct sherd_view views[SHERD_ARRAYS])
{
    SHERD_WAIT_UNTIL(storage->context->group, sherd_stream_has_room(stream));
    sherd_storage_push(storage, stream, unit, tile, reads, writes);
    for (struct sherd_wait wait = {0}; !sherd_storage_front(stream, unit, tile, views);) {
        SHERD_TRY(sherd_stream_poll(stream));
        SHERD_TRY(sherd_group_wait(storage->context->group, &wait));
    }
    return 0;
}

int sherd_storage_await_save(const struct sherd_storage *storage, int unit)
{
    SHERD_WAIT_UNTIL(storage->context->group, !storage->guards[unit].being_saved);
    return 0;
}

int sherd_storage_await_device(const struct sherd_storage *storage)
{
    struct sherd_device *device = storage->context->device;
    struct sherd_fence fence = sherd_device_fence(device);
    SHERD_WAIT_UNTIL(storage->context->group, sherd_device_passed(device, &fence));
    return sherd_device_status(device);
}

int sherd_storage_quiesce(const struct sherd_storage *storage)
{
    SHERD_WAIT_UNTIL(storage->context->group, !storage->is_updating);
    return sherd_storage_await_device(storage);
}

int64_t sherd_storage_io_bytes(const struct sherd_storage *storage, bool written)
{
    int64_t bytes = 0;
    for (int i = 0; i < SHERD_STREAMS; i++)
        bytes += sherd_io_queue_bytes(storage->streams[i].queue, written);
    return bytes;
}

static void add_clause(char *text, size_t size, const char *before, const char *detail, const char *after)
{
    size_t used = strlen(text);
    snprintf(text + used, size - used, "%s%s%s%s", used ? "; " : "", before, detail, after);
}

void sherd_storage_fallbacks(const struct sherd_storage *storage, char *text, size_t size)
{
    const char *no_ring = NULL, *buffered = NULL;
    for (int i = 0; i < SHERD_STREAMS && !no_ring; i++)
        no_ring = sherd_io_queue_fallback(storage->streams[i].queue);
    for (int store = 0; store < SHERD_STORES && !buffered; store++)
        buffered = storage->files[store].direct ? NULL : storage->files[store].file.path;

    *text = '\0';
    if (storage->ledger.pin_error)
        add_clause(text, size, "memory cannot be pinned (", strerror(storage->ledger.pin_error),
                   "; see ulimit -l), so it stays pageable");
    if (no_ring)
        add_clause(text, size, "io_uring is unavailable (", no_ring, "), so swap files use pread and pwrite");
    if (buffered)
        add_clause(text, size, "nvme_path \"", buffered, "\" has no direct I/O, so the page cache is used");
}
