/* What the rest of the engine knows of saving. */
#ifndef SHERD_LIB_CHECKPOINT_SAVER_H
#define SHERD_LIB_CHECKPOINT_SAVER_H

#include <stdbool.h>

#include "base/status.h"

/* All zero is idle. */
struct sherd_saver {
    struct sherd_save *save; /* from its start until it is concluded, on all ranks alike */
    bool writing;            /* this rank's part of it is neither on disk nor has failed */
    int keep;
    struct sherd_folder *folders;      /* on rank 0; that of the save comes first */
    struct sherd_user_data *user_data; /* or NULL */
    int64_t planned_user_bytes;        /* the room that the plan has for them */
    char *source_folder;               /* whose tokenizer exports copy, or NULL */

    int verdict; /* the failure of a save, until a call returns it */
    char message[SHERD_MESSAGE_SIZE];
};

/* What a save and a load both require. */
int sherd_check_checkpoint_call(const sherd_engine *engine, const char *call, const char *dir,
                                const char *tag);

/* A failure of the writing is kept for sherd_save_conclude, and does not stop the engine. */
void sherd_save_advance(sherd_engine *engine);

/* Waits until this rank may change the unit's weights and optimizer state. */
int sherd_save_await_unit(sherd_engine *engine, int unit);

/* (C) If a save is under way, waits for it, and commits or discards it. */
int sherd_save_conclude(sherd_engine *engine);

/* Returns, once, why a concluded save was discarded; or 0. */
int sherd_save_take_verdict(struct sherd_saver *saver);

/* Abandons any save. It must come before the storage is closed. */
void sherd_saver_destroy(struct sherd_saver *saver);

#endif
