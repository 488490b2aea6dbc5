/* Takes the place of cudnn_attention.cc in a build without cudnn-frontend. */
#include <stddef.h>

#include "models/ops/cuda/cudnn_attention.h"

const struct sherd_cudnn_calls *sherd_cudnn_load(struct sherd_refusal *refusal)
{
    *refusal = (struct sherd_refusal){"Sherd was configured without --with-cudnn-frontend"};
    return NULL;
}
