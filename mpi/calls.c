#include "mpi/calls.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "mpi/group.h"

enum { NAME_SIZE = 256 };

/* Rank 0 sends this round the ring while it is idle. Idle ranks pass it on and busy ones drop it. */
static const struct sherd_descriptor all_idle = {.sequence = -1};

static int previous_rank(const struct sherd_group *group)
{
    return (group->rank + group->ranks - 1) % group->ranks;
}

int sherd_calls_init(struct sherd_group *group)
{
    SHERD_TRY(sherd_request_queue_create(group, SHERD_SENDS, SHERD_CALL_LOG, &group->calls.sends));
    return sherd_request_queue_create(group, SHERD_RECEIVES, 1, &group->calls.receives);
}

static void describe(const struct sherd_group *group, const struct sherd_descriptor *call, char *text,
                     size_t size)
{
    group->owner.describe(group->owner.context, call->operation, call->subject, text, size);
}

void sherd_calls_describe_latest(const struct sherd_group *group, char *text, size_t size)
{
    const struct sherd_calls *calls = &group->calls;
    describe(group, &calls->log[(calls->published + SHERD_CALL_LOG - 1) % SHERD_CALL_LOG], text, size);
}

int sherd_calls_laggard(const struct sherd_group *group)
{
    return group->ranks > 1 && group->calls.compared < group->calls.published ? previous_rank(group) : -1;
}

static bool same_call(const struct sherd_descriptor *a, const struct sherd_descriptor *b)
{
    return a->operation == b->operation && a->subject == b->subject && a->arguments == b->arguments &&
           a->status == b->status;
}

static int explain_mismatch(const struct sherd_group *group, const struct sherd_descriptor *a, int rank_a,
                            const struct sherd_descriptor *b, int rank_b)
{
    char name_a[NAME_SIZE], name_b[NAME_SIZE];
    describe(group, a, name_a, sizeof name_a);
    describe(group, b, name_b, sizeof name_b);
    if (a->status)
        return SHERD_FAIL(a->status, "rank %d: %s", rank_a, a->error);
    if (b->status)
        return SHERD_FAIL(b->status, "rank %d: %s", rank_b, b->error);
    if (a->operation == b->operation && a->subject == b->subject)
        return SHERD_FAIL(SHERD_ERR_MISMATCH, "ranks %d and %d called %s with different arguments", rank_a,
                          rank_b, name_a);
    char advice[sizeof a->error + NAME_SIZE] = "a rank that has run out of data can call sherd_join";
    if (strcmp(a->error, b->error) != 0)
        snprintf(advice, sizeof advice, "just before, on rank %d: %s", *a->error ? rank_a : rank_b,
                 *a->error ? a->error : b->error);
    return SHERD_FAIL(SHERD_ERR_MISMATCH,
                      "rank %d called %s where rank %d called %s (collective call %lld); %s", rank_a, name_a,
                      rank_b, name_b, (long long)a->sequence + 1, advice);
}

static void compare(struct sherd_group *group, const struct sherd_descriptor *mine,
                    const struct sherd_descriptor *theirs)
{
    if (same_call(mine, theirs))
        return;
    int other = previous_rank(group);
    int status = other < group->rank ? explain_mismatch(group, theirs, other, mine, group->rank)
                                     : explain_mismatch(group, mine, group->rank, theirs, other);
    sherd_group_announce(group, status, mine->sequence + 1);
}

/* Whether `incoming` holds the next message of the rank before. */
static bool has_arrived(struct sherd_group *group)
{
    struct sherd_calls *calls = &group->calls;
    if (calls->receives->posted == calls->taken) {
        *calls->incoming.error = '\0';
        sherd_request_queue_receive(calls->receives, &calls->incoming, sizeof calls->incoming,
                                    previous_rank(group), SHERD_TAG_CALL);
    }
    return sherd_request_queue_poll(calls->receives);
}

void sherd_calls_poll(struct sherd_group *group)
{
    struct sherd_calls *calls = &group->calls;
    sherd_request_queue_poll(calls->sends);
    for (; sherd_calls_laggard(group) >= 0 && !group->status && has_arrived(group); calls->taken++)
        if (calls->incoming.sequence != all_idle.sequence)
            compare(group, &calls->log[calls->compared++ % SHERD_CALL_LOG], &calls->incoming);
}

static void pass_on(struct sherd_group *group, const struct sherd_descriptor *call)
{
    sherd_request_queue_send(group->calls.sends, call,
                             *call->error ? sizeof *call : offsetof(struct sherd_descriptor, error),
                             (group->rank + 1) % group->ranks, SHERD_TAG_CALL);
}

static int ask_if_all_idle(struct sherd_group *group)
{
    SHERD_WAIT_UNTIL(group, sherd_request_queue_has_room(group->calls.sends));
    pass_on(group, &all_idle);
    return 0;
}

int sherd_calls_follow(struct sherd_group *group, const struct sherd_descriptor **next)
{
    struct sherd_calls *calls = &group->calls;
    *next = NULL;
    SHERD_WAIT_UNTIL(group, sherd_calls_laggard(group) < 0);
    if (group->ranks == 1)
        return 0;
    if (group->rank == 0)
        SHERD_TRY(ask_if_all_idle(group));
    for (;;) {
        SHERD_WAIT_UNTIL(group, has_arrived(group));
        if (calls->incoming.sequence != all_idle.sequence) {
            *next = &calls->incoming;
            return 0;
        }
        calls->taken++;
        if (group->rank == 0)
            return 0;
        SHERD_TRY(ask_if_all_idle(group));
    }
}

static bool log_has_room(const struct sherd_group *group)
{
    const struct sherd_calls *calls = &group->calls;
    return group->ranks == 1 || (calls->published - calls->compared < SHERD_CALL_LOG &&
                                 sherd_request_queue_has_room(calls->sends));
}

int sherd_calls_publish(struct sherd_group *group, int operation, int subject, uint64_t arguments,
                        int refusal)
{
    struct sherd_calls *calls = &group->calls;
    SHERD_WAIT_UNTIL(group, log_has_room(group));

    struct sherd_descriptor *call = &calls->log[calls->published % SHERD_CALL_LOG];
    call->sequence = calls->published++;
    call->operation = operation;
    call->subject = subject;
    call->arguments = arguments;
    call->status = refusal;
    *call->error = '\0';
    if (refusal || sherd_error_count() != calls->known_errors)
        snprintf(call->error, sizeof call->error, "%s", sherd_last_error());
    uint64_t hash = sherd_hash_int(sherd_hash_int(calls->history, operation), subject);
    calls->history = sherd_hash_int(sherd_hash_int(hash, (int64_t)arguments), refusal);

    if (group->ranks > 1)
        pass_on(group, call);
    return refusal;
}
