/* What the command asks of the BLAS library beyond CBLAS. */
#ifndef SHERD_TOOLS_BLAS_H
#define SHERD_TOOLS_BLAS_H

#include <cblas.h>

static inline void blas_set_threads(int threads)
{
#ifdef OPENBLAS_VERSION
    openblas_set_num_threads(threads);
#else
    (void)threads;
#endif
}

static inline const char *blas_description(void)
{
#ifdef OPENBLAS_VERSION
    return openblas_get_config();
#else
    return "a CBLAS other than OpenBLAS; set its number of threads yourself";
#endif
}

#endif
