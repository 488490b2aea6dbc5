#include "test/net/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct description describe(int channels, int dimensions, const char *layers)
{
    struct description result;
    int length =
        snprintf(result.text, sizeof result.text,
                 "{'model_type': 'sherd-net', 'input': {'channels': %d, 'dimensions': %d}, 'layers': [%s]}",
                 channels, dimensions, layers);
    REQUIRE(length < (int)sizeof result.text);
    for (char *quote = result.text; (quote = strchr(quote, '\''));)
        *quote = '"';
    return result;
}

sherd_config *net_config(const struct job *job, const char *extra)
{
    sherd_config *config = make_config(job, "sherd: {device: '%s'}", getenv("TEST_DEVICE") ? "cuda" : "cpu");
    REQUIRE_OK(sherd_config_read_string(config, extra));
    return config;
}

sherd_net *make_net(const struct job *job, const char *source, const char *extra, int ndim,
                    const int64_t *shape)
{
    sherd_net *net;
    sherd_config *config = net_config(job, extra);
    REQUIRE_OK(sherd_net_create_on(job->comm, config, source, &net));
    sherd_config_free(config);
    REQUIRE_OK(sherd_net_commit(net, ndim, shape));
    return net;
}

sherd_engine *engine_of(sherd_net *net)
{
    sherd_engine *engine;
    REQUIRE_OK(sherd_net_engine(net, &engine));
    return engine;
}

double net_statistic(const sherd_net *net, const char *name)
{
    double value;
    REQUIRE_OK(sherd_net_stat(net, name, &value));
    return value;
}

int64_t count_elements(int ndim, const int64_t *shape)
{
    int64_t count = 1;
    for (int i = 0; i < ndim; i++)
        count *= shape[i];
    return count;
}

void fill_randomly(uint64_t *state, int64_t count, double *values)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = (double)(test_random(state) >> 11) * 0x1p-52 - 1;
}

bool check_all_near(const double *values, const double *expected, int64_t count, double tolerance)
{
    for (int64_t i = 0; i < count; i++)
        if (!CHECK_NEAR(values[i], expected[i], tolerance))
            return false;
    return true;
}

struct sherd_processor *open_caller(sherd_engine *engine)
{
    struct sherd_processor *caller = malloc(sizeof *caller);
    REQUIRE(caller != NULL);
    *caller = (struct sherd_processor){.ops = sherd_cuda_ops(),
                                       .engine = engine,
                                       .working_type = SHERD_F32,
                                       .activation_type = SHERD_F32,
                                       .gpu = (int)statistic(engine, "gpu")};
    REQUIRE_OK(caller->ops->open(caller));
    return caller;
}

void close_caller(struct sherd_processor *caller)
{
    caller->ops->close(caller);
    free(caller);
}

void *put_on_gpu(const struct sherd_processor *caller, const void *values, int64_t bytes)
{
    void *copy;
    caller->ops->enter(caller);
    REQUIRE_OK(caller->ops->allocate(caller, (double)bytes, &copy));
    REQUIRE_OK(caller->ops->upload(caller, copy, values, bytes));
    caller->ops->leave(caller);
    return copy;
}

void take_from_gpu(const struct sherd_processor *caller, void *values, void *copy, int64_t bytes)
{
    caller->ops->enter(caller);
    REQUIRE_OK(caller->ops->download(caller, values, copy, bytes));
    caller->ops->release(caller, copy);
    caller->ops->leave(caller);
}
