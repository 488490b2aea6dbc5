/* Streams and events. Work runs as late as it can. */
#include "test/emulator/streams.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fp_env.h"
#include "test/emulator/runtime.h"

enum { MOST_STREAMS = 64 };

/* After so many pieces of a stream's work. */
struct point {
    cudaStream_t stream;
    int64_t position;
};

struct CUevent_st {
    int gpu;
    struct point recorded;
    bool asked, is_timed;
    double time; /* at which the host recorded it, or 0 */
};

struct work {
    enum { WAIT, HOLD, CALL } kind;
    struct point awaited;
    void (*function)(void *argument);
    struct work *next;
    max_align_t argument[];
};

/* The first are the GPUs' default streams. The counts outlive a stream, since events may too. */
static struct CUstream_st {
    bool in_use;
    int gpu;
    int64_t queued, done, asked_about;
    struct work *first, *last;
} streams[MOST_STREAMS];
static bool holding;

static cudaStream_t find_stream(cudaStream_t stream)
{
    EMULATOR_DEMAND(!stream || (stream->in_use && stream->gpu == emulator_selected_gpu()),
                    "a stream is not of the selected GPU");
    return stream ? stream : &streams[emulator_selected_gpu()];
}

static struct point end_of(cudaStream_t stream)
{
    return (struct point){stream, stream->queued};
}

/* ---- Running ---- */

static void call(struct work *work)
{
    fenv_t hosts;
    sherd_fp_enter(&hosts);
    work->function(work->argument);
    sherd_fp_leave(&hosts);
}

/* Does the least that gets there, and returns false if a hold is in the way. */
static bool reach(struct point point)
{
    cudaStream_t stream = point.stream;
    while (stream && stream->done < point.position) {
        struct work *work = stream->first;
        if ((work->kind == HOLD && holding) || (work->kind == WAIT && !reach(work->awaited)))
            return false;
        if (work->kind == CALL)
            call(work);
        stream->first = work->next;
        stream->done++;
        free(work);
    }
    return true;
}

static void insist_on(struct point point)
{
    EMULATOR_DEMAND(reach(point), "the host waits for a stream that is held");
}

/* ---- Queueing ---- */

static struct work *append(cudaStream_t handle, size_t argument_size)
{
    struct work *work = emulator_calloc(sizeof *work + argument_size);
    cudaStream_t stream = find_stream(handle);
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    stream->queued++;
    return work;
}

void emulator_enqueue(void *stream, void (*function)(void *argument), const void *argument, size_t size)
{
    emulator_lock();
    struct work *work = append(stream, size);
    *work = (struct work){CALL, .function = function};
    memcpy(work->argument, argument, size);
    emulator_unlock();
}

void emulator_hold(void *stream)
{
    emulator_lock();
    holding = true;
    append(stream, 0)->kind = HOLD;
    emulator_unlock();
}

void emulator_let_go(void)
{
    emulator_lock();
    holding = false;
    emulator_unlock();
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    EMULATOR_DEMAND(flags == cudaEventWaitDefault, "a wait for an event has flags");
    emulator_lock();
    *append(stream, 0) = (struct work){WAIT, .awaited = event->recorded};
    emulator_unlock();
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
    (void)priority;
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    EMULATOR_DEMAND(flags == cudaStreamNonBlocking, "a stream would take turns with the default stream");
    cudaStream_t vacant = &streams[EMULATOR_GPUS];
    emulator_lock();
    while (vacant->in_use)
        EMULATOR_DEMAND(++vacant < streams + MOST_STREAMS, "there are too many streams");
    vacant->in_use = true;
    vacant->gpu = emulator_selected_gpu();
    emulator_unlock();
    *stream = vacant;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    emulator_lock();
    EMULATOR_DEMAND(stream && stream->in_use, "what is destroyed is no stream");
    insist_on(end_of(stream));
    stream->in_use = false;
    emulator_unlock();
    return cudaSuccess;
}

/* The first time that the host asks, the work is not done yet. */
cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    emulator_lock();
    stream = find_stream(stream);
    if (stream->done < stream->queued && stream->asked_about == stream->queued && reach(end_of(stream)))
        emulator_count_wait();
    stream->asked_about = stream->queued;
    bool is_idle = stream->done == stream->queued;
    emulator_unlock();
    return is_idle ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    emulator_lock();
    emulator_count_wait();
    insist_on(end_of(find_stream(stream)));
    emulator_unlock();
    return cudaSuccess;
}

void emulator_drain(int gpu)
{
    emulator_lock();
    emulator_count_wait();
    insist_on(end_of(&streams[gpu]));
    for (cudaStream_t stream = &streams[EMULATOR_GPUS]; stream < streams + MOST_STREAMS; stream++)
        if (stream->in_use && stream->gpu == gpu)
            insist_on(end_of(stream));
    emulator_unlock();
}

cudaError_t cudaDeviceSynchronize(void)
{
    emulator_drain(emulator_selected_gpu());
    return cudaSuccess;
}

/* ---- Events ---- */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    EMULATOR_DEMAND(flags == cudaEventDisableTiming || flags == cudaEventDefault, "an event has other flags");
    *event = emulator_calloc(sizeof **event);
    (*event)->gpu = emulator_selected_gpu();
    (*event)->is_timed = flags == cudaEventDefault;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    EMULATOR_DEMAND(event->gpu == emulator_selected_gpu(), "an event is not of the selected GPU");
    emulator_lock();
    event->recorded = end_of(find_stream(stream));
    event->asked = false;
    event->time = event->is_timed ? sherd_now() : 0;
    emulator_unlock();
    return cudaSuccess;
}

/* Here too, the first answer is no. */
cudaError_t cudaEventQuery(cudaEvent_t event)
{
    emulator_lock();
    bool has_occurred = event->asked && reach(event->recorded);
    event->asked = true;
    emulator_unlock();
    return has_occurred ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    emulator_lock();
    emulator_count_wait();
    insist_on(event->recorded);
    event->asked = true;
    emulator_unlock();
    return cudaSuccess;
}

static bool has_passed(struct point point)
{
    return point.stream->done >= point.position;
}

/* This runs no work, and the times only have the right order within a stream. */
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    emulator_lock();
    EMULATOR_DEMAND(start->time > 0 && end->time > 0, "an event is not timed, or was never recorded");
    bool is_ready = has_passed(start->recorded) && has_passed(end->recorded);
    if (is_ready)
        *milliseconds = (float)(1e3 * (end->time - start->time));
    emulator_unlock();
    return is_ready ? cudaSuccess : emulator_fail(cudaErrorNotReady);
}
