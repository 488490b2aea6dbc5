/* What a training run shows: the progress line, the engine's messages and the metrics file. For rank 0. */
#ifndef SHERD_TOOLS_PROGRESS_H
#define SHERD_TOOLS_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct step_report {
    int64_t step;
    int64_t tokens, counted; /* that went through the model, and that had a loss; or samples and targets */
    double loss, grad_norm, lr, loss_scale;
    double training_seconds; /* without the evaluation */
    double engine_seconds;
    bool skipped, evaluated;
    double eval_loss;
};

/* Starts as all zero. */
struct progress {
    const char *metrics_path;
    FILE *metrics;
    bool on_terminal, line_open, has_tokens;
    int64_t steps, reports;
    double start_time, report_time, line_time;
    double smooth_seconds, smooth_tokens; /* per step */
};

/* Whether the file exists, and starts with something other than metrics. */
bool progress_is_foreign(const char *path);

/* `metrics_path` may be NULL. */
int progress_open(struct progress *progress, const char *metrics_path);
void progress_close(struct progress *progress);

/* Removes the lines at the end of the metrics file that a run wrote after `step`, and counts them. */
int progress_rewind(struct progress *progress, int64_t step, int64_t *dropped);

/* Makes the lines so far durable. */
int progress_sync(struct progress *progress);

/* Starts the clock. Without tokens, the reports speak of samples and targets. */
void progress_begin(struct progress *progress, int64_t steps, bool has_tokens);
int progress_report(struct progress *progress, const struct step_report *report);

/* A sherd_log_function whose context is a progress. */
void progress_log(void *context, int level, const char *message);

#endif
