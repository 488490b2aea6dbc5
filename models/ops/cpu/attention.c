/* Causal attention. It takes a band of queries at a time, which skips most of the masked half, and the
   backward pass computes the probabilities again, so memory is linear in the length. */
#include "config.h"

#include CBLAS_HEADER
#include <math.h>

#include "models/ops/cpu/cpu.h"

/* Some columns of one sample's rows. */
struct columns {
    float *data;
    int stride;
};

/* One head of one sample, and a thread's room for a band of its scores. */
struct head {
    const struct sherd_model_kernels *kernels;
    int length, depth;
    float scale;
    struct columns q, k, v, y, dy, dq, dk, dv;
    float *probabilities, *dscores;
};

static float *from_row(struct columns columns, int row)
{
    return columns.data + (int64_t)row * columns.stride;
}

static struct columns columns_of(const struct sherd_attention_shape *shape, struct sherd_matrix matrix,
                                 int64_t sample, int64_t head)
{
    return (struct columns){
        matrix.data ? (float *)row_of(matrix, sample * shape->length) + head * shape->depth : NULL,
        (int)matrix.stride};
}

static struct head head_of(const struct sherd_processor *cpu, const struct sherd_attention *attention,
                           int thread, int64_t sample, int64_t head)
{
    const struct sherd_attention_shape *shape = &attention->shape;
    int64_t group = head / (shape->heads / shape->groups), band = SHERD_CPU_BAND * shape->length;
    float *room = (float *)cpu->workspace + 2 * band * thread;
    return (struct head){.kernels = cpu->kernels,
                         .length = (int)shape->length,
                         .depth = (int)shape->depth,
                         .scale = 1 / sqrtf((float)shape->depth),
                         .q = columns_of(shape, attention->q, sample, head),
                         .k = columns_of(shape, attention->k, sample, group),
                         .v = columns_of(shape, attention->v, sample, group),
                         .y = columns_of(shape, attention->y, sample, head),
                         .dy = columns_of(shape, attention->dy, sample, head),
                         .dq = columns_of(shape, attention->dq, sample, head),
                         .dk = columns_of(shape, attention->dk, sample, group),
                         .dv = columns_of(shape, attention->dv, sample, group),
                         .probabilities = room,
                         .dscores = room + band};
}

/* The queries from `first` to `end` - 1 see the keys 0 to `end` - 1. `log_sums` may be NULL. */
static void find_probabilities(const struct head *head, int first, int end, float *log_sums)
{
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, end - first, end, head->depth, head->scale,
                from_row(head->q, first), head->q.stride, head->k.data, head->k.stride, 0,
                head->probabilities, end);
    float *row = head->probabilities;
    for (int query = first; query < end; query++, row += end) {
        /* Masking whole rows, rather than shortening them, leaves the vector loops without remainders. */
        for (int key = query + 1; key < end; key++)
            row[key] = -INFINITY;
        double log_sum = head->kernels->softmax(end, row);
        if (log_sums)
            log_sums[query] = (float)log_sum;
    }
}

static void attend(const struct head *head, float *log_sums)
{
    for (int first = 0; first < head->length; first += SHERD_CPU_BAND) {
        int end = (int)sherd_min(first + SHERD_CPU_BAND, head->length);
        find_probabilities(head, first, end, log_sums);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, end - first, head->depth, end, 1,
                    head->probabilities, end, head->v.data, head->v.stride, 0, from_row(head->y, first),
                    head->y.stride);
    }
}

int sherd_cpu_attend(const struct sherd_processor *cpu, const struct sherd_attention *attention)
{
    const struct sherd_attention_shape *shape = &attention->shape;
    AMONG(cpu->threads)
    for (int thread = 0; thread < cpu->threads; thread++)
        for (int64_t i = thread; i < shape->samples * shape->heads; i += cpu->threads) {
            struct head head = head_of(cpu, attention, thread, i / shape->heads, i % shape->heads);
            attend(&head, attention->log_sums + i * shape->length);
        }
    return 0;
}

