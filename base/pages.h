/* Advice about pages that older C libraries have no name for. Older kernels refuse it, with EINVAL. */
#ifndef SHERD_BASE_PAGES_H
#define SHERD_BASE_PAGES_H

#include <stdint.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

enum { SHERD_HUGE_PAGE = 2 << 20, SHERD_WORTH_HUGE_PAGES = 8 * SHERD_HUGE_PAGE };

/* Shared memory seldom gets huge pages unless it asks in this way, and matrix products feel their absence. */
static inline void sherd_collapse_pages(char *data, int64_t bytes)
{
    if (bytes >= SHERD_WORTH_HUGE_PAGES)
        madvise(data, (size_t)bytes, MADV_COLLAPSE);
}

#endif
