#include "models/net/conversions.h"

#include "models/net/record.h"

/* The inputs have these vectors, and then the outputs. */
enum { MEAN, DEVIATION, RECIPROCAL, ADJOINT, VECTORS };

int64_t sherd_conversion_bytes(const sherd_net *net)
{
    return VECTORS * (net->inputs + net->outputs) * (int64_t)sizeof(double);
}

static int64_t start_of(const sherd_net *net, int side, int vector)
{
    return side == SHERD_INPUTS ? vector * net->inputs : VECTORS * net->inputs + vector * net->outputs;
}

void sherd_derive_conversions(const sherd_net *net, double loss_scale, double *conversions)
{
    for (int side = SHERD_INPUTS; side <= SHERD_OUTPUTS; side++) {
        struct sherd_side_scales own = sherd_net_side(net, net->scales, side);
        for (int64_t i = 0; i < own.width; i++) {
            double stretch = own.deviation[i] * loss_scale;
            conversions[start_of(net, side, MEAN) + i] = own.mean[i];
            conversions[start_of(net, side, DEVIATION) + i] = own.deviation[i];
            conversions[start_of(net, side, RECIPROCAL) + i] = 1 / own.deviation[i];
            conversions[start_of(net, side, ADJOINT) + i] = side == SHERD_INPUTS ? 1 / stretch : stretch;
        }
    }
}

void sherd_bind_arrays(const sherd_net *net, const struct sherd_net_batch *batch, const double *conversions,
                       struct sherd_array arrays[SHERD_ROLES])
{
    for (int role = 0; role < SHERD_ROLES; role++)
        arrays[role] = (struct sherd_array){.data = batch->arrays[role], .type = batch->type};
    arrays[SHERD_ROLE_INPUTS].before = conversions + start_of(net, SHERD_INPUTS, MEAN);
    arrays[SHERD_ROLE_INPUTS].scales = conversions + start_of(net, SHERD_INPUTS, RECIPROCAL);
    arrays[SHERD_ROLE_TARGETS].before = conversions + start_of(net, SHERD_OUTPUTS, MEAN);
    arrays[SHERD_ROLE_TARGETS].scales = conversions + start_of(net, SHERD_OUTPUTS, RECIPROCAL);
    arrays[SHERD_ROLE_OUTPUTS].scales = conversions + start_of(net, SHERD_OUTPUTS, DEVIATION);
    arrays[SHERD_ROLE_OUTPUTS].after = conversions + start_of(net, SHERD_OUTPUTS, MEAN);
    arrays[SHERD_ROLE_D_OUTPUTS].scales = conversions + start_of(net, SHERD_OUTPUTS, ADJOINT);
    arrays[SHERD_ROLE_D_INPUTS].scales = conversions + start_of(net, SHERD_INPUTS, ADJOINT);
}
