/* Nonblocking messages in bounded number. All point-to-point traffic goes through request queues, so that the
   group can account for every message when it closes. */
#ifndef SHERD_MPI_REQUEST_QUEUE_H
#define SHERD_MPI_REQUEST_QUEUE_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

struct sherd_group;

enum sherd_direction { SHERD_SENDS, SHERD_RECEIVES };

/* A queue of requests in one direction, which count as done in the order they were posted. An MPI error stops
   the group, where the next wait finds it. */
struct sherd_request_queue {
    struct sherd_group *group;
    enum sherd_direction direction;
    MPI_Request *requests;
    int capacity;
    int64_t posted, done;
    int64_t bytes; /* posted so far */
    int last_peer; /* the source of the latest receive that is done */
    struct sherd_request_queue *next;
};

/* The group frees it. */
int sherd_request_queue_create(struct sherd_group *group, enum sherd_direction direction, int capacity,
                               struct sherd_request_queue **queue);

/* These need room in the queue, and `bytes` below 2^31. */
void sherd_request_queue_send(struct sherd_request_queue *queue, const void *data, int64_t bytes, int peer,
                              int tag);
void sherd_request_queue_receive(struct sherd_request_queue *queue, void *data, int64_t bytes, int peer,
                                 int tag);

/* Advances `done`, and returns whether it has caught up with `posted`. */
bool sherd_request_queue_poll(struct sherd_request_queue *queue);

/* Asks MPI to withdraw the pending receives. They are done once polling says so. */
void sherd_request_queue_cancel(struct sherd_request_queue *queue);

static inline bool sherd_request_queue_has_room(const struct sherd_request_queue *queue)
{
    return queue->posted - queue->done < queue->capacity;
}

#endif
