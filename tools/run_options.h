/* The command lines of sherd train and sherd evaluate. */
#ifndef SHERD_TOOLS_RUN_OPTIONS_H
#define SHERD_TOOLS_RUN_OPTIONS_H

#include "tools/token_file.h"

/* An option that was not given is NULL or 0. Texts point into argv, and lists end with NULL. */
struct run_options {
    bool training; /* which of the two commands it is */
    const char *model, *config, *type_name, *metrics, *checkpoint, *tag, *export_dir, *prompt;
    const char *widths, *inputs, *targets, *eval_inputs, *eval_targets, *sample_dims, *grid_dims, *scales;
    const char **data, **labels, **eval_data, **eval_labels, **settings, **frozen;
    struct token_type token_type;
    int64_t length, steps, epochs, seed, eval_every, sample, save_every, keep;
    bool sequential, recompute, decay_matrices_only, resume, json, help;
};

/* The caller frees the options whether or not this succeeds. */
int run_options_parse(bool training, int argc, char **argv, struct run_options *options);
void run_options_free(struct run_options *options);

void run_options_print_help(const struct run_options *options);

#endif
