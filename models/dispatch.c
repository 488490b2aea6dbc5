/* Finds the kernels for an instruction set. This file itself is compiled for the baseline CPU. */
#include "config.h"

#include <string.h>

#include "models/kernels.h"

const struct sherd_model_kernels *sherd_model_kernels_for(const char *isa)
{
    static const struct sherd_model_kernels *const built[] = {
        &sherd_model_kernels_c,
#ifdef HAVE_AVX2
        &sherd_model_kernels_avx2,
#endif
#ifdef HAVE_AVX512
        &sherd_model_kernels_avx512,
#endif
#ifdef HAVE_NEON
        &sherd_model_kernels_neon,
#endif
        NULL,
    };
    const struct sherd_model_kernels *const *kernels = built;
    while (*kernels && strcmp((*kernels)->isa, isa) != 0)
        kernels++;
    return *kernels;
}
