/* A warp takes a row, or a block takes 32 columns. Sums have a fixed order, so a run repeats its bits. */
#include "models/mlp/cuda_kernels.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>

#include "sherd_base.h"

enum { WARP = 32, ROWS_PER_BLOCK = 4, ROWS_PER_TURN = 32, THREADS = 256 };

#define FOR_EACH(i, width) _Pragma("unroll 4") for (int i = threadIdx.x; i < (width); i += WARP)

static __device__ float load(int type, const void *array, int64_t index)
{
    return type == SHERD_F32    ? static_cast<const float *>(array)[index]
           : type == SHERD_BF16 ? __bfloat162float(static_cast<const __nv_bfloat16 *>(array)[index])
                                : __half2float(static_cast<const __half *>(array)[index]);
}

static __device__ void store(int type, void *array, int64_t index, float value)
{
    if (type == SHERD_F32)
        static_cast<float *>(array)[index] = value;
    else if (type == SHERD_BF16)
        static_cast<__nv_bfloat16 *>(array)[index] = __float2bfloat16(value);
    else
        static_cast<__half *>(array)[index] = __float2half(value);
}

static __device__ float warp_sum(float value)
{
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(~0U, value, distance);
    return value;
}

static __device__ int64_t own_row()
{
    return static_cast<int64_t>(blockIdx.x) * ROWS_PER_BLOCK + threadIdx.y;
}

static __device__ float gate_of(sherd_activation activation, float x)
{
    return 1 / (1 + expf(activation == SHERD_GELU ? -x * (GELU_LINEAR + GELU_CUBIC * x * x) : -x));
}

static __device__ float activate(sherd_activation activation, float x)
{
    return activation == SHERD_RELU   ? (x < 0 ? 0 : x)
           : activation == SHERD_TANH ? tanhf(x)
                                      : x * gate_of(activation, x);
}

static __device__ float slope_of(sherd_activation activation, float x)
{
    if (activation == SHERD_RELU)
        return x > 0;
    if (activation == SHERD_TANH)
        return 1 - tanhf(x) * tanhf(x);
    float gate = gate_of(activation, x);
    return gate +
           gate * (1 - gate) * x * (activation == SHERD_GELU ? GELU_LINEAR + 3 * GELU_CUBIC * x * x : 1);
}

/* ---- Layers ---- */

static __device__ float standardised(const sherd_cuda_layer &layer, int64_t row, int column)
{
    return (layer.linear[row * layer.width + column] - layer.moments[2 * row]) * layer.moments[2 * row + 1];
}

static __device__ float before_activation(const sherd_cuda_layer &layer, int64_t row, int column)
{
    if (!layer.gain)
        return layer.linear[row * layer.width + column];
    return standardised(layer, row, column) * load(layer.type, layer.gain, column) +
           load(layer.type, layer.shift, column);
}

static __device__ float slope_before_activation(const sherd_cuda_layer &layer, const float *dy, int64_t row,
                                                int column)
{
    float slope = dy[row * layer.width + column];
    return layer.is_hidden ? slope * slope_of(layer.activation, before_activation(layer, row, column))
                           : slope;
}

static __global__ void finish_layer(const __grid_constant__ sherd_cuda_layer layer)
{
    int64_t row = own_row(), start = row * layer.width;
    if (row >= layer.rows)
        return;
    float sum = 0, squares = 0;
    FOR_EACH (i, layer.width)
        sum += layer.linear[start + i] += load(layer.type, layer.bias, i);
    if (layer.gain) {
        float mean = warp_sum(sum) / static_cast<float>(layer.width);
        FOR_EACH (i, layer.width)
            squares += (layer.linear[start + i] - mean) * (layer.linear[start + i] - mean);
        float scale = 1 / sqrtf(warp_sum(squares) / static_cast<float>(layer.width) + MLP_NORM_EPSILON);
        if (threadIdx.x < 2)
            layer.moments[2 * row + threadIdx.x] = threadIdx.x ? scale : mean;
        __syncwarp();
    }
    FOR_EACH (i, layer.is_hidden ? layer.width : 0)
        store(layer.type, layer.output, start + i,
              activate(layer.activation, before_activation(layer, row, i)) +
                  (layer.shortcut ? load(layer.type, layer.shortcut, start + i) : 0));
}

static __global__ void differentiate_rows(const __grid_constant__ sherd_cuda_layer layer, const float *dy,
                                          void *dlinear)
{
    int64_t row = own_row();
    if (row >= layer.rows)
        return;
    /* What flows back through a norm's mean and through its variance. */
    float shift = 0, tilt = 0;
    FOR_EACH (i, layer.gain ? layer.width : 0) {
        float slope = slope_before_activation(layer, dy, row, i) * load(layer.type, layer.gain, i);
        shift += slope;
        tilt += slope * standardised(layer, row, i);
    }
    shift = warp_sum(shift) / static_cast<float>(layer.width);
    tilt = warp_sum(tilt) / static_cast<float>(layer.width);
    FOR_EACH (i, layer.width) {
        float slope = slope_before_activation(layer, dy, row, i);
        if (layer.gain)
            slope = (slope * load(layer.type, layer.gain, i) - shift - standardised(layer, row, i) * tilt) *
                    layer.moments[2 * row + 1];
        store(layer.type, dlinear, row * layer.width + i, slope);
    }
}

