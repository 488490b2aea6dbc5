/* Times work in a GPU's streams between pairs of events, and later adds it to a timeline. The host never
   waits for that work. What cannot be timed is counted as missed, and is no failure of the device. The
   calling thread must have selected the GPU. */
#ifndef SHERD_OFFLOAD_GPU_TIMER_H
#define SHERD_OFFLOAD_GPU_TIMER_H

#include "base/timeline.h"
#include "offload/device_calls.h"

struct sherd_gpu_timer;

/* One pair of events. */
struct sherd_gpu_timing;

/* Free the timer even if this fails. NULL may be freed. */
int sherd_gpu_timer_create(const struct sherd_device_calls *calls, struct sherd_timeline *timeline,
                           struct sherd_gpu_timer **timer);
void sherd_gpu_timer_free(struct sherd_gpu_timer *timer);

/* Any thread calls these around work in the stream of `what`'s track. The timing is NULL if it is missed. */
struct sherd_gpu_timing *sherd_gpu_timer_begin(struct sherd_gpu_timer *timer, void *stream,
                                               const struct sherd_interval *what);
void sherd_gpu_timer_end(struct sherd_gpu_timer *timer, void *stream, struct sherd_gpu_timing *timing);

/* Adds `all` the work that is done, or else some of it now and then. One thread at a time calls this. */
void sherd_gpu_timer_collect(struct sherd_gpu_timer *timer, bool all);

#endif
