#include "lib/runtime/rearrange.h"

#include <string.h>

#include "lib/runtime/access/fill.h"
#include "mpi/collective.h"

static struct sherd_cell_exchange exchange_for(const struct sherd_rearranger *rearranger,
                                               const struct sherd_tensor *tensor)
{
    const struct sherd_context *context = rearranger->accessor->context;
    return (struct sherd_cell_exchange){context->group, context->kernels, rearranger->message,
                                        .cells = tensor->cells};
}

static int map(const struct sherd_rearranger *rearranger, struct sherd_region *buffer, int64_t bytes)
{
    return sherd_region_map(buffer, bytes, false, &rearranger->accessor->storage->ledger);
}

/* ---- Reading, writing and filling ---- */

/* The hull of the positions of this rank's cells in any rank's range. */
static struct sherd_range positions_wanted(const struct sherd_cell_exchange *exchange)
{
    struct sherd_range positions = {exchange->cells->count, 0};
    for (int rank = 0; rank < exchange->group->ranks; rank++) {
        struct sherd_range left = sherd_cells_within(exchange->cells, exchange->ranges[rank]);
        while (left.first < left.end) {
            struct sherd_cell_run run = sherd_cells_run(exchange->cells, left);
            positions = (struct sherd_range){sherd_min(positions.first, run.position),
                                             sherd_max(positions.end, run.position + run.count)};
            left.first += run.count;
        }
    }
    return positions.first < positions.end ? positions : (struct sherd_range){0, 0};
}

static int access_cells(const struct sherd_rearranger *rearranger, struct sherd_access access,
                        struct sherd_cell_exchange *exchange, struct sherd_region *buffer)
{
    const struct sherd_accessor *accessor = rearranger->accessor;
    const struct sherd_tensor *tensor = &accessor->context->model->tensors[access.tensor];
    struct sherd_range positions = positions_wanted(exchange);
    access.range =
        (struct sherd_range){tensor->held.first + positions.first, tensor->held.first + positions.end};
    access.type = sherd_type_is_integer(tensor->type) ? tensor->type : SHERD_F64;
    SHERD_TRY(map(rearranger, buffer, sherd_range_size(positions) * sherd_type_size(access.type)));
    exchange->type = access.type;
    exchange->own = buffer->data;
    exchange->first_position = positions.first;
    /* A write leaves the cells between those that it names as they are. */
    SHERD_TRY(sherd_access_read(accessor, &access, buffer->data));
    SHERD_TRY(sherd_exchange_cells(exchange));
    return exchange->to_cells ? sherd_access_write(accessor, &access, buffer->data) : 0;
}

int sherd_access_globally(const struct sherd_rearranger *rearranger, const struct sherd_access *access,
                          bool writing, void *values)
{
    const struct sherd_accessor *accessor = rearranger->accessor;
    const struct sherd_tensor *tensor = &accessor->context->model->tensors[access->tensor];
    if (!tensor->cells || access->is_in_own_order)
        return writing ? sherd_access_write(accessor, access, values)
                       : sherd_access_read(accessor, access, values);

    struct sherd_cell_exchange exchange = exchange_for(rearranger, tensor);
    exchange.to_cells = writing;
    exchange.range_type = access->type;
    exchange.range = values;
    struct sherd_region buffer = {0};
    int status = sherd_cell_exchange_open(&exchange, access->range);
    if (!status)
        status = access_cells(rearranger, *access, &exchange, &buffer);
    sherd_region_unmap(&buffer, &accessor->storage->ledger);
    sherd_cell_exchange_close(&exchange);
    return status;
}

int sherd_fill_globally(const struct sherd_rearranger *rearranger, int tensor,
                        struct sherd_distribution distribution)
{
    const struct sherd_accessor *accessor = rearranger->accessor;
    const struct sherd_tensor *described = &accessor->context->model->tensors[tensor];
    const struct sherd_cells *cells = described->cells;
    if (!cells)
        return sherd_fill(accessor, tensor, SHERD_ARRAY_WEIGHTS, distribution);

    struct sherd_region buffer = {0};
    SHERD_TRY(sherd_group_share(accessor->context->group, &distribution, sizeof distribution));
    SHERD_TRY(map(rearranger, &buffer, cells->count * (int64_t)sizeof(double)));
    for (int64_t done = 0; done < cells->count;) {
        struct sherd_cell_run run =
            sherd_cells_run(cells, (struct sherd_range){done, sherd_min(done + SHERD_BLOCK, cells->count)});
        sherd_block_draw(accessor->context->kernels, (double *)buffer.data + run.position, distribution,
                         run.index, run.count);
        done += run.count;
    }
    struct sherd_access all = {tensor, SHERD_ARRAY_WEIGHTS, described->held, .type = SHERD_F64};
    int status = sherd_access_write(accessor, &all, buffer.data);
    sherd_region_unmap(&buffer, &accessor->storage->ledger);
    return status;
}

