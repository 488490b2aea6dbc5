#include "models/mlp/scales.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "models/mlp/collectives.h"

/* BLAS counts rows in an int, and a node's ranks may pool theirs. */
enum { MOST_SAMPLES = 1 << 28 };

int sherd_mlp_check_batch(const sherd_mlp *model, int64_t samples, int type, const void *inputs,
                          const void *others)
{
    if (!model)
        return FAIL(SHERD_ERR_ARGUMENT, "the model is NULL");
    if (samples < 0 || samples > MOST_SAMPLES)
        return FAIL(SHERD_ERR_ARGUMENT, "%lld samples are outside 0 to %d", (long long)samples, MOST_SAMPLES);
    if (type != SHERD_F32 && type != SHERD_F64)
        return FAIL(SHERD_ERR_ARGUMENT, "a batch's type is SHERD_F32 or SHERD_F64, not %d", type);
    if (samples > 0 && (!inputs || !others))
        return FAIL(SHERD_ERR_ARGUMENT, "an array of %lld samples is NULL", (long long)samples);
    return 0;
}

static inline double value_at(int type, const void *values, int64_t index)
{
    return type == SHERD_F64 ? ((const double *)values)[index] : ((const float *)values)[index];
}

void sherd_mlp_scale(struct sherd_mlp_side_scales scales, int type, const void *values, int64_t first,
                     int64_t rows, float *scaled)
{
    for (int64_t row = 0; row < rows; row++) {
        int64_t start = (first + row) * scales.width;
        for (int64_t i = 0; i < scales.width; i++)
            *scaled++ = (float)((value_at(type, values, start + i) - scales.mean[i]) / scales.deviation[i]);
    }
}

static void turn_into_probabilities(int64_t count, float *logits)
{
    float top = logits[0];
    double total = 0;
    for (int64_t i = 1; i < count; i++)
        top = fmaxf(top, logits[i]);
    for (int64_t i = 0; i < count; i++)
        total += logits[i] = expf(logits[i] - top);
    for (int64_t i = 0; i < count; i++)
        logits[i] = (float)(logits[i] / total);
}

void sherd_mlp_unscale(const struct sherd_mlp_spec *spec, double *scales, float *outputs, int64_t first,
                       int64_t rows, int type, void *values)
{
    struct sherd_mlp_side_scales side = sherd_mlp_side(spec, scales, SHERD_OUTPUTS);
    for (int64_t row = first; row < first + rows; row++, outputs += side.width) {
        if (spec->loss == SHERD_CROSS_ENTROPY)
            turn_into_probabilities(side.width, outputs);
        for (int64_t i = 0; i < side.width; i++) {
            double value = outputs[i] * side.deviation[i] + side.mean[i];
            if (type == SHERD_F64)
                ((double *)values)[row * side.width + i] = value;
            else
                ((float *)values)[row * side.width + i] = (float)value;
        }
    }
}

/* ---- Changing them ---- */

static size_t size_of_scales(const sherd_mlp *model)
{
    return (size_t)sherd_mlp_scale_count(&model->spec) * sizeof *model->scales;
}

double *sherd_mlp_copy_scales(const sherd_mlp *model)
{
    double *copy = model ? malloc(size_of_scales(model)) : NULL;
    return copy ? memcpy(copy, model->scales, size_of_scales(model)) : NULL;
}

int sherd_mlp_adopt_scales(sherd_mlp *model, double *scales)
{
    TRY(sherd_agree(model->forum,
                    model->rank == 0 ? sherd_mlp_record(&model->spec, scales, model->engine) : 0));
    memcpy(model->scales, scales, size_of_scales(model));
    return 0;
}

static int check_side(const sherd_mlp *model, int side, const double *mean, const double *deviation)
{
    if (!model || !mean || !deviation)
        return FAIL(SHERD_ERR_ARGUMENT, "the model, the means or the deviations are NULL");
    if (side != SHERD_INPUTS && side != SHERD_OUTPUTS)
        return FAIL(SHERD_ERR_ARGUMENT, "the side is %d, not SHERD_INPUTS or SHERD_OUTPUTS", side);
    return 0;
}

static int check_scale(int side, int64_t feature, double mean, double deviation)
{
    if (isfinite(mean) && isfinite(deviation) && deviation > 0)
        return 0;
    return FAIL(SHERD_ERR_ARGUMENT, "%s %lld, counting from 0, has the mean %g and the deviation %g",
                side == SHERD_INPUTS ? "input" : "output", (long long)feature, mean, deviation);
}

static int fill_side(const sherd_mlp *model, double *scales, int side, const double *mean,
                     const double *deviation)
{
    TRY(check_side(model, side, mean, deviation));
    if (!scales)
        return OUT_OF_MEMORY();
    if (side == SHERD_OUTPUTS && model->spec.loss == SHERD_CROSS_ENTROPY)
        return FAIL(SHERD_ERR_ARGUMENT,
                    "with cross_entropy the outputs are probabilities, and cannot be scaled");
    struct sherd_mlp_side_scales own = sherd_mlp_side(&model->spec, scales, side);
    for (int64_t i = 0; i < own.width; i++) {
        TRY(check_scale(side, i, mean[i], deviation[i]));
        own.mean[i] = mean[i];
        own.deviation[i] = deviation[i];
    }
    return 0;
}

