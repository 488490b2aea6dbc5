/* Nonblocking messages in bounded number. All point-to-point traffic goes through request queues, so that
   every message can be accounted for when the communicator is freed. */
#ifndef SHERD_MPI_REQUEST_QUEUE_H
#define SHERD_MPI_REQUEST_QUEUE_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    SHERD_TAG_NOTICE,
    SHERD_TAG_CALL,
    SHERD_TAG_COMBINE,
    SHERD_TAG_DIRECT,
    SHERD_TAG_REQUEST,
    SHERD_TAG_REPLY,
    SHERD_FIRST_FREE_TAG
};

/* A communicator, and all the request queues on it. */
struct sherd_channel {
    MPI_Comm comm;
    int rank, ranks;
    int64_t *activity; /* raised for each request that ends */
    /* Hears of each MPI error, whose text is then this thread's last error. The request counts as done. */
    void (*error_handler)(void *context, int status);
    void *context;

    bool has_failed;
    int64_t sent;       /* messages */
    int64_t unreceived; /* messages sent less messages received; 0 over all ranks when nothing is in flight */
    struct sherd_request_queue *queues;
};

enum sherd_direction { SHERD_SENDS, SHERD_RECEIVES };

/* A queue of requests in one direction, which count as done in the order they were posted. */
struct sherd_request_queue {
    struct sherd_channel *channel;
    enum sherd_direction direction;
    MPI_Request *requests;
    int capacity;
    int64_t posted, done;
    int64_t bytes; /* posted so far */
    int last_peer; /* the source of the latest receive that is done */
    /* Set where a message can be too long only if its sender has made other calls. That receive then stays
       pending until it is withdrawn, so that the call log can say how the ranks differ. */
    bool stalls_if_truncated;
    bool is_stalled;
    struct sherd_request_queue *next;
};

/* The channel owns it. */
int sherd_request_queue_create(struct sherd_channel *channel, enum sherd_direction direction, int capacity,
                               struct sherd_request_queue **queue);

/* These need room in the queue, and `bytes` below 2^31. */
void sherd_request_queue_send(struct sherd_request_queue *queue, const void *data, int64_t bytes, int peer,
                              int tag);
void sherd_request_queue_receive(struct sherd_request_queue *queue, void *data, int64_t bytes, int peer,
                                 int tag);

/* Advances `done`, and returns whether it has caught up with `posted`. */
bool sherd_request_queue_poll(struct sherd_request_queue *queue);

static inline bool sherd_request_queue_has_room(const struct sherd_request_queue *queue)
{
    return queue->posted - queue->done < queue->capacity;
}

/* Polls every queue, and returns whether all have caught up. */
bool sherd_channel_poll(struct sherd_channel *channel);

/* Asks MPI to withdraw the pending receives. They are done once polling says so. */
void sherd_channel_cancel_receives(struct sherd_channel *channel);

int64_t sherd_channel_bytes_sent(const struct sherd_channel *channel);
void sherd_channel_free_queues(struct sherd_channel *channel);

/* Turns the result of an MPI function into a status. */
int sherd_mpi_status(int code, const char *function);

#endif
