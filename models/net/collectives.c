#include "models/net/collectives.h"

#include <math.h>

#include "base/hash.h"
#include "models/net/record.h"

int sherd_net_begin_collective(sherd_net *net, const char *call, const void *arguments, size_t size,
                               int status)
{
    if (!net)
        return FAIL(SHERD_ERR_ARGUMENT, "%s: the model is NULL", call);
    if (net->is_dry)
        return FAIL(SHERD_ERR_STATE, "%s: this model only plans", call);
    if (!status)
        status = sherd_net_follow_loads(net);
    uint64_t hash = sherd_hash_text(0, call);
    for (size_t i = 0; i < size; i++)
        hash = sherd_hash_int(hash, ((const unsigned char *)arguments)[i]);
    /* Exact in a double, and never 0, which stands for a failure on rank 0. The sign tells of new scales. */
    double own = status ? 0 : (double)((hash >> 12) + 1), first = net->has_news ? -own : own;
    TRY(sherd_net_broadcast(net, &first, 1));
    if (!status && first != 0 && own != fabs(first))
        status = FAIL(SHERD_ERR_MISMATCH,
                      "%s is called where rank 0 makes another call, or passes other arguments", call);
    TRY(sherd_agree(net->forum, status));
    if (first < 0)
        TRY(sherd_net_broadcast(net, net->scales, sherd_net_scale_count(net)));
    net->has_news = false;
    return status;
}

int sherd_net_end_collective(const sherd_net *net, int status)
{
    /* Trainers that are still at work take this for a mismatch, and stop with its message. */
    int verdict = status && net->engine ? sherd_agree(net->engine, status) : status;
    if (net->forum != net->engine)
        verdict = sherd_agree(net->forum, verdict);
    return verdict ? verdict : status;
}

int sherd_net_broadcast(const sherd_net *net, double *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        TRY(sherd_sum(net->forum, &(double){values[i]}, net->rank == 0, &values[i]));
    return 0;
}

int sherd_net_check_committed(const sherd_net *net, const char *call)
{
    if (!net)
        return FAIL(SHERD_ERR_ARGUMENT, "%s: the model is NULL", call);
    return net->is_committed ? 0 : FAIL(SHERD_ERR_STATE, "%s must come after sherd_net_commit", call);
}

int sherd_net_agree(sherd_net *net, int status)
{
    return WITHOUT_TRAPS(1, sherd_net_begin_collective(net, __func__, NULL, 0, status));
}
