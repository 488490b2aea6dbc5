/* The state of one run of sherd train. */
#ifndef SHERD_TOOLS_TRAIN_H
#define SHERD_TOOLS_TRAIN_H

#include "sherd_models.h"
#include "tools/dataset.h"
#include "tools/job.h"
#include "tools/order.h"
#include "tools/progress.h"
#include "tools/train_options.h"

struct run {
    struct job job;
    struct train_options options; /* once set up, with the defaults filled in */
    struct progress progress;

    sherd_config *config;
    sherd_engine *engine;
    sherd_gpt2 *model;

    struct dataset data, eval_data;
    struct order order;
    int64_t eval_samples;
    uint64_t data_fingerprint; /* on rank 0, with --checkpoint */
    int64_t micro_batch, accumulation;

    int64_t step, position; /* the steps done, and the samples of the order that they took */
    bool resumed, interrupted;

    int32_t *tokens;  /* of a micro-batch */
    double *losses;   /* of this rank's samples in a step, or in an evaluation */
    int32_t *written; /* for --sample: a prompt of one token, and what follows */
};

/* (C) Checks all that can be known before the first step, and builds the model. */
int run_set_up(struct run *run);

/* (C) Saves a checkpoint, with the place in the data. */
int run_save(struct run *run, int flags);

/* (C) Loads the latest checkpoint, if there is one, and takes the data and the metrics file back to it. */
int run_resume(struct run *run);

/* For a run without --resume. */
void run_warn_of_checkpoints(const struct run *run);

/* The statistics that the command asks for always exist. */
static inline double engine_stat(const struct run *run, const char *name)
{
    double value = 0;
    sherd_stat(run->engine, name, &value);
    return value;
}

static inline int64_t model_stat(const struct run *run, const char *name)
{
    double value = 0;
    sherd_gpt2_stat(run->model, name, &value);
    return (int64_t)value;
}

static inline int64_t samples_per_step(const struct run *run)
{
    return run->micro_batch * run->accumulation * run->job.ranks;
}

/* How far along an order this rank's micro-batch starts, after so many micro-steps. */
static inline int64_t first_position(const struct run *run, int64_t micro_step)
{
    return (micro_step * run->job.ranks + run->job.rank) * run->micro_batch;
}

#endif
