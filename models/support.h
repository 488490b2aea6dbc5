/* What the models need in place of the engine's private helpers. */
#ifndef SHERD_MODELS_SUPPORT_H
#define SHERD_MODELS_SUPPORT_H

#include <stdbool.h>
#include <stdint.h>

#include "sherd_models.h"

/* Sets this thread's message. */
void sherd_model_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Passes a notice to the engine's log. */
int sherd_model_notice(sherd_engine *engine, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define FAIL(status, ...) (sherd_model_error(__VA_ARGS__), (status))

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        int failure = (call);                                                                                \
        if (failure)                                                                                         \
            return failure;                                                                                  \
    } while (0)

static inline int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* One allocation for all of a model's arrays. Take them once to measure it, allocate, and take them again. */
struct sherd_workspace {
    float *memory;
    double taken; /* floats; a double cannot overflow, and is exact for any size that can be allocated */
};

/* A rows x columns array on a cache line of its own; NULL while measuring. */
float *sherd_workspace_take(struct sherd_workspace *workspace, int64_t rows, int64_t columns);

/* Allocates what has been measured, on huge pages where possible. The caller frees workspace->memory. */
int sherd_workspace_allocate(struct sherd_workspace *workspace);

#endif
