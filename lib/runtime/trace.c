#include "lib/runtime/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "base/alloc.h"
#include "mpi/collective.h"

/* Viewers cannot show intervals that overlap in one row, so a track has several. */
enum { ROWS = 8 };

/* A byte of a name may need six in JSON. The room is for all that one interval adds to a piece. */
enum { ROOM = 6 * SHERD_LONGEST_NAME + 1024, PIECE_BYTES = 64 << 10 };

/* Bounds the GPU timer's tables and events, and the C library's buffer. */
enum { SPARE_BYTES = 4 << 20 };

/* Whole events, each after a comma. */
struct piece {
    int32_t length;
    bool is_last;
    char text[PIECE_BYTES];
};

struct sherd_trace_file {
    const struct sherd_context *context;
    struct sherd_timeline *timeline;
    double origin;
    FILE *stream; /* on rank 0, until it is closed */
    rlim_t bytes;
    int error; /* the first errno value of writing */
    struct piece piece;
    double row_ends[SHERD_TRACKS][ROWS]; /* 0: not used yet */
};

int64_t sherd_trace_file_bytes(void)
{
    return SHERD_TIMELINE_INTERVALS * (int64_t)sizeof(struct sherd_interval) + SPARE_BYTES;
}

/* ---- Text ---- */

SHERD_PRINTF(2, 3) static void print(struct piece *piece, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    piece->length +=
        vsnprintf(piece->text + piece->length, (size_t)(PIECE_BYTES - piece->length), format, arguments);
    va_end(arguments);
}

/* Microseconds, the same in every locale. */
static void print_time(struct piece *piece, const char *key, int64_t nanoseconds)
{
    print(piece, ",\"%s\":%" PRId64 ".%03d", key, nanoseconds / 1000, (int)(nanoseconds % 1000));
}

/* A name that is not UTF-8 is taken for Latin-1. */
static void print_string(struct piece *piece, const char *text)
{
    size_t length = strnlen(text, SHERD_LONGEST_NAME);
    json_t *as_utf8 = json_stringn(text, length);
    print(piece, "\"");
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = (unsigned char)text[i];
        if (byte < ' ' || byte == '"' || byte == '\\' || (byte > '~' && !as_utf8))
            print(piece, "\\u%04x", byte);
        else
            piece->text[piece->length++] = text[i];
    }
    print(piece, "\"");
    json_decref(as_utf8);
}

static const char *name_of(int track)
{
    static const char *const names[SHERD_TRACK_GPU] = {[SHERD_TRACK_CALLER] = "caller",
                                                       [SHERD_TRACK_HOST] = "host threads",
                                                       [SHERD_TRACK_ALL_GATHER] = "messages: all-gather",
                                                       [SHERD_TRACK_REDUCE_SCATTER] =
                                                           "messages: reduce-scatter",
                                                       [SHERD_TRACK_DRIVE_READS] = "drive: reads",
                                                       [SHERD_TRACK_DRIVE_WRITES] = "drive: writes"};
    return track < SHERD_TRACK_GPU ? names[track]
                                   : sherd_queue_name((enum sherd_queue)(track - SHERD_TRACK_GPU));
}

/* Ranks are processes and rows are threads. Perfetto keeps the number 0 for the system, and takes a thread's
   number for unique. */
static void print_head(struct piece *piece, char phase, const char *name, int rank, int thread)
{
    print(piece, ",\n{\"ph\":\"%c\",\"name\":\"%s\",\"pid\":%d,\"tid\":%" PRId64, phase, name, rank + 1,
          (int64_t)(rank + 1) * 1000 + thread);
}

_Static_assert(SHERD_TRACKS *ROWS < 1000, "a rank's rows have numbers of their own");

static int64_t nanoseconds_at(const struct sherd_trace_file *file, double time)
{
    return llround(1e9 * fmax(time - file->origin, 0));
}

/* In the first row that is free by then. If none is, the interval is cut. */
static void print_interval(struct sherd_trace_file *file, const struct sherd_interval *interval)
{
    struct piece *piece = &file->piece;
    double *ends = file->row_ends[interval->track];
    int rank = file->context->group->rank, row = 0;
    while (row < ROWS - 1 && ends[row] > interval->start)
        row++;
    int thread = interval->track * ROWS + row;
    if (ends[row] == 0) {
        print_head(piece, 'M', "thread_name", rank, thread);
        print(piece, ",\"args\":{\"name\":\"%s\"}}", name_of(interval->track));
    }
    int64_t start = nanoseconds_at(file, fmax(interval->start, ends[row]));
    ends[row] = fmax(interval->end, ends[row]);

    print_head(piece, 'X', interval->name, rank, thread);
    print_time(piece, "ts", start);
    print_time(piece, "dur", nanoseconds_at(file, ends[row]) - start);
    print(piece, ",\"args\":{");
    if (interval->bytes > 0)
        print(piece, "\"bytes\":%" PRId64 "%s", interval->bytes, interval->subject ? "," : "");
    if (interval->subject) {
        print(piece, "\"of\":");
        print_string(piece, interval->subject);
    }
    print(piece, "}}");
}

