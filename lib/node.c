#include "lib/node.h"

#include "base/alloc.h"
#include "lib/engine.h"
#include "mpi/collective.h"

/* ---- Who shares with whom ---- */

/* A dry run's nodes are consecutive ranks, so it needs no table, and takes them a node at a time. */
struct cuts {
    const struct sherd_site *site;
    const int *leaders; /* NULL in a dry run */
    int run;
};

/* Ranks share a node if they are on one machine, in one part of it, and in one run of `run` ranks. */
static int cut_into_nodes(sherd_engine *engine, int run, struct cuts *cuts)
{
    const struct sherd_site *site = &engine->site;
    *cuts = (struct cuts){site, engine->node.leaders, run};
    return site->is_imagined
               ? 0
               : sherd_group_find_leaders(engine->group,
                                          sherd_hash_int((uint64_t)site->part, site->rank / run),
                                          engine->node.leaders);
}

static int leader_of(struct cuts cuts, int64_t rank)
{
    return cuts.leaders ? cuts.leaders[rank]
                        : (int)(rank - sherd_min(rank % cuts.site->imagined_node_ranks, rank % cuts.run));
}

/* The next rank that may be on another node. */
static int64_t next_rank(struct cuts cuts, int64_t rank)
{
    if (cuts.leaders)
        return rank + 1;
    return sherd_min(sherd_min(sherd_round_up(rank + 1, cuts.site->imagined_node_ranks),
                               sherd_round_up(rank + 1, cuts.run)),
                     cuts.site->ranks);
}

static bool nodes_hold_runs(struct cuts cuts, int run)
{
    for (int64_t rank = 0; rank < cuts.site->ranks; rank = next_rank(cuts, rank))
        if (leader_of(cuts, rank) != leader_of(cuts, rank - rank % run))
            return false;
    return true;
}

static int count_nodes(struct cuts cuts, struct sherd_roster consecutive)
{
    int count = 0;
    for (int64_t rank = consecutive.first; rank < consecutive.first + consecutive.size;
         rank = next_rank(cuts, rank))
        count += leader_of(cuts, rank) == rank;
    return count;
}

static struct sherd_neighbours find_neighbours(struct cuts cuts)
{
    struct sherd_neighbours found = {.leader = leader_of(cuts, cuts.site->rank)};
    for (int64_t rank = found.leader; rank < cuts.site->ranks; rank = next_rank(cuts, rank))
        found.count += leader_of(cuts, rank) == found.leader ? (int)(next_rank(cuts, rank) - rank) : 0;
    for (int rank = found.leader; cuts.leaders && rank < cuts.site->rank; rank++)
        found.index += leader_of(cuts, rank) == found.leader;
    return found;
}

static int find_nodes(sherd_engine *engine, struct sherd_partition partition, struct cuts *cuts)
{
    struct sherd_node *node = &engine->node;
    int group = partition.shard_ranks > 1 ? partition.shard_ranks : partition.ranks;
    SHERD_TRY(cut_into_nodes(engine, group, cuts));
    bool has_secondary = partition.secondary_ranks > 1;
    bool holds_all_weights = nodes_hold_runs(*cuts, has_secondary ? partition.secondary_ranks : group);
    if (has_secondary && !holds_all_weights)
        SHERD_TRY(cut_into_nodes(engine, partition.secondary_ranks, cuts));
    int nodes = count_nodes(*cuts, sherd_team_roster(partition, SHERD_TEAM_ALL));
    node->neighbours = find_neighbours(*cuts);
    if (nodes < partition.ranks)
        node->sharing = (struct sherd_sharing){true, nodes == 1, holds_all_weights, node->neighbours.count};
    return 0;
}

/* A shard's replicas are in different nodes, unless each rank is a shard group. A second copy that a node
   holds entirely is never gathered. */
static enum sherd_routing routing_of(const sherd_engine *engine, struct sherd_partition partition,
                                     enum sherd_team_id team)
{
    if (team == SHERD_TEAM_ALL)
        return engine->settings.reproducible ? SHERD_NO_DEPUTIES : SHERD_TWO_LEVELS;
    bool has_nodes = team == SHERD_TEAM_REPLICAS ? partition.shard_ranks == 1
                     : team == SHERD_TEAM_SHARDS
                         ? partition.shard_ranks > 1
                         : partition.secondary_ranks > 1 && !engine->node.sharing.holds_all_weights;
    return has_nodes ? SHERD_TWO_LEVELS : SHERD_APART;
}

