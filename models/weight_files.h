/* Recognising files of weights by their names, in forms that Sherd reads or does not. */
#ifndef SHERD_MODELS_WEIGHT_FILES_H
#define SHERD_MODELS_WEIGHT_FILES_H

#include <stdbool.h>

/* As in a shell, but whatever the case. NULL ends the patterns. */
bool sherd_name_matches(const char *name, const char *const *patterns);

/* Sets *found to the path of some file of weights, `depth` folders down, unless it is set already. The caller
   frees it. Sherd's own checkpoints below a model do not count, since a run may be resuming from them. */
int sherd_find_weight_file(const char *folder, int depth, char **found);

#endif
