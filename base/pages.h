/* The size of pages, and advice about them. */
#ifndef SHERD_BASE_PAGES_H
#define SHERD_BASE_PAGES_H

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/arith.h"

/* Older C libraries have no name for these. Older kernels refuse them, with EINVAL. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

enum { SHERD_SMALLEST_PAGE = 4096, SHERD_HUGE_PAGE = 2 << 20, SHERD_WORTH_HUGE_PAGES = 8 * SHERD_HUGE_PAGE };

/* 64 KiB on many ARM and POWER machines. Lustre allows direct I/O only in whole pages. */
static inline int64_t sherd_page_size(void)
{
    return sysconf(_SC_PAGESIZE);
}

/* The size of one rank's part of a shared mapping, if it is to hold `bytes`. */
static inline int64_t sherd_shared_part_bytes(int64_t bytes)
{
    return sherd_round_up(sherd_max(bytes, 1),
                          bytes < SHERD_WORTH_HUGE_PAGES ? sherd_page_size() : SHERD_HUGE_PAGE);
}

/* Shared memory seldom gets huge pages unless it asks in this way, and matrix products feel their absence. */
static inline void sherd_collapse_pages(char *data, int64_t bytes)
{
    if (bytes >= SHERD_WORTH_HUGE_PAGES)
        madvise(data, (size_t)bytes, MADV_COLLAPSE);
}

#endif
