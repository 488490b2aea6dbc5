#include "models/net/scales.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "models/net/collectives.h"
#include "models/net/record.h"

static size_t size_of_scales(const sherd_net *net)
{
    return (size_t)sherd_net_scale_count(net) * sizeof *net->scales;
}

double *sherd_net_copy_scales(const sherd_net *net)
{
    double *copy = net ? malloc(size_of_scales(net)) : NULL;
    return copy ? memcpy(copy, net->scales, size_of_scales(net)) : NULL;
}

int sherd_net_adopt_scales(sherd_net *net, double *scales)
{
    TRY(sherd_agree(net->forum, net->engine ? sherd_net_write_record(net, scales) : 0));
    memcpy(net->scales, scales, size_of_scales(net));
    net->converted_loss_scale = 0;
    return net->engine ? sherd_stat(net->engine, "loaded", &net->loads) : 0;
}

/* ---- Setting them ---- */

static int check_side(const sherd_net *net, int side, const double *mean, const double *deviation)
{
    if (!net || !mean || !deviation)
        return FAIL(SHERD_ERR_ARGUMENT, "the model, the means or the deviations are NULL");
    if (side != SHERD_INPUTS && side != SHERD_OUTPUTS)
        return FAIL(SHERD_ERR_ARGUMENT, "the side is %d, not SHERD_INPUTS or SHERD_OUTPUTS", side);
    return 0;
}

static int check_scale(int side, int64_t feature, double mean, double deviation)
{
    if (isfinite(mean) && isnormal(deviation) && deviation > 0)
        return 0;
    return FAIL(SHERD_ERR_ARGUMENT, "%s %lld, counting from 0, has the mean %g and the deviation %g",
                side == SHERD_INPUTS ? "input" : "output", (long long)feature, mean, deviation);
}

static int take_side(const sherd_net *net, double *given, int side, const double *mean,
                     const double *deviation)
{
    TRY(check_side(net, side, mean, deviation));
    if (!given)
        return OUT_OF_MEMORY();
    if (side == SHERD_OUTPUTS && net->settings.loss == SHERD_CROSS_ENTROPY)
        return FAIL(SHERD_ERR_ARGUMENT,
                    "with cross_entropy the outputs are probabilities, and cannot be scaled");
    struct sherd_side_scales own = sherd_net_side(net, given, side);
    for (int64_t i = 0; i < own.width; i++) {
        TRY(check_scale(side, i, mean[i], deviation[i]));
        own.mean[i] = mean[i];
        own.deviation[i] = deviation[i];
    }
    return 0;
}

/* The other side is copied last, since the call's beginning may bring in a load's scales. */
static int set_scales(const char *call, sherd_net *net, double *scales, int side, const double *mean,
                      const double *deviation)
{
    int checked = take_side(net, scales, side, mean, deviation);
    TRY(sherd_net_begin_collective(net, call, scales, checked ? 0 : size_of_scales(net), checked));
    TRY(checked);
    int other = SHERD_INPUTS + SHERD_OUTPUTS - side;
    struct sherd_side_scales kept = sherd_net_side(net, net->scales, other);
    memcpy(sherd_net_side(net, scales, other).mean, kept.mean, 2 * (size_t)kept.width * sizeof *scales);
    return sherd_net_adopt_scales(net, scales);
}

int sherd_net_set_scales_as(const char *call, sherd_net *net, int side, const double *mean,
                            const double *deviation)
{
    double *scales = net ? calloc(1, size_of_scales(net)) : NULL;
    int status = WITHOUT_TRAPS(1, set_scales(call, net, scales, side, mean, deviation));
    free(scales);
    return status;
}

int sherd_net_set_scales(sherd_net *net, int side, const double *mean, const double *deviation)
{
    return sherd_net_set_scales_as(__func__, net, side, mean, deviation);
}

int sherd_net_scales(const sherd_net *net, int side, double *mean, double *deviation)
{
    TRY(check_side(net, side, mean, deviation));
    TRY(WITHOUT_TRAPS(1, sherd_net_follow_loads((sherd_net *)net)));
    struct sherd_side_scales own = sherd_net_side(net, net->scales, side);
    memcpy(mean, own.mean, (size_t)own.width * sizeof *mean);
    memcpy(deviation, own.deviation, (size_t)own.width * sizeof *deviation);
    return 0;
}

/* ---- Fitting them ---- */

struct fit {
    sherd_net *net;
    struct sherd_net_batch batch;
    bool skips_nan;
    double *scales, *column;   /* the latter has room for one channel of every sample */
    void *copies[SHERD_ROLES]; /* of arrays on the GPU */
};

/* (C) The weighted sum of a channel's distances from `centre`, to the power 0, 1 or 2. */
static int sum_channel(const struct fit *fit, int side, int64_t channel, double centre, int power,
                       double *sum)
{
    const struct sherd_net_batch *batch = &fit->batch;
    int role = side == SHERD_INPUTS ? SHERD_ROLE_INPUTS : SHERD_ROLE_TARGETS;
    const void *weights = side == SHERD_INPUTS ? NULL : batch->arrays[SHERD_ROLE_WEIGHTS];
    int64_t channels = side == SHERD_INPUTS ? fit->net->inputs : fit->net->outputs;
    int64_t cells = sherd_sample_size(batch, role) / channels, count = 0;
    for (int64_t sample = 0; sample < batch->samples; sample++)
        for (int64_t cell = 0; cell < cells; cell++) {
            int64_t index = (sample * channels + channel) * cells + cell;
            double distance = sherd_element(batch->type, batch->arrays[role], index) - centre;
            double weight = weights ? sherd_element(batch->type, weights, index) : 1;
            if (weight != 0 && !(fit->skips_nan && isnan(distance)))
                fit->column[count++] = weight * (power > 0 ? distance : 1) * (power > 1 ? distance : 1);
        }
    return sherd_sum(fit->net->forum, fit->column, count, sum);
}

