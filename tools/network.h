/* A network or the MLP, with inputs and targets, as the task of a run. */
#ifndef SHERD_TOOLS_NETWORK_H
#define SHERD_TOOLS_NETWORK_H

#include "tools/run.h"

extern const struct task network_task;

#endif
