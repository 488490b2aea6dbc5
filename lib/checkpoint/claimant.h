/* Who claims a folder of checkpoints, and what one process can tell about another. */
#ifndef SHERD_LIB_CHECKPOINT_CLAIMANT_H
#define SHERD_LIB_CHECKPOINT_CLAIMANT_H

#include "lib/checkpoint/names.h"

struct sherd_claimant {
    uint64_t job;     /* the same for all processes of one launch */
    uint64_t machine; /* within which process ids mean the same; 0 if unknown */
    uint64_t process, parent, birth;
    uint64_t folder; /* its inode, which tells a copy of the claim from the claim */
    uint64_t renewal_milliseconds;
    uint64_t number; /* tells the claims of one process apart */
};

/* This process, with a new number. */
struct sherd_claimant sherd_claimant_self(uint64_t folder);

/* The names of a claimant's files start with this. */
struct sherd_name sherd_claimant_name(const struct sherd_claimant *who);

/* Returns the rest of the name, or NULL if it is no claimant's. */
const char *sherd_claimant_scan(const char *name, struct sherd_claimant *who);

/* The ranks of a killed launcher are orphans for a moment before they end. */
enum sherd_life { SHERD_LIFE_UNKNOWN, SHERD_LIFE_ENDED, SHERD_LIFE_ORPHANED, SHERD_LIFE_RUNNING };

enum sherd_life sherd_claimant_life(const struct sherd_claimant *self, const struct sherd_claimant *other);

/* Differs from call to call, and from process to process. */
uint64_t sherd_unique_number(void);

#endif
