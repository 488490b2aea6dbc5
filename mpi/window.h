/* Nonblocking messages in bounded number. All point-to-point traffic goes through windows, so that the group
   can account for every message when it closes. */
#ifndef SHERD_MPI_WINDOW_H
#define SHERD_MPI_WINDOW_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

struct sherd_group;

enum sherd_direction { SHERD_SENDS, SHERD_RECEIVES };

/* A queue of requests in one direction, which count as done in the order they were posted. An MPI error stops
   the group, where the next wait finds it. */
struct sherd_window {
    struct sherd_group *group;
    enum sherd_direction direction;
    MPI_Request *requests;
    int capacity;
    int64_t posted, done;
    int64_t bytes; /* posted so far */
    int last_peer; /* the source of the latest receive that is done */
    struct sherd_window *next;
};

/* The group frees it. */
int sherd_window_create(struct sherd_group *group, enum sherd_direction direction, int capacity,
                        struct sherd_window **window);

/* These need room in the window, and `bytes` below 2^31. */
void sherd_window_send(struct sherd_window *window, const void *data, int64_t bytes, int peer, int tag);
void sherd_window_receive(struct sherd_window *window, void *data, int64_t bytes, int peer, int tag);

/* Advances `done`, and returns whether it has caught up with `posted`. */
bool sherd_window_poll(struct sherd_window *window);

/* Asks MPI to withdraw the pending receives. They are done once polling says so. */
void sherd_window_cancel(struct sherd_window *window);

static inline bool sherd_window_has_room(const struct sherd_window *window)
{
    return window->posted - window->done < window->capacity;
}

#endif
