#include "tools/progress.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/text.h"

#define LINE_START "{\"step\": "

/* 0 if unknown. */
static long parent_of(long process)
{
    char line[128];
    snprintf(line, sizeof line, "/proc/%ld/status", process);
    FILE *file = fopen(line, "r");
    if (!file)
        return 0;
    long parent = 0;
    while (!parent && fgets(line, sizeof line, file))
        if (strncmp(line, "PPid:", 5) == 0)
            parent = strtol(line + 5, NULL, 10);
    fclose(file);
    return parent;
}

/* Open MPI gives its ranks a pseudo-terminal as standard output even when its own goes to a file, and a pipe
   as standard error. There the launcher decides, which is the nearest ancestor with another standard output.
 */
static bool output_is_terminal(void)
{
    const char *own = ttyname(STDOUT_FILENO);
    if (!own || isatty(STDERR_FILENO))
        return own != NULL;
    for (long process = getppid(); process > 0; process = parent_of(process)) {
        char link[64], output[64] = "";
        snprintf(link, sizeof link, "/proc/%ld/fd/1", process);
        if (readlink(link, output, sizeof output - 1) < 0 || strcmp(output, own) != 0)
            return strncmp(output, "/dev/pts/", 9) == 0 || strncmp(output, "/dev/tty", 8) == 0;
    }
    return false;
}

static int metrics_failure(const struct progress *progress)
{
    return FAIL(SHERD_ERR_IO, "cannot write the metrics file %s: %s", progress->metrics_path,
                strerror(errno));
}

bool progress_is_foreign(const char *path)
{
    char start[sizeof LINE_START] = "";
    FILE *file = fopen(path, "r");
    if (!file)
        return false;
    size_t size = fread(start, 1, strlen(LINE_START), file);
    fclose(file);
    return memcmp(start, LINE_START, size) != 0;
}

int progress_open(struct progress *progress, const char *metrics_path)
{
    progress->on_terminal = output_is_terminal();
    progress->metrics_path = metrics_path;
    progress->metrics = metrics_path ? fopen(metrics_path, "a") : NULL;
    return metrics_path && !progress->metrics ? metrics_failure(progress) : 0;
}

/* Unlike a pipe or a terminal, it can be read back and synced. */
static bool has_regular_file(const struct progress *progress)
{
    struct stat facts;
    return progress->metrics && fstat(fileno(progress->metrics), &facts) == 0 && S_ISREG(facts.st_mode);
}

/* The line's step. It is 0 for someone else's line, and the largest of all for one that a kill cut short. */
static int64_t step_of(const char *line, size_t size)
{
    size_t start = strlen(LINE_START);
    if (strncmp(line, LINE_START, size < start ? size : start) != 0)
        return 0;
    return line[size - 1] == '\n' ? strtoll(line + start, NULL, 10) : INT64_MAX;
}

/* Finds the last run of rising steps beyond `step`, so that any earlier run's lines stay. */
static off_t find_surplus(FILE *file, int64_t step, int64_t *lines)
{
    char *line = NULL;
    size_t capacity = 0;
    off_t surplus = 0, offset = 0;
    int64_t previous = 0;
    for (ssize_t size; (size = getline(&line, &capacity, file)) > 0; offset += size) {
        int64_t current = step_of(line, (size_t)size);
        if (current <= previous || previous <= step) {
            surplus = offset;
            *lines = 0;
        }
        *lines = current > step ? *lines + 1 : 0;
        previous = current;
    }
    free(line);
    return surplus;
}

int progress_rewind(struct progress *progress, int64_t step, int64_t *dropped)
{
    *dropped = 0;
    if (!has_regular_file(progress))
        return 0;
    FILE *file = fopen(progress->metrics_path, "r");
    if (!file)
        return metrics_failure(progress);
    off_t surplus = find_surplus(file, step, dropped);
    bool failed = ferror(file) || (*dropped && ftruncate(fileno(progress->metrics), surplus) != 0);
    int status = failed ? metrics_failure(progress) : 0;
    fclose(file);
    return status;
}

int progress_sync(struct progress *progress)
{
    return has_regular_file(progress) && fsync(fileno(progress->metrics)) != 0 ? metrics_failure(progress)
                                                                               : 0;
}

static void end_line(struct progress *progress)
{
    if (progress->line_open)
        putchar('\n');
    progress->line_open = false;
}

void progress_close(struct progress *progress)
{
    end_line(progress);
    if (progress->metrics)
        fclose(progress->metrics);
    progress->metrics = NULL;
}

