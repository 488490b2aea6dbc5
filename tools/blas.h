/* What the command asks of the BLAS library beyond CBLAS. */
#ifndef SHERD_TOOLS_BLAS_H
#define SHERD_TOOLS_BLAS_H

#include "config.h"

#include CBLAS_HEADER

static inline void blas_set_threads(int threads)
{
#ifdef HAVE_OPENBLAS
    openblas_set_num_threads(threads);
#else
    (void)threads;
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
