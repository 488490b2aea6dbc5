#include "base/parallel.h"

#ifdef _OPENMP
#include <omp.h>
#endif

#include "base/fp_env.h"

/* Iterations are blocks of about a microsecond; fewer than this do not repay waking a thread. */
enum { SMALLEST_PART = 16 };

void sherd_parallel_for(int threads, struct sherd_range range, sherd_loop_body body, void *context)
{
    int64_t size = sherd_range_size(range);
    if (threads == 1 || size < 2 * (int64_t)SMALLEST_PART) {
        if (size > 0)
            body(context, range);
        return;
    }
    /* The team keeps its size, since OpenMP rebuilds it whenever that changes. */
    int64_t parts = sherd_min(threads, size / SMALLEST_PART);
#ifdef _OPENMP
#pragma omp parallel for num_threads(threads) schedule(static)
#endif
    for (int64_t i = 0; i < parts; i++) {
        fenv_t saved; /* the team may be the host program's */
        sherd_fp_enter(&saved);
        body(context,
             (struct sherd_range){range.first + size * i / parts, range.first + size * (i + 1) / parts});
        sherd_fp_leave(&saved);
    }
}

int sherd_thread_limit(void)
{
#ifdef _OPENMP
    return omp_get_max_threads();
#else
    return 1;
#endif
}