int sherd_node_survey(sherd_engine *engine, bool may_share)
{
    struct sherd_node *node = &engine->node;
    struct sherd_partition partition =
        sherd_partition_for(&engine->settings, engine->site.rank, engine->site.ranks);
    sherd_node_destroy(node);
    node->sharing.neighbours = 1;
    struct cuts cuts = {0};
    SHERD_TRY(engine->site.is_imagined ? 0 : SHERD_ALLOCATE(node->leaders, partition.ranks));
    SHERD_TRY(may_share ? find_nodes(engine, partition, &cuts) : 0);
    for (enum sherd_team_id team = 0; team < SHERD_TEAMS; team++) {
        struct sherd_roster roster = sherd_team_roster(partition, team);
        enum sherd_routing routing =
            may_share && node->sharing.used ? routing_of(engine, partition, team) : SHERD_APART;
        node->routings[team] = routing;
        node->node_counts[team] = routing == SHERD_APART ? roster.size : count_nodes(cuts, roster);
        if (engine->site.is_imagined)
            continue;
        SHERD_TRY(sherd_team_make(&node->apart[team], roster, partition.rank, NULL, SHERD_APART));
        if (routing != SHERD_APART)
            SHERD_TRY(sherd_team_make(&node->together[team], roster, partition.rank, node->leaders, routing));
    }
    return 0;
}

void sherd_node_destroy(struct sherd_node *node)
{
    for (int team = 0; team < SHERD_TEAMS; team++) {
        sherd_team_destroy(&node->apart[team]);
        sherd_team_destroy(&node->together[team]);
    }
    sherd_segment_unmap(&node->board);
    free(node->leaders);
    *node = (struct sherd_node){0};
}

int sherd_node_meet(sherd_engine *engine)
{
    return engine->node.sharing.used ? sherd_group_barrier(engine->group) : 0;
}

/* ---- Shared memory ---- */

/* Later than the commit, a slot that /dev/shm has no room for is private, and its contents travel in
 * messages. */
static int map_shared(sherd_engine *engine, struct sherd_region *region, int64_t bytes, bool one_copy,
                      bool pin)
{
    struct sherd_node *node = &engine->node;
    struct sherd_ledger *ledger = &engine->storage.ledger;
    struct sherd_segment segment;
    int refusal = 0;
    SHERD_TRY(sherd_segment_map(&segment, engine->group, node->neighbours,
                                one_copy ? sherd_ceil_div(bytes, node->neighbours.count) : bytes, &refusal));
    if (refusal)
        return engine->committed ? sherd_region_map(region, bytes, pin, ledger) : (node->refusal = refusal);
    struct sherd_share share = {segment.data, segment.part_bytes, node->neighbours.count,
                                node->neighbours.index};
    return sherd_region_adopt(
        region, share, one_copy ? segment.data : sherd_segment_part(&segment, share.own), bytes, pin, ledger);
}

static int map_one_copy(void *engine, struct sherd_region *region, int64_t bytes)
{
    return map_shared(engine, region, bytes, true, false);
}

static int map_a_copy_each(void *engine, struct sherd_region *region, int64_t bytes)
{
    return map_shared(engine, region, bytes, false, false);
}

static int map_all(sherd_engine *engine)
{
    struct sherd_node *node = &engine->node;
    struct sherd_storage *storage = &engine->storage;
    const struct sherd_plan *plan = &engine->plan;
    SHERD_TRY(sherd_segment_map(&node->board, engine->group, node->neighbours,
                                sherd_board_row_bytes(sherd_gather_mark(plan->unit_count, 0)),
                                &node->refusal));
    SHERD_TRY(node->refusal);
    if (plan->uses_store[SHERD_STORE_SHARED])
        SHERD_TRY(map_shared(engine, &storage->regions[SHERD_STORE_SHARED],
                             plan->store_bytes[SHERD_STORE_SHARED], true, plan->pins_shared_store));
    if (plan->gathered_sums_bytes > 0)
        SHERD_TRY(map_one_copy(engine, &storage->gathered_sums, plan->gathered_sums_bytes));
    return sherd_storage_open_pools(
        storage, plan, (struct sherd_slot_source){plan->shares_weights ? map_one_copy : NULL, engine},
        (struct sherd_slot_source){map_a_copy_each, engine});
}

int sherd_node_open(sherd_engine *engine)
{
    int status = map_all(engine);
    if (!engine->node.refusal)
        return status;
    sherd_storage_close(&engine->storage, false);
    return 0;
}
