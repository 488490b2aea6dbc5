/* The config of a run: the user's, and what the command fills in. */
#ifndef SHERD_TOOLS_RUN_CONFIG_H
#define SHERD_TOOLS_RUN_CONFIG_H

#include "tools/run.h"

/* As much as sherd_config_get can write. */
struct value {
    char text[4096];
};

/* Reads the config, and settles the batch and the rate. Once the steps are known, finish the config. */
int run_config_for_training(struct run *run);
int run_config_finish(struct run *run);

/* Reads the config, without all that concerns only training. */
int run_config_for_evaluation(struct run *run);

/* The rate that the config names: the optimizer's, or that of a schedule with its own. */
struct value run_config_rate(const struct run *run);
bool run_config_has_schedule(const struct run *run);

/* The lines about the batch and the update. */
void run_config_print(const struct run *run);

#endif
