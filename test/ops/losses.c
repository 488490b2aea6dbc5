/* The cross-entropy over logits that come in runs of columns. */
#include <math.h>

#include "test/ops/cases.h"

enum { MOST_RUNS = 4 };

static const float factor = 0.75F;

static double log_sum_exp(const double *x, int64_t count)
{
    double top = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; i++)
        top = fmax(top, x[i]);
    for (int64_t i = 0; i < count; i++)
        total += exp(x[i] - top);
    return top + log(total);
}

struct logits_case {
    const char *name;
    int64_t rows, runs[MOST_RUNS];
    double scale;
    struct layout layout;
    bool extremes;
    int64_t gap;
};

/* Every fifth row does not count, and the others aim at the edges of the runs first. */
static void choose_labels(const struct logits_case *test, struct array *labels)
{
    for (int64_t run = 0, first = 0; run < MOST_RUNS && test->runs[run]; first += test->runs[run++])
        if (!test->layout.recorded && 2 * run + 1 < test->rows) {
            labels->values[2 * run] = (double)first;
            labels->values[2 * run + 1] = (double)(first + test->runs[run] - 1);
        }
    for (int64_t row = 4; row < test->rows; row += 5)
        labels->values[row] = row % 2 ? -1 : -100;
}

static void add_extremes(struct array *logits, int64_t first_run)
{
    double *values = logits->values;
    int64_t classes = logits->columns;
    values[2] = -INFINITY;
    values[classes + 1] = NAN;
    values[4 * classes + 1] = NAN; /* in a row that does not count */
    for (int64_t i = 0; i < first_run; i++)
        values[2 * classes + i] = -0x1p14;
}

static void check_logits(const struct logits_case *test)
{
    int64_t rows = test->rows, classes = 0;
    for (int run = 0; run < MOST_RUNS; run++)
        classes += test->runs[run];
    begin_trial(test->name, test->layout, (struct sherd_workload){0});
    struct array *logits =
        overwritten(drawn("logits", processor.activation_type, rows, classes, test->scale), "slopes");
    struct array *labels = drawn("labels", SHERD_I32, 1, rows, (double)classes);
    struct array *losses = result("losses", SHERD_F32, 1, rows);
    logits->gap = test->gap;
    choose_labels(test, labels);
    if (test->extremes)
        add_extremes(logits, test->runs[0]);
    for (int64_t row = 0; row < rows; row++) {
        const double *x = logits->values + row * classes;
        int64_t label = (int64_t)labels->values[row];
        double log_sum = log_sum_exp(x, classes);
        losses->expected[row] = label < 0 ? 0 : log_sum - x[label];
        for (int64_t i = 0; i < classes; i++)
            logits->expected[row * classes + i] =
                label < 0 ? 0 : factor * (exp(x[i] - log_sum) - (i == label));
    }
    losses->of_largest = 2e-7;
    logits->relative = 3e-6;
    logits->of_largest = classes > 1000 ? 1e-10 : 2e-7;

    while (next_processor()) {
        struct sherd_logits part = {.rows = rows,
                                    .labels = address(labels),
                                    .softmaxes = opaque_memory(rows * (int64_t)sizeof *part.softmaxes),
                                    .losses = address(losses),
                                    .factor = factor};
        for (int backward = 0; backward <= 1; backward++) {
            part.first = 0;
            for (int run = 0; run < MOST_RUNS && test->runs[run]; part.first += test->runs[run++]) {
                part.count = test->runs[run];
                part.logits = matrix(logits);
                part.logits.data =
                    (char *)part.logits.data + part.first * (logits->type == SHERD_F32 ? 4 : 2);
                backward ? RUN(logits_backward, &part) : RUN(fold_logits, &part);
            }
        }
    }
}

static void check_all_logits(void)
{
    if (processor.working_type == SHERD_F64)
        return;
    static const struct logits_case cases[] = {
        {"logits", 6, {37}, 2, {.recorded = true}},
        {"logits", 6, {11, 1, 25}, 2, {.recorded = true}, .gap = 2},
        {"one class", 1, {1}, 1},
        {"aligned", 9, {64, 8, 32}, 4, .gap = 8},
        {"misaligned", 9, {64, 8, 32}, 4, {.misaligned = true}},
        {"aligned rows with a tail", 9, {67}, 4, .gap = 5},
        {"large", 11, {21, 19, 3, 30}, 8192},
        {"infinite and NaN", 6, {19, 22}, 2, .extremes = true},
        {"infinite and NaN, aligned", 6, {16, 24}, 2, .extremes = true},
        {"many rows", 300, {13, 8}, 4},
        {"wide", 7, {1031, 2053}, 4, .gap = 1},
        {"a whole vocabulary", 2, {50257}, 6, .gap = 7},
    };
    const struct logits_case *test;
    FOR_EACH (test, cases)
        check_logits(test);
}

void logits_fold_in_runs_of_columns(void)
{
    each_activation_type(check_all_logits);
}
