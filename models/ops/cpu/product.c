/* Matrix products, shared out over the engine's threads, and their biases' gradients. */
#include "config.h"

#include CBLAS_HEADER

#include "models/ops/cpu/cpu.h"

enum { REPRODUCIBLE_PART = 256 };

/* A product, with its operands as reals. */
struct plan {
    const struct sherd_product *product;
    struct sherd_matrix b, sums;
    const void *bias;
    int parts;
};

#define BLAS(type, routine, ...)                                                                             \
    ((type) == SHERD_F64 ? cblas_d##routine(__VA_ARGS__) : cblas_s##routine(__VA_ARGS__))

/* c = op(a) op(b) + keep c. For one row, gemm would spend most of its time packing b. */
static void call_blas(const struct sherd_product *p, float keep)
{
    int m = (int)p->m, n = (int)p->n, k = (int)p->k, type = p->c.type;
    if (m == 1 && p->transpose_b && !p->transpose_a && keep > 0)
        BLAS(type, gemv, CblasRowMajor, CblasNoTrans, n, k, 1, p->b.data, (int)p->b.stride, p->a.data, 1,
             keep, p->c.data, 1);
    else
        BLAS(type, gemm, CblasRowMajor, p->transpose_a ? CblasTrans : CblasNoTrans,
             p->transpose_b ? CblasTrans : CblasNoTrans, m, n, k, 1, p->a.data, (int)p->a.stride, p->b.data,
             (int)p->b.stride, keep, p->c.data, (int)p->c.stride);
}

/* Threads divide the longer side of c, so that they repeat the least packing. */
static void multiply_part(const struct sherd_processor *cpu, const void *arguments, int64_t part)
{
    (void)cpu;
    const struct plan *plan = arguments;
    struct sherd_product own = *plan->product;
    int64_t side = sherd_max(own.m, own.n), first = start_of_part(side, (int)part, plan->parts);
    int64_t size = start_of_part(side, (int)part + 1, plan->parts) - first;
    own.b = plan->b;
    own.c = plan->sums;
    if (own.m > own.n) {
        own.m = size;
        own.a.data = element_of(own.a, own.transpose_a ? first : first * own.a.stride);
        own.c.data = row_of(own.c, first);
    } else {
        own.n = size;
        own.b.data = element_of(own.b, own.transpose_b ? first * own.b.stride : first);
        own.c.data = element_of(own.c, first);
    }
    if (size > 0)
        call_blas(&own, own.bias.data || own.base.data ? 1 : 0);
}

static void widen_row(const struct sherd_processor *cpu, const void *arguments, int64_t row)
{
    const struct plan *plan = arguments;
    struct sherd_matrix b = plan->product->b;
    read_reals(cpu, b, row * b.stride, plan->b.stride, row_of(plan->b, row));
}

/* Sets a row of the sums to the base and the bias. */
static void start_row(const struct sherd_processor *cpu, const void *arguments, int64_t row)
{
    const struct plan *plan = arguments;
    struct sherd_matrix base = plan->product->base;
    int64_t n = plan->product->n;
    void *sum = row_of(plan->sums, row);
    const void *start = base.data ? read_reals(cpu, base, row * base.stride, n, sum) : plan->bias;
    if (base.data && plan->bias)
        cpu->kernels->add(n, start, plan->bias, sum);
    else if (start)
        write_reals(cpu, plan->sums, row * plan->sums.stride, n, start);
}

static void narrow_row(const struct sherd_processor *cpu, const void *arguments, int64_t row)
{
    const struct plan *plan = arguments;
    struct sherd_matrix c = plan->product->c;
    write_reals(cpu, c, row * c.stride, plan->product->n, row_of(plan->sums, row));
}

int sherd_cpu_product(const struct sherd_processor *cpu, const struct sherd_product *product)
{
    /* Either the weights or the result may be 16-bit, but not both, so they take turns in the workspace. */
    void *room = cpu->workspace;
    int real = cpu->kernels->type;
    int64_t m = product->m, n = product->n, k = product->k;
    struct plan plan = {product, product->b, .sums = product->c};
    if (product->c.type != real)
        plan.sums = (struct sherd_matrix){room, real, n};
    if (product->bias.data)
        plan.bias = read_reals(cpu, product->bias, 0, n, room);
    if (plan.bias || (product->base.data && product->base.data != plan.sums.data))
        share(cpu, m * n, m, start_row, &plan);
    if (product->b.type != real) {
        plan.b = (struct sherd_matrix){room, real, product->transpose_b ? k : n};
        share(cpu, n * k, product->transpose_b ? n : k, widen_row, &plan);
    }
    /* Where the cuts fall can change BLAS's rounding, so for reproducible results they do not depend on the
       threads. */
    plan.parts = cpu->reproducible ? (int)sherd_max(sherd_max(m, n) / REPRODUCIBLE_PART, 1) : cpu->threads;
    share(cpu, INT64_MAX, plan.parts, multiply_part, &plan);
    if (product->c.type != real)
        share(cpu, m * n, m, narrow_row, &plan);
    return 0;
}

struct columns {
    const struct sherd_column_sums *sums;
    char *totals;
    int parts;
};

static void sum_part(const struct sherd_processor *cpu, const void *arguments, int64_t part)
{
    const struct columns *columns = arguments;
    const struct sherd_column_sums *sums = columns->sums;
    int64_t first = start_of_part(sums->columns, (int)part, columns->parts);
    int64_t count = start_of_part(sums->columns, (int)part + 1, columns->parts) - first;
    char *totals = columns->totals + first * cpu->kernels->size;
    for (int64_t row = 0; row < sums->rows; row++)
        cpu->kernels->add(count, totals, element_of(sums->x, row * sums->x.stride + first), totals);
}

int sherd_cpu_column_sums(const struct sherd_processor *cpu, const struct sherd_column_sums *sums)
{
    int64_t elements = sums->rows * sums->columns;
    struct columns columns = {sums, start_sum(cpu, sums->sums, 0, sums->columns, sums->add, cpu->workspace),
                              threads_for(cpu, elements)};
    share(cpu, elements, columns.parts, sum_part, &columns);
    write_reals(cpu, sums->sums, 0, sums->columns, columns.totals);
    return 0;
}
