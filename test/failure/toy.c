#include "test/failure/toy.h"

#include <stdio.h>
#include <string.h>

#include "base/status.h"

static const char *const names[TOY_UNITS] = {"a", "b", "c"};

static void keep_message(void *context, int level, const char *message)
{
    (void)level;
    struct toy *toy = context;
    size_t used = strlen(toy->log);
    snprintf(toy->log + used, sizeof toy->log - used, "%s\n", message);
    toy->messages++;
}

static int apply_settings(sherd_config *config, const char *settings)
{
    char words[1024], *rest;
    snprintf(words, sizeof words, "%s", settings);
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        char *equals = strchr(word, '=');
        if (equals) {
            *equals = '\0';
            SHERD_TRY(sherd_config_set(config, word, equals + 1));
            continue;
        }
        SHERD_TRY(sherd_config_set(config, "zero_optimization.offload_optimizer.device", word));
        SHERD_TRY(sherd_config_set(config, "zero_optimization.offload_param.device", word));
        SHERD_TRY(
            sherd_config_set(config, "zero_optimization.offload_optimizer.nvme_path", test_scratch_dir()));
    }
    return 0;
}

sherd_config *toy_configure(struct toy *toy, MPI_Comm comm, const char *settings)
{
    *toy = (struct toy){.count = TOY_COUNT};
    MPI_Comm_rank(comm, &toy->rank);
    MPI_Comm_size(comm, &toy->ranks);
    sherd_config *config;
    REQUIRE_OK(sherd_config_create(&config));
    REQUIRE_OK(sherd_config_set_log(config, keep_message, toy));
    REQUIRE_OK(sherd_config_read_string(
        config, "{gradient_clipping: 0, optimizer: {type: \"SGD\", params: {lr: 0.25, momentum: 0.5}},"
                "zero_optimization: {stage: 3, stage3_param_persistence_threshold: 0, sub_group_size: 4096},"
                "sherd: {timeout: 60, threads: 1}}"));
    REQUIRE_OK(apply_settings(config, settings));
    return config;
}

int toy_create(struct toy *toy, MPI_Comm comm, const char *settings)
{
    sherd_config *config = toy_configure(toy, comm, settings);
    int status = sherd_create(comm, config, &toy->engine);
    sherd_config_free(config);
    return status;
}

static float initial_weight(int unit, int i)
{
    return (float)(unit * 100 + i % 61);
}

int toy_declare(struct toy *toy)
{
    for (int unit = 0; unit < TOY_UNITS; unit++) {
        SHERD_TRY(sherd_add_unit(toy->engine, names[unit], NULL));
        SHERD_TRY(
            sherd_add_tensor(toy->engine, unit, names[unit], SHERD_F32, 1, &(int64_t){toy->count}, 0, NULL));
    }
    return 0;
}

int toy_write(struct toy *toy, int unit)
{
    static float values[TOY_COUNT];
    for (int i = 0; i < toy->count; i++)
        values[i] = initial_weight(unit, i);
    return sherd_write(toy->engine, unit, "weights", 0, toy->count, SHERD_F32, values);
}

int toy_commit(struct toy *toy)
{
    SHERD_TRY(sherd_agree(toy->engine, toy_declare(toy)));
    SHERD_TRY(sherd_commit(toy->engine));
    for (int unit = 0; unit < TOY_UNITS; unit++)
        SHERD_TRY(toy_write(toy, unit));
    return 0;
}

void toy_open(struct toy *toy, const char *settings)
{
    test_context("%s", settings);
    REQUIRE_OK(toy_create(toy, MPI_COMM_WORLD, settings));
    REQUIRE_OK(toy_commit(toy));
}

int toy_forward(struct toy *toy, int unit)
{
    SHERD_TRY(sherd_acquire(toy->engine, unit, SHERD_FORWARD));
    return sherd_release(toy->engine, unit);
}

/* The ranks' gradients average to the weights themselves. */
int toy_differentiate(struct toy *toy, int unit)
{
    const void *weights;
    void *gradient;
    SHERD_TRY(sherd_acquire(toy->engine, unit, SHERD_BACKWARD));
    SHERD_TRY(sherd_weights(toy->engine, unit, SHERD_F32, &weights));
    SHERD_TRY(sherd_gradient(toy->engine, unit, SHERD_F32, &gradient));
    for (int i = 0; i < toy->count; i++)
        ((float *)gradient)[i] += ((const float *)weights)[i] + (float)(2 * toy->rank - toy->ranks + 1);
    return 0;
}

int toy_backward(struct toy *toy, int unit)
{
    SHERD_TRY(toy_differentiate(toy, unit));
    return sherd_release(toy->engine, unit);
}

int toy_step(struct toy *toy)
{
    for (int unit = 0; unit < TOY_UNITS; unit++)
        SHERD_TRY(toy_forward(toy, unit));
    for (int unit = TOY_UNITS - 1; unit >= 0; unit--)
        SHERD_TRY(toy_backward(toy, unit));
    return sherd_step(toy->engine);
}

bool toy_weights_are_right(const struct toy *toy, int unit, int steps, const float *weights)
{
    float factor = 1, momentum = 0; /* a few steps of these are exact in fp32 */
    for (int step = 0; step < steps; step++) {
        momentum = momentum / 2 + factor;
        factor -= momentum / 4;
    }
    for (int i = 0; i < toy->count; i++)
        if (weights[i] != factor * initial_weight(unit, i))
            return false;
    return true;
}

void toy_check_weights(struct toy *toy, int steps)
{
    static float values[TOY_COUNT];
    for (int unit = 0; unit < TOY_UNITS; unit++) {
        REQUIRE_OK(sherd_read(toy->engine, unit, "weights", 0, toy->count, SHERD_F32, values));
        CHECK(toy_weights_are_right(toy, unit, steps, values));
    }
}

int toy_logged(const struct toy *toy, const char *words)
{
    int count = 0;
    for (const char *at = toy->log; at && (at = strstr(at, words)); at = strchr(at, '\n'))
        count++;
    return count;
}

double toy_stat(const struct toy *toy, const char *name)
{
    double value = 0;
    REQUIRE_OK(sherd_stat(toy->engine, name, &value));
    return value;
}

int toy_free(struct toy *toy)
{
    int status = sherd_free(toy->engine), stray = 0;
    MPI_Comm next;
    MPI_Comm_dup(MPI_COMM_WORLD, &next);
    MPI_Barrier(next);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, next, &stray, MPI_STATUS_IGNORE);
    CHECK(!stray);
    MPI_Comm_free(&next);
    return status;
}
