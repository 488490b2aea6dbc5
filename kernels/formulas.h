/* The arithmetic of an update, for one element. The including file defines `real`, real_sqrt, real_abs and
   REAL_MIN, the least normal number. */
#ifndef SHERD_KERNELS_FORMULAS_H
#define SHERD_KERNELS_FORMULAS_H

#include "kernels/rules.h"

struct coefficients {
    SHERD_COEFFICIENTS(real);
    real least_sum;
};

/* What is flushed to zero on request, so that products with the usual coefficients stay normal. In fp32 these
   are 2^-56 and 2^-100. */
#define LEAST_GRADIENT (real_sqrt(REAL_MIN) * (real)0x1p7)
#define LEAST_STATE    (REAL_MIN * (real)0x1p26)

SHERD_FORMULA struct coefficients round_coefficients(const struct sherd_update *u)
{
    struct coefficients rounded = {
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
        .least_sum = u->flushes_gradient ? LEAST_GRADIENT * (real)u->divisor : 0,
    };
    return rounded;
}

SHERD_FORMULA real weighted_sum(real old, real weight, real term)
{
    return old + weight * term;
}

/* ---- The parts of the rules ---- */

SHERD_FORMULA real flushed(real value, real least)
{
    return real_abs(value) < least ? 0 : value;
}

/* Dividing, where a reciprocal would be cheaper, keeps the mean of equal gradients exact. */
SHERD_FORMULA real mean_gradient(const struct coefficients *c, real sum)
{
    return flushed(sum, c->least_sum) / c->divisor;
}

SHERD_FORMULA real decayed_gradient(const struct coefficients *c, real sum, real weight)
{
    return mean_gradient(c, sum) + c->coupled_decay * weight;
}

SHERD_FORMULA real first_moment(const struct coefficients *c, real old, real gradient)
{
    return c->keep1 * old + c->gain1 * gradient;
}

SHERD_FORMULA real second_moment(const struct coefficients *c, real old, real gradient)
{
    return c->keep2 * old + c->gain2 * gradient * gradient;
}

SHERD_FORMULA real adaptive_direction(const struct coefficients *c, real first, real second)
{
    return first / (real_sqrt(second) * c->root_scale + c->eps);
}

SHERD_FORMULA real momentum_direction(const struct coefficients *c, real moment, real gradient)
{
    return c->gradient_share * gradient + c->moment_share * moment;
}

SHERD_FORMULA real lion_direction(const struct coefficients *c, real moment, real gradient)
{
    real blend = first_moment(c, moment, gradient);
    return blend > 0 ? (real)1 : blend < 0 ? (real)-1 : (real)0;
}

SHERD_FORMULA real lion_moment(const struct coefficients *c, real old, real gradient)
{
    return c->keep2 * old + c->gain2 * gradient;
}

SHERD_FORMULA real lamb_direction(const struct coefficients *c, real first, real second, real weight)
{
    return adaptive_direction(c, first, second + c->inner_eps) + c->coupled_decay * weight;
}

SHERD_FORMULA real descend(const struct coefficients *c, real weight, real direction)
{
    return weight - (c->shrink * weight + c->step * direction);
}

/* NaN stays NaN. */
SHERD_FORMULA real bounded(real weight, real lower, real upper)
{
    return weight < lower ? lower : weight > upper ? upper : weight;
}

/* ---- The rules, as rule_ADAM and so on ---- */

#define RULE(name, states, ...)                                                                              \
    SHERD_FORMULA real rule_##name(const struct coefficients *c, real weight, real sum, real *m, real *v,    \
                                   real *w)                                                                  \
    {                                                                                                        \
        (void)sum, (void)m, (void)v, (void)w;                                                                \
        __VA_ARGS__                                                                                          \
    }
#include "kernels/rules.def"
#undef RULE

/* `rule` is to be a constant. */
SHERD_FORMULA real apply_rule(enum sherd_rule rule, const struct coefficients *c, real weight, real sum,
                              real *m, real *v, real *w)
{
    switch (rule) {
#define RULE(name, ...)                                                                                      \
    case SHERD_RULE_##name:                                                                                  \
        return rule_##name(c, weight, sum, m, v, w);
#include "kernels/rules.def"
#undef RULE
    }
    return weight;
}

/* In Lamb's first pass. That measures the direction from the states as they are stored, like the second. */
SHERD_FORMULA void advance_lamb(const struct coefficients *c, real sum, real *m, real *v)
{
    real mean = mean_gradient(c, sum);
    real first = first_moment(c, *m, mean), second = second_moment(c, *v, mean);
    *m = first;
    *v = second;
}

#endif
