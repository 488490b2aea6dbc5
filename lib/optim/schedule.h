/* Learning-rate schedules, as pure functions of the number of updates applied. */
#ifndef SHERD_LIB_OPTIM_SCHEDULE_H
#define SHERD_LIB_OPTIM_SCHEDULE_H

#include "lib/plan/settings.h"

struct sherd_rates {
    double lr, beta1, beta2;
};

/* Fails if a list of bounds does not have one entry for each of `groups` parameter groups. */
int sherd_schedule_check_groups(const struct sherd_settings *settings, int groups);

/* The rates of the group's next update. With no scheduler they are `group_lr` and the optimizer's betas. */
struct sherd_rates sherd_schedule_rates(const struct sherd_settings *settings, int group, double group_lr,
                                        int64_t updates_applied);

#endif
