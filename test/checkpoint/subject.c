#include "test/checkpoint/subject.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"

enum { UNITS = 3 };

const struct subject_tensor subject_tensors[TENSORS] = {
    [PRIME] = {"prime", 0, SHERD_WORKING, 0, 1, {5003}},
    [MATRIX] = {"../matrix: 100% \"\xc3\xa9\"\n", 0, SHERD_WORKING, SHERD_NO_DECAY, 2, {2, 3}},
    [SCALAR] = {"scalar", 1, SHERD_WORKING, 0, 0, {0}}, /* a unit smaller than the job */
    [EMPTY] = {"empty", 2, SHERD_WORKING, 0, 2, {4, 0}},
    [KEPT_WIDE] = {"kept wide", 2, SHERD_F32, 0, 1, {1031}},
    [BUFFER] = {"buffer", 2, SHERD_BF16, SHERD_FROZEN, 1, {1033}},
    [INDICES] = {"indices", 2, SHERD_I64, SHERD_FROZEN, 1, {7}},
    [LONG] = {"long", 2, SHERD_WORKING, 0, 2, {53, 59}},
};

sherd_engine *subject_engine(const struct job *job, const char *config)
{
    sherd_config *settings = make_config(
        job,
        "optimizer: {type: 'AdamW', params: {lr: 0.02, weight_decay: 0.1}}, gradient_clipping: 1,"
        "scheduler: {type: 'WarmupCosineLR', params: {warmup_num_steps: 6, total_num_steps: 25}},"
        "fp16: {loss_scale_window: 4, hysteresis: 2}, gradient_accumulation_steps: %d, sherd: {threads: 1}",
        MICRO_BATCHES / job->ranks);
    REQUIRE_OK(sherd_config_read_string(settings, config));
    return make_engine(job, settings);
}

void subject_describe(sherd_engine *engine, const struct subject_tensor *tensors, int count, bool regrouped)
{
    for (int unit = 0; unit < UNITS; unit++)
        REQUIRE_OK(sherd_add_unit(engine, (char[]){(char)('a' + unit), '\0'}, NULL));
    for (int i = 0; i < count; i++) {
        const struct subject_tensor *tensor = &tensors[regrouped ? count - 1 - i : i];
        REQUIRE_OK(sherd_add_tensor(engine, regrouped ? 1 : tensor->unit, tensor->name, tensor->type,
                                    tensor->ndim, tensor->shape, tensor->flags, NULL));
    }
}

void subject_commit(sherd_engine *engine, const struct subject_tensor *tensors, int count, bool regrouped)
{
    subject_describe(engine, tensors, count, regrouped);
    REQUIRE_OK(sherd_commit(engine));
}

sherd_engine *make_subject(const struct job *job, const char *config, int seed)
{
    sherd_engine *engine = subject_engine(job, config);
    subject_commit(engine, subject_tensors, TENSORS, false);
    for (int tensor = 0; tensor < TENSORS; tensor++)
        if (tensor != INDICES)
            REQUIRE_OK(sherd_init_random(engine, tensor, SHERD_NORMAL, 1, seed));
    int64_t indices[7] = {INT64_MAX - seed, -1, seed};
    REQUIRE_OK(sherd_write(engine, INDICES, "weights", 0, 7, SHERD_I64, indices));
    return engine;
}

int find_tensor(sherd_engine *engine, const char *name)
{
    const char *found = "";
    int tensor = -1;
    while (strcmp(found, name) != 0)
        REQUIRE_OK(sherd_tensor_info(engine, ++tensor, &found, NULL, NULL, NULL));
    return tensor;
}

static void acquire_all(sherd_engine *engine, int use)
{
    for (int unit = 0; unit < UNITS; unit++)
        REQUIRE_OK(sherd_acquire(engine, unit, use));
}

static void release_all(sherd_engine *engine)
{
    for (int unit = UNITS - 1; unit >= 0; unit--)
        REQUIRE_OK(sherd_release(engine, unit));
}

