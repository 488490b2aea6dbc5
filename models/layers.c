#include "models/layers.h"

#include "config.h"

#include CBLAS_HEADER
#include <stdio.h>
#include <string.h>

enum { TILE_SIZE = 768 * 1024, REPRODUCIBLE_PART = 256, NAME_SIZE = 128 };

/* Two pools of threads that spin while idle take each other's cores, so the products are left to a BLAS that
   has a pool of its own. */
static bool blas_has_threads(void)
{
#ifdef HAVE_OPENBLAS
    return openblas_get_parallel() == OPENBLAS_THREAD && openblas_get_num_threads() > 1;
#else
    return false;
#endif
}

int sherd_compute_init(struct sherd_compute *compute, sherd_engine *engine, int64_t columns)
{
    char isa[256];
    double type = SHERD_F32, threads = 1, reproducible = 0;
    TRY(sherd_describe(engine, "isa", isa, sizeof isa));
    if (engine) {
        TRY(sherd_stat(engine, "working_type", &type));
        TRY(sherd_stat(engine, "threads", &threads));
        TRY(sherd_stat(engine, "reproducible", &reproducible));
    }
    *compute = (struct sherd_compute){.engine = engine,
                                      .kernels = sherd_model_kernels_for(isa),
                                      .type = (int)type,
                                      .reproducible = reproducible != 0,
                                      .threads = blas_has_threads() ? 1 : (int)threads,
                                      .tile_size = larger(TILE_SIZE, VECTORS_PER_TILE * columns)};
    if (!compute->kernels)
        return FAIL(SHERD_ERR_UNSUPPORTED, "the models were built without the engine's %s kernels", isa);
    if (compute->type == SHERD_F64)
        return FAIL(SHERD_ERR_UNSUPPORTED,
                    "the built-in models run in fp32, bf16 or fp16: turn sherd.fp64 off");
    return 0;
}

int sherd_add_parameter(sherd_engine *engine, int unit, const char *layer, const char *role, int64_t rows,
                        int64_t columns, struct sherd_parameter *parameter)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s.%s", layer, role);
    *parameter = (struct sherd_parameter){.rows = rows ? rows : 1, .columns = columns};
    int64_t shape[] = {rows, columns};
    return sherd_add_tensor(engine, unit, name, SHERD_WORKING, rows ? 2 : 1, rows ? shape : &columns, 0,
                            &parameter->tensor);
}

int sherd_add_affine(sherd_engine *engine, int unit, const char *name, int64_t rows, int64_t columns,
                     int64_t biases, struct sherd_affine *layer)
{
    TRY(sherd_add_parameter(engine, unit, name, "weight", rows, columns, &layer->weight));
    return sherd_add_parameter(engine, unit, name, "bias", 0, biases, &layer->bias);
}

int sherd_parameter_bind(const struct sherd_compute *compute, struct sherd_parameter *parameter, int use)
{
    TRY(sherd_weights(compute->engine, parameter->tensor, compute->type, &parameter->weights));
    if (use & SHERD_BACKWARD)
        TRY(sherd_gradient(compute->engine, parameter->tensor, compute->type, &parameter->gradient));
    return 0;
}

int sherd_affine_bind(const struct sherd_compute *compute, struct sherd_affine *layer, int use)
{
    TRY(sherd_parameter_bind(compute, &layer->weight, use));
    return sherd_parameter_bind(compute, &layer->bias, use);
}

/* ---- Parameters as fp32 ---- */

/* Some rows of a parameter. In fp32 they are used where they lie; otherwise they pass through `room`. */
struct tile {
    const struct sherd_parameter *parameter;
    int64_t first_row, rows;
    float *room;
};

static struct tile tile_from(const struct sherd_compute *compute, const struct sherd_parameter *parameter,
                             int64_t first_row)
{
    int64_t rows = smaller(compute->tile_size / parameter->columns, parameter->rows - first_row);
    return (struct tile){parameter, first_row, rows, compute->tile};
}

static struct tile next_tile(const struct sherd_compute *compute, struct tile tile)
{
    return tile_from(compute, tile.parameter, tile.first_row + tile.rows);
}

/* Up to VECTORS_PER_TILE single rows can be open at once, each in its own `slot`. */
static struct tile one_row(const struct sherd_compute *compute, const struct sherd_parameter *parameter,
                           int64_t row, int slot)
{
    return (struct tile){parameter, row, 1, compute->tile + slot * parameter->columns};
}

static int64_t first_element(struct tile tile)
{
    return tile.first_row * tile.parameter->columns;
}

static int64_t element_count(struct tile tile)
{
    return tile.rows * tile.parameter->columns;
}

static const float *weights_of(const struct sherd_compute *compute, struct tile tile)
{
    if (compute->type == SHERD_F32)
        return (const float *)tile.parameter->weights + first_element(tile);
    const uint16_t *weights = (const uint16_t *)tile.parameter->weights + first_element(tile);
    compute->kernels->widen(compute->type, element_count(tile), weights, tile.room);
    return tile.room;
}

