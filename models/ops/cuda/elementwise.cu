/* Operations in which each thread takes one span of elements, and needs no other thread. */
#include "models/ops/cuda/functions.cuh"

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
    return launch_threads(INSTANCE_OR_DOUBLE(add, access), sum->count / span_of(access), stream, *sum);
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
    return launch_threads(INSTANCE_OR_DOUBLE(spread_bias, access), product->m * product->n / span_of(access),
                          stream, *product);
}

template <Access access> static __global__ void combine(const sherd_combination __grid_constant__ of)
{
    int64_t index = thread_in_grid() * SPAN<access>, row = index / of.columns, column = index % of.columns;
    if (row >= of.rows)
        return;
    Values<access> y = load<access>(of.a, row * of.a.stride + column),
                   b = load_if_present<access>(of.b, row * of.b.stride + column);
    UNROLL
    for (int i = 0; i < SPAN<access>; i++)
        y.at[i] = fma(y.at[i] * (of.b.data ? b.at[i] : 1), static_cast<Real<access>>(of.scale),
                      static_cast<Real<access>>(of.shift));
    store(of.y, row * of.y.stride + column,
          plus(y, load_if_present<access>(of.base, row * of.base.stride + column)));
}

cudaError_t sherd_cuda_combine(cudaStream_t stream, const sherd_combination *combination)
{
    const sherd_combination &of = *combination;
    Access access = access_for(of.columns | of.a.stride | of.b.stride | of.base.stride | of.y.stride, of.a,
                               of.b, of.base, of.y);
    return launch_threads(INSTANCE_OR_DOUBLE(combine, access), of.rows * of.columns / span_of(access), stream,
                          of);
}

/* ---- Activation functions. The choice of one stands outside the loop over a span. ---- */

template <Access access>
static __device__ __forceinline__ Values<access> values_at(const sherd_nonlinearity &on, Values<access> x)
{
#define FORWARD(name)                                                                                        \
    if (on.function == (name)) {                                                                             \
        UNROLL for (int i = 0; i < SPAN<access>; i++) x.at[i] =                                              \
            activation_of(name, static_cast<Real<access>>(on.parameter), x.at[i]);                           \
        return x;                                                                                            \
    }
    EACH_ACTIVATION(FORWARD)
    return x;
}

template <Access access>
static __device__ __forceinline__ Values<access> gradients_at(const sherd_nonlinearity &on, Values<access> x,
                                                              const Values<access> &dy)
{
#define BACKWARD(name)                                                                                       \
    if (on.function == (name)) {                                                                             \
        UNROLL for (int i = 0; i < SPAN<access>; i++) x.at[i] =                                              \
            activation_gradient(name, static_cast<Real<access>>(on.parameter), x.at[i], dy.at[i]);           \
        return x;                                                                                            \
    }
    EACH_ACTIVATION(BACKWARD)
    return x;
}

template <Access access> static __device__ Values<access> times(Values<access> a, const Values<access> &b)
{
    UNROLL
    for (int i = 0; i < SPAN<access>; i++)
        a.at[i] *= b.at[i];
    return a;
}

template <Access access> static __global__ void activate(const sherd_nonlinearity __grid_constant__ on)
{
    int64_t index = thread_in_grid() * SPAN<access>;
    if (index >= on.count)
        return;
    Values<access> x = load<access>(on.x, index), factor = load_if_present<access>(on.factor, index);
    Values<access> y = values_at(on, x);
    store(on.y, index, on.factor.data ? times(y, factor) : y);
}

cudaError_t sherd_cuda_activate(cudaStream_t stream, const sherd_nonlinearity *nonlinearity)
{
    const sherd_nonlinearity &on = *nonlinearity;
    Access access = access_for(on.count, on.x, on.factor, on.y);
    return launch_threads(INSTANCE_OR_DOUBLE(activate, access), on.count / span_of(access), stream, on);
}

template <Access access>
static __global__ void activate_backward(const sherd_nonlinearity __grid_constant__ on)
{
    int64_t index = thread_in_grid() * SPAN<access>;
    if (index >= on.count)
        return;
    Values<access> x = load<access>(on.x, index), dy = load<access>(on.dy, index),
                   factor = load_if_present<access>(on.factor, index);
    Values<access> dx = gradients_at(on, x, dy);
    store(on.dx, index, on.factor.data ? times(dx, factor) : dx);
    if (on.factor.data)
        store(on.dfactor, index, times(values_at(on, x), dy));
}

cudaError_t sherd_cuda_activate_backward(cudaStream_t stream, const sherd_nonlinearity *nonlinearity)
{
    const sherd_nonlinearity &on = *nonlinearity;
    Access access = access_for(on.count, on.x, on.factor, on.dy, on.dx, on.dfactor);
    return launch_threads(INSTANCE_OR_DOUBLE(activate_backward, access), on.count / span_of(access), stream,
                          on);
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
