/* Running the sherd command as a user does, with the exit status of every rank. */
#ifndef SHERD_TEST_MODELS_SHELL_H
#define SHERD_TEST_MODELS_SHELL_H

#include "test/models/files.h"

/* What the latest run printed. */
extern char *output, *errors;

/* Runs in the scratch folder; with 0 ranks, without a launcher. Every rank must exit with `expected`.
   Where there is a folder "elsewhere", the first rank to start runs in it. Where there is a file "signal"
   with the line "NAME WORDS FILE", one rank gets that signal as soon as those words are in that file.
   The variable TEST_COMMAND may name another build of the command, within the build folder. */
void run(int ranks, int expected, const char *arguments);

/* Runs on 2 ranks, and expects one error that names `cause`. */
void check_refused(int expected, const char *arguments, const char *cause);

int occurrences(const char *text, const char *words);

/* An array of the file's lines, for the caller to release. */
json_t *read_metrics(const char *name);

/* NaN if there is no such number. */
double metric(const json_t *lines, int line, const char *name);

#endif
