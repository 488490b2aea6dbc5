#include "offload/device.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"

/* A queue's events take turns with this many events. An old event may thus stand for a later point in its
   queue, which is always safe. */
enum { EVENTS = 256 };

struct queue {
    void *stream, *events[EVENTS];
    int64_t recorded, reached;      /* serial numbers */
    int64_t followed[SHERD_QUEUES]; /* the latest event of each queue that this one waits for */
};

struct sherd_device {
    const struct sherd_device_calls *calls;
    int gpu;
    pthread_mutex_t lock; /* of the queues' numbers and events */
    struct queue queues[SHERD_QUEUES];
    const char *_Atomic failed_call;
    atomic_int failure;
    struct sherd_gpu_timer *timer; /* may be NULL */
};

static bool succeeded(struct sherd_device *device, int code, const char *call)
{
    const char *none = NULL;
    if (code && atomic_compare_exchange_strong(&device->failed_call, &none, call))
        device->failure = code;
    return !code;
}

/* Each thread has a selection of its own, so every use makes it. */
static bool select_gpu(struct sherd_device *device)
{
    return succeeded(device, device->calls->select(device->gpu), "select");
}

/* Evaluates to whether the call was made, and succeeded. */
#define CALL(device, name, ...)                                                                              \
    (select_gpu(device) && succeeded(device, (device)->calls->name(__VA_ARGS__), #name))

int sherd_device_status(const struct sherd_device *device)
{
    if (!device || !device->failed_call)
        return 0;
    while (!device->failure) /* another thread is between its two stores */
        sched_yield();
    return SHERD_FAIL(SHERD_ERR_DEVICE, "GPU %d failed in or before \"%s\": %s", device->gpu,
                      device->failed_call, device->calls->explain(device->failure));
}

int sherd_device_open(const struct sherd_device_calls *calls, int gpu, struct sherd_device **device)
{
    SHERD_TRY(SHERD_ALLOCATE(*device, 1));
    struct sherd_device *opened = *device;
    opened->calls = calls;
    opened->gpu = gpu;
    pthread_mutex_init(&opened->lock, NULL);
    for (int queue = SHERD_QUEUE_CALLER + 1; queue < SHERD_QUEUES; queue++)
        if (!CALL(opened, create_stream, &opened->queues[queue].stream))
            break;
    return sherd_device_status(opened);
}

void sherd_device_free(struct sherd_device *device)
{
    if (!device)
        return;
    for (int i = 0; i < SHERD_QUEUES; i++) {
        const struct queue *queue = &device->queues[i];
        for (int event = 0; event < EVENTS; event++)
            if (queue->events[event])
                device->calls->destroy_event(queue->events[event]);
        if (queue->stream && i != SHERD_QUEUE_CALLER)
            device->calls->destroy_stream(queue->stream);
    }
    sherd_gpu_timer_free(device->timer);
    pthread_mutex_destroy(&device->lock);
    free(device);
}

/* ---- Order ---- */

static void *event_of(const struct sherd_device *device, struct sherd_event event)
{
    return device->queues[event.queue].events[event.serial % EVENTS];
}

struct sherd_event sherd_device_record(struct sherd_device *device, enum sherd_queue queue)
{
    if (!device)
        return (struct sherd_event){0};
    struct queue *recorded = &device->queues[queue];
    pthread_mutex_lock(&device->lock);
    struct sherd_event event = {queue, ++recorded->recorded};
    void **handle = &recorded->events[event.serial % EVENTS];
    if (*handle || CALL(device, create_event, handle))
        (void)CALL(device, record, recorded->stream, *handle);
    pthread_mutex_unlock(&device->lock);
    return event;
}

struct sherd_event sherd_device_latest_event(struct sherd_device *device, enum sherd_queue queue)
{
    if (!device)
        return (struct sherd_event){0};
    pthread_mutex_lock(&device->lock);
    struct sherd_event event = {queue, device->queues[queue].recorded};
    pthread_mutex_unlock(&device->lock);
    return event;
}

void sherd_device_follow(struct sherd_device *device, enum sherd_queue queue, struct sherd_event event)
{
    if (!device)
        return;
    int64_t *followed = &device->queues[queue].followed[event.queue];
    pthread_mutex_lock(&device->lock);
    if (event.serial > sherd_max(*followed, device->queues[event.queue].reached) &&
        CALL(device, wait, device->queues[queue].stream, event_of(device, event)))
        *followed = event.serial;
    pthread_mutex_unlock(&device->lock);
}

void sherd_device_give_way(struct sherd_device *device, enum sherd_queue queue)
{
    static const enum sherd_queue others[] = {SHERD_QUEUE_TO_DEVICE, SHERD_QUEUE_GATHER, SHERD_QUEUE_STAGING};
    for (int i = 0; i < SHERD_COUNT_OF(others); i++)
        sherd_device_follow(device, queue, sherd_device_latest_event(device, others[i]));
}

void sherd_device_adopt(struct sherd_device *device, void *stream)
{
    if (!device)
        return;
    struct queue *callers = &device->queues[SHERD_QUEUE_CALLER];
    pthread_mutex_lock(&device->lock);
    callers->stream = stream;
    for (int queue = 0; queue < SHERD_QUEUES; queue++)
        callers->followed[queue] = 0;
    pthread_mutex_unlock(&device->lock);
    sherd_device_follow(device, SHERD_QUEUE_CALLER, sherd_device_latest_event(device, SHERD_QUEUE_CALLER));
}

bool sherd_device_reached(struct sherd_device *device, struct sherd_event event)
{
    if (event.serial == 0)
        return true;
    struct queue *queue = &device->queues[event.queue];
    pthread_mutex_lock(&device->lock);
    bool reached = event.serial <= queue->reached;
    if (!reached && (!CALL(device, has_occurred, event_of(device, event), &reached) || reached))
        queue->reached = event.serial;
    reached = event.serial <= queue->reached;
    pthread_mutex_unlock(&device->lock);
    return reached;
}

struct sherd_fence sherd_device_fence(struct sherd_device *device)
{
    struct sherd_fence fence = {{sherd_device_latest_event(device, SHERD_QUEUE_CALLER)}};
    for (int queue = SHERD_QUEUE_CALLER + 1; queue < SHERD_QUEUES; queue++)
        fence.events[queue] = sherd_device_record(device, (enum sherd_queue)queue);
    return fence;
}

bool sherd_device_passed(struct sherd_device *device, const struct sherd_fence *fence)
{
    for (int queue = 0; queue < SHERD_QUEUES; queue++)
        if (!sherd_device_reached(device, fence->events[queue]))
            return false;
    return true;
}

void sherd_device_await(struct sherd_device *device, struct sherd_event event)
{
    while (!sherd_device_reached(device, event))
        sched_yield();
}

void sherd_device_drain(struct sherd_device *device)
{
    struct sherd_fence fence = sherd_device_fence(device);
    for (int queue = 0; queue < SHERD_QUEUES; queue++)
        sherd_device_await(device, fence.events[queue]);
}

/* ---- Timing ---- */

_Static_assert(SHERD_TRACK_GPU + SHERD_QUEUES <= SHERD_TRACKS, "each queue has a track");

const char *sherd_queue_name(enum sherd_queue queue)
{
    static const char *const names[SHERD_QUEUES] = {
        [SHERD_QUEUE_CALLER] = "GPU: the caller's stream",
        [SHERD_QUEUE_COMPUTE] = "GPU: Sherd's kernels",
        [SHERD_QUEUE_TO_DEVICE] = "copies: tiles to the GPU",
        [SHERD_QUEUE_TO_HOST] = "copies: tiles to the host",
        [SHERD_QUEUE_UPDATE_TO_DEVICE] = "copies: state to the GPU",
        [SHERD_QUEUE_UPDATE_TO_HOST] = "copies: state to the host",
        [SHERD_QUEUE_GATHER] = "copies: weights",
        [SHERD_QUEUE_STAGING] = "copies: for messages"};
    return names[queue] ? names[queue] : "GPU";
}

int sherd_device_start_timer(struct sherd_device *device, struct sherd_timeline *timeline)
{
    if (!device || !select_gpu(device))
        return sherd_device_status(device);
    return sherd_gpu_timer_create(device->calls, timeline, &device->timer);
}

struct sherd_gpu_timing *sherd_device_begin_timing(struct sherd_device *device, enum sherd_queue queue,
                                                   struct sherd_interval what)
{
    if (!device || !device->timer || !select_gpu(device))
        return NULL;
    what.track = SHERD_TRACK_GPU + (int)queue;
    return sherd_gpu_timer_begin(device->timer, device->queues[queue].stream, &what);
}

void sherd_device_end_timing(struct sherd_device *device, enum sherd_queue queue,
                             struct sherd_gpu_timing *timing)
{
    if (timing)
        sherd_gpu_timer_end(device->timer, device->queues[queue].stream, timing);
}

void sherd_device_read_timer(struct sherd_device *device, bool all)
{
    if (device && device->timer && select_gpu(device))
        sherd_gpu_timer_collect(device->timer, all);
}

/* ---- Work ---- */

/* Makes a call that queues work, between timing events if there is a timer. */
#define QUEUE(device, queue, label, size, call, ...)                                                         \
    do {                                                                                                     \
        struct sherd_gpu_timing *timing = NULL;                                                              \
        if ((device)->timer)                                                                                 \
            timing = sherd_device_begin_timing(device, queue,                                                \
                                               (struct sherd_interval){.name = (label), .bytes = (size)});   \
        (void)CALL(device, call, (device)->queues[queue].stream, __VA_ARGS__);                               \
        sherd_device_end_timing(device, queue, timing);                                                      \
    } while (0)

void sherd_device_copy(struct sherd_device *device, enum sherd_queue queue, void *to, const void *from,
                       int64_t bytes)
{
    if (!device)
        memcpy(to, from, (size_t)bytes);
    else if (bytes > 0 && !device->failed_call)
        QUEUE(device, queue, "copy", bytes, copy, to, from, bytes);
}

void sherd_device_zero(struct sherd_device *device, enum sherd_queue queue, void *data, int64_t bytes)
{
    if (bytes > 0 && !device->failed_call)
        QUEUE(device, queue, "zero", bytes, zero, data, bytes);
}

void sherd_device_launch(struct sherd_device *device, enum sherd_queue queue,
                         const struct sherd_launch *launch)
{
    if (!device->failed_call)
        QUEUE(device, queue, device->calls->kernel_name(launch), 0, launch, launch);
}

/* ---- Memory ---- */

int sherd_device_allocate(struct sherd_device *device, int64_t bytes, char **data)
{
    if (!select_gpu(device))
        return sherd_device_status(device);
    void *allocated;
    int code = device->calls->allocate(&allocated, bytes);
    if (code)
        return SHERD_FAIL(SHERD_ERR_MEMORY, "cannot allocate %lld bytes on GPU %d: %s", (long long)bytes,
                          device->gpu, device->calls->explain(code));
    *data = allocated;
    return 0;
}

void sherd_device_release(struct sherd_device *device, char *data)
{
    sherd_device_drain(device);
    succeeded(device, device->calls->release(data), "release");
}

bool sherd_device_pin(struct sherd_device *device, char *data, int64_t bytes)
{
    return select_gpu(device) && device->calls->pin(data, bytes) == 0;
}

void sherd_device_unpin(struct sherd_device *device, char *data)
{
    sherd_device_drain(device);
    succeeded(device, device->calls->unpin(data), "unpin");
}

int64_t sherd_device_free_bytes(struct sherd_device *device)
{
    int64_t bytes;
    return CALL(device, free_bytes, &bytes) ? bytes : 0;
}

bool sherd_device_holds(struct sherd_device *device, const void *data)
{
    bool answer;
    return CALL(device, is_on_device, data, &answer) && answer;
}
