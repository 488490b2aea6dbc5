/* What a Hugging Face folder holds beside its config. */
#ifndef SHERD_MODELS_LM_SURVEY_H
#define SHERD_MODELS_LM_SURVEY_H

#include "models/lm/source.h"

/* Sets what the source says of weights and a tokenizer, and refuses weights in a form that Sherd does not
   read. `named` is the file of weights that the config names, or NULL. */
int sherd_lm_survey_folder(struct sherd_lm_source *source, const char *named);

#endif