static void fill_gradient(sherd_engine *engine, int tensor, int step, int micro_batch)
{
    int type = tensor_type(engine, tensor);
    const void *weights;
    void *gradient;
    double scale;
    REQUIRE_OK(sherd_loss_scale(engine, &scale));
    REQUIRE_OK(sherd_weights(engine, tensor, type, &weights));
    REQUIRE_OK(sherd_gradient(engine, tensor, type, &gradient));
    for (int64_t i = 0, count = tensor_size(engine, tensor); i < count; i++) {
        double target = (double)((i * 7 + (int64_t)step * 13 + (int64_t)micro_batch * 5) % 31) / 17;
        bool poisoned = step == SKIPPED_STEP && micro_batch == 1 && i == 2;
        set_element(gradient, type, i,
                    poisoned ? INFINITY : scale * (element(weights, type, i) - target) / 9);
    }
}

void train(sherd_engine *engine, int steps)
{
    int rank = (int)statistic(engine, "rank"), ranks = (int)statistic(engine, "ranks");
    for (int micro_step = 0; micro_step < steps * (MICRO_BATCHES / ranks); micro_step++) {
        int step = (int)statistic(engine, "step") + 1;
        int micro_batch = (int)statistic(engine, "micro_step") * ranks + rank;
        acquire_all(engine, SHERD_BACKWARD);
        for (const struct subject_tensor *tensor = subject_tensors; tensor < subject_tensors + TENSORS;
             tensor++)
            if (!(tensor->flags & SHERD_FROZEN))
                fill_gradient(engine, find_tensor(engine, tensor->name), step, micro_batch);
        release_all(engine);
        REQUIRE_OK(sherd_step(engine));
    }
}

uint64_t digest_field(sherd_engine *engine, const char *field)
{
    uint64_t digest = 0;
    for (const struct subject_tensor *tensor = subject_tensors; tensor < subject_tensors + TENSORS;
         tensor++) {
        if (tensor->flags & SHERD_FROZEN && strcmp(field, "weights") != 0)
            continue;
        int id = find_tensor(engine, tensor->name);
        int64_t count = tensor_size(engine, id), *bits = (int64_t *)make_zeros(count);
        REQUIRE_OK(
            sherd_read(engine, id, field, 0, count, tensor->type == SHERD_I64 ? SHERD_I64 : SHERD_F64, bits));
        for (int64_t i = 0; i < count; i++)
            digest = sherd_hash_int(digest, bits[i]);
        free(bits);
    }
    return digest;
}

static uint64_t digest_working_weights(sherd_engine *engine)
{
    uint64_t digest = 0;
    acquire_all(engine, SHERD_FORWARD);
    for (int i = 0; i < TENSORS; i++) {
        int id = find_tensor(engine, subject_tensors[i].name), type = tensor_type(engine, id), pieces;
        REQUIRE_OK(sherd_piece_count(engine, id, &pieces));
        for (int piece = 0; piece < pieces; piece++) {
            const void *weights;
            int64_t count;
            REQUIRE_OK(sherd_piece_info(engine, id, piece, NULL, NULL, &count));
            REQUIRE_OK(sherd_piece_weights(engine, id, piece, type, &weights));
            for (int64_t k = 0; k < count; k++)
                digest = sherd_hash_real(digest, element(weights, type, k));
        }
    }
    release_all(engine);
    return digest;
}

uint64_t digest_state(sherd_engine *engine)
{
    static const char *const fields[] = {"weights", "exp_avg", "exp_avg_sq"};
    static const char *const counters[] = {"step",      "updates", "skipped",   "applied",
                                           "grad_norm", "lr",      "loss_scale"};
    uint64_t digest = digest_working_weights(engine);
    for (int i = 0; i < COUNT_OF(fields); i++)
        digest = sherd_hash_int(digest, (int64_t)digest_field(engine, fields[i]));
    for (int i = 0; i < COUNT_OF(counters); i++) {
        double value = statistic(engine, counters[i]);
        digest = sherd_hash_real(digest, isnan(value) ? -1 : value);
    }
    return digest;
}

void meet(const struct job *job)
{
    MPI_Barrier(job->comm);
}
