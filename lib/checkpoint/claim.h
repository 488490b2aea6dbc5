/* A job's hold on a folder of checkpoints. It needs no locks, which network file systems may keep per node or
   lack: docs/checkpoint-format.md describes its files. Each engine has a claim of its own, and those of one
   job take turns to change the folder. `group`, which may be NULL, is kept from timing out. */
#ifndef SHERD_LIB_CHECKPOINT_CLAIM_H
#define SHERD_LIB_CHECKPOINT_CLAIM_H

#include "lib/checkpoint/lease.h"
#include "sherd.h"

#define SHERD_CLAIMS_NAME ".sherd-claims"

struct sherd_claim {
    struct sherd_claimant self;
    char folder[PATH_MAX]; /* of the claims */
    char claim_file[PATH_MAX], turn_file[PATH_MAX], save_file[PATH_MAX];
    bool is_held, has_turn;
    struct sherd_lease lease;

    /* As of the latest turn. */
    struct sherd_claim_entry *entries;
    int entry_count;
    int64_t last_serial; /* that any engine has taken since the folder was claimed, or 0 */

    bool needs_sweep; /* saves may have died unseen; the owner clears it */
};

/* Creates `dir`, an absolute path, but claims nothing yet. sherd_claim_free releases *claim in any case. */
int sherd_claim_open(const char *dir, struct sherd_claim **claim);

/* Waits until no other engine has the turn. With `may_claim`, claims the folder if need be, and fails if
   another job has it; without, fails if the claim has been lost. The turn may be had already. */
int sherd_claim_take_turn(struct sherd_claim *claim, bool may_claim, struct sherd_group *group);
void sherd_claim_end_turn(struct sherd_claim *claim);

/* Fails if the claim is gone, as when another job took this one for dead. */
int sherd_claim_check(struct sherd_claim *claim);

/* Tells other engines of a save. It needs the turn. */
int sherd_claim_begin_save(struct sherd_claim *claim, uint64_t id, int64_t serial);
void sherd_claim_end_save(struct sherd_claim *claim);

/* Whether another engine is at work on that save. It needs the turn. */
bool sherd_claim_is_live(const struct sherd_claim *claim, uint64_t id);

#endif
