/* Training, evaluating and predicting, from the caller's arrays to the trainers and back. */
#include "models/mlp/mlp.h"

struct request {
    const char *call;
    enum sherd_mlp_pass pass;
    int64_t samples;
    int type;
    const void *inputs, *targets;
    void *outputs;
    double *loss;
};

static int report_loss(const sherd_mlp *model, const struct request *request, double own_sum)
{
    double sum, samples;
    TRY(sherd_sum(model->forum, &own_sum, 1, &sum));
    TRY(sherd_sum(model->forum, &(double){(double)request->samples}, 1, &samples));
    if (request->loss)
        *request->loss = samples > 0 ? sum / samples : 0;
    return 0;
}

static int serve(sherd_mlp *model, const struct request *request)
{
    bool predicts = request->pass == SHERD_MLP_PREDICT;
    struct sherd_mlp_batch own = {0}, share = {0};
    int checked = sherd_mlp_check_batch(model, request->samples, request->type, request->inputs,
                                        predicts ? request->outputs : request->targets);
    TRY(sherd_mlp_place_samples(model, request->call, checked, request->samples, &own, &share));
    TRY(checked);
    sherd_mlp_scale(sherd_mlp_side(&model->spec, model->scales, SHERD_INPUTS), request->type, request->inputs,
                    0, own.rows, own.inputs);
    if (!predicts)
        sherd_mlp_scale(sherd_mlp_side(&model->spec, model->scales, SHERD_OUTPUTS), request->type,
                        request->targets, 0, own.rows, own.targets);
    TRY(sherd_agree(model->forum, model->engine ? sherd_mlp_network_take(&model->network, share) : 0));

    double loss = 0;
    TRY(sherd_mlp_conclude(model,
                           model->engine ? sherd_mlp_network_run(&model->network, request->pass, &loss) : 0));
    if (!predicts)
        return report_loss(model, request, loss);
    sherd_mlp_unscale(model, model->scales, own.targets, 0, own.rows, request->type, request->outputs);
    return 0;
}

int sherd_mlp_train(sherd_mlp *model, int64_t samples, int type, const void *inputs, const void *targets,
                    double *loss)
{
    struct request request = {__func__, SHERD_MLP_TRAIN, samples, type, inputs, targets, NULL, loss};
    return WITHOUT_TRAPS(sherd_mlp_threads(model), serve(model, &request));
}

int sherd_mlp_evaluate(sherd_mlp *model, int64_t samples, int type, const void *inputs, const void *targets,
                       double *loss)
{
    struct request request = {__func__, SHERD_MLP_EVALUATE, samples, type, inputs, targets, NULL, loss};
    return WITHOUT_TRAPS(sherd_mlp_threads(model), serve(model, &request));
}

int sherd_mlp_predict(sherd_mlp *model, int64_t samples, int type, const void *inputs, void *outputs)
{
    struct request request = {__func__, SHERD_MLP_PREDICT, samples, type, inputs, NULL, outputs, NULL};
    return WITHOUT_TRAPS(sherd_mlp_threads(model), serve(model, &request));
}
