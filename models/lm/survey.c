#include "models/lm/survey.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "models/support.h"
#include "models/weight_files.h"

/* As deep as checkpoint-500/global_step500/mp_rank_00_model_states.pt. */
enum { DEEPEST_SUBFOLDER = 2 };

/* The first of `names` that is there, or NULL. A broken link counts, so that reading it is an error. */
static const char *find_file(const char *folder, const char *const *names)
{
    for (; *names; names++) {
        char path[PATH_MAX + NAME_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, *names);
        struct stat facts;
        if (lstat(path, &facts) == 0)
            break;
    }
    return *names;
}

/* Starting from random weights here would look like fine-tuning, and not be. */
static int look_for_other_weights(struct sherd_lm_source *source)
{
    char *found = NULL;
    int status = sherd_find_weight_file(source->name, 0, &found);
    if (found)
        status = FAIL(SHERD_ERR_UNSUPPORTED,
                      "%s has %s but no model.safetensors; save_pretrained in transformers converts it",
                      source->name, strrchr(found, '/') + 1);
    free(found);
    for (int depth = 1; !status && depth <= DEEPEST_SUBFOLDER; depth++)
        status = sherd_find_weight_file(source->name, depth, &source->nested_weights);
    return status;
}

static int use_named_weights(struct sherd_lm_source *source, const char *named)
{
    static const char *const readable[] = {"*.safetensors", "*.safetensors.index.json", NULL};
    if (!sherd_name_matches(named, readable) || named[0] == '/' || strstr(named, "../"))
        return FAIL(SHERD_ERR_UNSUPPORTED,
                    "%s/" SHERD_MODEL_CONFIG
                    ": transformers_weights must name safetensors, or their index, in that folder",
                    source->name);
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", source->name, named);
    return (source->weights = strdup(path)) ? 0 : OUT_OF_MEMORY();
}

int sherd_lm_survey_folder(struct sherd_lm_source *source, const char *named)
{
    static const char *const weights[] = {"model.safetensors", "model.safetensors.index.json", NULL};
    static const char *const adapters[] = {"adapter_model.safetensors", "adapter_model.bin", NULL};
    static const char *const tokenizers[] = {"tokenizer.json", "tokenizer.model", "vocab.json",
                                             "vocab.txt",      "merges.txt",      "tekken.json",
                                             "tiktoken.model", "spiece.model",    NULL};
    const char *folder = source->name;
    source->has_weights = named || find_file(folder, weights);
    source->has_tokenizer = find_file(folder, tokenizers) != NULL;
    /* transformers applies it or not, as PEFT is installed or not. */
    if (find_file(folder, adapters) && find_file(folder, (const char *[]){"adapter_config.json", NULL}))
        return FAIL(SHERD_ERR_UNSUPPORTED,
                    "%s has an adapter in %s; merge it with merge_and_unload in PEFT, or remove it", folder,
                    find_file(folder, adapters));
    if (!source->has_weights)
        return look_for_other_weights(source);
    if (named)
        return use_named_weights(source, named);
    return (source->weights = strdup(folder)) ? 0 : OUT_OF_MEMORY();
}
