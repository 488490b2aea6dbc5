#include "mpi/calls.h"

int sherd_calls_publish(struct sherd_group *group, int operation, int subject, uint64_t arguments,
                        int refusal)
{
    SHERD_WAIT_UNTIL(group, sherd_call_log_has_room(&group->calls));
    sherd_call_log_append(&group->calls, operation, subject, arguments, refusal);
    return refusal;
}

static int ask_if_all_idle(struct sherd_group *group)
{
    SHERD_WAIT_UNTIL(group, sherd_call_log_has_room(&group->calls));
    sherd_call_log_ask_if_idle(&group->calls);
    return 0;
}

int sherd_calls_follow(struct sherd_group *group, const struct sherd_descriptor **next)
{
    struct sherd_call_log *calls = &group->calls;
    *next = NULL;
    SHERD_WAIT_UNTIL(group, sherd_call_log_laggard(calls) < 0);
    if (group->ranks == 1)
        return 0;
    if (group->rank == 0)
        SHERD_TRY(ask_if_all_idle(group));
    for (;;) {
        SHERD_WAIT_UNTIL(group, sherd_call_log_has_incoming(calls));
        if (!sherd_call_log_take_question(calls)) {
            *next = &calls->incoming;
            return 0;
        }
        if (group->rank == 0)
            return 0;
        SHERD_TRY(ask_if_all_idle(group));
    }
}
