#include "mpi/notices.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "mpi/group.h"

enum kind { FAILURE, ROLL_CALL, HERE_AND_BUSY, HERE_AND_IDLE };

enum { MOST_RANKS_NAMED = 8 };

int sherd_notices_init(struct sherd_group *group)
{
    struct sherd_notices *notices = &group->notices;
    SHERD_TRY(SHERD_ALLOCATE(notices->answered, group->ranks));
    SHERD_TRY(sherd_request_queue_create(group, SHERD_RECEIVES, 1, &notices->receives));
    SHERD_TRY(sherd_request_queue_create(group, SHERD_SENDS, group->ranks, &notices->failures));
    return sherd_request_queue_create(group, SHERD_SENDS, 2 * group->ranks, &notices->roll_calls);
}

void sherd_notices_send_failure(struct sherd_group *group, int64_t call)
{
    struct sherd_notice *failure = &group->notices.failure;
    failure->kind = FAILURE;
    failure->status = group->status;
    failure->call = call;
    memcpy(failure->message, group->message, sizeof failure->message);
    for (int peer = 0; peer < group->ranks; peer++)
        if (peer != group->rank)
            sherd_request_queue_send(group->notices.failures, failure, sizeof *failure, peer,
                                     SHERD_TAG_NOTICE);
}

void sherd_notices_heed_failure(struct sherd_group *group, bool stuck)
{
    const struct sherd_notice *failure = &group->notices.impending;
    if (failure->status && (stuck || group->calls.published >= failure->call))
        sherd_group_stop(group, SHERD_FAIL(failure->status, "%s", failure->message));
}

static void send_bare(struct sherd_group *group, enum kind kind, int peer)
{
    static const int32_t kinds[] = {FAILURE, ROLL_CALL, HERE_AND_BUSY, HERE_AND_IDLE};
    struct sherd_request_queue *queue = group->notices.roll_calls;
    sherd_request_queue_poll(queue);
    if (sherd_request_queue_has_room(queue))
        sherd_request_queue_send(queue, &kinds[kind], sizeof *kinds, peer, SHERD_TAG_NOTICE);
}

void sherd_notices_call_roll(struct sherd_group *group)
{
    group->notices.any_busy = false;
    for (int peer = 0; peer < group->ranks; peer++) {
        group->notices.answered[peer] = peer == group->rank;
        if (peer != group->rank)
            send_bare(group, ROLL_CALL, peer);
    }
}

int sherd_notices_absentees(const struct sherd_group *group, char *text, size_t size)
{
    int count = 0;
    size_t used = 0;
    for (int peer = 0; peer < group->ranks; peer++)
        if (!group->notices.answered[peer] && count++ < MOST_RANKS_NAMED && used < size)
            used += (size_t)snprintf(text + used, size - used, "%s%d", used ? ", " : "", peer);
    if (count > MOST_RANKS_NAMED && used < size)
        snprintf(text + used, size - used, " and %d more", count - MOST_RANKS_NAMED);
    return count;
}

static void handle(struct sherd_group *group, int sender, enum sherd_presence presence)
{
    struct sherd_notices *notices = &group->notices;
    const struct sherd_notice *notice = &notices->incoming;
    if (notice->kind == FAILURE) {
        if (!notices->impending.status || notice->call < notices->impending.call)
            notices->impending = *notice;
    } else if (notice->kind != ROLL_CALL) {
        notices->answered[sender] = true;
        notices->any_busy |= notice->kind == HERE_AND_BUSY;
    } else if (presence != SHERD_NOT_WAITING) {
        send_bare(group, presence == SHERD_WAITING_BUSY ? HERE_AND_BUSY : HERE_AND_IDLE, sender);
    }
}

void sherd_notices_poll(struct sherd_group *group, enum sherd_presence presence)
{
    struct sherd_notices *notices = &group->notices;
    int64_t activity = group->activity;
    while (group->ranks > 1 && !group->status) {
        if (notices->receives->posted == notices->handled)
            sherd_request_queue_receive(notices->receives, &notices->incoming, sizeof notices->incoming,
                                        MPI_ANY_SOURCE, SHERD_TAG_NOTICE);
        if (!sherd_request_queue_poll(notices->receives) || group->status)
            break;
        notices->handled++;
        handle(group, notices->receives->last_peer, presence);
    }
    sherd_notices_heed_failure(group, false);
    group->activity = activity; /* talk about a stall must not postpone its deadline */
}