/* ---- Permuting ---- */

/* A tensor's part of an array, which `unit` has in the place `lane`. */
struct stored {
    struct sherd_storage *storage;
    struct sherd_unit_plan unit;
    int lane;
    const struct sherd_member *member;
};

static int copy_stored(const struct stored *stored, char *buffer, bool writing)
{
    const struct sherd_storage *storage = stored->storage;
    struct sherd_stream *stream = &stored->storage->streams[SHERD_STREAM_UPDATE];
    const struct sherd_member *member = stored->member;
    struct sherd_range blocks =
        sherd_member_blocks(member, (struct sherd_range){member->origin, member->origin + member->count});
    unsigned array = SHERD_BIT(stored->lane);
    for (int64_t block = blocks.first; block < blocks.end;) {
        struct sherd_range tile = sherd_plan_tile(storage->plan, &stored->unit, block);
        struct sherd_view views[SHERD_ARRAYS];
        bool is_replaced = writing && blocks.first <= tile.first && tile.end <= blocks.end;
        SHERD_TRY(sherd_storage_open_tile(storage, stream, &stored->unit, tile, is_replaced ? 0 : array,
                                          writing ? array : 0, views));
        struct sherd_range elements = sherd_member_elements(member, tile);
        int64_t size = sherd_type_size(sherd_view_type(views[stored->lane], member));
        char *kept = sherd_view_at(views[stored->lane], member, elements.first);
        char *own = buffer + (elements.first - member->origin) * size;
        memcpy(writing ? kept : own, writing ? own : kept, (size_t)(sherd_range_size(elements) * size));
        sherd_stream_pop(stream);
        SHERD_TRY(sherd_stream_poll(stream));
        block = tile.end;
    }
    SHERD_WAIT_UNTIL(storage->context->group, sherd_stream_is_empty(stream));
    return 0;
}

/* `buffers` has room for two copies, of which the second serves only an array that is not in host memory. */
static int permute(struct sherd_cell_exchange *exchange, const struct stored *stored, char *buffers)
{
    const struct sherd_member *member = stored->member;
    int type = member->types[sherd_array_layout(stored->lane)];
    if (type == SHERD_ABSENT)
        return 0;
    char *source = buffers + member->count * (int64_t)sizeof(double);
    if (sherd_home_is_staged(&stored->unit.homes[stored->lane]))
        SHERD_TRY(copy_stored(stored, source, false));
    else
        source = sherd_view_at(sherd_storage_view(stored->storage, &stored->unit, stored->lane), member,
                               member->origin);
    exchange->type = exchange->range_type = type;
    exchange->own = exchange->to_cells ? buffers : source;
    exchange->range = exchange->to_cells ? source : buffers;
    SHERD_TRY(sherd_exchange_cells(exchange));
    return copy_stored(stored, buffers, true);
}

static int rearrange_member(const struct sherd_rearranger *rearranger, const struct sherd_member *member,
                            bool with_state, bool to_cells)
{
    struct sherd_storage *storage = rearranger->accessor->storage;
    const struct sherd_plan *plan = storage->plan;
    const struct sherd_tensor *tensor = &storage->context->model->tensors[member->tensor];
    struct sherd_cell_exchange exchange = exchange_for(rearranger, tensor);
    exchange.to_cells = to_cells;
    struct sherd_region buffers = {0};
    SHERD_TRY(sherd_storage_quiesce(storage));
    SHERD_TRY(map(rearranger, &buffers, sherd_cells_buffer_bytes(exchange.cells)));
    int status = sherd_cell_exchange_open(&exchange, tensor->held);
    int arrays = SHERD_ARRAY_STATE + (with_state ? sherd_plan_states(plan) : 0);
    for (int array = 0; !status && array < arrays; array++) {
        struct stored stored = {storage, sherd_unit_for_array(plan, &plan->units[member->unit], array),
                                sherd_array_lane(plan, array), member};
        status = array == SHERD_ARRAY_SUM ? 0 : permute(&exchange, &stored, buffers.data);
    }
    sherd_cell_exchange_close(&exchange);
    sherd_region_unmap(&buffers, &storage->ledger);
    return status;
}

int sherd_rearrange(const struct sherd_rearranger *rearranger, struct sherd_range units, bool with_state,
                    bool to_cells)
{
    const struct sherd_context *context = rearranger->accessor->context;
    for (int i = 0; rearranger->message && i < context->plan->member_count; i++) {
        const struct sherd_member *member = &context->plan->members[i];
        if (context->model->tensors[member->tensor].cells && units.first <= member->unit &&
            member->unit < units.end)
            SHERD_TRY(rearrange_member(rearranger, member, with_state, to_cells));
    }
    return 0;
}