void progress_log(void *context, int level, const char *message)
{
    end_line(context);
    print_message(level == SHERD_LOG_WARNING  ? "warning: "
                  : level == SHERD_LOG_NOTICE ? "notice: "
                                              : "",
                  message);
}

void progress_begin(struct progress *progress, int64_t steps, bool has_tokens)
{
    progress->has_tokens = has_tokens;
    progress->steps = steps;
    progress->start_time = progress->report_time = MPI_Wtime();
}

/* JSON has no Inf or NaN. */
static void write_number(FILE *file, const char *key, double value)
{
    if (isfinite(value))
        fprintf(file, ", \"%s\": %.17g", key, value);
    else
        fprintf(file, ", \"%s\": null", key);
}

/* As after a kill, or in a file from an editor. */
static bool ends_inside_line(const struct progress *progress)
{
    FILE *file = has_regular_file(progress) ? fopen(progress->metrics_path, "r") : NULL;
    bool inside = file && fseeko(file, -1, SEEK_END) == 0 && fgetc(file) != '\n';
    if (file)
        fclose(file);
    return inside;
}

static int write_metrics(const struct progress *progress, const struct step_report *report, double seconds)
{
    FILE *file = progress->metrics;
    if (progress->reports == 1 && ends_inside_line(progress))
        fputc('\n', file);
    fprintf(file, LINE_START "%" PRId64, report->step);
    write_number(file, "loss", report->loss);
    write_number(file, progress->has_tokens ? "tokens" : "targets", (double)report->counted);
    write_number(file, "grad_norm", report->grad_norm);
    write_number(file, "lr", report->lr);
    write_number(file, "seconds", seconds);
    write_number(file, "engine_seconds", report->engine_seconds);
    write_number(file, progress->has_tokens ? "tokens_per_second" : "samples_per_second",
                 (double)report->tokens / report->training_seconds);
    write_number(file, "loss_scale", report->loss_scale);
    if (report->evaluated)
        write_number(file, "eval_loss", report->eval_loss);
    fprintf(file, ", \"skipped\": %s}\n", report->skipped ? "true" : "false");
    return fflush(file) != 0 || ferror(file) ? metrics_failure(progress) : 0;
}

static void print_duration(double seconds)
{
    int64_t whole = (int64_t)fmin(round(seconds), 1e15);
    if (whole >= 3600)
        printf("%" PRId64 ":%02d:%02d", whole / 3600, (int)(whole / 60 % 60), (int)(whole % 60));
    else
        printf("%d:%02d", (int)(whole / 60), (int)(whole % 60));
}

static void print_line(struct progress *progress, const struct step_report *report)
{
    bool last = report->step == progress->steps;
    printf("%sstep %" PRId64 "/%" PRId64, progress->on_terminal ? "\r" : "", report->step, progress->steps);
    if (report->counted)
        printf(progress->has_tokens ? "  loss %.4f" : "  loss %#.4g", report->loss);
    else
        printf(progress->has_tokens ? "  every label is -100" : "  every target is missing");
    if (report->evaluated)
        printf(progress->has_tokens ? "  validation loss %.4f" : "  validation loss %#.4g",
               report->eval_loss);
    printf("%s  %.0f %s/s  ", report->skipped ? "  skipped" : "",
           progress->smooth_tokens / progress->smooth_seconds, progress->has_tokens ? "tokens" : "samples");
    print_duration(last ? progress->report_time - progress->start_time
                        : (double)(progress->steps - report->step) * progress->smooth_seconds);
    printf(" %s%s", last ? "in all" : "left", progress->on_terminal ? "\033[K" : "");

    progress->line_open = true;
    if (!progress->on_terminal || report->evaluated || last)
        end_line(progress);
    fflush(stdout);
    progress->line_time = progress->report_time;
}

int progress_report(struct progress *progress, const struct step_report *report)
{
    double now = MPI_Wtime(), seconds = now - progress->report_time;
    progress->report_time = now;
    /* The first step pays for first touches of memory, so the average starts again at the second. */
    double share = fmax(1 / fmax((double)progress->reports++, 1), 0.05);
    progress->smooth_seconds += share * (report->training_seconds - progress->smooth_seconds);
    progress->smooth_tokens += share * ((double)report->tokens - progress->smooth_tokens);

    double interval = progress->on_terminal ? 0.1 : 1;
    if (progress->reports == 1 || report->step == progress->steps || report->evaluated ||
        now - progress->line_time >= interval)
        print_line(progress, report);
    return progress->metrics ? write_metrics(progress, report, seconds) : 0;
}
