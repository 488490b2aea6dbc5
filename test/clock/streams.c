/* Streams and events. Work runs as early as it can. */
#include "test/clock/streams.h"

#include <math.h>
#include <stdlib.h>

#include "test/clock/machine.h"
#include "test/clock/threads.h"
#include "test/emulator/runtime.h"

enum { MOST_STREAMS = 64 };

/* One record of an event, which lasts while the event or any work refers to it. */
struct record {
    double time; /* 0 until it is reached */
    int references;
};

struct CUevent_st {
    struct record *latest;
};

struct work {
    enum { JOB, SUBMITTED, WAIT, RECORD } kind;
    struct clock_job job;
    struct record *record;
    struct work *next;
};

/* The first is the default stream. */
static struct CUstream_st {
    bool in_use;
    int priority;
    struct work *first, *last;
} streams[MOST_STREAMS], *newest;

static cudaStream_t find_stream(cudaStream_t stream)
{
    return stream ? stream : streams;
}

static struct record *refer_to(struct record *record)
{
    record->references++;
    return record;
}

static void let_go_of(struct record *record)
{
    if (record && --record->references == 0)
        free(record);
}

static bool is_reached(const struct record *record)
{
    return !record || record->time > 0;
}

/* ---- Running ---- */

static void pop(cudaStream_t stream)
{
    struct work *work = stream->first;
    stream->first = work->next;
    let_go_of(work->record);
    free(work);
    if (!stream->first)
        clock_wake(stream);
}

/* Goes as far as it can without time, and returns whether that reached a record. `held` is a direction of the
   bus that the stream has just used: it keeps that until it has no copy ready, as on an H100. */
static bool proceed(cudaStream_t stream, enum clock_resource held)
{
    bool recorded = false;
    for (struct work *work; (work = stream->first); pop(stream)) {
        if (work->kind == JOB) {
            work->kind = SUBMITTED;
            work->job.priority -= work->job.resource == held && held != CLOCK_GPU;
            clock_submit(&work->job);
        }
        if (work->kind == SUBMITTED || (work->kind == WAIT && !is_reached(work->record)))
            break;
        if (work->kind == RECORD) {
            work->record->time = clock_now();
            clock_wake(work->record);
            recorded = true;
        }
    }
    return recorded;
}

static void finish(void *context)
{
    cudaStream_t stream = context;
    enum clock_resource used = stream->first->job.resource;
    pop(stream);
    for (bool recorded = proceed(stream, used); recorded;) {
        recorded = false;
        for (int i = 0; i < MOST_STREAMS; i++)
            recorded |= proceed(&streams[i], CLOCK_RESOURCES);
    }
}

/* ---- Queueing ---- */

static void append(cudaStream_t stream, struct work given)
{
    struct work *work = emulator_calloc(sizeof *work);
    *work = given;
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    proceed(stream, CLOCK_RESOURCES);
    clock_spend(clock_rates.call);
}

static void append_job(cudaStream_t stream, struct clock_job job)
{
    job.finish = finish;
    job.context = stream;
    append(stream, (struct work){JOB, .job = job});
}

double clock_queue_kernel(void *stream, double flops, double bytes)
{
    cudaStream_t found = find_stream(stream);
    double seconds = clock_rates.latency + fmax(flops / clock_rates.flops, bytes / clock_rates.gpu_memory);
    append_job(found, (struct clock_job){CLOCK_GPU, found->priority, .seconds = seconds});
    return seconds;
}

/* Priorities do not apply to copies. */
void clock_queue_copy(cudaStream_t stream, enum clock_resource direction, double bytes)
{
    append_job(find_stream(stream),
               (struct clock_job){direction, .host_bytes = bytes,
                                  .seconds = clock_rates.latency + bytes / clock_rates.bus});
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    (void)flags;
    append(find_stream(stream),
           (struct work){WAIT, .record = event->latest ? refer_to(event->latest) : NULL});
    return cudaSuccess;
}

/* ---- Streams ---- */

cudaError_t cudaDeviceGetStreamPriorityRange(int *lowest, int *highest)
{
    *lowest = 0;
    *highest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
    (void)flags;
    for (newest = streams + 1; newest->in_use;)
        EMULATOR_DEMAND(++newest < streams + MOST_STREAMS, "there are too many streams");
    *newest = (struct CUstream_st){.in_use = true, .priority = priority};
    *stream = newest;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaStream_t clock_newest_stream(void)
{
    return newest;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    cudaStreamSynchronize(stream);
    stream->in_use = false;
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    clock_spend(clock_rates.call);
    return find_stream(stream)->first ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    while (find_stream(stream)->first)
        clock_sleep_on(find_stream(stream));
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void)
{
    for (int i = 0; i < MOST_STREAMS; i++)
        cudaStreamSynchronize(&streams[i]);
    return cudaSuccess;
}

/* ---- Events ---- */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    (void)flags;
    *event = emulator_calloc(sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    let_go_of(event->latest);
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    let_go_of(event->latest);
    event->latest = refer_to(emulator_calloc(sizeof *event->latest));
    append(find_stream(stream), (struct work){RECORD, .record = refer_to(event->latest)});
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    clock_spend(clock_rates.call);
    return is_reached(event->latest) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    if (!is_reached(event->latest))
        clock_sleep_on(event->latest);
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    EMULATOR_DEMAND(start->latest && end->latest, "an event that is timed was never recorded");
    clock_spend(clock_rates.call);
    if (!is_reached(start->latest) || !is_reached(end->latest))
        return cudaErrorNotReady;
    *milliseconds = (float)(1e3 * (end->latest->time - start->latest->time));
    return cudaSuccess;
}
