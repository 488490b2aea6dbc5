/* What sherd train keeps in a checkpoint besides the engine's state, and how it carries on from there. */
#ifndef SHERD_TOOLS_RESUME_H
#define SHERD_TOOLS_RESUME_H

#include "tools/run.h"

/* How far training has come. */
struct place {
    int64_t step, position; /* the steps done, and the samples of the order that they took */
    int64_t empty_steps;    /* those without a counted token or target, which the engine counts as skipped */
    bool diverged;          /* the latest loss was Inf or NaN */
    bool overflowed;        /* the latest gradient was */
    bool resumed;
};

/* Starts as all zero. Only rank 0 fills it. */
struct saves {
    uint64_t data, labels, weights; /* fingerprints of the inputs */
    sherd_checkpoint *latest;       /* from resume_find_place to resume_load */
    sherd_claim *claim;
};

/* (C) Claims the folder of --checkpoint. With --resume, reads the place of the latest checkpoint, if there is
   one; without, refuses a folder that has any. It needs no engine, because the place decides the steps, and
   those the schedule. */
int resume_find_place(struct run *run, struct saves *saves, struct place *place);

/* (C) If there is such a checkpoint, loads it, says what has changed since, and takes the metrics file back
 * to it. */
int resume_load(struct run *run, struct saves *saves, const struct place *place);

/* (C) Saves a checkpoint, with the place. */
int resume_save(struct run *run, const struct saves *saves, const struct place *place, int flags);

void resume_close(struct saves *saves);

#endif
