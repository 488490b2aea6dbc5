/* A model with every awkward kind of tensor, trained so that each bit of its state affects what follows. */
#ifndef SHERD_TEST_CHECKPOINT_SUBJECT_H
#define SHERD_TEST_CHECKPOINT_SUBJECT_H

#include "test/engine/rig.h"
#include "test/models/files.h"

enum { PRIME, MATRIX, SCALAR, EMPTY, KEPT_WIDE, BUFFER, INDICES, LONG, TENSORS };

/* At this step the gradient holds Inf. */
enum { SKIPPED_STEP = 4, MICRO_BATCHES = 6 };

struct subject_tensor {
    const char *name;
    int unit, type, flags, ndim;
    int64_t shape[2];
};

extern const struct subject_tensor subject_tensors[TENSORS];

/* AdamW with a schedule, clipping and a lively loss scale, unless `config` says otherwise. Uncommitted. */
sherd_engine *subject_engine(const struct job *job, const char *config);

/* Adds the tensors, in their own units or else all in one and in reverse; the second call commits too. */
void subject_describe(sherd_engine *engine, const struct subject_tensor *tensors, int count, bool regrouped);
void subject_commit(sherd_engine *engine, const struct subject_tensor *tensors, int count, bool regrouped);

/* Both, and then weights that depend on `seed`. */
sherd_engine *make_subject(const struct job *job, const char *config, int seed);

/* Whole steps. The ranks share out the same micro-batches, however many they are. */
void train(sherd_engine *engine, int steps);

int find_tensor(sherd_engine *engine, const char *name);

/* Condenses one field of all tensors, in any order. */
uint64_t digest_field(sherd_engine *engine, const char *field);

/* Condenses all that a checkpoint restores, and the working weights. */
uint64_t digest_state(sherd_engine *engine);

/* Waits for the job's ranks. */
void meet(const struct job *job);

#endif
