#include "models/attention.h"

#include <cblas.h>
#include <math.h>

#include "models/support.h"

/* The queries first to end - 1 of one head, which see the keys 0 to end - 1. */
struct band {
    int first, end, rows;
    int depth, stride; /* floats in a head's query, and in a row of qkv */
    float scale;
    int64_t queries, keys, values; /* offsets into qkv and its gradient */
    int64_t outputs;               /* offset into y and its gradient */
};

static struct band band_of(const struct sherd_attention *attention, int length, int head, int first)
{
    int width = attention->width, depth = width / attention->heads;
    int end = (int)smaller(first + SHERD_ATTENTION_BAND, length);
    int64_t column = (int64_t)head * depth;
    return (struct band){.first = first,
                         .end = end,
                         .rows = end - first,
                         .depth = depth,
                         .stride = 3 * width,
                         .scale = 1 / sqrtf((float)depth),
                         .queries = column + (int64_t)first * 3 * width,
                         .keys = column + width,
                         .values = column + (int64_t)2 * width,
                         .outputs = column + (int64_t)first * width};
}

static void find_probabilities(const struct sherd_attention *attention, struct band band, const float *qkv)
{
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, band.rows, band.end, band.depth, band.scale,
                qkv + band.queries, band.stride, qkv + band.keys, band.stride, 0, attention->probabilities,
                band.end);
    float *row = attention->probabilities;
    for (int visible = band.first + 1; visible <= band.end; visible++, row += band.end) {
        /* Masking whole rows, rather than shortening them, leaves the vector loops without remainders. */
        for (int key = visible; key < band.end; key++)
            row[key] = -INFINITY;
        attention->kernels->softmax(band.end, 1, row);
    }
}

/* The same attention, with one thread's rows of the scratch arrays. */
static struct sherd_attention for_thread(const struct sherd_attention *attention, int thread, int length)
{
    struct sherd_attention own = *attention;
    own.probabilities += (int64_t)thread * SHERD_ATTENTION_BAND * length;
    own.dscores += (int64_t)thread * SHERD_ATTENTION_BAND * length;
    return own;
}

void sherd_attend(const struct sherd_attention *attention, int length, const float *qkv, float *y)
{
    AMONG(attention->threads)
    for (int thread = 0; thread < attention->threads; thread++) {
        struct sherd_attention own = for_thread(attention, thread, length);
        for (int head = thread; head < own.heads; head += own.threads)
            for (int first = 0; first < length; first += SHERD_ATTENTION_BAND) {
                struct band band = band_of(&own, length, head, first);
                find_probabilities(&own, band, qkv);
                cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, band.rows, band.depth, band.end, 1,
                            own.probabilities, band.end, qkv + band.values, band.stride, 0, y + band.outputs,
                            own.width);
            }
    }
}

/* Sets the gradients of the band's queries; `keep` is 1 to add to those of the keys and values, 0 to set
 * them. */
static void band_backward(const struct sherd_attention *attention, struct band band, const float *qkv,
                          const float *dy, float keep, float *dqkv)
{
    float *probabilities = attention->probabilities, *dscores = attention->dscores;
    find_probabilities(attention, band, qkv);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, band.end, band.depth, band.rows, 1, probabilities,
                band.end, dy + band.outputs, attention->width, keep, dqkv + band.values, band.stride);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, band.rows, band.end, band.depth, 1,
                dy + band.outputs, attention->width, qkv + band.values, band.stride, 0, dscores, band.end);
    for (int64_t row = 0; row < band.rows; row++)
        attention->kernels->softmax_backward(band.end, probabilities + row * band.end,
                                             dscores + row * band.end);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, band.rows, band.depth, band.end, band.scale,
                dscores, band.end, qkv + band.keys, band.stride, 0, dqkv + band.queries, band.stride);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, band.end, band.depth, band.rows, band.scale, dscores,
                band.end, qkv + band.queries, band.stride, keep, dqkv + band.keys, band.stride);
}

void sherd_attend_backward(const struct sherd_attention *attention, int length, const float *qkv,
                           const float *dy, float *dqkv)
{
    /* The last band sees every key, so starting there spares zeroing the gradient. */
    int last = (length - 1) / SHERD_ATTENTION_BAND * SHERD_ATTENTION_BAND;
    AMONG(attention->threads)
    for (int thread = 0; thread < attention->threads; thread++) {
        struct sherd_attention own = for_thread(attention, thread, length);
        for (int head = thread; head < own.heads; head += own.threads)
            for (int first = last; first >= 0; first -= SHERD_ATTENTION_BAND)
                band_backward(&own, band_of(&own, length, head, first), qkv, dy, first == last ? 0 : 1, dqkv);
    }
}
