/* The update rules, for one element. The including file defines `real` and real_sqrt. */
#ifndef SHERD_KERNELS_FORMULAS_H
#define SHERD_KERNELS_FORMULAS_H

#include "kernels/kernels.h"

struct coefficients {
    SHERD_COEFFICIENTS(real);
};

static inline struct coefficients round_coefficients(const struct sherd_update *u)
{
    return (struct coefficients){
        .divisor = (real)u->divisor,
        .coupled_decay = (real)u->coupled_decay,
        .shrink = (real)u->shrink,
        .step = (real)u->step,
        .keep1 = (real)u->keep1,
        .gain1 = (real)u->gain1,
        .keep2 = (real)u->keep2,
        .gain2 = (real)u->gain2,
        .root_scale = (real)u->root_scale,
        .eps = (real)u->eps,
        .inner_eps = (real)u->inner_eps,
        .gradient_share = (real)u->gradient_share,
        .moment_share = (real)u->moment_share,
    };
}

/* Dividing, where a reciprocal would be cheaper, keeps the mean of equal gradients exact. */
static inline real mean_gradient(const struct coefficients *c, real sum)
{
    return sum / c->divisor;
}

static inline real decayed_gradient(const struct coefficients *c, real sum, real weight)
{
    return mean_gradient(c, sum) + c->coupled_decay * weight;
}

static inline real first_moment(const struct coefficients *c, real old, real gradient)
{
    return c->keep1 * old + c->gain1 * gradient;
}

static inline real second_moment(const struct coefficients *c, real old, real gradient)
{
    return c->keep2 * old + c->gain2 * gradient * gradient;
}

static inline real adaptive_direction(const struct coefficients *c, real first, real second)
{
    return first / (real_sqrt(second) * c->root_scale + c->eps);
}

static inline real momentum_direction(const struct coefficients *c, real moment, real gradient)
{
    return c->gradient_share * gradient + c->moment_share * moment;
}

static inline real lion_direction(const struct coefficients *c, real moment, real gradient)
{
    real blend = first_moment(c, moment, gradient);
    return blend > 0 ? (real)1 : blend < 0 ? (real)-1 : (real)0;
}

static inline real lion_moment(const struct coefficients *c, real old, real gradient)
{
    return c->keep2 * old + c->gain2 * gradient;
}

static inline real lamb_direction(const struct coefficients *c, real first, real second, real weight)
{
    return adaptive_direction(c, first, second + c->inner_eps) + c->coupled_decay * weight;
}

static inline real descend(const struct coefficients *c, real weight, real direction)
{
    return weight - (c->shrink * weight + c->step * direction);
}

#endif
