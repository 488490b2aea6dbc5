/* The activation functions and the losses of one element, for both processors and both precisions. Given a
   constant `function` or `loss`, none has a branch that would keep a loop from vectorising.

   The includer first defines exponential, logistic, hyperbolic_tangent, normal_distribution, exp_minus_one
   (for x <= 0) and log_one_plus (from 0 to 1). In C it defines the type `real` too. */
#ifndef SHERD_MODELS_OPS_FORMULAS_H
#define SHERD_MODELS_OPS_FORMULAS_H

#include <math.h>

#include "kernels/rules.h"
#include "models/ops/arguments.h"

#ifdef __cplusplus
#define REAL_FORMULA template <class real> SHERD_FORMULA
#else
#define REAL_FORMULA SHERD_FORMULA
#endif

#define EACH_ACTIVATION(EACH)                                                                                \
    EACH(SHERD_RELU)                                                                                         \
    EACH(SHERD_GELU)                                                                                         \
    EACH(SHERD_SILU)                                                                                         \
    EACH(SHERD_TANH)                                                                                         \
    EACH(SHERD_EXACT_GELU)                                                                                   \
    EACH(SHERD_SIGMOID)                                                                                      \
    EACH(SHERD_LEAKY_RELU)                                                                                   \
    EACH(SHERD_ELU)                                                                                          \
    EACH(SHERD_SOFTPLUS)

/* GELU is x (1 + tanh u) / 2 = x / (1 + e^-2u), with 2u = x (GELU_LINEAR + GELU_CUBIC x^2). */
#define GELU_LINEAR ((real)(M_2_SQRTPI * M_SQRT2))
#define GELU_CUBIC  ((real)(M_2_SQRTPI * M_SQRT2 * 0.044715))

#define SOFTPLUS_THRESHOLD 20

REAL_FORMULA real gelu_gate(real x)
{
    return logistic(x * (GELU_LINEAR + GELU_CUBIC * x * x));
}

REAL_FORMULA real softplus(real beta, real x)
{
    real t = beta * x;
    real soft = ((t > 0 ? t : 0) + log_one_plus(exponential(t > 0 ? -t : t))) / beta;
    return t > SOFTPLUS_THRESHOLD ? x : soft;
}

REAL_FORMULA real activation_of(enum sherd_activation function, real parameter, real x)
{
    switch (function) {
    case SHERD_RELU:
        return x < 0 ? 0 : x;
    case SHERD_GELU:
        return x * gelu_gate(x);
    case SHERD_SILU:
        return x * logistic(x);
    case SHERD_TANH:
        return hyperbolic_tangent(x);
    case SHERD_EXACT_GELU:
        return x * normal_distribution(x);
    case SHERD_SIGMOID:
        return logistic(x);
    case SHERD_LEAKY_RELU:
        return x * (x > 0 ? 1 : parameter);
    case SHERD_ELU:
        return x > 0 ? x : parameter * exp_minus_one(x);
    default:
        return softplus(parameter, x);
    }
}

/* Of x times a logistic function, whose argument has the slope `steepness`. */
REAL_FORMULA real gated_slope(real x, real gate, real steepness)
{
    return gate + gate * (1 - gate) * x * steepness;
}

/* dx */
REAL_FORMULA real activation_gradient(enum sherd_activation function, real parameter, real x, real dy)
{
    switch (function) {
    case SHERD_RELU:
        return x > 0 ? dy : 0;
    case SHERD_GELU:
        return dy * gated_slope(x, gelu_gate(x), GELU_LINEAR + 3 * GELU_CUBIC * x * x);
    case SHERD_SILU:
        return dy * gated_slope(x, logistic(x), (real)1);
    case SHERD_TANH: {
        real y = hyperbolic_tangent(x);
        return dy * (1 - y * y);
    }
    case SHERD_EXACT_GELU:
        return dy * (normal_distribution(x) + x * exponential(-x * x / 2) * (GELU_LINEAR / 4));
    case SHERD_SIGMOID: {
        real y = logistic(x);
        return dy * (y * (1 - y));
    }
    case SHERD_LEAKY_RELU:
        return dy * (x > 0 ? 1 : parameter);
    case SHERD_ELU:
        return dy * (x > 0 ? 1 : parameter * exponential(x));
    default:
        return dy * (parameter * x > SOFTPLUS_THRESHOLD ? 1 : logistic(parameter * x));
    }
}

/* ---- All losses but the cross-entropy, by the output minus the target. NaN stays NaN. ---- */

REAL_FORMULA real loss_of(enum sherd_loss loss, real delta, real error)
{
    real size = error < 0 ? -error : error;
    if (loss == SHERD_HUBER)
        return size > delta ? delta * (size - delta / 2) : error * error / 2;
    return loss == SHERD_MSE ? error * error : size;
}

REAL_FORMULA real loss_slope(enum sherd_loss loss, real delta, real error)
{
    if (loss == SHERD_HUBER)
        return error > delta ? delta : error < -delta ? -delta : error;
    return loss == SHERD_MSE ? 2 * error : error > 0 ? 1 : error < 0 ? -1 : error;
}

#endif
