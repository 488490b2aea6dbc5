/* One use of an operation: its arrays, what they should hold afterwards, and the processors that try it.

       begin_trial(name, layout, workload);
       x = drawn(...);  y = result(...);  fill y->expected from x->values;
       while (next_processor())
           RUN(operation, with matrix(x) and matrix(y));

   After each processor, every result is compared with what was expected, and all other bytes must be as they
   were. Gaps, results and the workspace start as NaN. */
#ifndef SHERD_TEST_OPS_TRIAL_H
#define SHERD_TEST_OPS_TRIAL_H

#include <float.h>

#include "models/ops/ops.h"
#include "test/support/harness.h"

/* A table of cases leaves out the options that a case does not use. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* An expected value that the contract leaves open. */
#define ANY_VALUE DBL_MAX

struct array {
    const char *name;
    int type;
    int64_t rows, columns;
    int64_t gap;      /* elements after each row but the last */
    double *values;   /* at the start, without gaps; or NULL */
    double *expected; /* NULL for an input */

    /* The error allowed beyond one rounding: a share of the element, one of the largest element, and an
       amount. In fp64, a millionth of each is allowed. */
    double relative, of_largest, absolute;

    struct allocation *allocation;
    int64_t first_column;
    double *first_results;
};

struct layout {
    bool recorded;   /* recorded.json has PyTorch's results under the trial's name */
    bool misaligned; /* each allocation starts with one spare element */
};

/* The processor on trial. Its types hold from each_type's call until that returns. */
extern struct sherd_processor processor;

/* Runs the cases on one table, and is the whole of main(). */
int trials_main(int argc, char **argv, const struct sherd_ops *ops, const struct test_case *cases);

/* Calls `check` with each working type. The second leaves out those that activations never have. */
void each_working_type(void (*check)(void));
void each_activation_type(void (*check)(void));

void begin_trial(const char *name, struct layout layout, struct sherd_workload workload);

/* Uniform in `scale` times [-2, 2), and seeded by the name. Recorded trials get the same values in every
   type, if the scale is a power of two. SHERD_I32 gives integers from 0 to below `scale`. */
struct array *drawn(const char *name, int type, int64_t rows, int64_t columns, double scale);

/* Its expected values start at 0. */
struct array *result(const char *name, int type, int64_t rows, int64_t columns);

/* Makes an input a result too. Its expected values start as its values. */
struct array *overwritten(struct array *array, const char *name);

/* The nearest value of that type. */
double rounded(double value, int type);

/* The largest relative error of one rounding to that type. */
double rounding_of(int type);

/* Of the processor on trial. */
int arithmetic_type(void);

/* 0 for a NULL array. */
double value_at(const struct array *array, int64_t i);

/* Checks the previous processor's work. After the last, it frees the arrays and returns false. */
bool next_processor(void);

/* Each array gets an allocation of exactly its size when it is first asked for. NULL is an absent matrix. */
struct sherd_matrix matrix(struct array *array);
void *address(struct array *array);

/* Puts the rows of three arrays side by side in one allocation. */
void pack(struct array *first, struct array *second, struct array *third);

/* Memory whose contents are the operation's own business. */
void *opaque_memory(int64_t bytes);

void spoil_workspace(void);
#define RUN(operation, arguments)                                                                            \
    (spoil_workspace(), CHECK_OK(processor.ops->operation(&processor, arguments)))

#define FOR_EACH(item, items)                                                                                \
    for ((item) = (items); (item) < (items) + sizeof(items) / sizeof *(items); (item)++)

#endif
