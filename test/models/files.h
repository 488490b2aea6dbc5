/* Files for the tests: the fixture that transformers made, and scratch files. */
#ifndef SHERD_TEST_MODELS_FILES_H
#define SHERD_TEST_MODELS_FILES_H

#include <jansson.h>
#include <stddef.h>

#include "test/support/harness.h"

/* As in test/lm/make_gpt2_fixture.py. */
enum { FIXTURE_LENGTH = 70, FIXTURE_BATCH = 6, FIXTURE_STEPS = 20, FIXTURE_PROMPT = 60 };

/* Returned by value, so that f(scratch_path("a").text) needs no clean-up. */
struct path {
    char text[4096];
};

struct path fixture_path(const char *name);
struct path scratch_path(const char *name);

/* The contents with a NUL after them, for the caller to free. `size` may be NULL. */
char *read_file(const char *path, size_t *size);

/* These take names in the scratch folder. */
void make_folder(const char *name);
void write_file(const char *name, const void *bytes, size_t size);
void write_text(const char *name, const char *text);
/* Apostrophes in `json` become double quotes. */
void write_json(const char *name, const char *json);
void write_safetensors(const char *name, const char *json, const void *data, size_t size);

/* A number of fixture/expected.json: that of a step, counted from 0, or with step -1 one of the whole run. */
double expected_number(int step, const char *name);
json_t *load_expected(void);

#endif
