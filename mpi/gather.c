/* Messages are posted in turns. In each, every rank sends one piece to the rank some distance ahead and
   receives from the rank as far behind, so no rank is a hot spot and bounded windows cannot deadlock. */
#include "mpi/gather.h"

#include "base/alloc.h"
#include "base/arith.h"

enum { MESSAGES_IN_FLIGHT = 128 };

int sherd_gather_init(struct sherd_gather *gather, struct sherd_group *group, int64_t piece_bytes)
{
    *gather = (struct sherd_gather){.group = group, .piece_bytes = piece_bytes};
    SHERD_TRY(SHERD_ALLOCATE(gather->cuts, group->ranks + 1));
    SHERD_TRY(sherd_window_create(group, SHERD_SENDS, MESSAGES_IN_FLIGHT, &gather->sends));
    return sherd_window_create(group, SHERD_RECEIVES, MESSAGES_IN_FLIGHT, &gather->receives);
}

void sherd_gather_destroy(struct sherd_gather *gather)
{
    free(gather->cuts);
}

void sherd_gather_start(struct sherd_gather *gather, const char *own, char *whole, int tag)
{
    int64_t largest = 0;
    for (int rank = 0; rank < gather->group->ranks; rank++)
        largest = sherd_max(largest, gather->cuts[rank + 1] - gather->cuts[rank]);
    gather->own = own;
    gather->whole = whole;
    gather->tag = tag;
    gather->turns = sherd_ceil_div(largest, gather->piece_bytes) * (gather->group->ranks - 1);
    gather->next_send = gather->next_receive = 0;
}

static int distance_in(const struct sherd_gather *gather, int64_t turn)
{
    return (int)(turn % (gather->group->ranks - 1)) + 1;
}

static struct sherd_range piece_in(const struct sherd_gather *gather, int64_t turn, int owner)
{
    int64_t first = gather->cuts[owner] + turn / (gather->group->ranks - 1) * gather->piece_bytes;
    return (struct sherd_range){first, sherd_min(first + gather->piece_bytes, gather->cuts[owner + 1])};
}

static void post_sends(struct sherd_gather *gather)
{
    int rank = gather->group->rank, ranks = gather->group->ranks;
    for (; gather->next_send < gather->turns && sherd_window_has_room(gather->sends); gather->next_send++) {
        struct sherd_range piece = piece_in(gather, gather->next_send, rank);
        if (piece.first < piece.end)
            sherd_window_send(gather->sends, gather->own + (piece.first - gather->cuts[rank]),
                              piece.end - piece.first,
                              (rank + distance_in(gather, gather->next_send)) % ranks, gather->tag);
    }
}

static void post_receives(struct sherd_gather *gather)
{
    int rank = gather->group->rank, ranks = gather->group->ranks;
    for (; gather->next_receive < gather->turns && sherd_window_has_room(gather->receives);
         gather->next_receive++) {
        int owner = (rank + ranks - distance_in(gather, gather->next_receive)) % ranks;
        struct sherd_range piece = piece_in(gather, gather->next_receive, owner);
        if (piece.first < piece.end)
            sherd_window_receive(gather->receives, gather->whole + piece.first, piece.end - piece.first,
                                 owner, gather->tag);
    }
}

bool sherd_gather_advance(struct sherd_gather *gather)
{
    post_sends(gather);
    post_receives(gather);
    bool received = sherd_window_poll(gather->receives), sent = sherd_window_poll(gather->sends);
    return received && sent && gather->next_send == gather->turns && gather->next_receive == gather->turns;
}
