/* Where the windows of convolutions and pools lie, for both processors. This is C and CUDA C++ alike. */
#ifndef SHERD_MODELS_OPS_WINDOWS_H
#define SHERD_MODELS_OPS_WINDOWS_H

#include "models/ops/arguments.h"

#ifdef __CUDACC__
#define GEOMETRY static __host__ __device__ inline
#else
#define GEOMETRY static inline
#endif

/* From a window's first tap to its last. */
GEOMETRY int64_t window_span(const struct sherd_window *axis)
{
    return (axis->taps - 1) * axis->dilation + 1;
}

/* From the first window's first tap to the last one's last. */
GEOMETRY int64_t padded_size(const struct sherd_window *axis)
{
    return (axis->output - 1) * axis->stride + window_span(axis);
}

GEOMETRY int64_t tap_position(const struct sherd_window *axis, int64_t cell, int64_t tap)
{
    return cell * axis->stride + tap * axis->dilation - axis->padding;
}

/* The cell whose value a position has, or -1 for a zero. */
GEOMETRY int64_t cell_at(enum sherd_padding padding, int64_t position, int64_t size)
{
    if (position >= 0 && position < size)
        return position;
    if (padding == SHERD_PAD_CIRCULAR)
        return position < 0 ? position + size : position - size;
    if (padding == SHERD_PAD_REFLECT)
        return position < 0 ? -position : 2 * (size - 1) - position;
    return -1;
}

GEOMETRY bool pads_with_zeros(const enum sherd_padding *padding)
{
    return padding[0] == SHERD_PAD_ZEROS && padding[1] == SHERD_PAD_ZEROS && padding[2] == SHERD_PAD_ZEROS;
}

/* One axis' factor in what an average divides by. */
GEOMETRY int64_t cells_averaged(enum sherd_resampler method, const struct sherd_window *axis, int64_t cell)
{
    int64_t margin = method == SHERD_AVERAGE_POOL ? axis->padding : 0;
    int64_t first = tap_position(axis, cell, 0), end = first + axis->taps;
    return (end < axis->input + margin ? end : axis->input + margin) - (first > -margin ? first : -margin);
}

GEOMETRY int64_t nearest_cell(const struct sherd_window *axis, int64_t cell)
{
    return cell * axis->input / axis->output;
}

GEOMETRY int64_t input_cells(const struct sherd_window *axes)
{
    return axes[0].input * axes[1].input * axes[2].input;
}

GEOMETRY int64_t output_cells(const struct sherd_window *axes)
{
    return axes[0].output * axes[1].output * axes[2].output;
}

GEOMETRY int64_t window_taps(const struct sherd_window *axes)
{
    return axes[0].taps * axes[1].taps * axes[2].taps;
}

GEOMETRY int64_t weight_count(const struct sherd_convolution_shape *shape)
{
    return shape->inputs / shape->groups * shape->outputs * window_taps(shape->axes);
}

/* A transposed convolution is the backward pass of a plain one with the same weights, and this is that one.
 */
GEOMETRY struct sherd_convolution_shape plain_shape(const struct sherd_convolution_shape *shape)
{
    struct sherd_convolution_shape plain = *shape;
    if (!shape->transposed)
        return plain;
    plain.transposed = false;
    plain.inputs = shape->outputs;
    plain.outputs = shape->inputs;
    for (int i = 0; i < SHERD_AXES; i++) {
        plain.axes[i].input = shape->axes[i].output;
        plain.axes[i].output = shape->axes[i].input;
    }
    return plain;
}

#endif
