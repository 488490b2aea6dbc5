#include "mpi/call_log.h"

#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/status.h"

enum { NAME_SIZE = 256 };

static const struct sherd_descriptor all_idle = {.sequence = -1};

static int previous_rank(const struct sherd_channel *channel)
{
    return (channel->rank + channel->ranks - 1) % channel->ranks;
}

int sherd_call_log_init(struct sherd_call_log *calls, struct sherd_channel *channel,
                        sherd_call_describer describe, void *context)
{
    *calls = (struct sherd_call_log){.channel = channel, .describe = describe, .context = context};
    SHERD_TRY(sherd_request_queue_create(channel, SHERD_SENDS, SHERD_CALL_LOG, &calls->sends));
    return sherd_request_queue_create(channel, SHERD_RECEIVES, 1, &calls->receives);
}

static void name(const struct sherd_call_log *calls, const struct sherd_descriptor *call, char *text,
                 size_t size)
{
    calls->describe(calls->context, call->operation, call->subject, text, size);
}

void sherd_call_log_describe_latest(const struct sherd_call_log *calls, char *text, size_t size)
{
    name(calls, &calls->log[(calls->published + SHERD_CALL_LOG - 1) % SHERD_CALL_LOG], text, size);
}

int sherd_call_log_laggard(const struct sherd_call_log *calls)
{
    return calls->channel->ranks > 1 && calls->compared < calls->published ? previous_rank(calls->channel)
                                                                           : -1;
}

static bool same_call(const struct sherd_descriptor *a, const struct sherd_descriptor *b)
{
    return a->operation == b->operation && a->subject == b->subject && a->arguments == b->arguments &&
           a->status == b->status;
}

static int explain_mismatch(const struct sherd_call_log *calls, const struct sherd_descriptor *a, int rank_a,
                            const struct sherd_descriptor *b, int rank_b)
{
    char name_a[NAME_SIZE], name_b[NAME_SIZE];
    name(calls, a, name_a, sizeof name_a);
    name(calls, b, name_b, sizeof name_b);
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

static int compare_next(struct sherd_call_log *calls)
{
    const struct sherd_descriptor *mine = &calls->log[calls->compared++ % SHERD_CALL_LOG];
    const struct sherd_descriptor *theirs = &calls->incoming;
    calls->taken++;
    if (same_call(mine, theirs))
        return 0;
    int rank = calls->channel->rank, other = previous_rank(calls->channel);
    return other < rank ? explain_mismatch(calls, theirs, other, mine, rank)
                        : explain_mismatch(calls, mine, rank, theirs, other);
}

bool sherd_call_log_has_incoming(struct sherd_call_log *calls)
{
    if (calls->receives->posted == calls->taken) {
        *calls->incoming.error = '\0';
        sherd_request_queue_receive(calls->receives, &calls->incoming, sizeof calls->incoming,
                                    previous_rank(calls->channel), SHERD_TAG_CALL);
    }
    return sherd_request_queue_poll(calls->receives);
}

bool sherd_call_log_take_question(struct sherd_call_log *calls)
{
    bool is_question = calls->incoming.sequence == all_idle.sequence;
    calls->taken += is_question;
    return is_question;
}

int sherd_call_log_compare(struct sherd_call_log *calls)
{
    sherd_request_queue_poll(calls->sends);
    while (sherd_call_log_laggard(calls) >= 0 && !calls->channel->has_failed &&
           sherd_call_log_has_incoming(calls))
        if (!sherd_call_log_take_question(calls))
            SHERD_TRY(compare_next(calls));
    return 0;
}

static void pass_on(struct sherd_call_log *calls, const struct sherd_descriptor *call)
{
    sherd_request_queue_send(calls->sends, call,
                             *call->error ? sizeof *call : offsetof(struct sherd_descriptor, error),
                             (calls->channel->rank + 1) % calls->channel->ranks, SHERD_TAG_CALL);
}

void sherd_call_log_ask_if_idle(struct sherd_call_log *calls)
{
    pass_on(calls, &all_idle);
}

bool sherd_call_log_has_room(const struct sherd_call_log *calls)
{
    return calls->channel->ranks == 1 || (calls->published - calls->compared < SHERD_CALL_LOG &&
                                          sherd_request_queue_has_room(calls->sends));
}

void sherd_call_log_append(struct sherd_call_log *calls, int operation, int subject, uint64_t arguments,
                           int refusal)
{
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

    if (calls->channel->ranks > 1)
        pass_on(calls, call);
}
