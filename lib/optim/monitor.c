#include "lib/optim/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/directory.h"
#include "base/text.h"

enum series { LR, LOSS_SCALE, FORWARD, BACKWARD, REDUCE, STEP, SERIES_COUNT };

/* DeepSpeed's names, so that scripts that plot its files read ours. */
static const char *const series_names[SERIES_COUNT] = {"lr",
                                                       "loss_scale",
                                                       "elapsed_time_ms_forward",
                                                       "elapsed_time_ms_backward",
                                                       "elapsed_time_ms_backward_allreduce",
                                                       "elapsed_time_ms_step"};

struct sherd_monitor {
    struct sherd_logger logger;
    int64_t steps_per_print;
    bool timed, scaled;
    char folder[2 * SHERD_PATH_SIZE];
    int files[SERIES_COUNT];     /* -1: not written */
    double totals[SERIES_COUNT]; /* of the times, over the boundaries since they were last logged */
    int64_t boundaries;
};

/* Returns 0 or an errno value. */
static int write_text(int file, const char *text)
{
    for (size_t left = strlen(text); left > 0;) {
        ssize_t written = write(file, text, left);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return written < 0 ? errno : EIO;
        text += written;
        left -= (size_t)written;
    }
    return 0;
}

/* Appends, so that a resumed run continues its files. */
static int open_series(struct sherd_monitor *monitor, int series)
{
    char path[sizeof monitor->folder + 64];
    snprintf(path, sizeof path, "%s/Train_Samples_%s.csv", monitor->folder, series_names[series]);
    int file = monitor->files[series] = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    int error = file < 0 ? errno : 0;
    if (!error && lseek(file, 0, SEEK_END) == 0) {
        char header[64];
        snprintf(header, sizeof header, "step,%s\n", series_names[series]);
        error = write_text(file, header);
    }
    return error ? SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "csv_monitor: cannot write %s", path) : 0;
}

static int open_files(struct sherd_monitor *monitor, const struct sherd_monitor_settings *settings)
{
    snprintf(monitor->folder, sizeof monitor->folder, "%s/%s", settings->csv_output_path,
             settings->csv_job_name);
    int error = sherd_make_directories(monitor->folder);
    if (error)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "csv_monitor: cannot create the folder %s",
                                monitor->folder);
    for (int series = 0; series < SERIES_COUNT; series++)
        if (series == LR || (series == LOSS_SCALE ? monitor->scaled : monitor->timed))
            SHERD_TRY(open_series(monitor, series));
    return 0;
}

static void close_files(struct sherd_monitor *monitor)
{
    for (int series = 0; series < SERIES_COUNT; series++) {
        if (monitor->files[series] >= 0)
            close(monitor->files[series]);
        monitor->files[series] = -1;
    }
}

int sherd_monitor_open(struct sherd_monitor **monitor, const struct sherd_settings *settings,
                       const struct sherd_logger *logger)
{
    const struct sherd_monitor_settings *wanted = &settings->monitor;
    *monitor = NULL;
    if (!wanted->steps_per_print && !wanted->wall_clock_breakdown && !wanted->csv)
        return 0;
    struct sherd_monitor *opened = calloc(1, sizeof *opened);
    if (!opened)
        return SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory for the monitor");
    opened->logger = *logger;
    opened->steps_per_print = wanted->steps_per_print;
    opened->timed = wanted->wall_clock_breakdown;
    opened->scaled = settings->working_type == SHERD_F16;
    for (int series = 0; series < SERIES_COUNT; series++)
        opened->files[series] = -1;

    int status = wanted->csv ? open_files(opened, wanted) : 0;
    if (status)
        sherd_monitor_close(opened);
    else
        *monitor = opened;
    return status;
}

static void append_rows(struct sherd_monitor *monitor, int64_t samples, const double *values)
{
    for (int series = 0; series < SERIES_COUNT; series++) {
        if (monitor->files[series] < 0)
            continue;
        char row[32 + sizeof(struct sherd_phrase)];
        snprintf(row, sizeof row, "%" PRId64 ",%s\n", samples, sherd_real_text(values[series]).text);
        int error = write_text(monitor->files[series], row);
        if (error) {
            sherd_logf(&monitor->logger, SHERD_LOG_WARNING,
                       "csv_monitor: cannot write in %s: %s; training goes on without it", monitor->folder,
                       strerror(error));
            close_files(monitor);
        }
    }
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
    append_rows(monitor, report->samples, values);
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
    close_files(monitor);
    free(monitor);
}
