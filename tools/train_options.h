/* The command line of sherd train. */
#ifndef SHERD_TOOLS_TRAIN_OPTIONS_H
#define SHERD_TOOLS_TRAIN_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

/* An option that was not given is NULL or 0. Texts point into argv. */
struct train_options {
    const char *model, *data, *config, *eval_data, *metrics, *checkpoint, *export_dir;
    const char **settings; /* each --set, then NULL; the caller frees the array */
    int64_t length, steps, seed, eval_every, sample, save_every, keep;
    bool sequential, recompute, resume, help;
};

int train_options_parse(int argc, char **argv, struct train_options *options);
void train_options_print_help(void);

#endif
