/* Whether the effective values fit together, and what Sherd will not do of what they ask. */
#ifndef SHERD_LIB_CONFIG_CHECKS_H
#define SHERD_LIB_CONFIG_CHECKS_H

#include "lib/config/resolution.h"

/* Adds the problems between values, and logs what is ignored. */
void sherd_check_resolution(struct sherd_resolution *resolution, const struct sherd_value *defaults);

#endif
