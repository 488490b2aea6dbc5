#include "test/engine/digest.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { UNITS = 2, BOUNDARIES = 2, LONGEST_TAIL = 65 };

static const char *const optimizers[OPTIMIZERS] = {
    [ADAMW] = "type: 'AdamW', params: {",
    [LAMB] = "type: 'Lamb', params: {",
    [AMSGRAD] = "type: 'Adam', params: {torch_adam: true, amsgrad: true, adam_w_mode: false,",
    [SGD] = "params: {",
    [NESTEROV] = "params: {momentum: 0.9, nesterov: true,",
    [ADAGRAD] = "type: 'Adagrad', params: {",
    [LION] = "type: 'Lion', params: {"};

static uint64_t absorb(uint64_t digest, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    digest ^= bits;
    return test_random(&digest);
}

/* Tensors alternate between the units. Returns their number. */
static int declare(sherd_engine *engine, struct workload workload)
{
    const int64_t counts[] = {workload.largest, 2311, 1025, 3};
    int tensors = COUNT_OF(counts) + (workload.tails ? LONGEST_TAIL : 0);
    REQUIRE_OK(sherd_add_unit(engine, "even", NULL));
    REQUIRE_OK(sherd_add_unit(engine, "odd", NULL));
    for (int tensor = 0; tensor < tensors; tensor++) {
        char name[32];
        int64_t count = tensor < COUNT_OF(counts) ? counts[tensor] : tensors - tensor;
        int type = tensor == 2 ? SHERD_F32 : SHERD_WORKING;
        snprintf(name, sizeof name, "tensor %d", tensor);
        REQUIRE_OK(sherd_add_tensor(engine, tensor % UNITS, name, type, 1, &count, 0, NULL));
    }
    REQUIRE_OK(sherd_commit(engine));
    for (int tensor = 0; tensor < tensors; tensor++)
        REQUIRE_OK(sherd_init_random(engine, tensor, tensor % 3 ? SHERD_UNIFORM : SHERD_NORMAL, 0.3, 5));
    return tensors;
}

/* The gradient depends on the weights and the micro-batch alone, and varies enough in size that sums of
   16-bit values round too. */
static void differentiate(sherd_engine *engine, int tensor, int micro_batch)
{
    const void *weights;
    void *gradient;
    double scale;
    int type = tensor_type(engine, tensor);
    uint64_t random = 1000 * (uint64_t)micro_batch + (uint64_t)tensor;
    REQUIRE_OK(sherd_loss_scale(engine, &scale));
    REQUIRE_OK(sherd_weights(engine, tensor, type, &weights));
    REQUIRE_OK(sherd_gradient(engine, tensor, type, &gradient));
    for (int64_t i = 0, count = tensor_size(engine, tensor); i < count; i++) {
        uint64_t bits = test_random(&random);
        double target = (double)(bits >> 11) * 0x1p-53 - 0.5;
        set_element(gradient, type, i, scale * (element(weights, type, i) - target) / (1 << bits % 16));
    }
}

static void dawdle(uint64_t *random)
{
    if (test_random(random) % 3 == 0)
        nanosleep(&(struct timespec){.tv_nsec = (long)(test_random(random) % 1000000)}, NULL);
}

static void micro_step(sherd_engine *engine, int tensors, int micro_batch, bool comes_back, uint64_t *pauses)
{
    REQUIRE_OK(sherd_set_sample_weight(engine, 1 + micro_batch % 5 / 3.0));
    for (int turn = 0; turn < UNITS + comes_back; turn++) {
        int unit = UNITS - 1 - turn % UNITS;
        REQUIRE_OK(sherd_acquire(engine, unit, SHERD_BACKWARD | SHERD_OVERWRITE));
        for (int tensor = unit; tensor < tensors; tensor += UNITS)
            differentiate(engine, tensor, micro_batch);
        if (pauses)
            dawdle(pauses);
        REQUIRE_OK(sherd_release(engine, unit));
    }
    REQUIRE_OK(sherd_step(engine));
}

static void overflow(sherd_engine *engine, int micro_steps, int64_t count)
{
    double *gradient = make_zeros(count);
    double scale;
    gradient[count / 2] = INFINITY;
    REQUIRE_OK(sherd_loss_scale(engine, &scale));
    for (int i = 0; i < micro_steps; i++) {
        REQUIRE_OK(sherd_acquire(engine, 0, SHERD_BACKWARD));
        REQUIRE_OK(sherd_add_gradient(engine, 0, SHERD_F64, gradient));
        REQUIRE_OK(sherd_release(engine, 0));
        REQUIRE_OK(sherd_step(engine));
    }
    CHECK_EQUAL(statistic(engine, "skipped"), 1);
    free(gradient);
}

static uint64_t absorb_weights(uint64_t digest, sherd_engine *engine, int tensor)
{
    const void *working;
    int type = tensor_type(engine, tensor);
    double *master = read_field(engine, tensor, "weights");
    REQUIRE_OK(sherd_acquire(engine, tensor % UNITS, SHERD_FORWARD));
    REQUIRE_OK(sherd_weights(engine, tensor, type, &working));
    for (int64_t i = 0, count = tensor_size(engine, tensor); i < count; i++)
        digest = absorb(absorb(digest, master[i]), element(working, type, i));
    REQUIRE_OK(sherd_release(engine, tensor % UNITS));
    free(master);
    return digest;
}

uint64_t train_and_digest(const struct job *job, struct workload workload, const char *config,
                          void (*inspect)(sherd_engine *engine))
{
    int micro_steps = workload.micro_batches / job->ranks;
    REQUIRE(micro_steps * job->ranks == workload.micro_batches);
    sherd_engine *engine =
        make_engine(job, make_config(job,
                                     "optimizer: {%s lr: 0.03, weight_decay: 0.1}}, gradient_clipping: 0.3, "
                                     "gradient_accumulation_steps: %d, %s",
                                     optimizers[workload.optimizer], micro_steps, config));
    int tensors = declare(engine, workload);
    static int runs;
    char saves[PATH_SIZE];
    snprintf(saves, sizeof saves, "%s/digest-%d", test_scratch_dir(), runs += workload.saves);
    uint64_t digest = 0, pauses = strlen(config) + (uint64_t)job->rank;
    for (int boundary = 0; boundary < BOUNDARIES; boundary++) {
        for (int position = job->rank; position < workload.micro_batches; position += job->ranks) {
            int micro_batch = workload.reversed ? workload.micro_batches - 1 - position : position;
            micro_step(engine, tensors, boundary * workload.micro_batches + micro_batch, workload.comes_back,
                       workload.dawdles ? &pauses : NULL);
        }
        digest = absorb(digest, statistic(engine, "grad_norm"));
        if (boundary == 0 && workload.saves)
            REQUIRE_OK(sherd_save(engine, saves, NULL, SHERD_SAVE_BACKGROUND));
        if (boundary == 0 && workload.overflows)
            overflow(engine, micro_steps, workload.largest);
    }
    CHECK_EQUAL(statistic(engine, "updates"), BOUNDARIES);
    for (int tensor = 0; tensor < tensors; tensor++)
        digest = absorb_weights(digest, engine, tensor);
    if (workload.saves)
        REQUIRE_OK(sherd_load(engine, saves, NULL, 0));
    for (int tensor = 0; workload.saves && tensor < tensors; tensor++)
        digest = absorb_weights(digest, engine, tensor);
    if (inspect)
        inspect(engine);
    CHECK_OK(sherd_free(engine));
    return digest;
}
