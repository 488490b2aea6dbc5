/* A GPU tells only the time between two events. So all are measured from an anchor: an event in an idle
   stream, which occurs as soon as it is recorded. It is renewed, since the GPU's clock drifts from the
   host's, and a long time between events loses digits. */
#include "offload/gpu_timer.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/alloc.h"
#include "base/arith.h"

enum { QUEUES = SHERD_TRACKS - SHERD_TRACK_GPU, PENDING = 4096, FEW = 16 };

#define COLLECTING_PERIOD 2e-4
#define ANCHORING_PERIOD  1.0
#define ANCHORING_LIMIT   1e-4 /* on the wait for a new anchor, and so on its error */
#define FIRST_LIMIT       10.0

struct sherd_gpu_timing {
    void *start, *end; /* events, which are kept for the next turn */
    struct sherd_interval what;
    _Atomic enum { OPEN, ENDED, SPOILT } state;
};

struct queue {
    struct sherd_gpu_timing *timings; /* circular; NULL until the queue is used */
    _Atomic int64_t begun, collected;
    double latest_end;
};

struct sherd_gpu_timer {
    const struct sherd_device_calls *calls;
    struct sherd_timeline *timeline;
    pthread_mutex_t lock; /* for beginning */
    struct queue queues[QUEUES];

    void *idle_stream, *anchor, *next_anchor;
    double anchor_time, anchoring_due, collecting_due;
};

/* ---- The anchor ---- */

/* Returns whether the new one occurred within `limit` seconds. If not, the old one stays. */
static bool renew_anchor(struct sherd_gpu_timer *timer, double limit)
{
    void *event = timer->next_anchor;
    double before = sherd_now();
    timer->anchoring_due = before + ANCHORING_PERIOD;
    if (timer->calls->record(timer->idle_stream, event) != 0)
        return false;
    for (bool occurred = false; !occurred;)
        if (timer->calls->has_occurred(event, &occurred) != 0 || sherd_now() - before > limit)
            return false;
    timer->anchor_time = (before + sherd_now()) / 2;
    timer->next_anchor = timer->anchor;
    timer->anchor = event;
    return true;
}

int sherd_gpu_timer_create(const struct sherd_device_calls *calls, struct sherd_timeline *timeline,
                           struct sherd_gpu_timer **timer)
{
    SHERD_TRY(SHERD_ALLOCATE(*timer, 1));
    struct sherd_gpu_timer *created = *timer;
    created->calls = calls;
    created->timeline = timeline;
    pthread_mutex_init(&created->lock, NULL);
    if (calls->create_stream(&created->idle_stream) != 0 ||
        calls->create_timed_event(&created->anchor) != 0 ||
        calls->create_timed_event(&created->next_anchor) != 0 || !renew_anchor(created, FIRST_LIMIT))
        return SHERD_FAIL(SHERD_ERR_DEVICE, "sherd.trace: the GPU's events do not tell the time");
    renew_anchor(created, ANCHORING_LIMIT); /* the first may have been slow */
    return 0;
}

static void destroy_event(const struct sherd_gpu_timer *timer, void *event)
{
    if (event)
        timer->calls->destroy_event(event);
}

void sherd_gpu_timer_free(struct sherd_gpu_timer *timer)
{
    if (!timer)
        return;
    for (struct queue *queue = timer->queues; queue < timer->queues + QUEUES; queue++) {
        for (int i = 0; queue->timings && i < PENDING; i++) {
            destroy_event(timer, queue->timings[i].start);
            destroy_event(timer, queue->timings[i].end);
        }
        free(queue->timings);
    }
    destroy_event(timer, timer->anchor);
    destroy_event(timer, timer->next_anchor);
    if (timer->idle_stream)
        timer->calls->destroy_stream(timer->idle_stream);
    pthread_mutex_destroy(&timer->lock);
    free(timer);
}

/* ---- Timing ---- */

static bool record(const struct sherd_gpu_timer *timer, void *stream, void **event)
{
    return (*event || timer->calls->create_timed_event(event) == 0) &&
           timer->calls->record(stream, *event) == 0;
}

struct sherd_gpu_timing *sherd_gpu_timer_begin(struct sherd_gpu_timer *timer, void *stream,
                                               const struct sherd_interval *what)
{
    struct queue *queue = &timer->queues[what->track - SHERD_TRACK_GPU];
    pthread_mutex_lock(&timer->lock);
    if (!queue->timings)
        queue->timings = calloc(PENDING, sizeof *queue->timings);
    bool has_room = queue->timings && queue->begun - queue->collected < PENDING;
    struct sherd_gpu_timing *timing = has_room ? &queue->timings[queue->begun % PENDING] : NULL;
    if (timing && record(timer, stream, &timing->start)) {
        timing->what = *what;
        timing->state = OPEN;
        queue->begun++;
    } else {
        timing = NULL;
        sherd_timeline_miss(timer->timeline);
    }
    pthread_mutex_unlock(&timer->lock);
    return timing;
}

void sherd_gpu_timer_end(struct sherd_gpu_timer *timer, void *stream, struct sherd_gpu_timing *timing)
{
    if (timing)
        timing->state = record(timer, stream, &timing->end) ? ENDED : SPOILT;
}

/* ---- Collecting ---- */

/* Returns false if the oldest is not done yet. */
static bool collect_oldest(const struct sherd_gpu_timer *timer, struct queue *queue)
{
    const struct sherd_gpu_timing *timing = &queue->timings[queue->collected % PENDING];
    double since_anchor, seconds;
    if (timing->state == OPEN)
        return false;
    bool failed = timing->state == SPOILT || timer->calls->elapsed(timing->start, timing->end, &seconds) != 0;
    if (!failed && isnan(seconds))
        return false;
    if (failed || timer->calls->elapsed(timer->anchor, timing->end, &since_anchor) != 0) {
        sherd_timeline_miss(timer->timeline);
    } else {
        /* A stream does one thing at a time, whatever the rounding and a new anchor say. */
        struct sherd_interval interval = timing->what;
        interval.end = fmax(timer->anchor_time + since_anchor, queue->latest_end);
        interval.start = fmax(interval.end - seconds, queue->latest_end);
        queue->latest_end = interval.end;
        sherd_timeline_add(timer->timeline, &interval);
    }
    queue->collected++;
    return true;
}

/* Reading events takes the caller's time, so it is spread over its waits. */
void sherd_gpu_timer_collect(struct sherd_gpu_timer *timer, bool all)
{
    double now = sherd_now();
    if (!all && now < timer->collecting_due)
        return;
    if (now > timer->anchoring_due)
        renew_anchor(timer, ANCHORING_LIMIT);
    for (struct queue *queue = timer->queues; queue < timer->queues + QUEUES; queue++) {
        int64_t pending = queue->begun - queue->collected;
        for (int64_t left = all ? pending : sherd_min(pending, FEW + pending / FEW); left > 0; left--)
            if (!collect_oldest(timer, queue))
                break;
    }
    timer->collecting_due = sherd_now() + COLLECTING_PERIOD;
}
