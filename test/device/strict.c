#include "test/device/strict.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels/launch.h"

enum { NO_DRIVER = 1, NO_MEMORY, LAUNCH_FAILED };
enum { MOST_STREAMS = 64, MOST_ALLOCATIONS = 1024 };

struct strict_settings strict = {.capacity = INT64_C(1) << 32};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Thread_local int selection;

void strict_violation(const char *rule)
{
    fprintf(stderr, "the strict device: %s\n", rule);
    abort();
}

static void demand(bool condition, const char *rule)
{
    if (!condition)
        strict_violation(rule);
}

static void *allocate_zeros(size_t size)
{
    void *data = calloc(1, size);
    demand(data != NULL, "the host is out of memory");
    return data;
}

/* ---- GPUs ---- */

static int count(int *gpus)
{
    if (strict.has_no_driver)
        return NO_DRIVER;
    *gpus = STRICT_GPUS;
    return 0;
}

static int bus_id(int gpu, char *text, int size)
{
    snprintf(text, (size_t)size, "0000:%s:00.0", gpu ? "91" : "21");
    return 0;
}

static int selected(int *gpu)
{
    *gpu = selection;
    return 0;
}

static int select_gpu(int gpu)
{
    demand(gpu >= 0 && gpu < STRICT_GPUS, "there is no such GPU");
    selection = gpu;
    return 0;
}

/* ---- Memory ---- */

static struct allocation {
    char *address, *contents;
    int64_t bytes;
} allocations[MOST_ALLOCATIONS];
static int allocation_count;

static struct allocation *find_allocation(const void *data)
{
    for (int i = 0; i < allocation_count; i++)
        if ((uintptr_t)data - (uintptr_t)allocations[i].address <= (uintptr_t)allocations[i].bytes)
            return &allocations[i];
    return NULL;
}

void *strict_translate(const void *data, int64_t bytes)
{
    pthread_mutex_lock(&lock);
    const struct allocation *found = find_allocation(data);
    int64_t offset = found ? (const char *)data - found->address : 0;
    demand(!found || offset + bytes <= found->bytes, "an access runs past its allocation");
    void *translated = found ? found->contents + offset : (void *)data;
    pthread_mutex_unlock(&lock);
    return translated;
}

int64_t strict_allocated_bytes(void)
{
    int64_t bytes = 0;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < allocation_count; i++)
        bytes += allocations[i].bytes;
    pthread_mutex_unlock(&lock);
    return bytes;
}

static int free_bytes(int64_t *bytes)
{
    *bytes = strict.capacity - strict_allocated_bytes();
    return 0;
}

