/* XXH3, with the widest vector instructions where the library can choose them as it runs. Otherwise hashing
   takes about as long as a fast drive. */
#ifndef SHERD_LIB_CHECKPOINT_CHECKSUM_H
#define SHERD_LIB_CHECKPOINT_CHECKSUM_H

#include "config.h"

#include <xxhash.h>
#ifdef HAVE_XXH3_64BITS_UPDATE_DISPATCH
#include <xxh_x86dispatch.h>
#endif

#endif
