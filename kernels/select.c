/* Chooses an instruction set on the node where the program runs. */
#include "config.h"

#include <stdio.h>
#include <string.h>

#include "base/status.h"
#include "kernels/kernels.h"

extern const struct sherd_kernels sherd_kernels_c, sherd_kernels_avx2, sherd_kernels_avx512,
    sherd_kernels_neon;

enum { MAX_ISAS = 4 };

/* Narrowest first. The compiler's CPU checks include whether the operating system saves the registers. */
static int find_runnable(const struct sherd_kernels *found[MAX_ISAS])
{
    int count = 0;
    found[count++] = &sherd_kernels_c;
#ifdef HAVE_AVX2
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) /* for the models' convolutions */
        found[count++] = &sherd_kernels_avx2;
#endif
#ifdef HAVE_AVX512
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        found[count++] = &sherd_kernels_avx512;
#endif
#ifdef HAVE_NEON
    found[count++] = &sherd_kernels_neon; /* every AArch64 CPU has it */
#endif
    return count;
}

void sherd_kernels_list(char *text, size_t size)
{
    const struct sherd_kernels *runnable[MAX_ISAS];
    int count = find_runnable(runnable);
    size_t used = 0;
    for (int i = 0; i < count && used < size; i++)
        used += (size_t)snprintf(text + used, size - used, "%s%s", i ? " " : "", runnable[i]->isa);
}

int sherd_kernels_select(const char *isa, const struct sherd_kernels **kernels)
{
    const struct sherd_kernels *runnable[MAX_ISAS];
    for (int i = find_runnable(runnable) - 1; i >= 0; i--) {
        if (!isa || !*isa || strcmp(isa, runnable[i]->isa) == 0) {
            *kernels = runnable[i];
            return 0;
        }
    }
    char choices[64];
    sherd_kernels_list(choices, sizeof choices);
    return SHERD_FAIL(SHERD_ERR_UNSUPPORTED, "SHERD_ISA is \"%s\", but this build on this CPU runs only: %s",
                      isa, choices);
}
