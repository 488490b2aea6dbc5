/* Ranks that gather or reduce together, and the routes between them. Each member owns one slice.

   Neighbours reach each other's slices through shared memory. On every other node an owner has one node
   proxy, which receives the owner's slice for its whole node, and sends it the node's sum. So a byte crosses
   to a node once, and a rank has about as many peers as there are nodes. Where no memory is shared, every
   rank is a node and its own proxy, and the same routes are a plain exchange among all. */
#ifndef SHERD_MPI_TEAM_H
#define SHERD_MPI_TEAM_H

#include <stdbool.h>

/* Members are counted from 0. */
struct sherd_roster {
    int first, stride, size; /* in ranks of the group */
};

/* Where one term of this rank's sum comes from. */
struct sherd_source {
    int member;
    int neighbour; /* its index on this rank's node, or -1 if it sends messages */
    bool is_node;  /* it sends the sum of several ranks */
};

struct sherd_team {
    struct sherd_roster roster;
    int own;
    int neighbours;     /* the members on this rank's node, itself included */
    bool sums_for_node; /* this rank sends its node's sums, and not just its own terms */

    int *proxies;                 /* this rank's, from the next node on */
    int *clients;                 /* the owners whose proxy it is, from the previous node back */
    struct sherd_source *sources; /* in the order of summing */
    int proxy_count, client_count, source_count;
};

enum sherd_routing {
    SHERD_APART,      /* no shared memory */
    SHERD_NO_PROXIES, /* shared memory, but every term by itself and in the order of the ranks */
    SHERD_TWO_LEVELS
};

/* `nodes` names each rank's node by its lowest rank; a node is in the team entirely or not at all, unless the
   routing is SHERD_APART. Destroy the team even if this fails. */
int sherd_team_make(struct sherd_team *team, struct sherd_roster roster, int rank, const int *nodes,
                    enum sherd_routing routing);
void sherd_team_destroy(struct sherd_team *team);

/* Whether that term of this rank's sum comes in messages. */
static inline bool sherd_team_hears_from(const struct sherd_team *team, int source)
{
    return team->sources[source].neighbour < 0;
}

static inline int sherd_team_rank(const struct sherd_team *team, int member)
{
    return team->roster.first + member * team->roster.stride;
}

#endif
