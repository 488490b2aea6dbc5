/* One GPU as a few queues of work, and events that order them. Any thread may use it.

   A failure is kept for sherd_device_status; after one, no more work is queued, and an event that the GPU
   cannot answer for counts as reached. Without a GPU the device is NULL, and the calls on events and fences
   do nothing. */
#ifndef SHERD_OFFLOAD_DEVICE_H
#define SHERD_OFFLOAD_DEVICE_H

#include "offload/gpu_timer.h"

struct sherd_device;

enum sherd_queue {
    SHERD_QUEUE_CALLER,    /* the caller's own stream */
    SHERD_QUEUE_COMPUTE,   /* kernels on tiles */
    SHERD_QUEUE_TO_DEVICE, /* copies of tiles */
    SHERD_QUEUE_TO_HOST,
    SHERD_QUEUE_UPDATE_TO_DEVICE, /* those for the GPU's update, which are queued far ahead */
    SHERD_QUEUE_UPDATE_TO_HOST,
    SHERD_QUEUE_GATHER,  /* copies that are made ahead of their use */
    SHERD_QUEUE_STAGING, /* copies that messages wait for */
    SHERD_QUEUES
};

/* A point in a queue, reached when all the work before it is done. All zeros is reached from the start. */
struct sherd_event {
    enum sherd_queue queue;
    int64_t serial;
};

/* A point in every queue. */
struct sherd_fence {
    struct sherd_event events[SHERD_QUEUES];
};

/* Selects `gpu` on this thread. Free the device even if this fails. */
int sherd_device_open(const struct sherd_device_calls *calls, int gpu, struct sherd_device **device);
void sherd_device_free(struct sherd_device *device);

/* 0, or SHERD_ERR_DEVICE and the first failure's message. */
int sherd_device_status(const struct sherd_device *device);

/* Makes `stream` the caller's queue, behind the latest event in the one before. */
void sherd_device_adopt(struct sherd_device *device, void *stream);

/* ---- Order ---- */

struct sherd_event sherd_device_record(struct sherd_device *device, enum sherd_queue queue);
struct sherd_event sherd_device_latest_event(struct sherd_device *device, enum sherd_queue queue);

/* Makes later work in `queue` wait for `event`. The host does not wait. */
void sherd_device_follow(struct sherd_device *device, enum sherd_queue queue, struct sherd_event event);

/* Makes later work in `queue` wait for the weights that are on their way to the device. A copy engine stays
   with one stream for as long as that has a copy ready, so a queue that is never empty would starve them. */
void sherd_device_give_way(struct sherd_device *device, enum sherd_queue queue);

bool sherd_device_reached(struct sherd_device *device, struct sherd_event event);

/* Covers all the work queued so far; the caller's, up to its latest event. */
struct sherd_fence sherd_device_fence(struct sherd_device *device);
bool sherd_device_passed(struct sherd_device *device, const struct sherd_fence *fence);

/* These block, for where nothing else could go on meanwhile. */
void sherd_device_await(struct sherd_device *device, struct sherd_event event);
void sherd_device_drain(struct sherd_device *device);

/* ---- Work ---- */

/* Either address may be in host memory. Without a device, the copy is made at once. */
void sherd_device_copy(struct sherd_device *device, enum sherd_queue queue, void *to, const void *from,
                       int64_t bytes);
void sherd_device_zero(struct sherd_device *device, enum sherd_queue queue, void *data, int64_t bytes);
void sherd_device_launch(struct sherd_device *device, enum sherd_queue queue,
                         const struct sherd_launch *launch);

/* ---- Memory. A refusal is no failure of the device; giving memory back drains it first. ---- */

int sherd_device_allocate(struct sherd_device *device, int64_t bytes, char **data);
void sherd_device_release(struct sherd_device *device, char *data);
bool sherd_device_pin(struct sherd_device *device, char *data, int64_t bytes);
void sherd_device_unpin(struct sherd_device *device, char *data);

int64_t sherd_device_free_bytes(struct sherd_device *device);
bool sherd_device_holds(struct sherd_device *device, const void *data);

/* ---- Timing for a trace. Without a device, or until the timer is started, the calls do nothing. ---- */

/* From now on, all the work that is queued here goes into the timeline. */
int sherd_device_start_timer(struct sherd_device *device, struct sherd_timeline *timeline);

/* Around other work in a queue. `what` needs neither its track nor its times. */
struct sherd_gpu_timing *sherd_device_begin_timing(struct sherd_device *device, enum sherd_queue queue,
                                                   struct sherd_interval what);
void sherd_device_end_timing(struct sherd_device *device, enum sherd_queue queue,
                             struct sherd_gpu_timing *timing);

/* See sherd_gpu_timer_collect. */
void sherd_device_read_timer(struct sherd_device *device, bool all);

const char *sherd_queue_name(enum sherd_queue queue);

#endif
