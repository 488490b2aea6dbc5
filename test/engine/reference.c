#include "test/engine/reference.h"

#include <math.h>
#include <string.h>

static void sgd(const struct recipe *r, struct reference_tensor *t, double decay)
{
    for (int64_t i = 0; i < t->count; i++) {
        t->first_moment[i] = r->momentum * t->first_moment[i] + t->sum[i] + decay * t->weights[i];
        t->weights[i] -= r->lr * t->first_moment[i];
    }
}

static void advance_moments(const struct recipe *r, struct reference_tensor *t)
{
    for (int64_t i = 0; i < t->count; i++) {
        t->first_moment[i] = r->momentum * t->first_moment[i] + (1 - r->momentum) * t->sum[i];
        t->second_moment[i] = r->beta2 * t->second_moment[i] + (1 - r->beta2) * t->sum[i] * t->sum[i];
    }
}

static double unbiased(double beta, const struct reference_tensor *t)
{
    return 1 - pow(beta, (double)t->updates);
}

static void adamw(const struct recipe *r, struct reference_tensor *t, double decay)
{
    advance_moments(r, t);
    double share1 = unbiased(r->momentum, t), share2 = unbiased(r->beta2, t);
    for (int64_t i = 0; i < t->count; i++) {
        double direction = t->first_moment[i] / share1 / (sqrt(t->second_moment[i] / share2) + r->eps);
        t->weights[i] -= r->lr * (direction + decay * t->weights[i]);
    }
}

static double sum_of_squares(const double *values, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i] * values[i];
    return sum;
}

static void lamb(const struct recipe *r, struct reference_tensor *t, double decay)
{
    advance_moments(r, t);
    double *direction = t->sum;
    for (int64_t i = 0; i < t->count; i++) {
        double v = t->second_moment[i], root = r->eps_inside_sqrt ? sqrt(v + r->eps) : sqrt(v) + r->eps;
        direction[i] = t->first_moment[i] / root + decay * t->weights[i];
    }
    double above = sum_of_squares(t->weights, t->count), below = sum_of_squares(direction, t->count);
    double trust = above > 0 && below > 0 ? fmin(fmax(sqrt(above / below), 0.01), 10) : 1;
    double rate = r->lr * sqrt(unbiased(r->beta2, t)) / unbiased(r->momentum, t);
    for (int64_t i = 0; i < t->count; i++)
        t->weights[i] -= rate * trust * direction[i];
}

double reference_update(const struct recipe *recipe, struct reference_tensor *tensors, int count,
                        double total_weight)
{
    static void (*const rules[])(const struct recipe *, struct reference_tensor *,
                                 double) = {[RULE_SGD] = sgd, [RULE_ADAMW] = adamw, [RULE_LAMB] = lamb};
    double squares = 0;
    for (struct reference_tensor *t = tensors; t < tensors + count; t++)
        squares += t->trainable ? sum_of_squares(t->sum, t->count) : 0;
    double norm = total_weight > 0 ? sqrt(squares) / total_weight : 0;
    double clip = recipe->clipping > 0 ? fmin(1, recipe->clipping / (norm + 1e-6)) : 1;

    for (struct reference_tensor *t = tensors; t < tensors + count; t++) {
        if (t->trainable && total_weight > 0 && !isnan(norm)) {
            for (int64_t i = 0; i < t->count; i++)
                t->sum[i] *= clip / total_weight;
            t->updates++;
            rules[recipe->rule](recipe, t, t->decays ? recipe->weight_decay : 0);
        }
        memset(t->sum, 0, (size_t)t->count * sizeof *t->sum);
    }
    return norm;
}
