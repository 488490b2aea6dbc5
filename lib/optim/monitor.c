#include "lib/optim/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/directory.h"
#include "base/text.h"
#include "lib/optim/event_file.h"

enum series { LR, LOSS_SCALE, FORWARD, BACKWARD, REDUCE, STEP, LOSS, SERIES_COUNT };

/* DeepSpeed's names, so that scripts that plot its files read ours. */
static const char *const series_names[SERIES_COUNT] = {"lr",
                                                       "loss_scale",
                                                       "elapsed_time_ms_forward",
                                                       "elapsed_time_ms_backward",
                                                       "elapsed_time_ms_backward_allreduce",
                                                       "elapsed_time_ms_step",
                                                       "train_loss"};

enum { FOLDER_SIZE = 2 * SHERD_PATH_SIZE };

struct sherd_monitor {
    struct sherd_logger logger;
    int64_t steps_per_print;
    bool timed, scaled;
    double totals[SERIES_COUNT]; /* of the times, over the boundaries since they were last logged */
    int64_t boundaries;
    int64_t samples; /* at the latest boundary */

    struct {
        bool is_on;
        char folder[FOLDER_SIZE];
        int files[SERIES_COUNT]; /* -1: not open */
    } csv;
    struct {
        int file; /* -1: not written */
        char path[FOLDER_SIZE + 80];
        bool has_started;
    } events;
    struct {
        double sum, weight;
        bool is_complete; /* a boundary has ended their accumulation */
    } losses;
};

/* Returns 0 or an errno value. */
static int write_bytes(int file, const void *bytes, size_t size)
{
    while (size > 0) {
        ssize_t written = write(file, bytes, size);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return written < 0 ? errno : EIO;
        bytes = (const char *)bytes + written;
        size -= (size_t)written;
    }
    return 0;
}

static void close_file(int *file)
{
    if (*file >= 0)
        close(*file);
    *file = -1;
}

static int make_folder(const char *key, const struct sherd_monitor_folder *wanted, char folder[FOLDER_SIZE])
{
    snprintf(folder, FOLDER_SIZE, "%s/%s", wanted->output_path[0] ? wanted->output_path : ".",
             wanted->job_name);
    int error = sherd_make_directories(folder);
    return error ? SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "%s: cannot create the folder %s", key, folder) : 0;
}

/* Whether each boundary has a value of the series. */
static bool is_regular(const struct sherd_monitor *monitor, int series)
{
    return series == LR || (series == LOSS_SCALE ? monitor->scaled : series != LOSS && monitor->timed);
}

/* ---- CSV ---- */

/* Appends, so that a resumed run continues its files. Returns 0 or an errno value. */
static int open_series(struct sherd_monitor *monitor, int series)
{
    char path[FOLDER_SIZE + 64], header[64];
    snprintf(path, sizeof path, "%s/Train_Samples_%s.csv", monitor->csv.folder, series_names[series]);
    snprintf(header, sizeof header, "step,%s\n", series_names[series]);
    int file = monitor->csv.files[series] = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return file < 0 ? errno : lseek(file, 0, SEEK_END) == 0 ? write_bytes(file, header, strlen(header)) : 0;
}

static int open_csv(struct sherd_monitor *monitor, const struct sherd_monitor_folder *wanted)
{
    char folder[FOLDER_SIZE];
    SHERD_TRY(make_folder("csv_monitor", wanted, folder));
    sherd_absolute_path(monitor->csv.folder, folder); /* for the loss, whose file is opened later */
    for (int series = 0; series < SERIES_COUNT; series++) {
        int error = is_regular(monitor, series) ? open_series(monitor, series) : 0;
        if (error)
            return SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "csv_monitor: cannot write %s/Train_Samples_%s.csv",
                                    folder, series_names[series]);
    }
    monitor->csv.is_on = true;
    return 0;
}

static void close_csv(struct sherd_monitor *monitor)
{
    for (int series = 0; series < SERIES_COUNT; series++)
        close_file(&monitor->csv.files[series]);
    monitor->csv.is_on = false;
}

static void append_row(struct sherd_monitor *monitor, int series, double value)
{
    char row[32 + sizeof(struct sherd_phrase)];
    snprintf(row, sizeof row, "%" PRId64 ",%s\n", monitor->samples, sherd_real_text(value).text);
    int error = monitor->csv.files[series] < 0 ? open_series(monitor, series) : 0;
    if (!error)
        error = write_bytes(monitor->csv.files[series], row, strlen(row));
    if (!error)
        return;
    sherd_logf(&monitor->logger, SHERD_LOG_WARNING,
               "csv_monitor: cannot write in %s: %s; training goes on without it", monitor->csv.folder,
               strerror(error));
    close_csv(monitor);
}

/* ---- TensorBoard ---- */

static double time_of_day(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int write_event(const struct sherd_monitor *monitor, struct sherd_event event)
{
    return write_bytes(monitor->events.file, event.bytes, event.size);
}

/* Each run has a file of its own. TensorBoard reads a folder's files in the order of their names. */
static int open_events(struct sherd_monitor *monitor, const struct sherd_monitor_folder *wanted)
{
    char folder[FOLDER_SIZE], *path = monitor->events.path;
    SHERD_TRY(make_folder("tensorboard", wanted, folder));
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(path, sizeof monitor->events.path, "%s/events.out.tfevents.%lld.%09ld.%d", folder,
             (long long)now.tv_sec, now.tv_nsec, (int)getpid());
    monitor->events.file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    int error = monitor->events.file < 0 ? errno : write_event(monitor, sherd_version_event(time_of_day()));
    return error ? SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "tensorboard: cannot write %s", path) : 0;
}

