/* The files and folders that sherd train writes. */
#ifndef SHERD_TOOLS_OUTPUTS_H
#define SHERD_TOOLS_OUTPUTS_H

#include "tools/run.h"

/* For rank 0: checks that each can be written and would destroy no input, and opens the metrics file. */
int outputs_prepare(struct run *run);

#endif
