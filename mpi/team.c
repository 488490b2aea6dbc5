#include "mpi/team.h"

#include "base/alloc.h"

/* The members, node by node; nodes are in the order of their lowest members. */
struct seating {
    int *members;
    int *starts; /* where each node's members start, and then where the last one's end */
    int node_count;
};

static int node_size(const struct seating *seating, int node)
{
    return seating->starts[node + 1] - seating->starts[node];
}

/* Without `nodes`, each member is a node. `node_of` is scratch, by member. */
static void seat(struct seating *seating, struct sherd_roster roster, const int *nodes, int *node_of)
{
    for (int member = 0; member < roster.size; member++) {
        int leader =
            nodes ? (nodes[roster.first + member * roster.stride] - roster.first) / roster.stride : member;
        node_of[member] = leader == member ? seating->node_count++ : node_of[leader];
        seating->starts[node_of[member]]++;
    }
    for (int node = 1; node <= seating->node_count; node++)
        seating->starts[node] += seating->starts[node - 1];
    for (int member = roster.size - 1; member >= 0; member--)
        seating->members[--seating->starts[node_of[member]]] = member;
}

/* A node's ranks take the seats in turn, so their loads are even whatever the other nodes' sizes. */
static int proxy_on(const struct seating *seating, int node, int seat)
{
    return seating->members[seating->starts[node] + seat % node_size(seating, node)];
}

static void find_routes(struct sherd_team *team, const struct seating *seating, int own_node)
{
    int own_seat = seating->starts[own_node], count = seating->node_count;
    while (seating->members[own_seat] != team->own)
        own_seat++;
    team->neighbours = node_size(seating, own_node);
    team->sums_for_node = team->neighbours > 1;
    for (int distance = 1; distance < count; distance++) {
        int behind = (own_node + count - distance) % count;
        team->proxies[team->proxy_count++] = proxy_on(seating, (own_node + distance) % count, own_seat);
        for (int seat = seating->starts[behind]; seat < seating->starts[behind + 1]; seat++)
            if (proxy_on(seating, own_node, seat) == team->own)
                team->clients[team->client_count++] = seating->members[seat];
    }
    for (int node = 0; node < count; node++) {
        if (node != own_node)
            team->sources[team->source_count++] =
                (struct sherd_source){proxy_on(seating, node, own_seat), -1, node_size(seating, node) > 1};
        for (int i = 0; node == own_node && i < team->neighbours; i++)
            team->sources[team->source_count++] =
                (struct sherd_source){seating->members[seating->starts[node] + i], i, false};
    }
}

/* Turns the routes of SHERD_APART into those of SHERD_NO_PROXIES, which serve for sums only. */
static void spare_neighbours(struct sherd_team *team, const int *nodes)
{
    int own_node = nodes[sherd_team_rank(team, team->own)], kept = 0;
    team->neighbours = 0;
    for (int member = 0; member < team->roster.size; member++)
        if (nodes[sherd_team_rank(team, member)] == own_node)
            team->sources[member].neighbour = team->neighbours++;
    for (int i = 0; i < team->client_count; i++)
        if (team->sources[team->clients[i]].neighbour < 0)
            team->clients[kept++] = team->clients[i];
    team->client_count = kept;
}

static int allocate(struct sherd_team *team, struct seating *seating, int **node_of)
{
    int size = team->roster.size;
    SHERD_TRY(SHERD_ALLOCATE(team->proxies, size));
    SHERD_TRY(SHERD_ALLOCATE(team->clients, size));
    SHERD_TRY(SHERD_ALLOCATE(team->sources, size));
    SHERD_TRY(SHERD_ALLOCATE(seating->members, size));
    SHERD_TRY(SHERD_ALLOCATE(seating->starts, size + 1));
    return SHERD_ALLOCATE(*node_of, size);
}

int sherd_team_make(struct sherd_team *team, struct sherd_roster roster, int rank, const int *nodes,
                    enum sherd_routing routing)
{
    *team = (struct sherd_team){.roster = roster, .own = (rank - roster.first) / roster.stride};
    struct seating seating = {0};
    int *node_of = NULL;
    int status = allocate(team, &seating, &node_of);
    if (!status) {
        seat(&seating, roster, routing == SHERD_TWO_LEVELS ? nodes : NULL, node_of);
        find_routes(team, &seating, node_of[team->own]);
        if (routing == SHERD_NO_PROXIES)
            spare_neighbours(team, nodes);
    }
    free(seating.members);
    free(seating.starts);
    free(node_of);
    return status;
}

void sherd_team_destroy(struct sherd_team *team)
{
    free(team->proxies);
    free(team->clients);
    free(team->sources);
    *team = (struct sherd_team){0};
}
