#include "mpi/window.h"

#include "base/alloc.h"
#include "mpi/group.h"

int sherd_window_create(struct sherd_group *group, enum sherd_direction direction, int capacity,
                        struct sherd_window **window)
{
    struct sherd_window *created;
    SHERD_TRY(SHERD_ALLOCATE(created, 1));
    *created = (struct sherd_window){
        .group = group, .direction = direction, .capacity = capacity, .next = group->windows};
    group->windows = *window = created;
    created->requests = calloc((size_t)capacity, sizeof(MPI_Request));
    return created->requests ? 0 : SHERD_OUT_OF_MEMORY();
}

static MPI_Request *take_request(struct sherd_window *window, int64_t bytes)
{
    MPI_Request *request = &window->requests[window->posted++ % window->capacity];
    *request = MPI_REQUEST_NULL;
    window->bytes += bytes;
    return request;
}

void sherd_window_send(struct sherd_window *window, const void *data, int64_t bytes, int peer, int tag)
{
    struct sherd_group *group = window->group;
    int code = MPI_Isend(data, (int)bytes, MPI_BYTE, peer, tag, group->comm, take_request(window, bytes));
    if (sherd_group_check_mpi(group, code, "MPI_Isend"))
        group->unreceived++;
}

void sherd_window_receive(struct sherd_window *window, void *data, int64_t bytes, int peer, int tag)
{
    struct sherd_group *group = window->group;
    int code = MPI_Irecv(data, (int)bytes, MPI_BYTE, peer, tag, group->comm, take_request(window, bytes));
    sherd_group_check_mpi(group, code, "MPI_Irecv");
}

/* Whether the oldest pending request has ended, well or not. */
static bool test_oldest(struct sherd_window *window)
{
    MPI_Request *request = &window->requests[window->done % window->capacity];
    if (*request == MPI_REQUEST_NULL)
        return true;
    int ended = 0, cancelled = 0;
    MPI_Status status;
    if (!sherd_group_check_mpi(window->group, MPI_Test(request, &ended, &status), "MPI_Test")) {
        *request = MPI_REQUEST_NULL;
        window->group->unreceived -= window->direction == SHERD_RECEIVES;
        return true;
    }
    if (ended && window->direction == SHERD_RECEIVES) {
        MPI_Test_cancelled(&status, &cancelled);
        window->group->unreceived -= !cancelled;
        window->last_peer = status.MPI_SOURCE;
    }
    return ended;
}

bool sherd_window_poll(struct sherd_window *window)
{
    while (window->done < window->posted && test_oldest(window)) {
        window->done++;
        window->group->activity++;
    }
    return window->done == window->posted;
}

void sherd_window_cancel(struct sherd_window *window)
{
    for (int64_t i = window->done; window->direction == SHERD_RECEIVES && i < window->posted; i++)
        if (window->requests[i % window->capacity] != MPI_REQUEST_NULL)
            MPI_Cancel(&window->requests[i % window->capacity]);
}
