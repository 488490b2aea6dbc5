/* Senders and receivers both follow one order of all messages (piece, distance between the nodes, owner), so
   no node is a hot spot and bounded request queues cannot deadlock. */
#include "mpi/gather.h"

#include "base/alloc.h"

enum { MESSAGES_IN_FLIGHT = 128 };

int sherd_gather_init(struct sherd_gather *gather, struct sherd_group *group, int64_t piece_bytes)
{
    *gather = (struct sherd_gather){.group = group, .piece_bytes = piece_bytes};
    SHERD_TRY(SHERD_ALLOCATE(gather->ranges, group->ranks));
    SHERD_TRY(sherd_request_queue_create(&group->channel, SHERD_SENDS, MESSAGES_IN_FLIGHT, &gather->sends));
    return sherd_request_queue_create(&group->channel, SHERD_RECEIVES, MESSAGES_IN_FLIGHT, &gather->receives);
}

void sherd_gather_destroy(struct sherd_gather *gather)
{
    free(gather->ranges);
}

void sherd_gather_start(struct sherd_gather *gather, char *whole, int tag)
{
    const struct sherd_team *team = gather->team;
    int64_t largest = 0;
    for (int i = 0; i < team->client_count; i++)
        largest = sherd_max(largest, sherd_range_size(gather->ranges[team->clients[i]]));
    gather->whole = whole;
    gather->tag = tag;
    gather->send_turns =
        sherd_ceil_div(sherd_range_size(gather->ranges[team->own]), gather->piece_bytes) * team->proxy_count;
    gather->receive_turns = sherd_ceil_div(largest, gather->piece_bytes) * team->client_count;
    gather->next_send = gather->next_receive = 0;
}

static void post_sends(struct sherd_gather *gather)
{
    const struct sherd_team *team = gather->team;
    const char *own = gather->own ? gather->own : gather->whole + gather->ranges[team->own].first;
    for (; gather->next_send < gather->send_turns && sherd_request_queue_has_room(gather->sends);
         gather->next_send++) {
        int64_t first = gather->next_send / team->proxy_count * gather->piece_bytes;
        sherd_request_queue_send(
            gather->sends, own + first,
            sherd_min(gather->piece_bytes, sherd_range_size(gather->ranges[team->own]) - first),
            sherd_team_rank(team, team->proxies[gather->next_send % team->proxy_count]), gather->tag);
    }
}

static void post_receives(struct sherd_gather *gather)
{
    const struct sherd_team *team = gather->team;
    for (; gather->next_receive < gather->receive_turns && sherd_request_queue_has_room(gather->receives);
         gather->next_receive++) {
        int client = team->clients[gather->next_receive % team->client_count];
        struct sherd_range range = gather->ranges[client];
        int64_t first = range.first + gather->next_receive / team->client_count * gather->piece_bytes;
        if (first < range.end)
            sherd_request_queue_receive(gather->receives, gather->whole + first,
                                        sherd_min(gather->piece_bytes, range.end - first),
                                        sherd_team_rank(team, client), gather->tag);
    }
}

bool sherd_gather_advance(struct sherd_gather *gather)
{
    post_sends(gather);
    post_receives(gather);
    bool received = sherd_request_queue_poll(gather->receives),
         sent = sherd_request_queue_poll(gather->sends);
    return received && sent && gather->next_send == gather->send_turns &&
           gather->next_receive == gather->receive_turns;
}
