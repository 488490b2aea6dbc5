/* Matrix products, shared out over the engine's threads, and their biases' gradients. */
#include "config.h"

#include CBLAS_HEADER

#include "models/ops/cpu/cpu.h"

enum { REPRODUCIBLE_PART = 256 };

struct factor {
    const float *data;
    int stride;
    bool transposed;
};

/* c = a b + keep c */
static void multiply_part(int m, int n, int k, struct factor a, struct factor b, float keep, float *c,
                          int stride)
{
    if (m > 0 && n > 0)
        cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
                    b.transposed ? CblasTrans : CblasNoTrans, m, n, k, 1, a.data, a.stride, b.data, b.stride,
                    keep, c, stride);
}

/* Threads divide the longer side of c, so that they repeat the least packing. Where the cuts fall can change
   BLAS's rounding, so for reproducible results they do not depend on the threads. */
static void multiply(const struct sherd_processor *cpu, int64_t m, int64_t n, int64_t k, struct factor a,
                     struct factor b, float keep, float *c, int stride)
{
    int64_t side = sherd_max(m, n);
    int parts = cpu->reproducible ? (int)sherd_max(side / REPRODUCIBLE_PART, 1) : cpu->threads;
    AMONG(cpu->threads)
    for (int part = 0; part < parts; part++) {
        int64_t first = start_of_part(side, part, parts);
        int size = (int)(start_of_part(side, part + 1, parts) - first);
        struct factor own = m > n ? a : b;
        own.data += first * (own.transposed == (m > n) ? 1 : own.stride);
        if (m > n)
            multiply_part(size, (int)n, (int)k, own, b, keep, c + first * stride, stride);
        else
            multiply_part((int)m, size, (int)k, a, own, keep, c + first, stride);
    }
}

/* The second factor, widened into `room` if it is 16-bit. */
static struct factor second_factor(const struct sherd_processor *cpu, const struct sherd_product *product,
                                   float *room)
{
    struct sherd_matrix b = product->b;
    if (b.type == SHERD_F32)
        return (struct factor){b.data, (int)b.stride, product->transpose_b};
    int64_t rows = product->transpose_b ? product->n : product->k;
    int64_t columns = product->transpose_b ? product->k : product->n;
    AMONG(threads_for(cpu, rows * columns))
    for (int64_t row = 0; row < rows; row++)
        read_floats(cpu, b, row * b.stride, columns, room + row * columns);
    return (struct factor){room, (int)columns, product->transpose_b};
}

/* Sets `sums`, which is fp32, to the base and the bias. */
static void start_sums(const struct sherd_processor *cpu, const struct sherd_product *product,
                       const float *bias, struct sherd_matrix sums)
{
    struct sherd_matrix base = product->base;
    AMONG(threads_for(cpu, product->m * product->n))
    for (int64_t row = 0; row < product->m; row++) {
        float *sum = row_of(sums, row);
        const float *start = base.data ? read_floats(cpu, base, row * base.stride, product->n, sum) : bias;
        if (base.data && bias)
            cpu->kernels->add(product->n, start, bias, sum);
        else if (start)
            write_floats(cpu, sums, row * sums.stride, product->n, start);
    }
}

int sherd_cpu_product(const struct sherd_processor *cpu, const struct sherd_product *product)
{
    /* Either the weights or the result may be 16-bit, but not both, so they take turns in the workspace. */
    float *room = cpu->workspace;
    struct sherd_matrix c = product->c;
    struct sherd_matrix sums = c.type == SHERD_F32 ? c : (struct sherd_matrix){room, SHERD_F32, product->n};
    const float *bias = product->bias.data ? read_floats(cpu, product->bias, 0, product->n, room) : NULL;
    if (bias || (product->base.data && product->base.data != sums.data))
        start_sums(cpu, product, bias, sums);

    multiply(cpu, product->m, product->n, product->k,
             (struct factor){product->a.data, (int)product->a.stride, product->transpose_a},
             second_factor(cpu, product, room), bias || product->base.data ? 1 : 0, sums.data,
             (int)sums.stride);
    if (c.type == SHERD_F32)
        return 0;
    AMONG(threads_for(cpu, product->m * product->n))
    for (int64_t row = 0; row < product->m; row++)
        write_floats(cpu, c, row * c.stride, product->n, row_of(sums, row));
    return 0;
}

int sherd_cpu_column_sums(const struct sherd_processor *cpu, const struct sherd_column_sums *sums)
{
    float *totals = start_sum(cpu, sums->sums, 0, sums->columns, sums->add, cpu->workspace);
    int parts = threads_for(cpu, sums->rows * sums->columns);
    AMONG(parts)
    for (int part = 0; part < parts; part++) {
        int64_t first = start_of_part(sums->columns, part, parts);
        int64_t count = start_of_part(sums->columns, part + 1, parts) - first;
        for (int64_t row = 0; row < sums->rows; row++)
            cpu->kernels->add(count, totals + first, row_of(sums->x, row) + first, totals + first);
    }
    write_floats(cpu, sums->sums, 0, sums->columns, totals);
    return 0;
}
