#include "lib/optimizer.h"

#include <math.h>

static enum sherd_rule rule_of(const struct sherd_optimizer_settings *optimizer)
{
    switch (optimizer->kind) {
    case SHERD_SGD:
        return optimizer->momentum != 0 ? SHERD_RULE_MOMENTUM : SHERD_RULE_SGD;
    case SHERD_ADAGRAD:
        return SHERD_RULE_ADAGRAD;
    case SHERD_LION:
        return SHERD_RULE_LION;
    case SHERD_LAMB:
        return SHERD_RULE_LAMB;
    case SHERD_ADAM:
        break;
    }
    return optimizer->amsgrad ? SHERD_RULE_AMSGRAD : SHERD_RULE_ADAM;
}

const char *const *sherd_optimizer_states(const struct sherd_optimizer_settings *optimizer)
{
    static const char *const names[][4] = {
        [SHERD_RULE_ADAM] = {"exp_avg", "exp_avg_sq"},
        [SHERD_RULE_AMSGRAD] = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
        [SHERD_RULE_SGD] = {NULL},
        [SHERD_RULE_MOMENTUM] = {"momentum_buffer"},
        [SHERD_RULE_ADAGRAD] = {"sum"},
        [SHERD_RULE_LION] = {"exp_avg"},
        [SHERD_RULE_LAMB] = {"exp_avg", "exp_avg_sq"},
    };
    return names[rule_of(optimizer)];
}

/* Unlike pow, the same on every machine. */
static double power(double base, int64_t exponent)
{
    double result = 1;
    for (; exponent > 0; exponent /= 2, base *= base)
        if (exponent % 2)
            result *= base;
    return result;
}

static void correct_bias(struct sherd_update *update, int64_t number)
{
    double root = sqrt(1 - power(update->keep2, number));
    update->step /= 1 - power(update->keep1, number);
    if (update->rule == SHERD_RULE_LAMB)
        update->step *= root;
    else
        update->root_scale = 1 / root;
}

struct sherd_update sherd_optimizer_update(const struct sherd_optimizer_settings *optimizer,
                                           struct sherd_rates rates, double weight_decay, int64_t number)
{
    bool decoupled = optimizer->kind == SHERD_LION || (optimizer->kind == SHERD_ADAM && optimizer->decoupled);
    bool eps_inside = optimizer->kind == SHERD_LAMB && optimizer->eps_inside_sqrt;
    struct sherd_update update = {.rule = rule_of(optimizer),
                                  .coupled_decay = decoupled ? 0 : weight_decay,
                                  .shrink = decoupled ? rates.lr * weight_decay : 0,
                                  .step = rates.lr,
                                  .keep1 = rates.beta1,
                                  .gain1 = 1 - rates.beta1,
                                  .keep2 = rates.beta2,
                                  .gain2 = 1 - rates.beta2,
                                  .root_scale = 1,
                                  .eps = eps_inside ? 0 : optimizer->eps,
                                  .inner_eps = eps_inside ? optimizer->eps : 0};
    if (optimizer->kind == SHERD_SGD) {
        update.keep1 = optimizer->momentum;
        update.gain1 = number == 1 ? 1 : 1 - optimizer->dampening;
        update.gradient_share = optimizer->nesterov ? 1 : 0;
        update.moment_share = optimizer->nesterov ? optimizer->momentum : 1;
    } else if (optimizer->kind == SHERD_ADAGRAD) {
        update.keep2 = update.gain2 = 1;
        update.step /= 1 + (double)(number - 1) * optimizer->lr_decay;
    } else if (optimizer->kind != SHERD_LION && optimizer->bias_correction) {
        correct_bias(&update, number);
    }
    return update;
}

double sherd_lamb_trust(const struct sherd_optimizer_settings *optimizer, double weight_squares,
                        double direction_squares)
{
    if (weight_squares == 0 || direction_squares == 0)
        return 1;
    return fmax(optimizer->min_coeff,
                fmin(optimizer->max_coeff, sqrt(weight_squares) / sqrt(direction_squares)));
}
