/* The routes of a team, for nodes of any sizes and with ranks dealt out in any order. */
#include "mpi/team.h"
#include "test/support/harness.h"

enum { MOST = 40, DRAWS = 300 };

struct cluster {
    int ranks, nodes[MOST];
    struct sherd_team teams[MOST];
};

static void draw(struct cluster *cluster, uint64_t *random, enum sherd_routing routing)
{
    int machines[MOST], machine_count = 1 + (int)(test_random(random) % 7);
    cluster->ranks = 1 + (int)(test_random(random) % MOST);
    for (int rank = 0; rank < cluster->ranks; rank++) {
        machines[rank] = (int)(test_random(random) % (uint64_t)machine_count);
        for (cluster->nodes[rank] = 0; machines[cluster->nodes[rank]] != machines[rank];)
            cluster->nodes[rank]++;
    }
    for (int rank = 0; rank < cluster->ranks; rank++)
        REQUIRE_OK(sherd_team_make(&cluster->teams[rank], (struct sherd_roster){0, 1, cluster->ranks}, rank,
                                   cluster->nodes, routing));
}

static void discard(struct cluster *cluster)
{
    for (int rank = 0; rank < cluster->ranks; rank++)
        sherd_team_destroy(&cluster->teams[rank]);
}

static int occurrences(const int *list, int count, int value)
{
    int found = 0;
    for (int i = 0; i < count; i++)
        found += list[i] == value;
    return found;
}

/* How often the owner's sum takes in the term of `rank`. */
static int times_summed(const struct cluster *cluster, int owner, int rank)
{
    const struct sherd_team *team = &cluster->teams[owner];
    int times = 0;
    for (const struct sherd_source *source = team->sources; source < team->sources + team->source_count;
         source++)
        times +=
            source->is_node ? cluster->nodes[source->member] == cluster->nodes[rank] : source->member == rank;
    return times;
}

static void check_sums(const struct cluster *cluster, int owner)
{
    const struct sherd_team *team = &cluster->teams[owner];
    int senders[MOST], sender_count = 0;
    for (const struct sherd_source *source = team->sources; source < team->sources + team->source_count;
         source++) {
        if (source->neighbour >= 0) {
            CHECK_EQUAL(source->neighbour,
                        occurrences(cluster->nodes, source->member, cluster->nodes[owner]) *
                            (team->neighbours > 1));
            continue;
        }
        senders[sender_count++] = source->member;
        CHECK(source->is_node == cluster->teams[source->member].sums_for_node);
    }
    for (int rank = 0; rank < cluster->ranks; rank++) {
        const struct sherd_team *other = &cluster->teams[rank];
        CHECK_EQUAL(times_summed(cluster, owner, rank), 1);
        CHECK_EQUAL(occurrences(senders, sender_count, rank),
                    occurrences(other->clients, other->client_count, owner));
    }
}

static void every_term_is_summed_once_and_expected_by_its_owner(void)
{
    uint64_t random = 1;
    struct cluster cluster = {0};
    for (int i = 0; i < DRAWS; i++) {
        draw(&cluster, &random, (enum sherd_routing)(i % 3));
        for (int owner = 0; owner < cluster.ranks; owner++)
            check_sums(&cluster, owner);
        discard(&cluster);
    }
}

static void a_slice_reaches_each_other_node_once_and_loads_are_even(void)
{
    uint64_t random = 2;
    struct cluster cluster = {0};
    for (int i = 0; i < DRAWS; i++) {
        draw(&cluster, &random, SHERD_TWO_LEVELS);
        for (int owner = 0; owner < cluster.ranks; owner++) {
            const struct sherd_team *team = &cluster.teams[owner];
            int reached[MOST] = {0};
            for (int k = 0; k < team->proxy_count; k++) {
                const struct sherd_team *proxy = &cluster.teams[team->proxies[k]];
                CHECK_EQUAL(occurrences(proxy->clients, proxy->client_count, owner), 1);
                reached[cluster.nodes[team->proxies[k]]]++;
            }
            for (int node = 0; node < cluster.ranks; node++)
                CHECK_EQUAL(reached[node], cluster.nodes[node] == node && node != cluster.nodes[owner]);
            int strangers = cluster.ranks - team->neighbours;
            CHECK((team->client_count - 1) * team->neighbours < strangers);
        }
        discard(&cluster);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(every_term_is_summed_once_and_expected_by_its_owner),
        TEST_CASE(a_slice_reaches_each_other_node_once_and_loads_are_even),
        {0}};
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
