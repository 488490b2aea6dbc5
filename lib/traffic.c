#include "lib/traffic.h"

#include "base/alloc.h"
#include "lib/horizon.h"

struct unit_use {
    int gathers; /* in one micro-step */
    bool kept;
};

static void count_gathers(const struct sherd_plan *plan, const int *order, int length, struct unit_use *uses)
{
    for (int i = 0; i < length; i++) {
        struct sherd_horizon horizon;
        sherd_look_ahead(plan, order + i + 1, length - i - 1, 0, SHERD_NO_UNIT, &horizon);
        const struct sherd_sighting *next_use = sherd_horizon_find(&horizon, order[i]);
        uses[order[i]].gathers += !uses[order[i]].kept;
        uses[order[i]].kept = next_use && next_use->keep;
    }
}

/* How many tiles from `tile` on are whole and within one tensor, and so of one size; at least 1. */
static int64_t like_tiles(const struct sherd_plan *plan, const struct sherd_unit_plan *unit,
                          struct sherd_range tile)
{
    struct sherd_block block = sherd_blocks(&unit->layout, tile);
    if (sherd_range_size(tile) < plan->tile_blocks || !sherd_next_block(&block))
        return 1;
    int64_t end = sherd_min(unit->shard.end, block.member->first_block + block.member->count / SHERD_BLOCK);
    return sherd_max((end - tile.first) / plan->tile_blocks, 1);
}

/* Of one pass over the shard of an array: 0 in memory. */
static double file_bytes(const struct sherd_plan *plan, const struct sherd_unit_plan *unit, int array)
{
    int64_t bytes = 0;
    for (int64_t block = unit->shard.first;
         sherd_home_is_file(&unit->homes[array]) && block < unit->shard.end;) {
        struct sherd_range tile = sherd_plan_tile(plan, unit, block);
        int64_t tiles = like_tiles(plan, unit, tile);
        bytes += tiles * sherd_range_size(sherd_plan_extent(plan, unit, array, tile));
        block += tiles * sherd_range_size(tile);
    }
    return (double)bytes;
}

static double slice_bytes(const struct sherd_unit_plan *unit, enum sherd_layout layout)
{
    return (double)sherd_range_size(sherd_layout_bytes(&unit->layout, layout, unit->slice));
}

static void add_update(const struct sherd_plan *plan, const struct sherd_unit_plan *unit,
                       struct sherd_traffic_plan *traffic)
{
    bool all_from_master = true;
    for (int i = 0; i < unit->layout.member_count; i++)
        all_from_master &= unit->layout.members[i].types[SHERD_LAYOUT_MASTER] != SHERD_ABSENT;
    for (int array = 0; array < plan->array_count; array++) {
        double bytes = file_bytes(plan, unit, array);
        int reads = array == SHERD_ARRAY_SUM                          ? 1
                    : array == SHERD_ARRAY_WEIGHTS && all_from_master ? 0
                                                                      : plan->update_passes;
        traffic->read += reads * bytes;
        traffic->written += array == SHERD_ARRAY_SUM ? 0 : bytes;
    }
}

static void add_gradients(const struct sherd_plan *plan, const struct sherd_unit_plan *unit,
                          double micro_steps, struct sherd_traffic_plan *traffic)
{
    bool once = plan->reduce_at_boundary && micro_steps > 1;
    enum sherd_layout sent = once ? SHERD_LAYOUT_SENT_SUM : SHERD_LAYOUT_SENT_GRADIENT;
    traffic->sent += (once ? 1 : micro_steps) * ((double)unit->layout.bytes[sent] - slice_bytes(unit, sent));
    if (plan->replicated)
        traffic->sent += (plan->ranks - 1) * slice_bytes(unit, SHERD_LAYOUT_SUM);
    double stored = file_bytes(plan, unit, SHERD_ARRAY_SUM);
    traffic->written += micro_steps * stored;
    traffic->read += (micro_steps - 1) * stored;
}

static void add_unit(const struct sherd_plan *plan, const struct sherd_unit_plan *unit, int gathers,
                     double micro_steps, struct sherd_traffic_plan *traffic)
{
    bool trained = unit->layout.bytes[SHERD_LAYOUT_GRADIENT] > 0;
    double gathered = gathers * micro_steps;
    if (unit->homes[SHERD_ARRAY_WEIGHTS].whole)
        gathered = gathers > 0 && trained && !plan->replicated;
    traffic->sent += gathered * (plan->ranks - 1) * slice_bytes(unit, SHERD_LAYOUT_WEIGHTS);
    traffic->read += gathered * file_bytes(plan, unit, SHERD_ARRAY_WEIGHTS);
    if (!trained)
        return;
    add_gradients(plan, unit, micro_steps, traffic);
    add_update(plan, unit, traffic);
}

int sherd_plan_traffic(const struct sherd_plan *plan, const struct sherd_model *model, int64_t micro_steps,
                       struct sherd_traffic_plan *traffic)
{
    int units = plan->unit_count, *there_and_back = NULL;
    struct unit_use *uses = NULL;
    int status = SHERD_ALLOCATE(there_and_back, 2 * units);
    if (!status)
        status = SHERD_ALLOCATE(uses, units);
    if (!status) {
        for (int i = 0; i < units; i++)
            there_and_back[i] = there_and_back[2 * units - 1 - i] = i;
        count_gathers(plan, model->order ? model->order : there_and_back,
                      model->order ? model->order_length : 2 * units, uses);
        *traffic = (struct sherd_traffic_plan){0};
        for (int i = 0; i < units; i++)
            add_unit(plan, &plan->units[i], uses[i].gathers, (double)micro_steps, traffic);
    }
    free(there_and_back);
    free(uses);
    return status;
}