/* The values are the present ones if `keep`, and otherwise arbitrary. */
static float *open_gradient(const struct sherd_compute *compute, struct tile tile, bool keep)
{
    if (compute->type == SHERD_F32)
        return (float *)tile.parameter->gradient + first_element(tile);
    const uint16_t *gradient = (const uint16_t *)tile.parameter->gradient + first_element(tile);
    if (keep)
        compute->kernels->widen(compute->type, element_count(tile), gradient, tile.room);
    return tile.room;
}

static float *open_zero_gradient(const struct sherd_compute *compute, struct tile tile)
{
    return memset(open_gradient(compute, tile, false), 0, (size_t)element_count(tile) * sizeof(float));
}

static void close_gradient(const struct sherd_compute *compute, struct tile tile)
{
    if (compute->type != SHERD_F32)
        compute->kernels->narrow(compute->type, element_count(tile), tile.room,
                                 (uint16_t *)tile.parameter->gradient + first_element(tile));
}

/* ---- Products ---- */

/* C = A B + keep C, with m rows and n columns; a factor's stride is that of the array as it is stored. */
struct factor {
    const float *data;
    int stride;
    bool transposed;
};

static void multiply_part(int m, int n, int k, struct factor a, struct factor b, float keep, float *c,
                          int stride)
{
    if (m > 0 && n > 0)
        cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
                    b.transposed ? CblasTrans : CblasNoTrans, m, n, k, 1, a.data, a.stride, b.data, b.stride,
                    keep, c, stride);
}

/* Threads divide the longer side of C, so that they repeat the least packing. Where the cuts fall can change
   BLAS's rounding, so for reproducible results they do not depend on the threads. */
static void multiply(const struct sherd_compute *compute, int64_t m, int64_t n, int64_t k, struct factor a,
                     struct factor b, float keep, float *c, int stride)
{
    int parts = compute->reproducible ? (int)larger(larger(m, n) / REPRODUCIBLE_PART, 1) : compute->threads;
    AMONG(compute->threads)
    for (int part = 0; part < parts; part++) {
        int64_t first = start_of_part(larger(m, n), part, parts);
        int size = (int)(start_of_part(larger(m, n), part + 1, parts) - first);
        struct factor own = m > n ? a : b;
        own.data += first * (own.transposed == (m > n) ? 1 : own.stride);
        if (m > n)
            multiply_part(size, (int)n, (int)k, own, b, keep, c + first * stride, stride);
        else
            multiply_part((int)m, size, (int)k, a, own, keep, c + first, stride);
    }
}

static int let_engine_progress(const struct sherd_compute *compute)
{
    return compute->engine ? sherd_progress(compute->engine) : 0;
}

int sherd_add_product(const struct sherd_compute *compute, const struct sherd_parameter *parameter,
                      int64_t rows, const float *x, float *y)
{
    int inputs = (int)parameter->rows, outputs = (int)parameter->columns;
    for (struct tile tile = tile_from(compute, parameter, 0); tile.rows; tile = next_tile(compute, tile)) {
        multiply(compute, rows, outputs, tile.rows, (struct factor){x + tile.first_row, inputs, false},
                 (struct factor){weights_of(compute, tile), outputs, false}, 1, y, outputs);
        TRY(let_engine_progress(compute));
    }
    return 0;
}

static int transposed_product(const struct sherd_compute *compute, const struct sherd_parameter *parameter,
                              int64_t rows, const float *y, float keep, float *x)
{
    int inputs = (int)parameter->rows, outputs = (int)parameter->columns;
    for (struct tile tile = tile_from(compute, parameter, 0); tile.rows; tile = next_tile(compute, tile)) {
        multiply(compute, rows, tile.rows, outputs, (struct factor){y, outputs, false},
                 (struct factor){weights_of(compute, tile), outputs, true}, keep, x + tile.first_row, inputs);
        TRY(let_engine_progress(compute));
    }
    return 0;
}

int sherd_transposed_product(const struct sherd_compute *compute, const struct sherd_parameter *parameter,
                             int64_t rows, const float *y, float *x)
{
    return transposed_product(compute, parameter, rows, y, 0, x);
}

int sherd_gradient_product(const struct sherd_compute *compute, const struct sherd_parameter *parameter,
                           int64_t rows, const float *x, const float *y, bool add)
{
    int inputs = (int)parameter->rows, outputs = (int)parameter->columns;
    for (struct tile tile = tile_from(compute, parameter, 0); tile.rows; tile = next_tile(compute, tile)) {
        multiply(compute, tile.rows, outputs, rows, (struct factor){x + tile.first_row, inputs, true},
                 (struct factor){y, outputs, false}, add ? 1 : 0, open_gradient(compute, tile, add), outputs);
        close_gradient(compute, tile);
        TRY(let_engine_progress(compute));
    }
    return 0;
}

/* ---- Rows of a table ---- */

void sherd_add_row(const struct sherd_compute *compute, const struct sherd_parameter *table, int64_t row,
                   float *y)
{
    compute->kernels->add(table->columns, weights_of(compute, one_row(compute, table, row, 0)), y);
}

