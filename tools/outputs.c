#include "tools/outputs.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/array_file.h"

/* Either may be NULL. */
static bool is_same_file(const char *one, const char *other)
{
    struct stat a, b;
    return one && other && stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static bool is_in_folder(const char *path, const char *folder)
{
    char buffer[PATH_MAX];
    return path && snprintf(buffer, sizeof buffer, "%s", path) < PATH_MAX &&
           is_same_file(dirname(buffer), folder);
}

/* So that a bad path does not show only after hours of training. */
static int check_output_folder(const char *flag, const char *folder)
{
    char buffer[PATH_MAX], *nearest = buffer;
    if (!folder)
        return 0;
    if (snprintf(buffer, sizeof buffer, "%s", folder) >= PATH_MAX)
        return FAIL(SHERD_ERR_ARGUMENT, "the path of %s is too long", flag);
    struct stat facts;
    int error;
    while ((error = stat(nearest, &facts) != 0 ? errno : 0) == ENOENT && strcmp(nearest, ".") != 0)
        nearest = dirname(nearest);
    if (!error)
        error = !S_ISDIR(facts.st_mode) ? ENOTDIR : access(nearest, W_OK | X_OK) != 0 ? errno : 0;
    return error ? FAIL(SHERD_ERR_IO, "%s cannot write in %s: %s", flag, folder, strerror(error)) : 0;
}

int outputs_prepare(struct run *run)
{
    const struct run_options *options = &run->options;
    const char *const *inputs[] = {options->data, options->labels, options->eval_data, options->eval_labels,
                                   (const char *[]){options->config, NULL}};
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++)
        for (const char *const *path = inputs[i]; path && *path; path++)
            if (is_same_file(options->metrics, *path))
                return FAIL(SHERD_ERR_ARGUMENT, "--metrics would write into the input file %s", *path);
    const char *arrays[] = {options->inputs, options->targets, options->eval_inputs, options->eval_targets};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays && arrays[i]; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s", (int)array_file_path_length(arrays[i]), arrays[i]);
        if (is_same_file(options->metrics, path))
            return FAIL(SHERD_ERR_ARGUMENT, "--metrics would write into the input file %s", path);
    }
    if ((is_same_file(options->metrics, options->model) || is_in_folder(options->metrics, options->model)) &&
        progress_is_foreign(options->metrics))
        return FAIL(SHERD_ERR_ARGUMENT, "--metrics would write into the model's file %s", options->metrics);
    if (run->has_weights && is_same_file(options->export_dir, options->model))
        return FAIL(SHERD_ERR_ARGUMENT, "--export would replace the weights of --model %s", options->model);
    TRY(check_output_folder("--checkpoint", options->checkpoint));
    TRY(check_output_folder("--export", options->export_dir));
    return progress_open(&run->progress, options->metrics);
}
