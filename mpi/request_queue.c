#include "mpi/request_queue.h"

#include "base/alloc.h"
#include "mpi/group.h"

int sherd_request_queue_create(struct sherd_group *group, enum sherd_direction direction, int capacity,
                               struct sherd_request_queue **queue)
{
    struct sherd_request_queue *created;
    SHERD_TRY(SHERD_ALLOCATE(created, 1));
    *created = (struct sherd_request_queue){
        .group = group, .direction = direction, .capacity = capacity, .next = group->queues};
    group->queues = *queue = created;
    created->requests = calloc((size_t)capacity, sizeof(MPI_Request));
    return created->requests ? 0 : SHERD_OUT_OF_MEMORY();
}

static MPI_Request *take_request(struct sherd_request_queue *queue, int64_t bytes)
{
    MPI_Request *request = &queue->requests[queue->posted++ % queue->capacity];
    *request = MPI_REQUEST_NULL;
    queue->bytes += bytes;
    return request;
}

void sherd_request_queue_send(struct sherd_request_queue *queue, const void *data, int64_t bytes, int peer,
                              int tag)
{
    struct sherd_group *group = queue->group;
    int code = MPI_Isend(data, (int)bytes, MPI_BYTE, peer, tag, group->comm, take_request(queue, bytes));
    if (sherd_group_check_mpi(group, code, "MPI_Isend"))
        group->unreceived++;
}

void sherd_request_queue_receive(struct sherd_request_queue *queue, void *data, int64_t bytes, int peer,
                                 int tag)
{
    struct sherd_group *group = queue->group;
    int code = MPI_Irecv(data, (int)bytes, MPI_BYTE, peer, tag, group->comm, take_request(queue, bytes));
    sherd_group_check_mpi(group, code, "MPI_Irecv");
}

/* Whether the oldest pending request has ended, well or not. */
static bool test_oldest(struct sherd_request_queue *queue)
{
    MPI_Request *request = &queue->requests[queue->done % queue->capacity];
    if (*request == MPI_REQUEST_NULL)
        return true;
    int ended = 0, cancelled = 0;
    MPI_Status status;
    if (!sherd_group_check_mpi(queue->group, MPI_Test(request, &ended, &status), "MPI_Test")) {
        *request = MPI_REQUEST_NULL;
        queue->group->unreceived -= queue->direction == SHERD_RECEIVES;
        return true;
    }
    if (ended && queue->direction == SHERD_RECEIVES) {
        MPI_Test_cancelled(&status, &cancelled);
        queue->group->unreceived -= !cancelled;
        queue->last_peer = status.MPI_SOURCE;
    }
    return ended;
}

bool sherd_request_queue_poll(struct sherd_request_queue *queue)
{
    while (queue->done < queue->posted && test_oldest(queue)) {
        queue->done++;
        queue->group->activity++;
    }
    return queue->done == queue->posted;
}

void sherd_request_queue_cancel(struct sherd_request_queue *queue)
{
    for (int64_t i = queue->done; queue->direction == SHERD_RECEIVES && i < queue->posted; i++)
        if (queue->requests[i % queue->capacity] != MPI_REQUEST_NULL)
            MPI_Cancel(&queue->requests[i % queue->capacity]);
}