static int fit_side(const struct fit *fit, int side, bool *varies)
{
    struct sherd_side_scales own = sherd_net_side(fit->net, fit->scales, side);
    *varies = false;
    for (int64_t i = 0; i < own.width; i++) {
        double sum, total;
        TRY(sum_channel(fit, side, i, 0, 0, &total));
        if (total == 0)
            return FAIL(SHERD_ERR_ARGUMENT,
                        "%s %lld, counting from 0, is NaN or masked everywhere, so it has no scale",
                        side == SHERD_INPUTS ? "input" : "target", (long long)i);
        TRY(sum_channel(fit, side, i, 0, 1, &sum));
        double mean = own.mean[i] = sum / total;
        TRY(sum_channel(fit, side, i, mean, 2, &sum));
        /* Even a constant differs from its rounded mean. */
        double deviation = sqrt(sum / total);
        bool is_constant = deviation <= 0x1p-50 * fabs(mean);
        own.deviation[i] = is_constant ? 1 : deviation;
        *varies |= !is_constant;
        TRY(check_scale(side, i, mean, own.deviation[i]));
    }
    return 0;
}

/* The weights may also have changed through the engine's own calls. */
static int check_untrained(const sherd_net *net, const char *call)
{
    double updates = 0;
    TRY(net->engine ? sherd_stat(net->engine, "updates", &updates) : 0);
    if (!net->has_learnt && updates == 0)
        return 0;
    return FAIL(SHERD_ERR_STATE,
                "%s comes after training, a load or an import, so new scales "
                "would change what the weights have learnt; keep the present ones",
                call);
}

static int take_batch(struct fit *fit, const struct sherd_net_request *request)
{
    const sherd_net *net = fit->net;
    struct sherd_net_batch *batch = &fit->batch;
    TRY(sherd_net_check_request(net, request, net->network.grids, batch));
    for (int role = SHERD_ROLE_INPUTS; role < SHERD_ROLES; role++) {
        int64_t bytes = batch->samples * sherd_sample_size(batch, role) * sherd_type_size(batch->type);
        if (!sherd_net_is_on_gpu(net, batch->arrays[role]))
            continue;
        fit->copies[role] = malloc((size_t)bytes);
        TRY(fit->copies[role] ? sherd_net_copy(net, fit->copies[role], batch->arrays[role], bytes, false)
                              : OUT_OF_MEMORY());
        batch->arrays[role] = fit->copies[role];
    }
    TRY(batch->arrays[SHERD_ROLE_WEIGHTS] ? sherd_net_add_weights(batch, &(double){0}) : 0);
    int64_t cells = sherd_max(batch->input_size / net->inputs, batch->output_size / net->outputs);
    fit->scales = sherd_net_copy_scales(net);
    fit->column = calloc((size_t)(batch->samples * cells) + 1, sizeof *fit->column);
    return fit->scales && fit->column ? 0 : OUT_OF_MEMORY();
}

static int fit_scales(struct fit *fit, const struct sherd_net_request *request)
{
    sherd_net *net = fit->net;
    int checked = net ? take_batch(fit, request) : SHERD_ERR_ARGUMENT;
    TRY(sherd_net_begin_collective(net, request->call, NULL, 0, checked));
    TRY(checked);
    double samples;
    TRY(sherd_sum(net->forum, &(double){(double)fit->batch.samples}, 1, &samples));
    if (samples == 0)
        return FAIL(SHERD_ERR_ARGUMENT, "%s: no rank has a sample", request->call);
    bool inputs_vary, targets_vary = true;
    TRY(fit_side(fit, SHERD_INPUTS, &inputs_vary));
    if (net->settings.loss != SHERD_CROSS_ENTROPY)
        TRY(fit_side(fit, SHERD_OUTPUTS, &targets_vary));
    if (!inputs_vary || !targets_vary)
        return FAIL(SHERD_ERR_ARGUMENT,
                    "%s: no %s varies over the samples, so they tell nothing of its scale; fit "
                    "on typical samples, or call sherd_%s_set_scales",
                    request->call, targets_vary ? "input" : "target", net->is_mlp ? "mlp" : "net");
    TRY(sherd_agree(net->forum, check_untrained(net, request->call)));
    return sherd_net_adopt_scales(net, fit->scales);
}

int sherd_net_fit_scales_to(sherd_net *net, const struct sherd_net_request *request, bool skips_nan)
{
    struct fit fit = {.net = net, .skips_nan = skips_nan};
    int status = WITHOUT_TRAPS(1, fit_scales(&fit, request));
    free(fit.scales);
    free(fit.column);
    for (int role = 0; role < SHERD_ROLES; role++)
        free(fit.copies[role]);
    return status;
}

int sherd_net_fit_scales(sherd_net *net, int ndim, const int64_t *shape, int type, const void *inputs,
                         const void *targets)
{
    return sherd_net_fit_scales_to(net, SHERD_REQUEST(SHERD_TO_TRAIN, inputs, targets), true);
}

int sherd_net_fit_weighted_scales(sherd_net *net, int ndim, const int64_t *shape, int type,
                                  const void *inputs, const void *targets, const void *weights)
{
    return sherd_net_fit_scales_to(net, SHERD_REQUEST(SHERD_TO_TRAIN, inputs, targets, weights), true);
}
