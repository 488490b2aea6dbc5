/* Operations in which each thread takes one span of elements, and needs no other thread. */
#include "models/ops/cuda/device.cuh"

/* ---- Sums ---- */

template <Access access> static __device__ Values<access> plus(Values<access> a, const Values<access> &b)
{
    UNROLL
    for (int i = 0; i < SPAN<access>; i++)
        a.at[i] += b.at[i];
    return a;
}

template <Access access> static __global__ void add(const sherd_sum __grid_constant__ sum)
{
    int64_t index = thread_in_grid() * SPAN<access>;
    if (index < sum.count)
        store(sum.y, index,
              plus(load_if_present<access>(sum.a, index), load_if_present<access>(sum.b, index)));
}

cudaError_t sherd_cuda_sum(cudaStream_t stream, const sherd_sum *sum)
{
    Access access = access_for(sum->count, sum->a, sum->b, sum->y);
    return launch_threads(INSTANCE(add, access), sum->count / span_of(access), stream, *sum);
}

template <Access access> static __global__ void spread_bias(const sherd_product __grid_constant__ product)
{
    int64_t index = thread_in_grid() * SPAN<access>, row = index / product.n, column = index % product.n;
    if (row < product.m)
        store(product.c, row * product.c.stride + column,
              plus(load<access>(product.bias, column),
                   load_if_present<access>(product.base, row * product.base.stride + column)));
}

cudaError_t sherd_cuda_spread_bias(cudaStream_t stream, const sherd_product *product)
{
    Access access = access_for(product->n | product->c.stride | product->base.stride, product->c,
                               product->base, product->bias);
    return launch_threads(INSTANCE(spread_bias, access), product->m * product->n / span_of(access), stream,
                          *product);
}

/* ---- Activation functions ---- */

struct Point {
    float value, slope;
};

static __device__ __forceinline__ Point evaluate(sherd_activation function, float x)
{
    if (function == SHERD_RELU)
        return x <= 0 ? Point{0, 0} : Point{x, 1};
    if (function == SHERD_TANH) {
        float value = tanhf(x);
        return {value, fmaf(-value, value, 1)};
    }
    /* The others are x times the logistic function of `pace` x. An exact division would cost more than the
       memory does, and this one is within 2 ulp. */
    bool is_gelu = function == SHERD_GELU;
    float pace = is_gelu ? fmaf(GELU_CUBIC * x, x, GELU_LINEAR) : 1;
    float steepness = is_gelu ? fmaf(3 * GELU_CUBIC * x, x, GELU_LINEAR) : 1;
    float gate = __fdividef(1, 1 + __expf(-pace * x));
    return {x * gate, fmaf(gate * (1 - gate) * x, steepness, gate)};
}

template <Access access> static __global__ void activate(const sherd_nonlinearity __grid_constant__ on)
{
    int64_t index = thread_in_grid() * SPAN<access>;
    if (index >= on.count)
        return;
    Values<access> x = load<access>(on.x, index), factor = load_if_present<access>(on.factor, index), y;
    UNROLL
    for (int i = 0; i < SPAN<access>; i++)
        y.at[i] = evaluate(on.function, x.at[i]).value * (on.factor.data ? factor.at[i] : 1);
    store(on.y, index, y);
}

cudaError_t sherd_cuda_activate(cudaStream_t stream, const sherd_nonlinearity *nonlinearity)
{
    const sherd_nonlinearity &on = *nonlinearity;
    Access access = access_for(on.count, on.x, on.factor, on.y);
    return launch_threads(INSTANCE(activate, access), on.count / span_of(access), stream, on);
}

template <Access access>
static __global__ void activate_backward(const sherd_nonlinearity __grid_constant__ on)
{
    int64_t index = thread_in_grid() * SPAN<access>;
    if (index >= on.count)
        return;
    Values<access> x = load<access>(on.x, index), dy = load<access>(on.dy, index),
                   factor = load_if_present<access>(on.factor, index), dx, dfactor;
    UNROLL
    for (int i = 0; i < SPAN<access>; i++) {
        Point point = evaluate(on.function, x.at[i]);
        dx.at[i] = dy.at[i] * point.slope * (on.factor.data ? factor.at[i] : 1);
        dfactor.at[i] = dy.at[i] * point.value;
    }
    store(on.dx, index, dx);
    if (on.factor.data)
        store(on.dfactor, index, dfactor);
}

cudaError_t sherd_cuda_activate_backward(cudaStream_t stream, const sherd_nonlinearity *nonlinearity)
{
    const sherd_nonlinearity &on = *nonlinearity;
    Access access = access_for(on.count, on.x, on.factor, on.dy, on.dx, on.dfactor);
    return launch_threads(INSTANCE(activate_backward, access), on.count / span_of(access), stream, on);
}

/* ---- Rotary positions ---- */

template <Access access> static __global__ void rotate(const sherd_rotation __grid_constant__ rotation)
{
    constexpr Access of_table = access == SINGLE ? SINGLE : PACKED;
    int64_t pairs = rotation.depth / 2, pair = thread_in_grid() * SPAN<access>;
    int64_t head = pair / pairs, row = head / rotation.heads;
    if (row >= rotation.rows)
        return;
    int64_t index = head * rotation.depth + pair % pairs,
            angle = row % rotation.length * rotation.depth + pair % pairs;
    Values<of_table> cosines = load<of_table>(floats_at(rotation.table), angle),
                     sines = load<of_table>(floats_at(rotation.table), angle + pairs);
    Values<access> a = load<access>(rotation.x, index), b = load<access>(rotation.x, index + pairs), first,
                   second;
    UNROLL
    for (int i = 0; i < SPAN<access>; i++) {
        float sine = rotation.back ? -sines.at[i] : sines.at[i];
        first.at[i] = fmaf(a.at[i], cosines.at[i], -b.at[i] * sine);
        second.at[i] = fmaf(b.at[i], cosines.at[i], a.at[i] * sine);
    }
    store(rotation.y, index, first);
    store(rotation.y, index + pairs, second);
}

cudaError_t sherd_cuda_rotate(cudaStream_t stream, const sherd_rotation *rotation)
{
    int64_t pairs = rotation->depth / 2;
    Access access = access_for(pairs, floats_at(rotation->table)) == SINGLE
                        ? SINGLE
                        : access_for(pairs, rotation->x, rotation->y);
    return launch_threads(INSTANCE(rotate, access),
                          rotation->rows * rotation->heads * pairs / span_of(access), stream, *rotation);
}
