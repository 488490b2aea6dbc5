/* What sherd train and sherd evaluate share: a language model, its data and its engine. */
#ifndef SHERD_TOOLS_RUN_H
#define SHERD_TOOLS_RUN_H

#include "sherd_models.h"
#include "tools/dataset.h"
#include "tools/job.h"
#include "tools/order.h"
#include "tools/progress.h"
#include "tools/run_options.h"

/* Starts as all zero but for the job and the options. */
struct run {
    struct job job;
    struct run_options options; /* the defaults are filled in as they become known */
    struct progress progress;

    sherd_config *config;
    sherd_engine *engine;
    sherd_gpt2 *model;

    struct dataset data, eval_data;
    int64_t micro_batch, accumulation;

    int32_t *tokens, *labels; /* of a micro-batch */
    double *sums;             /* of the losses in each of this rank's samples, in a step or an evaluation */
    int32_t *written;         /* for --sample: the prompt, and what follows */
    int64_t prompt_length;
};

/* Some consecutive positions of an order, which the ranks take a micro-batch each in turn. */
struct stretch {
    const struct dataset *data;
    struct order order;
    int64_t first, end;
};

struct score {
    double loss; /* the mean over the counted tokens, or NaN if there are none */
    int64_t counted;
};

/* Describes the model, opens the data and cuts them into samples. This settles --seq if there are data. */
int run_open_inputs(struct run *run);

/* (C) Checks that the ranks have found the same data, since each node may have its own copy. */
int run_compare_inputs(const struct run *run);

/* (C) Judges by some samples whether the labels are what they should be. */
int run_check_labels(struct run *run, const struct dataset *data);

/* (C) Does that, and checks every token and label. A dataset without files passes. */
int run_check_data(struct run *run, const struct dataset *data);

/* (C) Creates the engine from run->config, and gives it the model with these flags. */
int run_build_model(struct run *run, int flags);

/* (C) Passes a stretch through the model in so many micro-steps, which may end with short or empty ones. */
int run_pass(const struct run *run, struct stretch stretch, int64_t micro_steps, bool training,
             struct score *score);

/* (C) Takes every sample once. */
int run_evaluate(const struct run *run, const struct dataset *data, struct score *score);

/* The lines about the model and the data. `saved` says that the weights came from a checkpoint. */
void run_print_inputs(const struct run *run, bool saved);

/* A message about the whole job, from rank 0. */
void run_say(struct run *run, int level, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Warns if the model's config.json is not the one in the checkpoint. */
int run_compare_model_config(struct run *run, const sherd_checkpoint *checkpoint);

/* The model's config.json, or "" if there is none. The caller frees *text in any case. */
int run_model_config(const struct run *run, char **text);

/* (C) Frees everything, and returns the run's first failure with its message. */
int run_close(struct run *run, int status);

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

/* How far along a stretch this rank's micro-batch starts, after so many micro-steps. */
static inline int64_t micro_batch_offset(const struct run *run, int64_t micro_step)
{
    return (micro_step * run->job.ranks + run->job.rank) * run->micro_batch;
}

/* Of numbers that are not negative. */
static inline int64_t divide_up(int64_t dividend, int64_t divisor)
{
    return dividend / divisor + (dividend % divisor > 0);
}

#endif
