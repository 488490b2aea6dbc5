/* The MLP's calls on batches and scales, in terms of its network's. */
#include <math.h>
#include <stdlib.h>

#include "models/mlp/mlp.h"
#include "models/net/collectives.h"
#include "models/net/passes.h"
#include "models/net/scales.h"
#include "models/net/snapshot.h"

/* The request of a public call with `model`, `samples` and `type`, from its arrays on. */
#define REQUEST(purpose, ...)                                                                                \
    (&(struct sherd_net_request){__func__, purpose, 2, (int64_t[]){samples, model ? model->net.inputs : 0},  \
                                 type, __VA_ARGS__})

int sherd_mlp_train(sherd_mlp *model, int64_t samples, int type, const void *inputs, const void *targets,
                    double *loss)
{
    return sherd_net_serve(sherd_net_of(model), REQUEST(SHERD_TO_TRAIN, {inputs, targets}, loss));
}

int sherd_mlp_evaluate(sherd_mlp *model, int64_t samples, int type, const void *inputs, const void *targets,
                       double *loss)
{
    return sherd_net_serve(sherd_net_of(model), REQUEST(SHERD_TO_EVALUATE, {inputs, targets}, loss));
}

/* ---- Predictions, which for classes are probabilities ---- */

static int turn_into_probabilities(const sherd_net *net, int64_t samples, int type, void *logits)
{
    for (int64_t first = 0; first < samples * net->outputs; first += net->outputs) {
        int64_t end = first + net->outputs;
        double top = -INFINITY, total = 0;
        for (int64_t i = first; i < end; i++)
            top = fmax(top, sherd_element(type, logits, i));
        for (int64_t i = first; i < end; i++) {
            double share = exp(sherd_element(type, logits, i) - top);
            sherd_set_element(type, logits, i, share);
            total += share;
        }
        for (int64_t i = first; i < end; i++)
            sherd_set_element(type, logits, i, sherd_element(type, logits, i) / total);
    }
    return 0;
}

static int turn_on_host(const sherd_net *net, int64_t samples, int type, void *logits)
{
    if (samples == 0 || !sherd_net_is_on_gpu(net, logits))
        return turn_into_probabilities(net, samples, type, logits);
    int64_t bytes = samples * net->outputs * sherd_type_size(type);
    void *copy = malloc((size_t)bytes);
    int status = copy ? sherd_net_copy(net, copy, logits, bytes, false) : OUT_OF_MEMORY();
    if (!status) {
        turn_into_probabilities(net, samples, type, copy);
        status = sherd_net_copy(net, logits, copy, bytes, true);
    }
    free(copy);
    return status;
}

static bool has_classes(const sherd_mlp *model)
{
    return model && model->net.settings.loss == SHERD_CROSS_ENTROPY;
}

int sherd_mlp_predict(sherd_mlp *model, int64_t samples, int type, const void *inputs, void *outputs)
{
    sherd_net *net = sherd_net_of(model);
    TRY(sherd_net_serve(net, REQUEST(SHERD_TO_PREDICT, {inputs, [SHERD_ROLE_OUTPUTS] = outputs}, NULL)));
    return has_classes(model)
               ? sherd_agree(net->forum, WITHOUT_TRAPS(1, turn_on_host(net, samples, type, outputs)))
               : 0;
}

int sherd_mlp_snapshot(sherd_mlp *model)
{
    return sherd_net_snapshot_as(__func__, sherd_net_of(model));
}

int sherd_mlp_predict_alone(const sherd_mlp *model, int64_t samples, int type, const void *inputs,
                            void *outputs)
{
    const sherd_net *net = sherd_net_of(model);
    TRY(sherd_net_serve_alone(net,
                              REQUEST(SHERD_TO_PREDICT, {inputs, [SHERD_ROLE_OUTPUTS] = outputs}, NULL)));
    return has_classes(model) ? WITHOUT_TRAPS(1, turn_into_probabilities(net, samples, type, outputs)) : 0;
}

/* ---- Scales ---- */

int sherd_mlp_set_scales(sherd_mlp *model, int side, const double *mean, const double *deviation)
{
    return sherd_net_set_scales_as(__func__, sherd_net_of(model), side, mean, deviation);
}

int sherd_mlp_fit_scales(sherd_mlp *model, int64_t samples, int type, const void *inputs, const void *targets)
{
    return sherd_net_fit_scales_to(sherd_net_of(model), REQUEST(SHERD_TO_TRAIN, {inputs, targets}, NULL),
                                   false);
}

int sherd_mlp_scales(const sherd_mlp *model, int side, double *mean, double *deviation)
{
    return sherd_net_scales(sherd_net_of(model), side, mean, deviation);
}

int sherd_mlp_agree(sherd_mlp *model, int status)
{
    return WITHOUT_TRAPS(1, sherd_net_begin_collective(sherd_net_of(model), __func__, NULL, 0, status));
}
