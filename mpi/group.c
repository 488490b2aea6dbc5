#include "mpi/group.h"

#include <limits.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"

enum { DEFAULT_TIMEOUT = 1800, GUARANTEED_TAGS = 32767 };

/* A wait this idle, after a rank has failed, is taken to be for that rank. */
#define STUCK_SECONDS 0.25

int sherd_group_status(const struct sherd_group *group)
{
    return group->status ? SHERD_FAIL(group->status, "%s", group->message) : 0;
}

int sherd_group_stop(struct sherd_group *group, int status)
{
    if (!group->status) {
        snprintf(group->message, sizeof group->message, "%s", sherd_last_error());
        group->status = status;
    }
    return sherd_group_status(group);
}

/* For a failure that is not this rank's own. `call` is the number, from 1, of the call that failed. */
static int announce(struct sherd_group *group, int status, int64_t call)
{
    if (!group->status) {
        sherd_group_stop(group, status);
        sherd_notices_send_failure(&group->notices, status, group->message, call);
    }
    return sherd_group_status(group);
}

int sherd_group_fail(struct sherd_group *group, int status)
{
    if (group->ranks > 1)
        sherd_format_error("rank %d: %s", group->rank, sherd_last_error());
    return announce(group, status, group->calls.published);
}

static void handle_mpi_error(void *group, int status)
{
    sherd_group_fail(group, status);
}

static void heed_failure(struct sherd_group *group, bool stuck)
{
    int status = sherd_notices_due_failure(&group->notices, group->calls.published, stuck);
    if (status)
        sherd_group_stop(group, status);
}

static int poll_as(struct sherd_group *group, enum sherd_presence presence)
{
    SHERD_TRY(sherd_group_status(group));
    int64_t activity = group->activity;
    sherd_notices_poll(&group->notices, presence);
    group->activity = activity; /* talk about a stall must not postpone its deadline */
    heed_failure(group, false);
    SHERD_TRY(sherd_group_status(group));

    int status = sherd_call_log_compare(&group->calls);
    if (status)
        return announce(group, status, group->calls.compared);
    SHERD_TRY(sherd_group_status(group));

    status = sherd_service_poll(&group->service);
    if (!status)
        status = group->owner.progress(group->owner.context);
    return status ? sherd_group_fail(group, status) : sherd_group_status(group);
}

int sherd_group_poll(struct sherd_group *group)
{
    return poll_as(group, SHERD_NOT_WAITING);
}

int sherd_group_wait(struct sherd_group *group, struct sherd_wait *wait)
{
    double now = sherd_now();
    bool stalled = wait->idle_since > 0 && now - wait->idle_since > group->timeout / 2;
    SHERD_TRY(poll_as(group, stalled ? SHERD_WAITING_IDLE : SHERD_WAITING_BUSY));
    if (wait->idle_since == 0 || wait->activity != group->activity) {
        *wait = (struct sherd_wait){.idle_since = sherd_now(), .activity = group->activity};
        return 0;
    }
    int64_t activity = group->activity;
    sherd_back_off(now - wait->idle_since);
    group->wait_seconds += sherd_now() - now;
    heed_failure(group, now - wait->idle_since > STUCK_SECONDS);
    SHERD_TRY(sherd_group_status(group));
    int status =
        sherd_wait_watch(wait, now, group->timeout, &group->calls, &group->notices, &group->owner.logger);
    group->activity = activity; /* a roll call is none */
    return status ? announce(group, status, group->calls.published) : sherd_group_status(group);
}

int64_t sherd_group_bytes_sent(const struct sherd_group *group)
{
    return sherd_channel_bytes_sent(&group->channel);
}

static void destroy(struct sherd_group *group)
{
    if (!group)
        return;
    sherd_channel_free_queues(&group->channel);
    sherd_notices_destroy(&group->notices);
    free(group);
}

static int check_communicator(MPI_Comm comm)
{
    int initialized, finalized, inter;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    if (!initialized || finalized)
        return SHERD_FAIL(SHERD_ERR_STATE, "MPI is not running: call MPI_Init_thread first");
    if (comm == MPI_COMM_NULL)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "the communicator is MPI_COMM_NULL");
    SHERD_TRY(sherd_mpi_status(MPI_Comm_test_inter(comm, &inter), "MPI_Comm_test_inter"));
    return inter ? SHERD_FAIL(SHERD_ERR_ARGUMENT, "the communicator is an intercommunicator") : 0;
}

static int largest_tag(void)
{
    int *bound, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &bound, &found); /* only that communicator has it */
    return found ? *bound : GUARANTEED_TAGS;
}

