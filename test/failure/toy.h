/* A model of equal units with one tensor each, and a loss whose descent has a closed form. */
#ifndef SHERD_TEST_TOY_H
#define SHERD_TEST_TOY_H

#include "sherd.h"
#include "test/support/harness.h"

enum { TOY_UNITS = 3, TOY_COUNT = 30011 };

struct toy {
    sherd_engine *engine;
    int rank, ranks;
    int count;      /* of each tensor: TOY_COUNT, unless it is lowered before the commit */
    int messages;   /* logged on this rank */
    char log[8192]; /* one to a line */
};

/* `settings` are "key=value" words, which override momentum SGD at stage 3 with small tiles and messages.
   "nvme" stands for everything on NVMe. */
int toy_create(struct toy *toy, MPI_Comm comm, const char *settings);

/* Its first half, which is local. The caller frees the config. */
sherd_config *toy_configure(struct toy *toy, MPI_Comm comm, const char *settings);

/* Adds units and tensors "a", "b", "c", commits, and sets the weights. */
int toy_commit(struct toy *toy);

/* Its first and last parts. */
int toy_declare(struct toy *toy);
int toy_write(struct toy *toy, int unit);

/* Both, on all ranks; they must succeed. */
void toy_open(struct toy *toy, const char *settings);

/* Acquires a unit and releases it. */
int toy_forward(struct toy *toy, int unit);

/* Acquires a unit for backward, hands in its gradient and releases it. */
int toy_backward(struct toy *toy, int unit);

/* The same without the release. */
int toy_differentiate(struct toy *toy, int unit);

/* Forward, backward and step. */
int toy_step(struct toy *toy);

/* Whether a unit's weights are those after `steps` steps. */
bool toy_weights_are_right(const struct toy *toy, int unit, int steps, const float *weights);

/* Checks all weights against their value after `steps` steps. */
void toy_check_weights(struct toy *toy, int steps);

/* How many logged lines hold `words`. */
int toy_logged(const struct toy *toy, const char *words);

double toy_stat(const struct toy *toy, const char *name);

/* Frees the engine, and checks that nothing of it turns up on the caller's next communicator. */
int toy_free(struct toy *toy);

#endif
