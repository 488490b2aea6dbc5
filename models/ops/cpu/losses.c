/* The language models' cross-entropy, and its slopes. */
#include <math.h>

#include "models/ops/cpu/cpu.h"

static const struct sherd_softmax no_logits = {.top = -INFINITY};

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
