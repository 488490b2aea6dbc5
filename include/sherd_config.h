/* Configs: DeepSpeed files, with Sherd's own keys under "sherd". Programs include <sherd.h>.
   sherd-config(5) describes the syntax and every key.

   A key is a dotted path, such as "zero_optimization.stage". Its value comes from the first of these that has
   one, whatever the order of the calls:

       sherd_config_set,  the files and strings read,  sherd_config_expect,  other keys,  the default

   The call that brings a value checks its type and range. Whether the values fit together, and whether Sherd
   has what they ask for, is checked when the config is used. A failed call leaves the config as it was. No
   call here uses MPI or depends on the locale, and threads may share a config that none of them changes. */
#ifndef SHERD_CONFIG_H
#define SHERD_CONFIG_H

#include "sherd_base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sherd_config sherd_config;

/* Creates an empty config, which is valid: AdamW in fp32 at stage 0. */
SHERD_API int sherd_config_create(sherd_config **config);

/* Creates a config with the same values and the same log function. */
SHERD_API int sherd_config_copy(const sherd_config *config, sherd_config **copy);

/* Reads JSON or Hjson of at most 1 MiB. A key that was read before takes the new value. Unknown keys are no
   error: sherd_create and sherd_config_describe warn of them. They fail only if one looks like a learning
   rate and no rate is set. A file that is empty, or none of whose keys is known, is refused at once. */
SHERD_API int sherd_config_read_file(sherd_config *config, const char *path);
SHERD_API int sherd_config_read_string(sherd_config *config, const char *text);

/* Overrides a key. `value` is written as in a file ("3", "5e8", "true", "[0.9, 0.95]"), except that a key
   which holds text takes it as it stands, without quotes. "null" unsets any other key. A section takes an
   object, or "null" for all its keys. An unknown key is an error. */
SHERD_API int sherd_config_set(sherd_config *config, const char *key, const char *value);

/* States a value that the caller relies on, written as for sherd_config_set. It fills the key if that is
   "auto" or absent. If the config says otherwise, sherd_create fails with one message that lists all such
   conflicts. A parameter that the config's optimizer or scheduler does not have is passed over. */
SHERD_API int sherd_config_expect(sherd_config *config, const char *key, const char *value);

/* Writes the effective value of `key` in a job of `ranks` ranks into `text`, which has room for `size` bytes;
   4096 are enough. The form is that of sherd_config_set. It is "" if the key is left to the caller, has no
   default, or belongs to another optimizer or scheduler. It fails where sherd_config_describe would, but
   logs nothing. */
SHERD_API int sherd_config_get(const sherd_config *config, int ranks, const char *key, char *text,
                               int64_t size);

/* Where an effective value came from. */
enum {
    SHERD_FROM_DEFAULT = 1,
    SHERD_FROM_OTHER_KEYS = 2,
    SHERD_FROM_EXPECT = 3,
    SHERD_FROM_FILE = 4, /* or from a string */
    SHERD_FROM_SET = 5,
    SHERD_FROM_NOWHERE = 6 /* left to the caller: sherd_create fails until it is supplied */
};

/* Receives one key. `json` is its value as JSON, "null" with SHERD_FROM_NOWHERE. `source` explains the origin
   to a reader, as in "ds_config.json:12". The strings last until the function returns. */
typedef void (*sherd_config_visitor)(void *context, const char *key, const char *json, int origin,
                                     const char *source);

/* Checks the config for a job of `ranks` ranks and logs its warnings and notices, as sherd_create would. Then
   passes `visit`, which may be NULL, each key that has a value or is left to the caller, in the order of the
   manual. Neither a value left to the caller nor a device that this build lacks is an error here. */
SHERD_API int sherd_config_describe(const sherd_config *config, int ranks, sherd_config_visitor visit,
                                    void *context);

/* Sends the messages of this config, and of engines created from it afterwards, to `log`. NULL restores the
   default, standard error. A message that concerns the whole job is delivered on rank 0 only. */
SHERD_API int sherd_config_set_log(sherd_config *config, sherd_log_function log, void *context);

/* NULL is allowed. Engines created from the config do not need it any more. */
SHERD_API void sherd_config_free(sherd_config *config);

#ifdef __cplusplus
}
#endif

#endif
