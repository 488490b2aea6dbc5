/* Messages, and printing text that came from files. */
#ifndef SHERD_TOOLS_TEXT_H
#define SHERD_TOOLS_TEXT_H

#include <stdbool.h>
#include <stdio.h>

#include "base/status.h"

/* Sets the message of sherd_last_error, which may be among the arguments. */
void set_message(const char *format, ...) SHERD_PRINTF(1, 2);

#define FAIL(status, ...) (set_message(__VA_ARGS__), (status))

#define TRY SHERD_TRY

/* Prints UTF-8 text, with newlines and tabs. Any other byte, which could steer a terminal, appears as \xNN.
 */
void print_safely(FILE *stream, const char *text, size_t size);

/* One message on standard error. */
void print_message(const char *label, const char *message);

/* Ends a command that runs without MPI: reports any failure, and returns the exit status. */
int finish_alone(int status);

/* A log function that drops everything. */
void ignore_message(void *context, int level, const char *message);

bool is_help_flag(const char *argument);

/* The length of a list that ends with NULL, or is NULL. */
size_t count_texts(const char *const *texts);

#endif
