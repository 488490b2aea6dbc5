#include "lib/optim/loss_scaler.h"

#include <float.h>
#include <math.h>

#include "sherd_base.h"

void sherd_loss_scaler_init(struct sherd_loss_scaler *scaler, const struct sherd_settings *settings)
{
    *scaler = (struct sherd_loss_scaler){.scale = 1};
    if (settings->working_type != SHERD_F16)
        return;
    scaler->rule = settings->loss_scale;
    scaler->dynamic = scaler->rule.fixed == 0;
    scaler->scale = scaler->dynamic ? scaler->rule.initial : scaler->rule.fixed;
    scaler->patience = scaler->rule.hysteresis;
}

static bool back_off(struct sherd_loss_scaler *scaler)
{
    scaler->clean_steps = 0;
    if (scaler->rule.hysteresis <= 0)
        return false; /* such a scale is never lowered */
    if (scaler->patience > 1) {
        scaler->patience--;
        return true;
    }
    if (scaler->scale <= scaler->rule.minimum)
        return false;
    scaler->scale = fmax(scaler->scale / 2, scaler->rule.minimum);
    return true;
}

static void advance(struct sherd_loss_scaler *scaler)
{
    bool window_ended = scaler->clean_steps > 0 && scaler->clean_steps % scaler->rule.window == 0;
    /* Gradients that are all zero never overflow, and halving cannot bring back an infinite scale. */
    if (window_ended && scaler->scale <= (double)FLT_MAX / 2)
        scaler->scale *= 2;
    if (window_ended || scaler->rule.consecutive_hysteresis)
        scaler->patience = scaler->rule.hysteresis;
    scaler->clean_steps++;
}

bool sherd_loss_scaler_update(struct sherd_loss_scaler *scaler, bool overflow)
{
    if (!scaler->dynamic)
        return !overflow;
    if (overflow)
        return back_off(scaler);
    advance(scaler);
    return true;
}
