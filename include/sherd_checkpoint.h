/* Checkpoints, and whole weights as safetensors. Programs include <sherd.h>, which includes this file.

   A checkpoint is a subfolder of `dir`, named by its tag. All ranks must see the same `dir`, and one job at a
   time may save there. A tag has 1 to 200 bytes, no slash or control character and no leading dot, and is not
   "latest" or "manifest.json".

   Where a file is at fault, a collective call here gives every rank the same status and message, and the
   engine stays usable. */
#ifndef SHERD_CHECKPOINT_H
#define SHERD_CHECKPOINT_H

#include "sherd_base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Saving ---- */

enum {
    /* Return at once. What is saved is still the state at the call: a unit's next update, and any write to
       it, waits until the unit has been copied out. The checkpoint is committed by the first boundary after
       all ranks have written, or else by sherd_finish_save, sherd_save, sherd_load or sherd_free. */
    SHERD_SAVE_BACKGROUND = 1
};

/* (C) Saves weights at full precision, optimizer state, counters, the loss scale and the user data. Call it
   between a boundary and the next hand-in, with no unit held. A NULL or empty tag means "global_step" and the
   step. The commit is atomic and durable, also where it replaces a checkpoint of the same tag, and makes this
   one the latest. A save that fails or is killed leaves the earlier checkpoints as they were. */
SHERD_API int sherd_save(sherd_engine *engine, const char *dir, const char *tag, int flags);

/* (C) Waits for any background save, and commits it. If one has failed, which is logged when it is found, the
   error is returned once: by this call, by sherd_free, or by sherd_save in place of saving. */
SHERD_API int sherd_finish_save(sherd_engine *engine);

/* (C) After each later commit, deletes all but the `count` most recently saved checkpoints of that folder,
   whatever their tags. With 0, the default, all are kept. */
SHERD_API int sherd_keep_checkpoints(sherd_engine *engine, int count);

/* Stores a copy of `size` bytes under `name`, such as a position in the data; a negative size removes the
   name. Rank 0's user data go into checkpoints. All of them together may have 16 MiB. */
SHERD_API int sherd_set_user_data(sherd_engine *engine, const char *name, const void *bytes, int64_t size);

/* Sets *size to the size of the data under `name`, or to -1 if there are none, and copies as much of them as
   fits in `capacity` bytes. */
SHERD_API int sherd_user_data(sherd_engine *engine, const char *name, void *bytes, int64_t capacity,
                              int64_t *size);

/* ---- Weights as safetensors ---- */

/* (C) Sets every tensor's weights from safetensors. `path` is a file, or a folder that holds
   model.safetensors or Hugging Face's index of several files. A tensor is looked up by its name, then by
   `prefix` (which may be NULL) and its name; other entries are ignored. Each rank reads only the ranges it
   owns. A missing tensor, a wrong shape or a damaged header is reported before any weight changes. */
SHERD_API int sherd_import_weights(sherd_engine *engine, const char *path, const char *prefix);

#ifdef __cplusplus
}
#endif

#endif