void sherd_sum_into_row(const struct sherd_compute *compute, const struct sherd_parameter *table, int64_t row,
                        int64_t count, const float *dy, int64_t stride, bool add)
{
    struct tile tile = one_row(compute, table, row, 0);
    float *sum = add ? open_gradient(compute, tile, true) : open_zero_gradient(compute, tile);
    for (int64_t i = 0; i < count; i++)
        compute->kernels->add(table->columns, dy + i * stride, sum);
    close_gradient(compute, tile);
}

/* ---- Layers ---- */

static void start_from_bias(const struct sherd_compute *compute, const struct sherd_affine *layer,
                            int64_t rows, const float *residual, float *y)
{
    int64_t columns = layer->bias.columns;
    const float *bias = weights_of(compute, one_row(compute, &layer->bias, 0, 0));
    AMONG(compute->threads)
    for (int64_t start = 0; start < rows * columns; start += columns) {
        memcpy(y + start, bias, (size_t)columns * sizeof *y);
        if (residual)
            compute->kernels->add(columns, residual + start, y + start);
    }
}

int sherd_linear(const struct sherd_compute *compute, const struct sherd_affine *layer, int64_t rows,
                 const float *x, const float *residual, float *y)
{
    start_from_bias(compute, layer, rows, residual, y);
    return sherd_add_product(compute, &layer->weight, rows, x, y);
}

int sherd_linear_backward(const struct sherd_compute *compute, const struct sherd_affine *layer, int64_t rows,
                          const float *x, const float *dy, float *dx)
{
    sherd_sum_into_row(compute, &layer->bias, 0, rows, dy, layer->bias.columns, false);
    TRY(sherd_gradient_product(compute, &layer->weight, rows, x, dy, false));
    return sherd_transposed_product(compute, &layer->weight, rows, dy, dx);
}

int sherd_transposed_linear(const struct sherd_compute *compute, const struct sherd_affine *layer,
                            int64_t rows, const float *x, float *y)
{
    start_from_bias(compute, layer, rows, NULL, y);
    return transposed_product(compute, &layer->weight, rows, x, 1, y);
}

int sherd_transposed_linear_backward(const struct sherd_compute *compute, const struct sherd_affine *layer,
                                     int64_t rows, const float *x, const float *dy, float *dx)
{
    sherd_sum_into_row(compute, &layer->bias, 0, rows, dy, layer->bias.columns, false);
    TRY(sherd_gradient_product(compute, &layer->weight, rows, dy, x, false));
    return dx ? sherd_add_product(compute, &layer->weight, rows, dy, dx) : 0;
}

static void map_elements(int threads, void (*kernel)(int64_t, const float *, float *), int64_t count,
                         const float *x, float *y)
{
    AMONG(threads)
    for (int part = 0; part < threads; part++) {
        int64_t first = start_of_part(count, part, threads);
        kernel(start_of_part(count, part + 1, threads) - first, x + first, y + first);
    }
}

void sherd_activate(const struct sherd_compute *compute, enum sherd_activation activation, int64_t count,
                    const float *x, float *y)
{
    map_elements(compute->threads, compute->kernels->activations[activation].forward, count, x, y);
}

void sherd_activate_backward(const struct sherd_compute *compute, enum sherd_activation activation,
                             int64_t count, const float *x, float *dy)
{
    map_elements(compute->threads, compute->kernels->activations[activation].backward, count, x, dy);
}

void sherd_layer_norm(const struct sherd_compute *compute, const struct sherd_affine *layer, float epsilon,
                      int64_t rows, const float *x, float *y, float *moments)
{
    int64_t width = layer->weight.columns;
    const float *gain = weights_of(compute, one_row(compute, &layer->weight, 0, 0));
    const float *bias = weights_of(compute, one_row(compute, &layer->bias, 0, 1));
    AMONG(compute->threads)
    for (int64_t row = 0; row < rows; row++)
        compute->kernels->layer_norm(width, x + row * width, gain, bias, epsilon, y + row * width,
                                     moments + 2 * row);
}

void sherd_layer_norm_backward(const struct sherd_compute *compute, const struct sherd_affine *layer,
                               int64_t rows, const float *x, const float *moments, float *dy, float *dx)
{
    int64_t width = layer->weight.columns;
    const float *gain = weights_of(compute, one_row(compute, &layer->weight, 0, 0));
    struct tile gain_tile = one_row(compute, &layer->weight, 0, 1);
    struct tile bias_tile = one_row(compute, &layer->bias, 0, 2);
    float *dgain = open_zero_gradient(compute, gain_tile), *dbias = open_zero_gradient(compute, bias_tile);
    for (int64_t row = 0; row < rows; row++)
        compute->kernels->layer_norm_backward(width, x + row * width, moments + 2 * row, gain,
                                              dy + row * width, dx + row * width, dgain, dbias);
    close_gradient(compute, gain_tile);
    close_gradient(compute, bias_tile);
}
