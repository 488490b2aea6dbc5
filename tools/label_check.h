/* Finds labels that are valid ids, and yet evidently not what the user means. */
#ifndef SHERD_TOOLS_LABEL_CHECK_H
#define SHERD_TOOLS_LABEL_CHECK_H

#include "sherd.h"
#include "tools/dataset.h"

/* Judges each file of a cut dataset by evenly spaced samples. An attention mask or shifted labels are an
   error. What is only suspect gets one warning through `log`: labels that seldom are their tokens, or padded
   rows without labels. */
int label_check(const struct dataset *data, sherd_log_function log, void *context);

#endif
