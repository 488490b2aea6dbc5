/* The losses, and their slopes. */
#include <math.h>

#include "models/ops/cpu/cpu.h"

static const struct sherd_softmax no_logits = {.top = -INFINITY};

/* ---- Classes by their labels ---- */

/* The column of a row's label, or -1 if it is not among these. */
static int64_t column_of(const struct sherd_logits *logits, int64_t row)
{
    int64_t column = logits->labels[row] - logits->first;
    return column >= 0 && column < logits->count ? column : -1;
}

int sherd_cpu_fold_logits(const struct sherd_processor *cpu, const struct sherd_logits *logits)
{
    AMONG(threads_for(cpu, logits->rows * logits->count))
    for (int64_t row = 0; row < logits->rows; row++) {
        struct sherd_softmax *softmax = &logits->softmaxes[row];
        const float *x = row_of(logits->logits, row);
        logits->losses[row] = 0;
        if (logits->labels[row] < 0)
            continue;
        if (logits->first == 0)
            *softmax = no_logits;
        cpu->kernels->fold(logits->count, x, softmax);
        if (column_of(logits, row) >= 0)
            softmax->target = x[column_of(logits, row)];
        logits->losses[row] = (float)(log(softmax->total) + softmax->top - softmax->target);
    }
    return 0;
}

int sherd_cpu_logits_backward(const struct sherd_processor *cpu, const struct sherd_logits *logits)
{
    AMONG(threads_for(cpu, logits->rows * logits->count))
    for (int64_t row = 0; row < logits->rows; row++) {
        const struct sherd_softmax *softmax = &logits->softmaxes[row];
        float *x = row_of(logits->logits, row);
        if (logits->labels[row] < 0)
            memset(x, 0, (size_t)logits->count * sizeof *x);
        else
            cpu->kernels->exponentials(logits->count, softmax->top, (float)(logits->factor / softmax->total),
                                       x, x);
        if (column_of(logits, row) >= 0)
            x[column_of(logits, row)] -= logits->factor;
    }
    return 0;
}

/* ---- Outputs against targets; each function takes one row, whose slopes may be NULL ---- */

static double compare_values(const struct sherd_comparison *comparison, const float *outputs,
                             const float *targets, float *slopes)
{
    bool squares = comparison->loss == SHERD_MSE;
    float factor = comparison->factor / (float)comparison->width;
    double sum = 0;
    for (int64_t i = 0; i < comparison->width; i++) {
        float error = outputs[i] - targets[i];
        sum += squares ? (double)error * error : fabsf(error);
        if (slopes) /* the last `error` is 0 or NaN */
            slopes[i] = factor * (squares ? 2 * error : error > 0 ? 1 : error < 0 ? -1 : error);
    }
    return sum / (double)comparison->width;
}

static double compare_classes(const struct sherd_model_kernels *kernels,
                              const struct sherd_comparison *comparison, const float *logits,
                              const float *targets, float *slopes)
{
    int64_t width = comparison->width;
    struct sherd_softmax softmax = no_logits;
    kernels->fold(width, logits, &softmax);
    double mass = 0, expected_logit = 0;
    for (int64_t i = 0; i < width; i++) {
        mass += targets[i];
        expected_logit += (double)targets[i] * logits[i];
    }
    if (slopes) {
        kernels->exponentials(width, softmax.top, (float)(comparison->factor * mass / softmax.total), logits,
                              slopes);
        for (int64_t i = 0; i < width; i++)
            slopes[i] -= comparison->factor * targets[i];
    }
    return mass * (log(softmax.total) + softmax.top) - expected_logit;
}

int sherd_cpu_compare(const struct sherd_processor *cpu, const struct sherd_comparison *comparison)
{
    AMONG(threads_for(cpu, comparison->rows * comparison->width))
    for (int64_t row = 0; row < comparison->rows; row++) {
        int64_t first = row * comparison->width;
        const float *outputs = comparison->outputs + first, *targets = comparison->targets + first;
        float *slopes = comparison->slopes.data ? (float *)comparison->slopes.data + first : NULL;
        comparison->losses[row] =
            (float)(comparison->loss == SHERD_CROSS_ENTROPY
                        ? compare_classes(cpu->kernels, comparison, outputs, targets, slopes)
                        : compare_values(comparison, outputs, targets, slopes));
    }
    return 0;
}
