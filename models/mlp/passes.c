/* Training, evaluating and predicting, from the caller's arrays to the trainers and back. */
#include "models/mlp/collectives.h"
#include "models/mlp/pool.h"
#include "models/mlp/scales.h"

struct request {
    const char *call;
    enum sherd_purpose purpose;
    int64_t samples;
    int type;
    const void *inputs, *targets;
    void *outputs;
    double *loss;
};

static int prepare(struct sherd_network *network, enum sherd_purpose purpose, int64_t rows)
{
    TRY(purpose == SHERD_TO_TRAIN ? sherd_network_check_weight(network) : 0);
    int64_t room = network->arena ? network->programs[SHERD_TO_TRAIN].room.samples : 0;
    if (rows <= room)
        return 0;
    /* With some to spare once it has had to grow, since batches that vary would otherwise keep it growing. */
    return sherd_network_make_room(network, (struct sherd_batch){room > 0 ? rows + rows / 8 : rows, 1});
}

/* (C) Among the trainers. Adds this rank's losses to *sum. */
static int compute(struct sherd_network *network, enum sherd_purpose purpose, struct sherd_mlp_batch share,
                   double *sum)
{
    const void *arrays[SHERD_MLP_ARRAYS] = {
        [SHERD_MLP_INPUTS] = share.inputs, [SHERD_MLP_TARGETS] = share.targets};
    struct sherd_batch batch = {share.rows, 1};
    TRY(purpose == SHERD_TO_TRAIN ? sherd_network_train(network, batch, arrays, (double)share.rows,
                                                        (double)share.rows, share.targets)
                                  : sherd_network_infer(network, purpose, batch, arrays, share.targets));
    for (int64_t row = 0; purpose != SHERD_TO_PREDICT && row < share.rows; row++)
        *sum += share.targets[row];
    return 0;
}

static int report_loss(sherd_mlp *model, const struct request *request, double own_sum)
{
    double sum, samples;
    TRY(sherd_sum(model->forum, &own_sum, 1, &sum));
    TRY(sherd_sum(model->forum, &(double){(double)request->samples}, 1, &samples));
    model->has_learnt |= request->purpose == SHERD_TO_TRAIN && samples > 0;
    if (request->loss)
        *request->loss = samples > 0 ? sum / samples : 0;
    return 0;
}

static int serve(sherd_mlp *model, const struct request *request)
{
    bool predicts = request->purpose == SHERD_TO_PREDICT;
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
    TRY(sherd_agree(model->forum,
                    model->engine ? prepare(&model->network, request->purpose, share.rows) : 0));

    double loss = 0;
    TRY(sherd_mlp_end_collective(
        model, model->engine ? compute(&model->network, request->purpose, share, &loss) : 0));
    if (!predicts)
        return report_loss(model, request, loss);
    sherd_mlp_unscale(&model->spec, model->scales, own.targets, 0, own.rows, request->type, request->outputs);
    return 0;
}

int sherd_mlp_train(sherd_mlp *model, int64_t samples, int type, const void *inputs, const void *targets,
                    double *loss)
{
    struct request request = {__func__, SHERD_TO_TRAIN, samples, type, inputs, targets, NULL, loss};
    return WITHOUT_TRAPS(sherd_mlp_threads(model), serve(model, &request));
}

int sherd_mlp_evaluate(sherd_mlp *model, int64_t samples, int type, const void *inputs, const void *targets,
                       double *loss)
{
    struct request request = {__func__, SHERD_TO_EVALUATE, samples, type, inputs, targets, NULL, loss};
    return WITHOUT_TRAPS(sherd_mlp_threads(model), serve(model, &request));
}

int sherd_mlp_predict(sherd_mlp *model, int64_t samples, int type, const void *inputs, void *outputs)
{
    struct request request = {__func__, SHERD_TO_PREDICT, samples, type, inputs, NULL, outputs, NULL};
    return WITHOUT_TRAPS(sherd_mlp_threads(model), serve(model, &request));
}
