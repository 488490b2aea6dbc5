/* --sample and --prompt: what the model writes. */
#ifndef SHERD_TOOLS_SAMPLE_H
#define SHERD_TOOLS_SAMPLE_H

#include <jansson.h>

#include "tools/run.h"

/* Reads the prompt, before any work is done. Without data, this settles --seq. */
int sample_prepare(struct run *run);

/* (C) Fills run->written. */
int sample_generate(struct run *run);

/* Both show any --prompt, and what the model wrote. The second adds them to a JSON object. */
int sample_print(const struct run *run);
int sample_add_to(const struct run *run, json_t *object);

#endif