static int set_scales(sherd_mlp *model, double *scales, int side, const double *mean, const double *deviation)
{
    int checked = fill_side(model, scales, side, mean, deviation);
    TRY(sherd_mlp_begin_collective(model, "sherd_mlp_set_scales", scales, checked ? 0 : size_of_scales(model),
                                   checked));
    return checked ? checked : sherd_mlp_adopt_scales(model, scales);
}

int sherd_mlp_set_scales(sherd_mlp *model, int side, const double *mean, const double *deviation)
{
    double *scales = sherd_mlp_copy_scales(model);
    int status = WITHOUT_TRAPS(1, set_scales(model, scales, side, mean, deviation));
    free(scales);
    return status;
}

int sherd_mlp_scales(const sherd_mlp *model, int side, double *mean, double *deviation)
{
    TRY(check_side(model, side, mean, deviation));
    struct sherd_mlp_side_scales own = sherd_mlp_side(&model->spec, model->scales, side);
    memcpy(mean, own.mean, (size_t)own.width * sizeof *mean);
    memcpy(deviation, own.deviation, (size_t)own.width * sizeof *deviation);
    return 0;
}

/* ---- Fitting them ---- */

struct fit {
    sherd_mlp *model;
    int64_t samples;
    int type;
    double *scales, *column; /* the latter has room for one feature of every sample */
    double all_samples;
};

static int fit_side(const struct fit *fit, int side, const void *values, bool *varies)
{
    sherd_engine *forum = fit->model->forum;
    struct sherd_mlp_side_scales own = sherd_mlp_side(&fit->model->spec, fit->scales, side);
    *varies = false;
    for (int64_t i = 0; i < own.width; i++) {
        double sum;
        for (int64_t row = 0; row < fit->samples; row++)
            fit->column[row] = value_at(fit->type, values, row * own.width + i);
        TRY(sherd_sum(forum, fit->column, fit->samples, &sum));
        double mean = own.mean[i] = sum / fit->all_samples;
        for (int64_t row = 0; row < fit->samples; row++)
            fit->column[row] = (fit->column[row] - mean) * (fit->column[row] - mean);
        TRY(sherd_sum(forum, fit->column, fit->samples, &sum));
        /* Even a constant differs from its rounded mean. */
        double deviation = sqrt(sum / fit->all_samples);
        bool is_constant = deviation <= 0x1p-50 * fabs(mean);
        own.deviation[i] = is_constant ? 1 : deviation;
        *varies |= !is_constant;
        TRY(check_scale(side, i, mean, own.deviation[i]));
    }
    return 0;
}

/* The weights may also have come through the engine's own calls. */
static int check_untrained(const sherd_mlp *model)
{
    double updates = 0, loaded = 0;
    TRY(model->engine ? sherd_stat(model->engine, "updates", &updates) : 0);
    TRY(model->engine ? sherd_stat(model->engine, "loaded", &loaded) : 0);
    if (!model->has_learnt && updates == 0 && loaded == 0)
        return 0;
    return FAIL(SHERD_ERR_STATE,
                "sherd_mlp_fit_scales comes after training, a load or an import, so new scales "
                "would change what the weights have learnt; keep the present ones");
}

static int fit_scales(struct fit *fit, const void *inputs, const void *targets)
{
    sherd_mlp *model = fit->model;
    int checked = sherd_mlp_check_batch(model, fit->samples, fit->type, inputs, targets);
    if (!checked) {
        fit->scales = sherd_mlp_copy_scales(model);
        fit->column = calloc((size_t)fit->samples + 1, sizeof *fit->column);
        checked = fit->scales && fit->column ? 0 : OUT_OF_MEMORY();
    }
    TRY(sherd_mlp_begin_collective(model, "sherd_mlp_fit_scales", NULL, 0, checked));
    TRY(checked);
    TRY(sherd_sum(model->forum, &(double){(double)fit->samples}, 1, &fit->all_samples));
    if (fit->all_samples == 0)
        return FAIL(SHERD_ERR_ARGUMENT, "sherd_mlp_fit_scales: no rank has a sample");
    bool inputs_vary, targets_vary = true;
    TRY(fit_side(fit, SHERD_INPUTS, inputs, &inputs_vary));
    if (model->spec.loss != SHERD_CROSS_ENTROPY)
        TRY(fit_side(fit, SHERD_OUTPUTS, targets, &targets_vary));
    if (!inputs_vary || !targets_vary)
        return FAIL(
            SHERD_ERR_ARGUMENT,
            "sherd_mlp_fit_scales: no %s varies over the samples, so they tell nothing of its scale; fit "
            "on typical samples, or call sherd_mlp_set_scales",
            targets_vary ? "input" : "target");
    TRY(sherd_agree(model->forum, check_untrained(model)));
    return sherd_mlp_adopt_scales(model, fit->scales);
}

int sherd_mlp_fit_scales(sherd_mlp *model, int64_t samples, int type, const void *inputs, const void *targets)
{
    struct fit fit = {.model = model, .samples = samples, .type = type};
    int status = WITHOUT_TRAPS(1, fit_scales(&fit, inputs, targets));
    free(fit.scales);
    free(fit.column);
    return status;
}
