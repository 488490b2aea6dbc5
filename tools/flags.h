/* Command lines, described by a table of flags. */
#ifndef SHERD_TOOLS_FLAGS_H
#define SHERD_TOOLS_FLAGS_H

#include <stddef.h>

#include "sherd_config.h"

/* The field's type is bool, const char * for the next two, int64_t for the next two, and for the rest a list
   that ends with NULL. An OPERAND is an argument without a flag, and must be given. The flag of a list may be
   repeated, and that of FILES also takes several values, as a shell's pattern gives them. */
enum flag_kind { SWITCH, OPERAND, TEXT, COUNT, SEED, SETTING, TEXTS, FILES };

enum { MOST_FLAGS = 64 };

/* A table has at most MOST_FLAGS, and ends with {0}. */
struct flag {
    const char *name, *placeholder;
    enum flag_kind kind;
    size_t field; /* its offset in the command's options */
    const char *help;
};

/* Flags must be spelt in full. Stops at --help or -h. argv[0] is the command's name. The caller frees the
 * lists, even after a failure. */
int flags_parse(const struct flag *flags, int argc, char **argv, void *options);
void flags_free(const struct flag *flags, void *options);

void flags_print(const struct flag *flags);

/* For commands that train nothing: gives any value that the config leaves to the caller, such as a learning
 * rate. */
int flags_fill_open_keys(sherd_config *config, int ranks);

/* Reads whole numbers between commas. The caller frees *numbers, even after a failure. */
int flags_parse_list(const char *flag, const char *text, int64_t **numbers, int *count);

/* Applies --config and then each --set; either may be NULL. */
int flags_apply_config(sherd_config *config, const char *path, const char *const *settings);

#endif