/* The address just past an allocation belongs to it too. */
static int allocate(void **data, int64_t bytes)
{
    demand(bytes > 0 && allocation_count < MOST_ALLOCATIONS, "an allocation is empty, or one too many");
    if (strict_allocated_bytes() + bytes > strict.capacity)
        return NO_MEMORY;
    *data = mmap(NULL, (size_t)bytes + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    demand(*data != MAP_FAILED, "the host is out of addresses");
    char *contents = memset(allocate_zeros((size_t)bytes), 0xff, (size_t)bytes);
    pthread_mutex_lock(&lock);
    allocations[allocation_count++] = (struct allocation){*data, contents, bytes};
    pthread_mutex_unlock(&lock);
    return 0;
}

static int release(void *data)
{
    pthread_mutex_lock(&lock);
    struct allocation *found = find_allocation(data);
    demand(found && found->address == data, "what is released was not allocated");
    munmap(found->address, (size_t)found->bytes + 1);
    free(found->contents);
    *found = allocations[--allocation_count];
    pthread_mutex_unlock(&lock);
    return 0;
}

static int is_on_device(const void *data, bool *answer)
{
    *answer = strict_translate(data, 0) != data;
    return 0;
}

static int pin(void *data, int64_t bytes)
{
    demand(bytes > 0 && strict_translate(data, 0) == data, "what is pinned is empty, or not the host's");
    return 0;
}

static int unpin(void *data)
{
    return pin(data, 1);
}

/* ---- Streams and events ---- */

/* After so many pieces of a stream's work. */
struct point {
    struct stream *stream;
    int64_t position;
};

struct event {
    struct point recorded;
    bool asked;
};

struct work {
    enum { WAIT, HOLD, COPY, ZERO, LAUNCH } kind;
    struct point awaited;
    void *to;
    const void *from;
    int64_t bytes;
    struct sherd_launch *launch;
    struct work *next;
};

/* The first are the GPUs' default streams. The counts outlive a stream, since events may too. */
static struct stream {
    bool in_use;
    int gpu;
    int64_t queued, done;
    struct work *first, *last;
} streams[MOST_STREAMS];
static bool holding;

static struct stream *find_stream(void *handle)
{
    struct stream *stream = handle;
    demand(!stream || (stream->in_use && stream->gpu == selection), "a stream is not of the selected GPU");
    return stream ? stream : &streams[selection];
}

static void carry_out(const struct work *work)
{
    if (work->kind == COPY)
        memcpy(strict_translate(work->to, work->bytes), strict_translate(work->from, work->bytes),
               (size_t)work->bytes);
    else if (work->kind == ZERO)
        memset(strict_translate(work->to, work->bytes), 0, (size_t)work->bytes);
    else if (work->kind == LAUNCH)
        strict_run(work->launch);
}

/* Does the least that gets there, and returns false if a hold is in the way. */
static bool reach(struct point point)
{
    struct stream *stream = point.stream;
    while (stream && stream->done < point.position) {
        struct work *work = stream->first;
        if ((work->kind == HOLD && holding) || (work->kind == WAIT && !reach(work->awaited)))
            return false;
        carry_out(work);
        stream->first = work->next;
        stream->done++;
        free(work->launch);
        free(work);
    }
    return true;
}

static int enqueue(void *handle, struct work work)
{
    struct work *queued = memcpy(allocate_zeros(sizeof work), &work, sizeof work);
    pthread_mutex_lock(&lock);
    struct stream *stream = find_stream(handle);
    *(stream->first ? &stream->last->next : &stream->first) = queued;
    stream->last = queued;
    stream->queued++;
    pthread_mutex_unlock(&lock);
    return 0;
}

static int create_stream(void **handle)
{
    struct stream *stream = &streams[STRICT_GPUS];
    pthread_mutex_lock(&lock);
    while (stream->in_use)
        demand(++stream < streams + MOST_STREAMS, "there are too many streams");
    stream->in_use = true;
    stream->gpu = selection;
    pthread_mutex_unlock(&lock);
    *handle = stream;
    return 0;
}

static int destroy_stream(void *handle)
{
    struct stream *stream = handle;
    pthread_mutex_lock(&lock);
    demand(reach((struct point){stream, stream->queued}), "a stream is destroyed while it is held");
    stream->in_use = false;
    pthread_mutex_unlock(&lock);
    return 0;
}

static int create_event(void **event)
{
    *event = allocate_zeros(sizeof(struct event));
    return 0;
}

static int destroy_event(void *event)
{
    free(event);
    return 0;
}

/* The first time that the host asks, the work is not done yet. */
static int has_occurred(void *handle, bool *answer)
{
    struct event *event = handle;
    pthread_mutex_lock(&lock);
    *answer = event->asked && reach(event->recorded);
    event->asked = true;
    pthread_mutex_unlock(&lock);
    return 0;
}

static int record(void *handle, void *event)
{
    pthread_mutex_lock(&lock);
    struct stream *stream = find_stream(handle);
    *(struct event *)event = (struct event){.recorded = {stream, stream->queued}};
    pthread_mutex_unlock(&lock);
    return 0;
}

static int wait_for(void *stream, void *event)
{
    return enqueue(stream, (struct work){WAIT, .awaited = ((struct event *)event)->recorded});
}

static int copy(void *stream, void *to, const void *from, int64_t bytes)
{
    demand(strict_translate(to, bytes) != to || strict_translate(from, bytes) != from,
           "a copy does not involve the device");
    return enqueue(stream, (struct work){COPY, .to = to, .from = from, .bytes = bytes});
}

static int zero(void *stream, void *data, int64_t bytes)
{
    demand(strict_translate(data, bytes) != data, "what is zeroed is not on the device");
    return enqueue(stream, (struct work){ZERO, .to = data, .bytes = bytes});
}

static int launch(void *stream, const struct sherd_launch *given)
{
    if (strict.launches_fail)
        return LAUNCH_FAILED;
    return enqueue(
        stream, (struct work){LAUNCH, .launch = memcpy(allocate_zeros(sizeof *given), given, sizeof *given)});
}

void strict_hold(void *stream)
{
    pthread_mutex_lock(&lock);
    holding = true;
    enqueue(stream, (struct work){.kind = HOLD});
    pthread_mutex_unlock(&lock);
}

void strict_let_go(void)
{
    pthread_mutex_lock(&lock);
    holding = false;
    pthread_mutex_unlock(&lock);
}

/* ---- The table ---- */

static const char *explain(int code)
{
    return code == NO_DRIVER   ? "there is no driver"
           : code == NO_MEMORY ? "out of memory"
                               : "the launch failed";
}

static bool mpi_is_aware(void)
{
    return strict.mpi_is_aware;
}

const struct sherd_device_calls strict_calls = {
    .count = count,
    .bus_id = bus_id,
    .selected = selected,
    .select = select_gpu,
    .free_bytes = free_bytes,
    .allocate = allocate,
    .release = release,
    .pin = pin,
    .unpin = unpin,
    .is_on_device = is_on_device,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .has_occurred = has_occurred,
    .record = record,
    .wait = wait_for,
    .copy = copy,
    .zero = zero,
    .launch = launch,
    .explain = explain,
    .mpi_is_aware = mpi_is_aware,
};
