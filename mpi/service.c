#include "mpi/service.h"

#include <stddef.h>
#include <stdio.h>

/* So that a rank with many clients still gets on with its own work. */
enum { MOST_AT_ONCE = 64 };

int sherd_service_init(struct sherd_service *service, struct sherd_channel *channel)
{
    SHERD_TRY(
        sherd_request_queue_create(channel, SHERD_SENDS, SHERD_PENDING_REQUESTS, &service->request_sends));
    SHERD_TRY(sherd_request_queue_create(channel, SHERD_RECEIVES, SHERD_PENDING_REQUESTS,
                                         &service->reply_receives));
    SHERD_TRY(sherd_request_queue_create(channel, SHERD_RECEIVES, 1, &service->request_receives));
    return sherd_request_queue_create(channel, SHERD_SENDS, 1, &service->reply_sends);
}

void sherd_service_note(struct sherd_service *service, int status)
{
    if (service->status || !status)
        return;
    service->status = status;
    snprintf(service->message, sizeof service->message, "%s", sherd_last_error());
}

/* ---- Serving ---- */

static int serve(struct sherd_service *service, const struct sherd_request *request,
                 struct sherd_reply *reply)
{
    const struct sherd_server *server = &service->server;
    if (server->owes_answers)
        return server->serve(server->context, request, reply);
    if (!service->status)
        sherd_service_note(service, server->serve(server->context, request, reply));
    return 0;
}

/* The receive stays pending from one service to the next, until the group withdraws it. */
static void expect_request(struct sherd_service *service)
{
    sherd_request_queue_receive(service->request_receives, &service->incoming, sizeof service->incoming,
                                MPI_ANY_SOURCE, SHERD_TAG_REQUEST);
}

int sherd_service_poll(struct sherd_service *service)
{
    struct sherd_request_queue *receives = service->request_receives;
    if (!service->server.serve || receives->channel->ranks == 1)
        return 0;
    if (receives->posted == 0)
        expect_request(service);
    for (int served = 0; served < MOST_AT_ONCE; served++) {
        if (!sherd_request_queue_poll(service->reply_sends) || !sherd_request_queue_poll(receives) ||
            receives->channel->has_failed)
            break;
        struct sherd_reply reply = {0};
        SHERD_TRY(serve(service, &service->incoming, &reply));
        sherd_request_queue_send(service->reply_sends, reply.bytes, reply.size, receives->last_peer,
                                 SHERD_TAG_REPLY);
        expect_request(service);
    }
    return 0;
}

/* ---- Asking ---- */

static bool is_down_to(struct sherd_request_queue *queue, int most)
{
    sherd_request_queue_poll(queue);
    return queue->posted - queue->done <= most;
}

bool sherd_service_is_down_to(struct sherd_service *service, int most)
{
    return is_down_to(service->request_sends, most) && is_down_to(service->reply_receives, most);
}

struct sherd_request *sherd_service_next(struct sherd_service *service)
{
    return &service->outgoing[service->request_sends->posted % SHERD_PENDING_REQUESTS];
}

void sherd_service_send(struct sherd_service *service, int peer, struct sherd_reply reply)
{
    const struct sherd_request *request = sherd_service_next(service);
    sherd_request_queue_receive(service->reply_receives, reply.bytes, reply.size, peer, SHERD_TAG_REPLY);
    sherd_request_queue_send(service->request_sends, request,
                             (int64_t)offsetof(struct sherd_request, bytes) + request->size, peer,
                             SHERD_TAG_REQUEST);
}
