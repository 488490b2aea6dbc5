#include "models/weight_files.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "models/support.h"

bool sherd_name_matches(const char *name, const char *const *patterns)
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
    return sherd_name_matches(name, patterns);
}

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

int sherd_find_weight_file(const char *folder, int depth, char **found)
{
    return find_weights(folder, depth, true, found);
}
