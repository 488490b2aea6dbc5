/* What sherd train and sherd evaluate share: a model, its data and its engine. */
#ifndef SHERD_TOOLS_RUN_H
#define SHERD_TOOLS_RUN_H

#include "sherd_models.h"
#include "tools/dataset.h"
#include "tools/job.h"
#include "tools/order.h"
#include "tools/progress.h"
#include "tools/run_options.h"

/* Some consecutive positions of an order, which the ranks take a micro-batch each in turn. */
struct stretch {
    bool is_validation;
    struct order order;
    int64_t first, end;
};

struct score {
    double loss; /* the mean over the counted tokens or targets, or NaN if there are none */
    int64_t counted;
};

struct run;

/* What differs between a language model and a network, in the order in which a run needs it. */
struct task {
    /* Describes the model and opens the data. This settles the run's samples, and --seq. */
    int (*open)(struct run *run);
    /* (C) Checks that the ranks have found the same data, since each node may have its own copy. */
    int (*compare)(const struct run *run);
    /* Hashes of the training data: of the tokens and the labels, or of the inputs and the targets. */
    int (*fingerprint)(const struct run *run, uint64_t *of_data, uint64_t *of_labels);
    /* (C) Checks the data, of which the run will take that stretch, once the config is read. */
    int (*check)(struct run *run, struct stretch to_come);
    /* (C) Creates the engine from run->config, with the model on it. */
    int (*build)(struct run *run);
    /* (C) One of these follows. `load` takes all of --checkpoint for training, and else its weights. */
    int (*start)(struct run *run);
    int (*load)(struct run *run);
    /* The lines about the model and the data. `saved` says that the weights came from a checkpoint. */
    void (*print)(const struct run *run, bool saved);
    /* (C) Passes a stretch through the model in so many micro-steps, which may end with short or empty ones.
     */
    int (*pass)(struct run *run, struct stretch stretch, int64_t micro_steps, bool training,
                struct score *score);
    /* (C) The loss of a sample or so from each rank, which shows whether the weights are ruined. */
    int (*try_weights)(struct run *run, double *loss);
    /* (C) Writes --export. */
    int (*export)(const struct run *run);
    /* (C) Frees the engine and all that the task has made, after any failure too. */
    int (*close)(struct run *run);
};

/* Starts as all zero but for the job, the options and the task. */
struct run {
    struct job job;
    struct run_options options; /* the defaults are filled in as they become known */
    const struct task *task;
    struct progress progress;

    sherd_config *config;
    sherd_engine *engine;
    int64_t samples, eval_samples;
    int64_t micro_batch, accumulation;
    bool has_weights; /* --model brings some */

    /* Of a network. */
    struct network_run *network;

    /* Of a language model. */
    sherd_gpt2 *model;
    struct dataset data, eval_data;
    int32_t *tokens, *labels; /* of a micro-batch */
    double *sums;             /* of the losses in each of this rank's samples, in a step or an evaluation */
    int32_t *written;         /* for --sample: the prompt, and what follows */
    int64_t prompt_length;
};

/* Every sample once, in the files' order. */
struct stretch run_all_samples(const struct run *run, bool is_validation);

/* (C) Their loss. */
int run_evaluate(struct run *run, bool is_validation, struct score *score);

/* A message about the whole job, from rank 0. */
void run_say(struct run *run, int level, const char *format, ...) __attribute__((format(printf, 3, 4)));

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

/* The number of samples in this rank's micro-batch after so many micro-steps, and the position of the first.
 */
static inline int64_t micro_batch_of(const struct run *run, struct stretch stretch, int64_t micro_step,
                                     int64_t *first)
{
    *first = stretch.first + (micro_step * run->job.ranks + run->job.rank) * run->micro_batch;
    return *first < stretch.end ? smaller(stretch.end - *first, run->micro_batch) : 0;
}

/* Of numbers that are not negative. */
static inline int64_t divide_up(int64_t dividend, int64_t divisor)
{
    return dividend / divisor + (dividend % divisor > 0);
}

#endif
