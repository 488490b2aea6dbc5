/* Which ranks work together, and which blocks each of them owns.

   Consecutive ranks form shard groups, each of which holds the whole model: all ranks at stages 1 to 3, one
   rank at stage 0, or mics_shard_size. The ranks that hold the same shard are its replicas, and each of them
   sums one slice of it. */
#ifndef SHERD_LIB_PLAN_PARTITION_H
#define SHERD_LIB_PLAN_PARTITION_H

#include "lib/plan/layout.h"
#include "mpi/team.h"

enum sherd_team_id {
    SHERD_TEAM_ALL,       /* each owns its slice */
    SHERD_TEAM_SHARDS,    /* this rank's shard group: each its shard */
    SHERD_TEAM_REPLICAS,  /* each its slice of this rank's shard */
    SHERD_TEAM_SECONDARY, /* zero_hpz_partition_size ranks: each its part of a second copy of the weights */
    SHERD_TEAMS
};

struct sherd_partition {
    int rank, ranks;
    int shard_ranks, secondary_ranks; /* the latter is 1 without a second copy */
};

struct sherd_partition sherd_partition_for(const struct sherd_settings *settings, int rank, int ranks);

struct sherd_roster sherd_team_roster(struct sherd_partition partition, enum sherd_team_id team);

/* The place of a rank's slice among all ranks' slices, the same in every unit. */
int sherd_slice_number(struct sherd_partition partition, int rank);

/* The rank with that place. */
int sherd_slice_rank(struct sherd_partition partition, int slice);

struct sherd_range sherd_member_slice(struct sherd_partition partition, const struct sherd_unit_layout *unit,
                                      enum sherd_team_id team, int member);

/* That of this rank. */
struct sherd_range sherd_own_slice(struct sherd_partition partition, const struct sherd_unit_layout *unit,
                                   enum sherd_team_id team);

#endif
