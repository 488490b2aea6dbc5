/* Where a language model comes from: a name, or a Hugging Face folder. */
#ifndef SHERD_MODELS_LM_SOURCE_H
#define SHERD_MODELS_LM_SOURCE_H

#include "models/lm/spec.h"

#define SHERD_TOKENIZER_FILES "tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "merges.txt"

struct sherd_lm_source {
    char *name;
    bool is_folder, has_weights, has_tokenizer;
    char *config; /* the config.json for checkpoints and exports */
};

/* Close the source even if this fails. */
int sherd_lm_open_source(struct sherd_lm_source *source, const char *name, struct sherd_lm_spec *spec);
void sherd_lm_close_source(struct sherd_lm_source *source);

#endif