/* ---- The file ---- */

/* Beyond ulimit -f, SIGXFSZ would end the program. */
static void put(struct sherd_trace_file *file, const char *text, size_t length)
{
    struct rlimit size;
    file->bytes += length;
    if (!file->error && getrlimit(RLIMIT_FSIZE, &size) == 0 && file->bytes > size.rlim_cur)
        file->error = EFBIG;
    if (!file->error && fwrite(text, 1, length, file->stream) != length)
        file->error = errno ? errno : EIO;
}

static int status_of(const struct sherd_trace_file *file)
{
    if (!file->error)
        return 0;
    return SHERD_FAIL_ERRNO(SHERD_ERR_IO, file->error, "sherd.trace: cannot write \"%s\"",
                            file->context->settings->trace);
}

/* The first event is there for the others' commas. Writing it finds a full drive now. */
static int create_file(struct sherd_trace_file *file)
{
    static const char start[] =
        "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n"
        "{\"ph\":\"M\",\"name\":\"process_sort_index\",\"pid\":1,\"args\":{\"sort_index\":0}}";
    file->stream = fopen(file->context->settings->trace, "we");
    if (file->stream)
        put(file, start, sizeof start - 1);
    if (!file->stream || fflush(file->stream) != 0)
        file->error = errno;
    return status_of(file);
}

static void close_file(struct sherd_trace_file *file)
{
    static const char end[] = "\n]}\n";
    if (!file->stream)
        return;
    put(file, end, sizeof end - 1);
    if (fclose(file->stream) != 0 && !file->error)
        file->error = errno;
    file->stream = NULL;
}

static int prepare(struct sherd_trace_file **file, struct sherd_context *context)
{
    SHERD_TRY(SHERD_ALLOCATE(*file, 1));
    (*file)->context = context;
    SHERD_TRY(sherd_timeline_create(&(*file)->timeline));
    context->timeline = (*file)->timeline;
    SHERD_TRY(sherd_device_start_timer(context->device, context->timeline));
    return context->group->rank == 0 ? create_file(*file) : 0;
}

/* The ranks' clocks are set to 0 as they leave the agreement. */
int sherd_trace_file_open(struct sherd_trace_file **file, struct sherd_context *context)
{
    if (!*context->settings->trace)
        return 0;
    int status = sherd_group_require(context->group, prepare(file, context));
    if (*file)
        (*file)->origin = sherd_now();
    return status;
}

void sherd_trace_file_free(struct sherd_trace_file *file)
{
    if (file)
        sherd_timeline_free(file->timeline);
    free(file);
}

/* ---- The ranks ---- */

static int hand_over(struct sherd_trace_file *file, bool is_last)
{
    struct piece *piece = &file->piece;
    piece->is_last = is_last;
    if (file->context->group->rank == 0)
        put(file, piece->text, (size_t)piece->length);
    else
        SHERD_TRY(sherd_group_send(file->context->group, piece,
                                   (int64_t)offsetof(struct piece, text) + piece->length, 0));
    piece->length = 0;
    return 0;
}

static int hand_over_own(struct sherd_trace_file *file)
{
    int rank = file->context->group->rank;
    int64_t lost;
    sherd_device_read_timer(file->context->device, true);
    int64_t count = sherd_timeline_stop(file->timeline, &lost);
    print_head(&file->piece, 'M', "process_name", rank, 0);
    print(&file->piece, ",\"args\":{\"name\":\"rank %d", rank);
    if (lost > 0)
        print(&file->piece, " (%" PRId64 " intervals were not kept)", lost);
    print(&file->piece, "\"}}");
    for (int64_t i = 0; i < count; i++) {
        SHERD_TRY(file->piece.length > PIECE_BYTES - ROOM ? hand_over(file, false) : 0);
        print_interval(file, sherd_timeline_at(file->timeline, i));
    }
    return hand_over(file, true);
}

/* A file that has failed still takes them all, or their senders would wait. */
static int take_others(struct sherd_trace_file *file)
{
    struct sherd_group *group = file->context->group;
    for (int rank = 1; rank < group->ranks; rank += file->piece.is_last) {
        SHERD_TRY(sherd_group_receive(group, &file->piece, sizeof file->piece, rank));
        put(file, file->piece.text, (size_t)file->piece.length);
    }
    return 0;
}

int sherd_trace_file_write(struct sherd_trace_file *file, int *verdict)
{
    if (!file)
        return 0;
    int status = hand_over_own(file);
    if (!status && file->context->group->rank == 0)
        status = take_others(file);
    close_file(file);
    return status ? status : sherd_group_agree(file->context->group, status_of(file), verdict);
}

void sherd_trace_file_salvage(struct sherd_trace_file *file)
{
    if (!file || !file->stream)
        return;
    hand_over_own(file);
    close_file(file);
}
