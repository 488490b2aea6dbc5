/* Trains a small model whose every operation rounds, and condenses the result's bits into one number. */
#ifndef SHERD_TEST_DIGEST_H
#define SHERD_TEST_DIGEST_H

#include "test/engine/rig.h"

/* One for each update kernel. */
enum optimizer { ADAMW, LAMB, AMSGRAD, SGD, NESTEROV, ADAGRAD, LION, OPTIMIZERS };

struct workload {
    enum optimizer optimizer;
    int micro_batches; /* in the global batch; the ranks share them out */
    int64_t largest;   /* elements in the largest tensor */
    bool tails;        /* adds a tensor of every length from 1 to 65 */
    bool dawdles;      /* ranks pause at random, each in its own way */
    bool reversed;     /* takes the micro-batches in the opposite order */
    bool overflows;    /* a step between the two updates is skipped */
    bool saves;        /* in the background after the first, and takes that checkpoint into the digest */
    bool comes_back;   /* to a unit, with a second gradient in the same micro-step */
};

/* Covers each boundary's norm, and the final weights in the master and in the working type. `config` is added
   to the workload's own, and `inspect`, which may be NULL, sees the engine before it is freed. */
uint64_t train_and_digest(const struct job *job, struct workload workload, const char *config,
                          void (*inspect)(sherd_engine *engine));

#endif
