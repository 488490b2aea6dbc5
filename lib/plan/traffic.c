#include "lib/plan/traffic.h"

#include <math.h>

#include "base/alloc.h"
#include "lib/plan/levels.h"
#include "lib/plan/prefetch_window.h"

struct unit_use {
    int gathers; /* in one micro-step */
    bool kept;
};

static void count_gathers(const struct sherd_plan *plan, const int *order, int length, struct unit_use *uses)
{
    for (int i = 0; i < length; i++) {
        struct sherd_prefetch_window window;
        sherd_look_ahead(plan, order + i + 1, length - i - 1, 0, SHERD_NO_UNIT, &window);
        const struct sherd_sighting *next_use = sherd_prefetch_window_find(&window, order[i]);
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

/* ---- Messages ---- */

struct sender {
    const struct sherd_plan *plan;
    const struct sherd_unit_plan *unit;
    struct sherd_traffic_plan *traffic;
};

static double bytes_in(struct sender sender, enum sherd_layout layout, struct sherd_range blocks)
{
    return (double)sherd_range_size(sherd_layout_bytes(&sender.unit->layout, layout, blocks));
}

static double own_bytes(struct sender sender, enum sherd_team_id team, enum sherd_layout layout)
{
    return bytes_in(sender, layout, sherd_own_slice(sender.plan->partition, &sender.unit->layout, team));
}

/* What the team has between its members. */
static double all_bytes(struct sender sender, enum sherd_team_id team, enum sherd_layout layout)
{
    return bytes_in(sender, layout,
                    team == SHERD_TEAM_REPLICAS ? sender.unit->shard
                                                : (struct sherd_range){0, sender.unit->layout.blocks});
}

struct cost {
    double bytes, messages;
};

/* A rank passes on one slice for each other node, whether or not it has one of its own. */
static struct cost cost_in_levels(struct sender sender, enum sherd_team_id team, enum sherd_layout layout)
{
    const struct sherd_plan *plan = sender.plan;
    return (struct cost){all_bytes(sender, team, layout) * (plan->sharing.node_counts[team] - 1) /
                             sherd_team_roster(plan->partition, team).size,
                         sherd_count_hops(plan, team)};
}

static void add_gathers(struct sender sender, double times, enum sherd_team_id team, enum sherd_layout layout)
{
    const struct sherd_plan *plan = sender.plan;
    if (sender.unit->layout.is_local)
        return;
    double own = own_bytes(sender, team, layout), proxies = plan->sharing.node_counts[team] - 1;
    struct cost cost =
        sherd_goes_in_levels(plan, &sender.unit->layout, team)
            ? cost_in_levels(sender, team, layout)
            : (struct cost){proxies * own, proxies * ceil(own / (double)plan->gather_piece_bytes)};
    sender.traffic->sent += times * cost.bytes;
    if (&plan->units[sender.unit->first_mate] == sender.unit)
        sender.traffic->messages += times * cost.messages;
}

/* This takes other ranks' slices to be as large as this rank's. Each has its sample weight sent ahead. */
static struct cost cost_of_direct_sum(struct sender sender, enum sherd_team_id team, enum sherd_layout layout)
{
    const struct sherd_plan *plan = sender.plan;
    enum sherd_routing routing = plan->sharing.routings[team];
    double neighbours = routing == SHERD_APART ? 1 : plan->sharing.neighbours;
    bool by_proxy = routing == SHERD_BY_PROXY && neighbours > 1;
    layout = by_proxy ? SHERD_LAYOUT_SENT_SUM : layout;
    double leaving = fmax(all_bytes(sender, team, layout) - neighbours * own_bytes(sender, team, layout), 0);
    double owners =
        fmin(sherd_team_roster(plan->partition, team).size - neighbours, (double)sender.unit->layout.blocks);
    int64_t pieces =
        sherd_count_chunks(plan, sender.unit, sherd_own_slice(plan->partition, &sender.unit->layout, team));
    double share = plan->sharing.node_counts[team] == 1 ? 0 : by_proxy ? neighbours : 1;
    return share == 0 ? (struct cost){0}
                      : (struct cost){leaving / share, owners * (double)(sherd_max(pieces, 1) + 1) / share};
}

/* How much of a bundle of gradients the unit fills; 1 if it travels alone. */
static double share_of_bundle(struct sender sender)
{
    const struct sherd_unit_plan *unit = sender.unit;
    if (unit->bundled_piece_bytes == 0)
        return 1;
    return fmax(fmax((double)sherd_widest_bytes(&unit->layout) / (double)sender.plan->bundle_bytes,
                     (double)unit->bundled_piece_bytes / (double)sender.plan->bundle_piece_bytes),
                1.0 / SHERD_MOST_BUNDLED);
}

static void add_reductions(struct sender sender, double times, enum sherd_team_id team,
                           enum sherd_layout layout)
{
    struct cost cost = sherd_goes_in_levels(sender.plan, &sender.unit->layout, team)
                           ? cost_in_levels(sender, team, SHERD_LAYOUT_PARTIAL_SUM)
                           : cost_of_direct_sum(sender, team, layout);
    sender.traffic->sent += times * cost.bytes;
    sender.traffic->messages += times * cost.messages * share_of_bundle(sender);
}

static void add_gradient(struct sender sender, double micro_steps)
{
    add_gathers(sender, 1, SHERD_TEAM_REPLICAS, SHERD_LAYOUT_SUM);
    if (sender.plan->reduce_at_boundary && micro_steps > 1) {
        add_reductions(sender, 1, SHERD_TEAM_ALL, SHERD_LAYOUT_SENT_SUM);
    } else if (sender.plan->reduce_in_group && micro_steps > 1) {
        add_reductions(sender, 1, SHERD_TEAM_REPLICAS, SHERD_LAYOUT_SENT_SUM);
        add_reductions(sender, micro_steps, SHERD_TEAM_SHARDS, SHERD_LAYOUT_SENT_GRADIENT);
    } else {
        add_reductions(sender, micro_steps, SHERD_TEAM_ALL, SHERD_LAYOUT_SENT_GRADIENT);
    }
}

/* ---- A step ---- */

/* An iteration of L-BFGS with one trial reads the history twice, but for the new pair, which it writes. */
static void add_iteration(const struct sherd_plan *plan, const struct sherd_unit_plan *unit,
                          struct sherd_traffic_plan *traffic)
{
    double state = file_bytes(plan, unit, SHERD_ARRAY_STATE),
           weights = file_bytes(plan, unit, SHERD_ARRAY_WEIGHTS);
    traffic->read +=
        (2 * plan->history + 5) * state + 2 * (weights + file_bytes(plan, unit, SHERD_ARRAY_SUM));
    traffic->written += 5 * state + weights;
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

static void add_unit(struct sender sender, int gathers, double micro_steps)
{
    struct sherd_traffic_plan *traffic = sender.traffic;
    const struct sherd_plan *plan = sender.plan;
    const struct sherd_unit_plan *unit = sender.unit;
    bool trained = unit->layout.bytes[SHERD_LAYOUT_GRADIENT] > 0;
    bool stays = unit->homes[SHERD_ARRAY_WEIGHTS].whole || unit->has_secondary;
    double from_shards = stays ? gathers > 0 && trained : gathers * micro_steps;
    if (stays || unit->homes[SHERD_ARRAY_WEIGHTS].store != SHERD_STORE_SHARED)
        add_gathers(sender, from_shards, SHERD_TEAM_SHARDS, SHERD_LAYOUT_WEIGHTS);
    traffic->read += from_shards * file_bytes(plan, unit, SHERD_ARRAY_WEIGHTS);
    if (unit->has_secondary)
        add_gathers(sender, gathers * micro_steps - from_shards, SHERD_TEAM_SECONDARY, SHERD_LAYOUT_WEIGHTS);
    if (!trained)
        return;
    double stored = file_bytes(plan, unit, SHERD_ARRAY_SUM);
    if (!unit->layout.is_local)
        add_gradient(sender, micro_steps);
    traffic->written += micro_steps * stored;
    traffic->read += (micro_steps - 1) * stored;
    (plan->history ? add_iteration : add_update)(plan, unit, traffic);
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
            add_unit((struct sender){plan, &plan->units[i], traffic}, uses[i].gathers, (double)micro_steps);
        traffic->messages = round(traffic->messages);
    }
    free(there_and_back);
    free(uses);
    return status;
}
