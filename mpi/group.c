/* A group's life: creation, failure and closing. */
#include "mpi/group.h"

#include <limits.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/clock.h"

enum { DEFAULT_TIMEOUT = 1800, GUARANTEED_TAGS = 32767 };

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

int sherd_group_announce(struct sherd_group *group, int status, int64_t call)
{
    if (!group->status) {
        sherd_group_stop(group, status);
        sherd_notices_send_failure(group, call);
    }
    return sherd_group_status(group);
}

int sherd_group_fail(struct sherd_group *group, int status)
{
    if (group->ranks > 1)
        sherd_format_error("rank %d: %s", group->rank, sherd_last_error());
    return sherd_group_announce(group, status, group->calls.published);
}

static int mpi_status(int code, const char *function)
{
    if (code == MPI_SUCCESS)
        return 0;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    return SHERD_FAIL(SHERD_ERR_MPI, "%s failed: %s", function, text);
}

bool sherd_group_check_mpi(struct sherd_group *group, int code, const char *function)
{
    if (code != MPI_SUCCESS)
        sherd_group_fail(group, mpi_status(code, function));
    return code == MPI_SUCCESS;
}

int64_t sherd_group_bytes_sent(const struct sherd_group *group)
{
    int64_t bytes = 0;
    for (const struct sherd_request_queue *queue = group->queues; queue; queue = queue->next)
        bytes += queue->direction == SHERD_SENDS ? queue->bytes : 0;
    return bytes;
}

static void destroy(struct sherd_group *group)
{
    if (!group)
        return;
    while (group->queues) {
        struct sherd_request_queue *queue = group->queues;
        group->queues = queue->next;
        free(queue->requests);
        free(queue);
    }
    free(group->notices.answered);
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
    SHERD_TRY(mpi_status(MPI_Comm_test_inter(comm, &inter), "MPI_Comm_test_inter"));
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
    SHERD_TRY(mpi_status(MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node),
                         "MPI_Comm_split_type"));
    MPI_Comm_rank(node, &found->node_rank);
    MPI_Comm_size(node, &found->node_ranks);
    int code = MPI_Allreduce(&found->rank, &found->node, 1, MPI_INT, MPI_MIN, node);
    MPI_Comm_free(&node);
    found->largest_tag = largest_tag();
    return mpi_status(code, "MPI_Allreduce");
}

static int build(MPI_Comm comm, struct membership membership, const struct sherd_group_owner *owner,
                 struct sherd_group **built)
{
    SHERD_TRY(SHERD_ALLOCATE(*built, 1));
    struct sherd_group *group = *built;
    group->comm = comm;
    group->rank = membership.rank;
    group->ranks = membership.ranks;
    group->node = membership.node;
    group->node_rank = membership.node_rank;
    group->node_ranks = membership.node_ranks;
    group->largest_tag = membership.largest_tag;
    group->timeout = DEFAULT_TIMEOUT;
    group->owner = *owner;
    SHERD_TRY(sherd_request_queue_create(group, SHERD_SENDS, 1, &group->sends));
    SHERD_TRY(sherd_request_queue_create(group, SHERD_RECEIVES, 1, &group->receives));
    SHERD_TRY(sherd_calls_init(group));
    return sherd_notices_init(group);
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
    SHERD_TRY(mpi_status(MPI_Allreduce(&mine, &first, 1, MPI_INT, MPI_MIN, comm), "MPI_Allreduce"));
    if (first == INT_MAX || membership.ranks == 1)
        return status;
    struct sherd_notice failure = {.status = status};
    snprintf(failure.message, sizeof failure.message, "%s", sherd_last_error());
    SHERD_TRY(mpi_status(MPI_Bcast(&failure, sizeof failure, MPI_BYTE, first, comm), "MPI_Bcast"));
    return SHERD_FAIL(failure.status, "rank %d: %s", first, failure.message);
}

int sherd_group_create(MPI_Comm comm, int prepared, const struct sherd_group_owner *owner,
                       struct sherd_group **group)
{
    *group = NULL;
    SHERD_TRY(check_communicator(comm));
    MPI_Comm own;
    SHERD_TRY(mpi_status(MPI_Comm_dup(comm, &own), "MPI_Comm_dup"));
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

static bool all_queues_quiet(struct sherd_group *group)
{
    bool quiet = true;
    for (struct sherd_request_queue *queue = group->queues; queue; queue = queue->next)
        quiet &= sherd_request_queue_poll(queue);
    return quiet;
}

/* A message that nobody wants any more, on its way into a scratch buffer. */
struct discard {
    MPI_Request request;
    void *buffer;
};

static void discard_messages(struct sherd_group *group, struct discard *discard)
{
    for (;;) {
        int flag = 0, bytes;
        MPI_Status status;
        if (discard->buffer) {
            if (MPI_Test(&discard->request, &flag, MPI_STATUS_IGNORE) == MPI_SUCCESS && !flag)
                return;
            free(discard->buffer);
            discard->buffer = NULL;
            group->unreceived--;
        }
        if (MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, group->comm, &flag, &status) != MPI_SUCCESS || !flag)
            return;
        MPI_Get_count(&status, MPI_BYTE, &bytes);
        discard->buffer = malloc((size_t)bytes + 1);
        if (!discard->buffer)
            return;
        discard->request = MPI_REQUEST_NULL;
        MPI_Irecv(discard->buffer, bytes, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, group->comm,
                  &discard->request);
    }
}

/* No rank sends once it is here. So when the ranks' counts of unreceived messages add up to 0, none is left
   to turn up on a communicator that the host program creates later. */
static bool drain(struct sherd_group *group, struct discard *discard)
{
    double started = sherd_now();
    double patience = group->status == SHERD_ERR_TIMEOUT ? sherd_group_grace(group) : group->timeout;
    MPI_Request count = MPI_REQUEST_NULL;
    for (bool settled = false;;) {
        bool quiet = all_queues_quiet(group);
        discard_messages(group, discard);
        if (settled && quiet)
            return true;
        if (!settled && count == MPI_REQUEST_NULL) {
            group->drain_local = group->unreceived;
            if (MPI_Iallreduce(&group->drain_local, &group->drain_total, 1, MPI_INT64_T, MPI_SUM, group->comm,
                               &count) != MPI_SUCCESS)
                return false;
        }
        int counted = 0;
        if (!settled && MPI_Test(&count, &counted, MPI_STATUS_IGNORE) != MPI_SUCCESS)
            return false;
        settled |= counted && group->drain_total == 0;
        double waited = sherd_now() - started;
        if (waited > patience + sherd_group_grace(group) && !(settled && quiet))
            return false;
        sherd_back_off(waited);
    }
}

bool sherd_group_close(struct sherd_group *group)
{
    if (group->comm == MPI_COMM_NULL) {
        destroy(group);
        return true;
    }
    if (!group->status)
        group->status = SHERD_ERR_STATE; /* so that nothing more is announced */
    for (struct sherd_request_queue *queue = group->queues; queue; queue = queue->next)
        sherd_request_queue_cancel(queue);

    struct discard discard = {MPI_REQUEST_NULL, NULL};
    if (!drain(group, &discard))
        return all_queues_quiet(group); // NOLINT(clang-analyzer-unix.Malloc): abandoned to MPI
    MPI_Comm_free(&group->comm);
    free(discard.buffer);
    destroy(group);
    return true;
}
