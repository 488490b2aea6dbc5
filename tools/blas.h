/* What the command asks of the BLAS library beyond CBLAS. */
#ifndef SHERD_TOOLS_BLAS_H
#define SHERD_TOOLS_BLAS_H

#include "config.h"

#include CBLAS_HEADER
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/rlimit.h"

static inline void blas_set_threads(int threads)
{
#ifdef HAVE_OPENBLAS
    openblas_set_num_threads(threads);
#else
    (void)threads;
#endif
}

/* OpenBLAS starts a pool of threads before main. Under a limit on memory they may try for ever to map their
   buffers, and the exit waits for them. The command has no use for the pool, so it then starts again without.
 */
static inline void blas_avoid_starving_threads(char **argv)
{
#ifdef HAVE_OPENBLAS
    const char *asked = getenv("OPENBLAS_NUM_THREADS");
    if (openblas_get_parallel() == OPENBLAS_THREAD && openblas_get_num_threads() > 1 &&
        !(asked && strcmp(asked, "1") == 0) && sherd_mappings_are_limited() &&
        setenv("OPENBLAS_NUM_THREADS", "1", 1) == 0)
        execv("/proc/self/exe", argv);
#else
    (void)argv;
#endif
}

static inline const char *blas_description(void)
{
#ifdef HAVE_OPENBLAS
    return openblas_get_config();
#else
    return "a CBLAS other than OpenBLAS; set its number of threads yourself";
#endif
}

#endif
