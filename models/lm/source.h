/* Where a language model comes from: a name, or a Hugging Face folder. */
#ifndef SHERD_MODELS_LM_SOURCE_H
#define SHERD_MODELS_LM_SOURCE_H

#include "models/lm/spec.h"
#include "models/lm/survey.h"

#define SHERD_LM_HEAD_NAME "lm_head.weight"

/* What transformers puts before the names of all tensors but the head. Files may have it or lack it. */
const char *sherd_lm_prefix(const struct sherd_lm_spec *spec);

/* The token embedding's name in a model whose head is tied to it. */
const char *sherd_lm_tied_name(const struct sherd_lm_spec *spec);

/* Close the source even if this fails. */
int sherd_lm_open_source(struct sherd_lm_source *source, const char *name, struct sherd_lm_spec *spec);
void sherd_lm_close_source(struct sherd_lm_source *source);

#endif
