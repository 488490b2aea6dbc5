/* Streaming stores, which go past the cache and so need not read the lines that they replace. They are used
   only with AVX-512, where one store fills a line; narrower ones have measured slower than ordinary stores.
 */
#ifndef SHERD_KERNELS_STREAMING_H
#define SHERD_KERNELS_STREAMING_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __AVX512F__
#include <immintrin.h>

static inline bool can_stream(const void *to, size_t bytes)
{
    return ((uintptr_t)to | bytes) % sizeof(__m512i) == 0;
}

static inline void stream(void *to, const void *from, size_t bytes)
{
    for (size_t i = 0; i < bytes / sizeof(__m512i); i++)
        _mm512_stream_si512((__m512i *)to + i, _mm512_loadu_si512((const __m512i *)from + i));
}

/* Puts them before later stores, such as one that tells another thread or a GPU to read. */
static inline void end_streaming(void)
{
    _mm_sfence();
}

#else

static inline bool can_stream(const void *to, size_t bytes)
{
    (void)to, (void)bytes;
    return false;
}

static inline void stream(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

static inline void end_streaming(void)
{
}

#endif

#endif
