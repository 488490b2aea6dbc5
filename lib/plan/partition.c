#include "lib/plan/partition.h"

struct sherd_partition sherd_partition_for(const struct sherd_settings *settings, int rank, int ranks)
{
    int shard_ranks = settings->stage == 0        ? 1
                      : settings->shard_ranks > 0 ? (int)settings->shard_ranks
                                                  : ranks;
    bool has_secondary =
        settings->secondary_ranks > 1 && settings->secondary_ranks < shard_ranks && !settings->on_gpu;
    return (struct sherd_partition){rank, ranks, shard_ranks,
                                    has_secondary ? (int)settings->secondary_ranks : 1};
}

struct sherd_roster sherd_team_roster(struct sherd_partition partition, enum sherd_team_id team)
{
    if (team == SHERD_TEAM_REPLICAS)
        return (struct sherd_roster){partition.rank % partition.shard_ranks, partition.shard_ranks,
                                     partition.ranks / partition.shard_ranks};
    int size = team == SHERD_TEAM_ALL      ? partition.ranks
               : team == SHERD_TEAM_SHARDS ? partition.shard_ranks
                                           : partition.secondary_ranks;
    return (struct sherd_roster){partition.rank / size * size, 1, size};
}

int sherd_slice_number(struct sherd_partition partition, int rank)
{
    int replicas = partition.ranks / partition.shard_ranks;
    return rank % partition.shard_ranks * replicas + rank / partition.shard_ranks;
}

int sherd_slice_rank(struct sherd_partition partition, int slice)
{
    int replicas = partition.ranks / partition.shard_ranks;
    return slice % replicas * partition.shard_ranks + slice / replicas;
}

struct sherd_range sherd_member_slice(struct sherd_partition partition, const struct sherd_unit_layout *unit,
                                      enum sherd_team_id team, int member)
{
    struct sherd_roster roster = sherd_team_roster(partition, team);
    if (team == SHERD_TEAM_SHARDS || team == SHERD_TEAM_SECONDARY)
        return sherd_layout_slice(unit, member, roster.size);
    return sherd_layout_slice(unit, sherd_slice_number(partition, roster.first + member * roster.stride),
                              partition.ranks);
}

struct sherd_range sherd_own_slice(struct sherd_partition partition, const struct sherd_unit_layout *unit,
                                   enum sherd_team_id team)
{
    struct sherd_roster roster = sherd_team_roster(partition, team);
    return sherd_member_slice(partition, unit, team, (partition.rank - roster.first) / roster.stride);
}
