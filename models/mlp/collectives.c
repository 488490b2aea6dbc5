#include "models/mlp/collectives.h"

#include "base/hash.h"

int sherd_mlp_begin_collective(const sherd_mlp *model, const char *call, const void *arguments, size_t size,
                               int status)
{
    if (!model)
        return FAIL(SHERD_ERR_ARGUMENT, "%s: the model is NULL", call);
    if (model->is_dry)
        return FAIL(SHERD_ERR_STATE, "%s: this model only plans", call);
    uint64_t hash = sherd_hash_text(0, call);
    for (size_t i = 0; i < size; i++)
        hash = sherd_hash_int(hash, ((const unsigned char *)arguments)[i]);
    /* Exact in a double, and never 0, which stands for a failure on rank 0. */
    double own = status ? 0 : (double)((hash >> 12) + 1), first = own;
    TRY(sherd_mlp_broadcast(model, &first, 1));
    if (!status && first != 0 && own != first)
        status = FAIL(SHERD_ERR_MISMATCH,
                      "%s is called where rank 0 makes another call, or passes other arguments", call);
    TRY(sherd_agree(model->forum, status));
    return status;
}

int sherd_mlp_end_collective(const sherd_mlp *model, int status)
{
    /* Trainers that are still at work take this for a mismatch, and stop with its message. */
    int verdict = status && model->engine ? sherd_agree(model->engine, status) : status;
    if (model->forum != model->engine)
        verdict = sherd_agree(model->forum, verdict);
    return verdict ? verdict : status;
}

int sherd_mlp_broadcast(const sherd_mlp *model, double *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        TRY(sherd_sum(model->forum, &(double){values[i]}, model->rank == 0, &values[i]));
    return 0;
}

int sherd_mlp_agree(sherd_mlp *model, int status)
{
    return WITHOUT_TRAPS(1, sherd_mlp_begin_collective(model, __func__, NULL, 0, status));
}
