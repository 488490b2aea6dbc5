/* A language model, with its tokens and labels, as the task of a run. */
#ifndef SHERD_TOOLS_LANGUAGE_H
#define SHERD_TOOLS_LANGUAGE_H

#include "tools/run.h"

extern const struct task language_task;

#endif
