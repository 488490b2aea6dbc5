/* Our arithmetic runs in the default floating-point environment, whatever the host program chose: round to
   nearest, denormals kept, no traps. */
#ifndef SHERD_BASE_FP_ENV_H
#define SHERD_BASE_FP_ENV_H

#include <fenv.h>

static inline void sherd_fp_enter(fenv_t *saved)
{
    fegetenv(saved);
    fesetenv(FE_DFL_ENV);
}

static inline void sherd_fp_leave(const fenv_t *saved)
{
    fesetenv(saved);
}

#endif
