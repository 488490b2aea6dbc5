/* The reports that a config can ask for: steps_per_print, wall_clock_breakdown, csv_monitor and tensorboard.
 */
#ifndef SHERD_LIB_OPTIM_MONITOR_H
#define SHERD_LIB_OPTIM_MONITOR_H

#include "base/log.h"
#include "lib/plan/settings.h"

/* The state of training just after a boundary. */
struct sherd_report {
    int64_t step, skipped, samples; /* totals; `step` counts this boundary too */
    double lr, momentum;            /* of the next update */
    double loss_scale;
    double forward_seconds, backward_seconds, reduce_seconds, step_seconds; /* since the boundary before */
};

struct sherd_monitor;

/* For one rank of a job. Keeps copies of what it needs. *monitor is NULL if the settings ask for nothing. */
int sherd_monitor_open(struct sherd_monitor **monitor, const struct sherd_settings *settings,
                       const struct sherd_logger *logger);

/* Allocates nothing. A failed write gives one warning and ends the files of its kind. NULL is allowed. */
void sherd_monitor_record(struct sherd_monitor *monitor, const struct sherd_report *report);

/* Likewise, for the loss of the micro-step that has just ended. `micro_steps` have ended since the latest
   boundary, so with 0 the accumulation's mean is written. */
void sherd_monitor_add_loss(struct sherd_monitor *monitor, double loss, double weight, int64_t micro_steps);

/* NULL is allowed. */
void sherd_monitor_close(struct sherd_monitor *monitor);

#endif
