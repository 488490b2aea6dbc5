/* The kernels of a convolution, in both precisions. A block of the result stays in registers: a few rows by
   one or two vectors. Each lane adds its terms in order with fused multiply-adds, so the block's shape
   changes no bit. */
#ifndef SHERD_MODELS_OPS_CPU_PANELS_H
#define SHERD_MODELS_OPS_CPU_PANELS_H

#include "models/ops/cpu/loops.h"

#if defined IS_PLAIN_C
#define VECTOR_BYTES   REAL_BYTES
#define FUSED(a, b, c) ((vector){real_fma((a)[0], (b)[0], (c)[0])})
#elif defined __AVX512F__
#include <immintrin.h>
#define VECTOR_BYTES 64
#define FUSED_32     _mm512_fmadd_ps
#define FUSED_64     _mm512_fmadd_pd
#elif defined __AVX2__
#include <immintrin.h>
#define VECTOR_BYTES 32
#define FUSED_32     _mm256_fmadd_ps
#define FUSED_64     _mm256_fmadd_pd
#else
#include <arm_neon.h>
#define VECTOR_BYTES      16
#define FUSED_32(a, b, c) ((vector)vfmaq_f32((float32x4_t)(c), (float32x4_t)(a), (float32x4_t)(b)))
#define FUSED_64(a, b, c) ((vector)vfmaq_f64((float64x2_t)(c), (float64x2_t)(a), (float64x2_t)(b)))
#endif

#if !defined FUSED && REAL_BYTES == 4
#define FUSED FUSED_32
#elif !defined FUSED
#define FUSED FUSED_64
#endif

typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(REAL_BYTES), may_alias));

#define UNROLL _Pragma("GCC unroll 32")

/* AVX2 has only 16 registers. */
enum { VECTOR = VECTOR_BYTES / REAL_BYTES, PANEL = 2 * VECTOR, BLOCK_ROWS = VECTOR_BYTES == 32 ? 6 : 8 };

/* A panel of no more columns than a vector has is only that wide. */
static int64_t pitch_of(int64_t width)
{
    return width > VECTOR ? PANEL : VECTOR;
}

/* Rows that stay in the first-level cache. */
enum { BAND = 64, TURNED = 8 };

/* TURNED columns of a band whose rows are consecutive in `from`. Compilers do this with shuffles. */
static void turn_columns(const real *from, int64_t stride, real *to, int64_t pitch)
{
    real turned[BAND][TURNED];
    EACH_INDEX (BAND) {
        UNROLL
        for (int n = 0; n < TURNED; n++)
            turned[i][n] = from[n * stride + i];
    }
    for (int64_t j = 0; j < BAND; j++)
        memcpy(to + j * pitch, turned[j], sizeof turned[j]);
}

static void pack(int64_t count, int64_t width, const void *from, int64_t stride, const int64_t *offsets,
                 void *panel)
{
    int64_t pitch = pitch_of(width);
    for (int64_t first = 0; first < count; first += BAND) {
        int64_t rows = sherd_min(BAND, count - first), n = 0;
        real *to = (real *)panel + first * pitch;
        if (width < pitch)
            memset(to, 0, (size_t)(rows * pitch) * sizeof *to);
        bool is_run = rows == BAND;
        for (int64_t j = 1; j < rows; j++)
            is_run &= offsets[first + j] == offsets[first] + j;
        for (; is_run && n + TURNED <= width; n += TURNED)
            turn_columns((const real *)from + n * stride + offsets[first], stride, to + n, pitch);
        /* The inner loop takes whichever side is closer together. */
        if (stride < BAND)
            for (int64_t j = 0; j < rows; j++)
                for (int64_t column = n; column < width; column++)
                    to[j * pitch + column] = ((const real *)from)[column * stride + offsets[first + j]];
        else
            for (; n < width; n++)
                for (int64_t j = 0; j < rows; j++)
                    to[j * pitch + n] = ((const real *)from)[n * stride + offsets[first + j]];
    }
}

/* Rows beyond the last repeat it. */
SHERD_FORMULA void multiply_block(const struct sherd_indirect_product *product, int64_t first, int vectors,
                                  real block[BLOCK_ROWS][PANEL])
{
    const real *rows[BLOCK_ROWS];
    vector sums[BLOCK_ROWS][2];
    UNROLL
    for (int i = 0; i < BLOCK_ROWS; i++) {
        rows[i] = (const real *)product->a + product->rows[sherd_min(first + i, product->row_count - 1)];
        sums[i][0] = sums[i][1] = (vector){0};
    }
    const vector *b = product->b;
    for (int64_t j = 0; j < product->column_count; j++, b += vectors) {
        int64_t column = product->columns[j];
        UNROLL
        for (int i = 0; i < BLOCK_ROWS; i++) {
            vector a = rows[i][column] - (vector){0};
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[i][v] = FUSED(a, b[v], sums[i][v]);
        }
    }
    UNROLL
    for (int i = 0; i < BLOCK_ROWS; i++) {
        ((vector *)block[i])[0] = sums[i][0];
        ((vector *)block[i])[1] = sums[i][1];
    }
}

SHERD_FORMULA void store_block(const struct sherd_indirect_product *product, int64_t first, int64_t rows,
                               real turned[PANEL][BLOCK_ROWS])
{
    for (int64_t n = 0; n < product->width; n++) {
        real *c = (real *)product->c + n * product->stride + first;
        if (product->add) {
            EACH_INDEX (rows)
                c[i] += turned[n][i];
        } else {
            memcpy(c, turned[n], (size_t)rows * sizeof *c);
        }
    }
}

static void indirect_product(const struct sherd_indirect_product *product)
{
    for (int64_t first = 0; first < product->row_count; first += BLOCK_ROWS) {
        _Alignas(VECTOR_BYTES) real block[BLOCK_ROWS][PANEL], turned[PANEL][BLOCK_ROWS];
        if (product->width > VECTOR)
            multiply_block(product, first, 2, block);
        else
            multiply_block(product, first, 1, block);
        VECTORISE
        for (int n = 0; n < PANEL; n++) {
            UNROLL
            for (int i = 0; i < BLOCK_ROWS; i++)
                turned[n][i] = block[i][n];
        }
        if (first + BLOCK_ROWS <= product->row_count)
            store_block(product, first, BLOCK_ROWS, turned);
        else
            store_block(product, first, product->row_count - first, turned);
    }
}

static void place(int64_t count, int64_t run, const int64_t *offsets, const void *x, double bias,
                  const void *base, void *y)
{
    const real *from = x, *start = base;
    real *to = y;
    if (run > 1)
        for (int64_t i = 0; i < count; i += run)
            affine(run, from + i, 0, 1, bias, start ? start + offsets[i] : NULL, to + offsets[i]);
    else
        for (int64_t i = 0; i < count; i++)
            to[offsets[i]] = from[i] + (real)bias + (start ? start[offsets[i]] : 0);
}

#endif