/* ---- Backward ---- */

/* Sets the gradients of the band's queries. The last band sees every key, so it comes first and sets theirs.
 */
static void band_backward(const struct head *head, int first, int end)
{
    int rows = end - first, depth = head->depth;
    float keep = end == head->length ? 0 : 1, *dscores = head->dscores;
    const float *dy = from_row(head->dy, first);
    find_probabilities(head, first, end, NULL);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, end, depth, rows, 1, head->probabilities, end, dy,
                head->dy.stride, keep, head->dv.data, head->dv.stride);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, end, depth, 1, dy, head->dy.stride,
                head->v.data, head->v.stride, 0, dscores, end);
    for (int64_t row = 0; row < rows; row++)
        head->kernels->softmax_backward(end, head->probabilities + row * end, dscores + row * end);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, depth, end, head->scale, dscores, end,
                head->k.data, head->k.stride, 0, from_row(head->dq, first), head->dq.stride);
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, end, depth, rows, head->scale, dscores, end,
                from_row(head->q, first), head->q.stride, keep, head->dk.data, head->dk.stride);
}

/* Heads that share keys may be on different threads, so each has its own gradient of them at first: the keys'
   is number 0, and the values' 1. */
static struct sherd_matrix own_gradients(const struct sherd_processor *cpu,
                                         const struct sherd_attention_shape *shape, int number)
{
    int64_t width = shape->heads * shape->depth, bands = (int64_t)2 * SHERD_CPU_BAND * cpu->threads;
    return (struct sherd_matrix){(float *)cpu->workspace + (bands + number * width) * shape->length,
                                 SHERD_F32, width};
}

static void sum_over_groups(const struct sherd_processor *cpu, const struct sherd_attention_shape *shape,
                            struct sherd_matrix terms, struct sherd_matrix sums, int64_t sample)
{
    int64_t depth = shape->depth, members = shape->heads / shape->groups;
    AMONG(threads_for(cpu, shape->length * terms.stride))
    for (int64_t row = 0; row < shape->length; row++)
        for (int64_t group = 0; group < shape->groups; group++) {
            const float *term = (float *)row_of(terms, row) + group * members * depth;
            float *sum = (float *)row_of(sums, sample * shape->length + row) + group * depth;
            for (int64_t member = 1; member < members; member++)
                cpu->kernels->add(depth, member == 1 ? term : sum, term + member * depth, sum);
        }
}

int sherd_cpu_attend_backward(const struct sherd_processor *cpu, const struct sherd_attention *attention)
{
    const struct sherd_attention_shape *shape = &attention->shape;
    bool shares_keys = shape->heads > shape->groups;
    int last = (int)(shape->length - 1) / SHERD_CPU_BAND * SHERD_CPU_BAND;
    for (int64_t sample = 0; sample < shape->samples; sample++) {
        AMONG(cpu->threads)
        for (int thread = 0; thread < cpu->threads; thread++)
            for (int64_t i = thread; i < shape->heads; i += cpu->threads) {
                struct head head = head_of(cpu, attention, thread, sample, i);
                if (shares_keys) {
                    head.dk = columns_of(shape, own_gradients(cpu, shape, 0), 0, i);
                    head.dv = columns_of(shape, own_gradients(cpu, shape, 1), 0, i);
                }
                for (int first = last; first >= 0; first -= SHERD_CPU_BAND)
                    band_backward(&head, first, (int)sherd_min(first + SHERD_CPU_BAND, head.length));
            }
        if (shares_keys) {
            sum_over_groups(cpu, shape, own_gradients(cpu, shape, 0), attention->dk, sample);
            sum_over_groups(cpu, shape, own_gradients(cpu, shape, 1), attention->dv, sample);
        }
    }
    return 0;
}
