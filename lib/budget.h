/* Chooses the fastest plan that fits sherd.host_memory and sherd.device_memory, and refuses one that does not
   fit those or the machine, before anything is allocated. */
#ifndef SHERD_LIB_BUDGET_H
#define SHERD_LIB_BUDGET_H

#include "sherd.h"

/* (C) Sets engine->plan for an optimizer with `states` arrays. *verdict is this rank's refusal, or 0. */
int sherd_budget_plan(sherd_engine *engine, int states, int *verdict);

/* What this rank's arrays and buffers may take; 0 without a budget. */
int64_t sherd_budget_array_limit(const sherd_engine *engine);
int64_t sherd_budget_device_limit(const sherd_engine *engine);

/* This rank's shares of sherd.host_memory and sherd.device_memory; 0 without a budget. */
int64_t sherd_budget_host_share(const sherd_engine *engine);
int64_t sherd_budget_device_share(const sherd_engine *engine);

#endif