static void append_event(struct sherd_monitor *monitor, int series, double value)
{
    char tag[SHERD_LONGEST_EVENT_TAG];
    snprintf(tag, sizeof tag, "Train/Samples/%s", series_names[series]);
    double time = time_of_day();
    /* A resumed run hides the steps that it repeats. */
    int error =
        monitor->events.has_started ? 0 : write_event(monitor, sherd_start_event(time, monitor->samples));
    monitor->events.has_started = true;
    if (!error)
        error = write_event(monitor, sherd_scalar_event(time, monitor->samples, tag, value));
    if (!error)
        return;
    sherd_logf(&monitor->logger, SHERD_LOG_WARNING,
               "tensorboard: cannot write %s: %s; training goes on without it", monitor->events.path,
               strerror(error));
    close_file(&monitor->events.file);
}

/* ---- Both, and the log ---- */

int sherd_monitor_open(struct sherd_monitor **monitor, const struct sherd_settings *settings,
                       const struct sherd_logger *logger)
{
    const struct sherd_monitor_settings *wanted = &settings->monitor;
    *monitor = NULL;
    if (!wanted->steps_per_print && !wanted->wall_clock_breakdown && !wanted->csv.enabled &&
        !wanted->tensorboard.enabled)
        return 0;
    struct sherd_monitor *opened = calloc(1, sizeof *opened);
    if (!opened)
        return SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory for the monitor");
    opened->logger = *logger;
    opened->steps_per_print = wanted->steps_per_print;
    opened->timed = wanted->wall_clock_breakdown;
    opened->scaled = settings->working_type == SHERD_F16;
    for (int series = 0; series < SERIES_COUNT; series++)
        opened->csv.files[series] = -1;
    opened->events.file = -1;

    int status = wanted->csv.enabled ? open_csv(opened, &wanted->csv) : 0;
    if (!status && wanted->tensorboard.enabled)
        status = open_events(opened, &wanted->tensorboard);
    if (status)
        sherd_monitor_close(opened);
    else
        *monitor = opened;
    return status;
}

static void append(struct sherd_monitor *monitor, int series, double value)
{
    if (monitor->csv.is_on)
        append_row(monitor, series, value);
    if (monitor->events.file >= 0)
        append_event(monitor, series, value);
}

/* Writes the losses of a complete accumulation, and forgets those of one that was given up. */
static void settle_losses(struct sherd_monitor *monitor)
{
    if (monitor->losses.is_complete && monitor->losses.weight > 0)
        append(monitor, LOSS, monitor->losses.sum / monitor->losses.weight);
    memset(&monitor->losses, 0, sizeof monitor->losses);
}

void sherd_monitor_add_loss(struct sherd_monitor *monitor, double loss, double weight, int64_t micro_steps)
{
    if (!monitor)
        return;
    if (micro_steps == 1 || (micro_steps > 1 && monitor->losses.is_complete))
        settle_losses(monitor);
    if (weight > 0) {
        monitor->losses.sum += weight * loss;
        monitor->losses.weight += weight;
    }
    if (micro_steps == 0)
        settle_losses(monitor);
}

static void log_progress(const struct sherd_monitor *monitor, const struct sherd_report *report)
{
    sherd_logf(&monitor->logger, SHERD_LOG_INFO,
               "step %" PRId64 ": skipped %" PRId64 ", lr %s, momentum %s%s%s", report->step, report->skipped,
               sherd_rounded_text(report->lr, 6).text, sherd_rounded_text(report->momentum, 6).text,
               monitor->scaled ? ", loss scale " : "",
               monitor->scaled ? sherd_real_text(report->loss_scale).text : "");
}

static struct sherd_phrase mean_time(const struct sherd_monitor *monitor, enum series series)
{
    return sherd_rounded_text(monitor->totals[series] / (double)monitor->boundaries, 5);
}

static void log_times(struct sherd_monitor *monitor, int64_t step)
{
    sherd_logf(&monitor->logger, SHERD_LOG_INFO,
               "step %" PRId64 ": ms per step: forward %s, backward %s, reduction %s, update %s", step,
               mean_time(monitor, FORWARD).text, mean_time(monitor, BACKWARD).text,
               mean_time(monitor, REDUCE).text, mean_time(monitor, STEP).text);
    memset(monitor->totals, 0, sizeof monitor->totals);
    monitor->boundaries = 0;
}

void sherd_monitor_record(struct sherd_monitor *monitor, const struct sherd_report *report)
{
    if (!monitor)
        return;
    const double values[SERIES_COUNT] = {[LR] = report->lr,
                                         [LOSS_SCALE] = report->loss_scale,
                                         [FORWARD] = 1e3 * report->forward_seconds,
                                         [BACKWARD] = 1e3 * report->backward_seconds,
                                         [REDUCE] = 1e3 * report->reduce_seconds,
                                         [STEP] = 1e3 * report->step_seconds};
    if (monitor->losses.is_complete) /* no loss followed the boundary before */
        settle_losses(monitor);
    monitor->losses.is_complete = true;
    monitor->samples = report->samples;
    for (int series = 0; series < SERIES_COUNT; series++)
        if (is_regular(monitor, series))
            append(monitor, series, values[series]);
    for (int series = FORWARD; series <= STEP; series++)
        monitor->totals[series] += values[series];
    monitor->boundaries++;

    bool due = monitor->steps_per_print > 0 && report->step % monitor->steps_per_print == 0;
    if (due)
        log_progress(monitor, report);
    if (monitor->timed && (due || monitor->steps_per_print == 0))
        log_times(monitor, report->step);
}

void sherd_monitor_close(struct sherd_monitor *monitor)
{
    if (!monitor)
        return;
    settle_losses(monitor);
    close_csv(monitor);
    close_file(&monitor->events.file);
    free(monitor);
}
