#include "mpi/notices.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

enum kind { FAILURE, ROLL_CALL, HERE_AND_BUSY, HERE_AND_IDLE };

enum { MOST_RANKS_NAMED = 8 };

int sherd_notices_init(struct sherd_notices *notices, struct sherd_channel *channel)
{
    *notices = (struct sherd_notices){.channel = channel};
    SHERD_TRY(SHERD_ALLOCATE(notices->answered, channel->ranks));
    SHERD_TRY(sherd_request_queue_create(channel, SHERD_RECEIVES, 1, &notices->receives));
    SHERD_TRY(sherd_request_queue_create(channel, SHERD_SENDS, channel->ranks, &notices->failures));
    return sherd_request_queue_create(channel, SHERD_SENDS, 2 * channel->ranks, &notices->roll_calls);
}

void sherd_notices_destroy(struct sherd_notices *notices)
{
    free(notices->answered);
}

void sherd_notices_send_failure(struct sherd_notices *notices, int status, const char *message, int64_t call)
{
    struct sherd_notice *failure = &notices->failure;
    failure->kind = FAILURE;
    failure->status = status;
    failure->call = call;
    snprintf(failure->message, sizeof failure->message, "%s", message);
    for (int peer = 0; peer < notices->channel->ranks; peer++)
        if (peer != notices->channel->rank)
            sherd_request_queue_send(notices->failures, failure, sizeof *failure, peer, SHERD_TAG_NOTICE);
}

int sherd_notices_due_failure(const struct sherd_notices *notices, int64_t calls, bool stuck)
{
    const struct sherd_notice *failure = &notices->impending;
    bool is_due = failure->status && (stuck || calls >= failure->call);
    return is_due ? SHERD_FAIL(failure->status, "%s", failure->message) : 0;
}

static void send_bare(struct sherd_notices *notices, enum kind kind, int peer)
{
    static const int32_t kinds[] = {FAILURE, ROLL_CALL, HERE_AND_BUSY, HERE_AND_IDLE};
    struct sherd_request_queue *queue = notices->roll_calls;
    sherd_request_queue_poll(queue);
    if (sherd_request_queue_has_room(queue))
        sherd_request_queue_send(queue, &kinds[kind], sizeof *kinds, peer, SHERD_TAG_NOTICE);
}

void sherd_notices_call_roll(struct sherd_notices *notices)
{
    notices->any_busy = false;
    for (int peer = 0; peer < notices->channel->ranks; peer++) {
        notices->answered[peer] = peer == notices->channel->rank;
        if (peer != notices->channel->rank)
            send_bare(notices, ROLL_CALL, peer);
    }
}

int sherd_notices_absentees(const struct sherd_notices *notices, char *text, size_t size)
{
    int count = 0;
    size_t used = 0;
    for (int peer = 0; peer < notices->channel->ranks; peer++)
        if (!notices->answered[peer] && count++ < MOST_RANKS_NAMED && used < size)
            used += (size_t)snprintf(text + used, size - used, "%s%d", used ? ", " : "", peer);
    if (count > MOST_RANKS_NAMED && used < size)
        snprintf(text + used, size - used, " and %d more", count - MOST_RANKS_NAMED);
    return count;
}

static void handle(struct sherd_notices *notices, int sender, enum sherd_presence presence)
{
    const struct sherd_notice *notice = &notices->incoming;
    if (notice->kind == FAILURE) {
        if (!notices->impending.status || notice->call < notices->impending.call)
            notices->impending = *notice;
    } else if (notice->kind != ROLL_CALL) {
        notices->answered[sender] = true;
        notices->any_busy |= notice->kind == HERE_AND_BUSY;
    } else if (presence != SHERD_NOT_WAITING) {
        send_bare(notices, presence == SHERD_WAITING_BUSY ? HERE_AND_BUSY : HERE_AND_IDLE, sender);
    }
}

void sherd_notices_poll(struct sherd_notices *notices, enum sherd_presence presence)
{
    while (notices->channel->ranks > 1 && !notices->channel->has_failed) {
        if (notices->receives->posted == notices->handled)
            sherd_request_queue_receive(notices->receives, &notices->incoming, sizeof notices->incoming,
                                        MPI_ANY_SOURCE, SHERD_TAG_NOTICE);
        if (!sherd_request_queue_poll(notices->receives) || notices->channel->has_failed)
            break;
        notices->handled++;
        handle(notices, notices->receives->last_peer, presence);
    }
}
