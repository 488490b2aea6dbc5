/* The price of the networks' operations: their products' FLOPs, or one pass over each array. */
#include "models/ops/ops.h"

#include "base/types.h"
#include "test/clock/streams.h"

static cudaStream_t stream; /* of the latest processor */

const struct sherd_ops *__real_sherd_cuda_ops(void);

static int open_processor(struct sherd_processor *processor)
{
    int status = __real_sherd_cuda_ops()->open(processor);
    stream = clock_newest_stream();
    return status;
}

static int use_stream(const struct sherd_processor *processor, void *borrowed)
{
    stream = borrowed;
    return __real_sherd_cuda_ops()->use_stream(processor, borrowed);
}

static int charge(const struct sherd_processor *processor, double flops, double bytes)
{
    (void)processor;
    clock_counts.model_seconds += clock_queue_kernel(stream, flops, bytes);
    return 0;
}

static double bytes_of(int64_t count, struct sherd_matrix matrix)
{
    return matrix.data ? (double)count * (double)sherd_type_size(matrix.type) : 0;
}

static int add(const struct sherd_processor *processor, const struct sherd_sum *op)
{
    return charge(processor, 0,
                  bytes_of(op->count, op->a) + bytes_of(op->count, op->b) + bytes_of(op->count, op->y));
}

static int multiply(const struct sherd_processor *processor, const struct sherd_product *op)
{
    return charge(processor, 2 * (double)(op->m * op->n) * (double)op->k,
                  bytes_of(op->m * op->k, op->a) + bytes_of(op->k * op->n, op->b) +
                      bytes_of(op->m * op->n, op->c) + bytes_of(op->m * op->n, op->base));
}

static int sum_columns(const struct sherd_processor *processor, const struct sherd_column_sums *op)
{
    return charge(processor, 0, bytes_of(op->rows * op->columns, op->x));
}

static int normalise(const struct sherd_processor *processor, const struct sherd_norm *op)
{
    return charge(processor, 0, 2 * bytes_of(op->rows * op->width, op->x));
}

/* One kernel reads x and dy for the gain, and another for dx. */
static int normalise_backward(const struct sherd_processor *processor, const struct sherd_norm *op)
{
    int64_t count = op->rows * op->width;
    return charge(processor, 0,
                  2 * bytes_of(count, op->x) + 3 * bytes_of(count, op->dx) + bytes_of(count, op->base));
}

static int activate(const struct sherd_processor *processor, const struct sherd_nonlinearity *op)
{
    return charge(processor, 0, 2 * bytes_of(op->count, op->x) + bytes_of(op->count, op->factor));
}

static int activate_backward(const struct sherd_processor *processor, const struct sherd_nonlinearity *op)
{
    return charge(processor, 0, 3 * bytes_of(op->count, op->x) + 2 * bytes_of(op->count, op->factor));
}

static int rotate(const struct sherd_processor *processor, const struct sherd_rotation *op)
{
    return charge(processor, 0, 2 * bytes_of(op->rows * op->heads * op->depth, op->x));
}

/* Of one product over the causal half of the scores. */
static double attention_flops(struct sherd_attention_shape shape)
{
    return (double)(shape.samples * shape.heads * shape.depth) * (double)(shape.length * shape.length);
}

static int attend(const struct sherd_processor *processor, const struct sherd_attention *op)
{
    return charge(processor, 2 * attention_flops(op->shape), 0);
}

static int attend_backward(const struct sherd_processor *processor, const struct sherd_attention *op)
{
    return charge(processor, 5 * attention_flops(op->shape), 0);
}

/* Which rows a tile of the table serves depends on data, so each tile pays for all. */
static int embed(const struct sherd_processor *processor, const struct sherd_embedding *op)
{
    return charge(processor, 0, 2 * bytes_of(op->rows * op->width, op->y));
}

static int embed_backward(const struct sherd_processor *processor, const struct sherd_embedding *op)
{
    return charge(processor, 0,
                  bytes_of(op->rows * op->width, op->dy) +
                      (1 + op->add) * bytes_of(op->count * op->width, op->dtable));
}

static int fold_logits(const struct sherd_processor *processor, const struct sherd_logits *op)
{
    return charge(processor, 0, bytes_of(op->rows * op->count, op->logits));
}

static int logits_backward(const struct sherd_processor *processor, const struct sherd_logits *op)
{
    return charge(processor, 0, 2 * bytes_of(op->rows * op->count, op->logits));
}

static int scale(const struct sherd_processor *processor, const struct sherd_scaling *op)
{
    int64_t count = op->samples * op->channels * op->cells;
    return charge(processor, 0, bytes_of(count, op->x) + bytes_of(count, op->y));
}

static int score(const struct sherd_processor *processor, const struct sherd_score *op)
{
    int64_t count = op->samples * op->channels * op->cells;
    return charge(processor, 0,
                  bytes_of(count, op->outputs) + bytes_of(count, op->targets) + bytes_of(count, op->weights) +
                      bytes_of(count, op->slopes));
}

const struct sherd_ops *__wrap_sherd_cuda_ops(void)
{
    static struct sherd_ops ops;
    ops = *__real_sherd_cuda_ops();
    ops.open = open_processor;
    ops.use_stream = use_stream;
    ops.sum = add;
    ops.product = multiply;
    ops.column_sums = sum_columns;
    ops.norm = normalise;
    ops.norm_backward = normalise_backward;
    ops.activate = activate;
    ops.activate_backward = activate_backward;
    ops.rotate = rotate;
    ops.attend = attend;
    ops.attend_backward = attend_backward;
    ops.embed = embed;
    ops.embed_backward = embed_backward;
    ops.fold_logits = fold_logits;
    ops.logits_backward = logits_backward;
    ops.scale = scale;
    ops.score = score;
    return &ops;
}
