#include "models/lm/survey.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "models/support.h"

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

static bool matches(const char *name, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, name, FNM_CASEFOLD) != 0)
        patterns++;
    return *patterns != NULL;
}

/* Not every .bin: training data and a Trainer's arguments are named so too. */
static bool is_weight_file(const char *name)
{
    static const char *const patterns[] = {"*.safetensors*",
                                           "*model*.bin*",
                                           "*weight*.bin",
                                           "gpt2_[0-9]*.bin",
                                           "*.pt",
                                           "*.pth",
                                           "*.ckpt*",
                                           "*.distcp",
                                           "*.h5",
                                           "*.h5.index.json",
                                           "*.keras",
                                           "*.msgpack*",
                                           "*.gguf",
                                           "*.ggml",
                                           "*.onnx",
                                           "*.tflite",
                                           "*.ot",
                                           "*.nemo",
                                           "*.pdparams",
                                           "*.mlmodel",
                                           "*model*.npz",
                                           "*weight*.npz",
                                           "*model*.pkl",
                                           "*.pth.tar",
                                           NULL};
    return matches(name, patterns);
}

/* Sets *found to the path of some file of weights, `depth` folders down, unless it is set already. Sherd's
   own checkpoints below a model do not count, since a run may be resuming from them. */
static int find_weights(const char *folder, int depth, bool is_top, char **found)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return is_top ? FAIL(SHERD_ERR_IO, "cannot list %s: %s", folder, strerror(errno)) : 0;
    int status = 0;
    for (const struct dirent *entry; !status && !*found && (entry = readdir(listing));) {
        char path[PATH_MAX + NAME_MAX + 2];
        snprintf(path, sizeof path, "%s/%s", folder, entry->d_name);
        if (entry->d_name[0] == '.' || (!is_top && fnmatch("sherd-*", entry->d_name, 0) == 0))
            continue;
        if (depth > 0)
            status = find_weights(path, depth - 1, false, found);
        else if (is_weight_file(entry->d_name) && !(*found = strdup(path)))
            status = OUT_OF_MEMORY();
    }
    closedir(listing);
    return status;
}

/* Starting from random weights here would look like fine-tuning, and not be. */
static int look_for_other_weights(struct sherd_lm_source *source)
{
    char *found = NULL;
    int status = find_weights(source->name, 0, true, &found);
    if (found)
        status = FAIL(SHERD_ERR_UNSUPPORTED,
                      "%s has %s but no model.safetensors; save_pretrained in transformers converts it",
                      source->name, strrchr(found, '/') + 1);
    free(found);
    for (int depth = 1; !status && depth <= DEEPEST_SUBFOLDER; depth++)
        status = find_weights(source->name, depth, true, &source->nested_weights);
    return status;
}

static int use_named_weights(struct sherd_lm_source *source, const char *named)
{
    static const char *const readable[] = {"*.safetensors", "*.safetensors.index.json", NULL};
    if (!matches(named, readable) || named[0] == '/' || strstr(named, "../"))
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
