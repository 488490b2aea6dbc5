/* Configs: DeepSpeed files, with Sherd's own keys under "sherd". Programs include <sherd.h>.
   No call here uses MPI. */
#ifndef SHERD_CONFIG_H
#define SHERD_CONFIG_H

#include "sherd_base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sherd_config sherd_config;

SHERD_API int sherd_config_create(sherd_config **config);
SHERD_API int sherd_config_read_file(sherd_config *config, const char *path);
SHERD_API int sherd_config_read_string(sherd_config *config, const char *text);
SHERD_API int sherd_config_set(sherd_config *config, const char *key, const char *value);
SHERD_API int sherd_config_expect(sherd_config *config, const char *key, const char *value);

/* Sends the messages of this config, and of engines created from it afterwards, to `log`. NULL restores the
   default, standard error. A message that concerns the whole job is delivered on rank 0 only. */
SHERD_API int sherd_config_set_log(sherd_config *config, sherd_log_function log, void *context);

SHERD_API void sherd_config_free(sherd_config *config);

#ifdef __cplusplus
}
#endif

#endif