static __global__ void __launch_bounds__(WARP *ROWS_PER_TURN)
    sum_columns(const __grid_constant__ sherd_cuda_layer layer, const float *dy, const void *dlinear)
{
    __shared__ float parts[3][ROWS_PER_TURN][WARP];
    int column = static_cast<int>(blockIdx.x * WARP + threadIdx.x);
    float dbias = 0, dgain = 0, dshift = 0;
#pragma unroll 8
    for (int64_t row = threadIdx.y; row < (column < layer.width ? layer.rows : 0); row += ROWS_PER_TURN) {
        dbias += load(layer.type, dlinear, row * layer.width + column);
        if (layer.gain) {
            float slope = slope_before_activation(layer, dy, row, column);
            dgain += slope * standardised(layer, row, column);
            dshift += slope;
        }
    }
    parts[0][threadIdx.y][threadIdx.x] = dbias;
    parts[1][threadIdx.y][threadIdx.x] = dgain;
    parts[2][threadIdx.y][threadIdx.x] = dshift;
    __syncthreads();
    if (column >= layer.width || threadIdx.y >= (layer.gain ? 3 : 1))
        return;
    float sum = 0;
    for (int part = 0; part < ROWS_PER_TURN; part++)
        sum += parts[threadIdx.y][part][threadIdx.x];
    store(layer.type,
          threadIdx.y == 0   ? layer.dbias
          : threadIdx.y == 1 ? layer.dgain
                             : layer.dshift,
          column, sum);
}

/* ---- Losses: each returns its part of a row's ---- */

static __device__ float compare_values(sherd_loss loss, int width, float factor, const float *outputs,
                                       float *targets)
{
    float sum = 0, share = 1 / static_cast<float>(width);
    FOR_EACH (i, width) {
        float error = outputs[i] - targets[i];
        sum += loss == SHERD_MSE ? error * error : fabsf(error);
        targets[i] = factor * share *
                     (loss == SHERD_MSE ? 2 * error
                      : error > 0       ? 1
                      : error < 0       ? -1
                                        : error);
    }
    return sum * share;
}

static __device__ float compare_classes(int width, float factor, const float *logits, float *targets)
{
    float top = -INFINITY, total = 0, mass = 0, sum = 0;
    FOR_EACH (i, width)
        top = fmaxf(top, logits[i]);
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        top = fmaxf(top, __shfl_xor_sync(~0U, top, distance));
    FOR_EACH (i, width) {
        total += expf(logits[i] - top);
        mass += targets[i];
    }
    total = warp_sum(total);
    mass = warp_sum(mass);
    FOR_EACH (i, width) {
        sum += targets[i] * (top - logits[i] + logf(total));
        targets[i] = factor * (mass * expf(logits[i] - top) / total - targets[i]);
    }
    return sum;
}

static __global__ void compare(sherd_loss loss, int rows, int width, float factor, const float *outputs,
                               float *targets, float *losses)
{
    int64_t row = own_row(), start = row * width;
    if (row >= rows)
        return;
    float sum = warp_sum(loss == SHERD_CROSS_ENTROPY
                             ? compare_classes(width, factor, outputs + start, targets + start)
                             : compare_values(loss, width, factor, outputs + start, targets + start));
    if (threadIdx.x == 0)
        losses[row] = sum;
}

static __global__ void round_values(int type, int64_t count, const float *values, void *rounded)
{
    int64_t i = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (i < count)
        store(type, rounded, i, values[i]);
}

/* ---- Launches ---- */

static unsigned blocks_for(int64_t count, int per_block)
{
    return static_cast<unsigned>((count + per_block - 1) / per_block);
}

int sherd_cuda_round(cudaStream_t stream, int type, int64_t count, const float *values, void *rounded)
{
    round_values<<<blocks_for(count, THREADS), THREADS, 0, stream>>>(type, count, values, rounded);
    return cudaGetLastError();
}

int sherd_cuda_finish_layer(cudaStream_t stream, const sherd_cuda_layer *layer)
{
    finish_layer<<<blocks_for(layer->rows, ROWS_PER_BLOCK), dim3(WARP, ROWS_PER_BLOCK), 0, stream>>>(*layer);
    return cudaGetLastError();
}

int sherd_cuda_start_layer_backward(cudaStream_t stream, const sherd_cuda_layer *layer, const float *dy,
                                    void *dlinear)
{
    differentiate_rows<<<blocks_for(layer->rows, ROWS_PER_BLOCK), dim3(WARP, ROWS_PER_BLOCK), 0, stream>>>(
        *layer, dy, dlinear);
    sum_columns<<<blocks_for(layer->width, WARP), dim3(WARP, ROWS_PER_TURN), 0, stream>>>(*layer, dy,
                                                                                          dlinear);
    return cudaGetLastError();
}

int sherd_cuda_compare(cudaStream_t stream, sherd_loss loss, int rows, int width, float factor,
                       const float *outputs, float *targets, float *losses)
{
    compare<<<blocks_for(rows, ROWS_PER_BLOCK), dim3(WARP, ROWS_PER_BLOCK), 0, stream>>>(
        loss, rows, width, factor, outputs, targets, losses);
    return cudaGetLastError();
}
