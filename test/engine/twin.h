/* An engine and the serial reference, given the same calls and compared after each.

   Gradients are pseudo-random, so every rank can work out what the others hand in. They have so few digits
   that bf16 holds a sum of eight exactly, which lets every precision be held to the tolerance of fp32. */
#ifndef SHERD_TEST_TWIN_H
#define SHERD_TEST_TWIN_H

#include "test/engine/reference.h"
#include "test/engine/rig.h"

enum { MOST_TENSORS = 16, MOST_PIECES = 5, EVERY_RANK = -1 };

struct tensor_spec {
    int unit;
    int64_t count;
    int type, flags;
};

/* A tensor with an even count has rows of two elements, and any other rows of one. */
struct split_spec {
    int count; /* 0: it is not split */
    int units[MOST_PIECES];
    int64_t first_rows[MOST_PIECES];
};

struct model_spec {
    int units, tensors;
    struct tensor_spec specs[MOST_TENSORS];
    void (*before_commit)(sherd_engine *engine); /* may be NULL */
    struct split_spec splits[MOST_TENSORS];
};

struct twin {
    sherd_engine *engine;
    struct job job;
    struct recipe recipe;
    struct model_spec model;
    struct reference_tensor tensors[MOST_TENSORS];
    double sample_weights[MOST_RANKS], total_weight, tolerance;
    int accumulation_steps, micro_steps;
    uint64_t random;
};

/* Three layers, with a frozen first tensor, an integer one, and a unit smaller than most rank counts. */
extern const struct model_spec layered_model;
extern const struct recipe sgd_recipe, adamw_recipe;

/* `config` adds what the reference need not know. */
struct twin twin_open(const struct job *job, const struct model_spec *model, struct recipe recipe,
                      int accumulation_steps, const char *config);

/* Compares the weights a last time. */
void twin_close(struct twin *twin);

/* The tensor's elements that are in a unit. One that is not split is its own piece 0. */
struct twin_piece {
    int number; /* -1 if there is none */
    int64_t first, count;
};

struct twin_piece twin_piece_in(const struct twin *twin, int tensor, int unit);

/* Gives a range new pseudo-random weights. */
void twin_write_weights(struct twin *twin, int tensor, int64_t first, int64_t count);

/* Compares the unit's working weights. */
void twin_acquire(struct twin *twin, int unit, int use);
void twin_release(struct twin *twin, int unit);

/* How a gradient reaches the buffer. */
enum delivery { ADDED_IN_PLACE, ADDED_FROM_ARRAY, OVERWRITTEN };

/* Gives what a held unit has of a tensor a gradient, on the ranks in the bit set. Those of weight 0 give NaN.
 */
void twin_differentiate_piece(struct twin *twin, int tensor, int unit, int ranks, enum delivery delivery);

static inline void twin_differentiate(struct twin *twin, int tensor, int ranks, enum delivery delivery)
{
    twin_differentiate_piece(twin, tensor, twin->model.specs[tensor].unit, ranks, delivery);
}

void twin_differentiate_unit(struct twin *twin, int unit, enum delivery delivery);

/* Puts NaN into one element of such a gradient, on one rank. */
void twin_spoil(struct twin *twin, int tensor, int rank, int64_t index);

void twin_forward(struct twin *twin);
void twin_backward(struct twin *twin, int unit);

/* Forward through all units, then backward. */
void twin_pass(struct twin *twin);

/* The same, with each unit's forward repeated inside its backward. */
void twin_recomputing_pass(struct twin *twin);

/* Takes a weight for each rank. */
void twin_set_sample_weights(struct twin *twin, const double *weights);
void twin_set_trainable(struct twin *twin, int tensor, bool trainable);
void twin_clear_gradients(struct twin *twin);

/* Compares the counters and, at a boundary, the norm. */
void twin_step(struct twin *twin);

/* A pass and a step, `micro_steps` times. */
void twin_train(struct twin *twin, int micro_steps);

void twin_check_weights(struct twin *twin);
void twin_check_held_weights(struct twin *twin, int unit);

/* For use between a hand-in and the end of its micro-step. */
void twin_check_gradients(struct twin *twin);

#endif
