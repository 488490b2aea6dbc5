/* The factor that keeps small fp16 gradients from rounding to zero. */
#ifndef SHERD_LIB_OPTIM_LOSS_SCALER_H
#define SHERD_LIB_OPTIM_LOSS_SCALER_H

#include "lib/plan/settings.h"

/* Plain data. Outside fp16 the scale is 1 and not dynamic. */
struct sherd_loss_scaler {
    double scale;
    bool dynamic;
    int64_t patience;    /* overflows until the scale is halved, that one included */
    int64_t clean_steps; /* boundaries since the latest overflow */
    struct sherd_loss_scale_settings rule;
};

void sherd_loss_scaler_init(struct sherd_loss_scaler *scaler, const struct sherd_settings *settings);

/* Call once per boundary; that boundary's gradients still carry the scale from before the call. Returns false
   on an overflow that leaves no lower scale to try. */
bool sherd_loss_scaler_update(struct sherd_loss_scaler *scaler, bool overflow);

#endif
