/* The meaning of a Hugging Face config.json. */
#ifndef SHERD_MODELS_LM_CONFIG_H
#define SHERD_MODELS_LM_CONFIG_H

#include "models/lm/spec.h"

struct json_t;

/* `path` is for messages. */
int sherd_lm_read_config(const char *path, const struct json_t *root, struct sherd_lm_spec *spec);

#endif
