/* What a Hugging Face folder holds beside its config. */
#ifndef SHERD_MODELS_LM_SURVEY_H
#define SHERD_MODELS_LM_SURVEY_H

#include <stdbool.h>

struct sherd_lm_source {
    char *name;
    bool is_folder, has_weights, has_tokenizer;
    bool is_tie_unchecked; /* the weights could not be read to see whether the head is the embedding */
    char *weights;         /* the path to import, if there are any */
    char *nested_weights;  /* or else a file of weights in a subfolder, or NULL */
    char *config;          /* the config.json for checkpoints and exports */
};

/* Sets what the source says of weights and a tokenizer, and refuses weights in a form that Sherd does not
   read. `named` is the file of weights that the config names, or NULL. */
int sherd_lm_survey_folder(struct sherd_lm_source *source, const char *named);

#endif