struct membership {
    int rank, ranks, node, node_rank, node_ranks, largest_tag;
};

static int find_membership(MPI_Comm comm, struct membership *found)
{
    MPI_Comm node;
    MPI_Comm_rank(comm, &found->rank);
    MPI_Comm_size(comm, &found->ranks);
    SHERD_TRY(sherd_mpi_status(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node),
                               "MPI_Comm_split_type"));
    MPI_Comm_rank(node, &found->node_rank);
    MPI_Comm_size(node, &found->node_ranks);
    int code = MPI_Allreduce(&found->rank, &found->node, 1, MPI_INT, MPI_MIN, node);
    MPI_Comm_free(&node);
    found->largest_tag = largest_tag();
    return sherd_mpi_status(code, "MPI_Allreduce");
}

static int build(MPI_Comm comm, struct membership membership, const struct sherd_group_owner *owner,
                 struct sherd_group **built)
{
    SHERD_TRY(SHERD_ALLOCATE(*built, 1));
    struct sherd_group *group = *built;
    group->rank = membership.rank;
    group->ranks = membership.ranks;
    group->node = membership.node;
    group->node_rank = membership.node_rank;
    group->node_ranks = membership.node_ranks;
    group->largest_tag = membership.largest_tag;
    group->timeout = DEFAULT_TIMEOUT;
    group->owner = *owner;
    struct sherd_channel *channel = &group->channel;
    *channel = (struct sherd_channel){.comm = comm,
                                      .rank = group->rank,
                                      .ranks = group->ranks,
                                      .activity = &group->activity,
                                      .error_handler = handle_mpi_error,
                                      .context = group};
    SHERD_TRY(sherd_request_queue_create(channel, SHERD_SENDS, 1, &group->sends));
    SHERD_TRY(sherd_request_queue_create(channel, SHERD_RECEIVES, 1, &group->receives));
    SHERD_TRY(sherd_service_init(&group->service, channel));
    SHERD_TRY(sherd_call_log_init(&group->calls, channel, owner->describe, owner->context));
    return sherd_notices_init(&group->notices, channel);
}

int sherd_group_create_alone(const struct sherd_group_owner *owner, struct sherd_group **group)
{
    int status =
        build(MPI_COMM_NULL, (struct membership){.ranks = 1, .node_ranks = 1, .largest_tag = INT_MAX}, owner,
              group);
    if (status) {
        destroy(*group);
        *group = NULL;
    }
    return status;
}

/* Gives every rank the status and message of the lowest one that has failed, with no need of a group. */
static int agree_on_set_up(MPI_Comm comm, struct membership membership, int status)
{
    int mine = status ? membership.rank : INT_MAX, first;
    SHERD_TRY(sherd_mpi_status(MPI_Allreduce(&mine, &first, 1, MPI_INT, MPI_MIN, comm), "MPI_Allreduce"));
    if (first == INT_MAX || membership.ranks == 1)
        return status;
    struct sherd_notice failure = {.status = status};
    snprintf(failure.message, sizeof failure.message, "%s", sherd_last_error());
    SHERD_TRY(sherd_mpi_status(MPI_Bcast(&failure, sizeof failure, MPI_BYTE, first, comm), "MPI_Bcast"));
    return SHERD_FAIL(failure.status, "rank %d: %s", first, failure.message);
}

int sherd_group_create(MPI_Comm comm, int prepared, const struct sherd_group_owner *owner,
                       struct sherd_group **group)
{
    *group = NULL;
    SHERD_TRY(check_communicator(comm));
    MPI_Comm own;
    SHERD_TRY(sherd_mpi_status(MPI_Comm_dup(comm, &own), "MPI_Comm_dup"));
    MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);

    struct sherd_group *built = NULL;
    struct membership membership;
    int status = find_membership(own, &membership);
    if (!status)
        status = build(own, membership, owner, &built);
    status = agree_on_set_up(own, membership, status ? status : prepared);
    if (!status) {
        *group = built;
        return 0;
    }
    destroy(built);
    MPI_Comm_free(&own);
    return status;
}

bool sherd_group_close(struct sherd_group *group)
{
    struct sherd_channel *channel = &group->channel;
    if (channel->comm != MPI_COMM_NULL) {
        double grace = sherd_grace_seconds(group->timeout);
        double patience = group->status == SHERD_ERR_TIMEOUT ? grace : group->timeout;
        if (!group->status)
            group->status = SHERD_ERR_STATE; /* so that nothing more is announced */
        if (!sherd_drain(&group->drain, channel, patience + grace))
            return sherd_channel_poll(channel);
        MPI_Comm_free(&channel->comm);
    }
    destroy(group);
    return true;
}
