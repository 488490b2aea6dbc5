/* Requests that any rank may send to any other without warning, and that the other serves during its waits.
   Each gets a reply, so a rank knows when all of its own have been served. collective.h has the waits. */
#ifndef SHERD_MPI_SERVICE_H
#define SHERD_MPI_SERVICE_H

#include "base/status.h"
#include "mpi/request_queue.h"

enum { SHERD_REQUEST_BYTES = 8192, SHERD_PENDING_REQUESTS = 8 };

struct sherd_request {
    int64_t size;
    char bytes[SHERD_REQUEST_BYTES];
};

/* Its memory must outlive the group, in case that stops. */
struct sherd_reply {
    void *bytes;
    int64_t size;
};

struct sherd_server {
    /* It must not wait for other ranks. The reply starts empty, and has been sent before the next call. */
    int (*serve)(void *context, const struct sherd_request *request, struct sherd_reply *reply);
    void *context;
    /* If so, a request that fails stops the group. Otherwise the failure is kept until the service ends, and
       later requests are dropped. */
    bool owes_answers;
};

struct sherd_service {
    struct sherd_server server; /* all zero between services */
    int status;
    char message[SHERD_MESSAGE_SIZE];

    struct sherd_request_queue *request_sends, *reply_receives, *request_receives, *reply_sends;
    struct sherd_request outgoing[SHERD_PENDING_REQUESTS], incoming;
};

int sherd_service_init(struct sherd_service *service, struct sherd_channel *channel);

/* Serves some of the requests that have arrived. It fails only for a server that owes answers. */
int sherd_service_poll(struct sherd_service *service);

/* Whether no more than `most` of this rank's requests are pending. */
bool sherd_service_is_down_to(struct sherd_service *service, int most);

/* The next request, for the caller to fill and send. Fewer than SHERD_PENDING_REQUESTS must be pending. */
struct sherd_request *sherd_service_next(struct sherd_service *service);
void sherd_service_send(struct sherd_service *service, int peer, struct sherd_reply reply);

/* Keeps `status` and the last error, if they are the service's first failure. */
void sherd_service_note(struct sherd_service *service, int status);

#endif
