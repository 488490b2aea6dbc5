#include "models/net/destroy.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "models/net/collectives.h"

static int free_engines(sherd_net *net)
{
    int status = sherd_free(net->engine);
    if (net->forum && net->forum != net->engine) {
        /* The forum's log goes through the engine. */
        net->engine = NULL;
        int own = status;
        status = net->pool.batches ? sherd_agree(net->forum, own) : 0;
        int freed = sherd_free(net->forum);
        status = status ? status : own ? own : freed;
    }
    return status;
}

static int destroy(sherd_net *net)
{
    const struct sherd_processor *processor = &net->network.machine.processor;
    int status = net->owns_engine ? free_engines(net) : 0;
    if (net->network.is_open && processor->borrows_stream && processor->cuda) {
        /* The caller's stream may be gone. */
        processor->ops->enter(processor);
        processor->ops->use_stream(processor, NULL);
        processor->ops->release(processor, net->gpu_conversions);
        processor->ops->leave(processor);
    }
    sherd_network_destroy(&net->network);
    sherd_network_destroy(&net->snapshot.network);
    json_decref(net->record);
    json_decref(net->names);
    free(net->pool.parts);
    free(net->snapshot.conversions);
    free(net->conversions);
    free(net->scales);
    free(net->folder);
    free(net);
    return status;
}

int sherd_net_destroy(sherd_net *net, const char *call)
{
    /* With pooling, a rank that is in another call waits in the forum, and must learn of this there. */
    net->is_committed = false;
    int begun = net->pool.batches ? WITHOUT_TRAPS(1, sherd_net_begin_collective(net, call, NULL, 0, 0)) : 0;
    if (begun) {
        sherd_free(net->forum);
        net->forum = NULL;
    }
    int status = destroy(net);
    return begun ? begun : status;
}

int sherd_net_give_up(sherd_net *net, int status)
{
    char cause[SHERD_MESSAGE_SIZE];
    snprintf(cause, sizeof cause, "%s", sherd_last_error());
    destroy(net);
    return sherd_set_error(status, cause);
}
