/* Short ways to say what a config should mean. */
#ifndef SHERD_TEST_CONFIG_SUPPORT_H
#define SHERD_TEST_CONFIG_SUPPORT_H

#include <stddef.h>

#include "lib/config/settings.h"
#include "test/support/harness.h"

/* Messages, one a line, each after its level's initial: "W ", "N " or "I ". */
struct transcript {
    char text[32768];
    int count;
};

/* An empty transcript, and a logger that adds to it. */
struct sherd_logger transcript_logger(struct transcript *transcript);

/* The caller frees the config. `text` must be readable, and becomes the context of later failures. */
sherd_config *config_from(const char *text);

/* The status of reading `text` into a new config. */
int try_read(const char *text);

/* Resolves as an engine would. `messages` and `settings` may be NULL. */
int try_resolve(const sherd_config *config, int ranks, struct transcript *messages,
                struct sherd_settings *settings);

/* The settings for one rank; the config must be valid. */
struct sherd_settings settings_from(const char *text);

/* A key's effective value, or the error. It lasts until the next call. */
const char *value_in(const sherd_config *config, int ranks, const char *key);
const char *value_from(const char *text, const char *key);

/* A name in the scratch folder. It lasts until the next call. */
const char *scratch_path(const char *name);

void write_file(const char *path, const char *bytes, size_t length);

/* The caller frees the text. NULL if the file cannot be read. */
char *read_file(const char *path);

/* Runs a program, found through PATH, and returns its exit status or -1. Its output is in the scratch files
   "stdout" and "stderr". */
int run_program(const char *const *arguments);

/* Switches to a locale that writes 0,5, building one if none is installed. False if that is not possible. */
bool use_comma_locale(void);

#define CHECK_TEXT(actual, expected) check_text((actual), (expected), true, __FILE__, __LINE__)
#define CHECK_HOLDS(actual, part)    check_text((actual), (part), false, __FILE__, __LINE__)

bool check_text(const char *actual, const char *expected, bool whole, const char *file, int line);

#endif
