/* What the models need in place of the engine's private helpers. */
#ifndef SHERD_MODELS_SUPPORT_H
#define SHERD_MODELS_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arith.h"
#include "base/status.h"
#include "sherd_models.h"

enum { FLOATS_PER_LINE = 16 };

/* Sets this thread's message. */
void sherd_model_error(const char *format, ...) SHERD_PRINTF(1, 2);

/* Passes a notice to the engine's log. */
int sherd_model_notice(sherd_engine *engine, const char *format, ...) SHERD_PRINTF(2, 3);

/* Evaluates to the status of `call`, made in the default floating-point environment on that many threads,
   whatever traps and rounding the caller has chosen. It does not nest. */
#define WITHOUT_TRAPS(threads, call) (sherd_model_hold_traps(threads), sherd_model_restore_traps(call))
void sherd_model_hold_traps(int threads);
int sherd_model_restore_traps(int status);

struct sherd_model_statistic {
    const char *name; /* NULL ends a list */
    double value;
};

int sherd_model_find_statistic(const struct sherd_model_statistic *statistics, const char *name,
                               double *value);

#define FAIL(status, ...) (sherd_model_error(__VA_ARGS__), (status))

#define OUT_OF_MEMORY() FAIL(SHERD_ERR_MEMORY, "out of memory in %s", __func__)

#define TRY SHERD_TRY

/* The first shares out the iterations of the loop that follows; the second runs a statement on each thread.
 */
#ifdef _OPENMP
#define PRAGMA(text) _Pragma(#text)
#define AMONG(threads) PRAGMA(omp parallel for num_threads(threads) if ((threads) > 1))
#define ON_EACH(threads) PRAGMA(omp parallel num_threads(threads) if ((threads) > 1))
#else
#define ON_EACH(threads) (void)(threads);
#define AMONG(threads)   (void)(threads);
#endif

/* Where one of `parts` runs starts that divide `count` elements, on cache lines of their own. */
static inline int64_t start_of_part(int64_t count, int part, int parts)
{
    return part == parts ? count : count * part / parts / FLOATS_PER_LINE * FLOATS_PER_LINE;
}

#endif
