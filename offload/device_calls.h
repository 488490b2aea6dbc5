/* All that Sherd asks of a GPU runtime. Each call but the last three returns 0 or the runtime's own code, and
   acts on the GPU that the calling thread has selected. */
#ifndef SHERD_OFFLOAD_DEVICE_CALLS_H
#define SHERD_OFFLOAD_DEVICE_CALLS_H

#include <stdbool.h>
#include <stdint.h>

struct sherd_launch; /* kernels/launch.h */

struct sherd_device_calls {
    /* The first four cost no memory on any GPU. */
    int (*count)(int *gpus);
    int (*bus_id)(int gpu, char *text, int size);
    int (*uuid)(int gpu, void *sixteen_bytes); /* of the slice, with MIG */
    int (*selected)(int *gpu);
    int (*select)(int gpu);

    int (*free_bytes)(int64_t *bytes);
    int (*allocate)(void **data, int64_t bytes);
    int (*release)(void *data);
    int (*pin)(void *data, int64_t bytes);
    int (*unpin)(void *data);
    int (*is_on_device)(const void *data, bool *answer);

    int (*create_stream)(void **stream); /* it never waits for another of its own accord */
    int (*destroy_stream)(void *stream);
    int (*create_event)(void **event);
    int (*destroy_event)(void *event);
    int (*has_occurred)(void *event, bool *answer);
    int (*create_timed_event)(void **event);
    int (*elapsed)(void *start, void *end, double *seconds); /* NaN until both have occurred */

    /* These only queue work. */
    int (*record)(void *stream, void *event);
    int (*wait)(void *stream, void *event); /* for its latest record so far */
    int (*copy)(void *stream, void *to, const void *from, int64_t bytes);
    int (*zero)(void *stream, void *data, int64_t bytes);
    int (*launch)(void *stream, const struct sherd_launch *launch);

    const char *(*explain)(int code);
    const char *(*kernel_name)(const struct sherd_launch *launch);
    bool (*mpi_is_aware)(void); /* whether MPI says that it takes addresses on a GPU */
};

#endif
