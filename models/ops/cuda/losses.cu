/* The language models' cross-entropy. Logits are often odd in number, so what follows a row's last whole span
 * goes one by one. */
#include <float.h>

#include "models/ops/cuda/device.cuh"

/* Part of a softmax. `top` starts finite, so that a logit of -infinity gives 0 and not NaN. */
struct Fold {
    float top = -FLT_MAX, total = 0;
};

template <Access access> static __device__ void fold_in(Fold &fold, const Values<access> &logits)
{
    float top = fold.top;
    UNROLL
    for (int i = 0; i < SPAN<access>; i++)
        top = fmaxf(top, logits.at[i]);
    fold = {top, fold.total * __expf(fold.top - top)};
    UNROLL
    for (int i = 0; i < SPAN<access>; i++)
        fold.total += __expf(logits.at[i] - top);
}

static __device__ Fold fold_warp(Fold fold)
{
    float top = warp_max(fold.top);
    return {top, warp_sum(fold.total * __expf(fold.top - top))};
}

static __device__ void finish_row(const sherd_logits &of, int64_t row, Fold fold)
{
    sherd_softmax before = of.first ? of.softmaxes[row] : sherd_softmax{0, -FLT_MAX, 0}, now = before;
    int64_t target = of.labels[row] - of.first;
    now.top = fmaxf(before.top, fold.top);
    now.total = before.total * expf(before.top - now.top) + fold.total * expf(fold.top - now.top);
    if (target >= 0 && target < of.count)
        now.target = load_one(of.logits, row * of.logits.stride + target);
    of.softmaxes[row] = now;
    of.losses[row] = logf(static_cast<float>(now.total)) + (now.top - now.target);
}

constexpr int FOLD_WARPS = 16;

/* A block takes a row. */
template <Access access>
static __global__ void __launch_bounds__(FOLD_WARPS *WARP)
    fold_logits(const sherd_logits __grid_constant__ of)
{
    __shared__ float tops[FOLD_WARPS], totals[FOLD_WARPS];
    int64_t row = blockIdx.x, start = row * of.logits.stride, whole = of.count - of.count % SPAN<access>;
    if (of.labels[row] < 0) {
        if (threadIdx.x == 0)
            of.losses[row] = 0;
        return;
    }
    Fold fold;
    UNROLL_4
    for (int64_t column = threadIdx.x * SPAN<access>; column < whole; column += blockDim.x * SPAN<access>)
        fold_in(fold, load<access>(of.logits, start + column));
    if (whole + threadIdx.x < of.count)
        fold_in(fold, load<SINGLE>(of.logits, start + whole + threadIdx.x));
    fold = fold_warp(fold);
    if (lane() == 0) {
        tops[threadIdx.x / WARP] = fold.top;
        totals[threadIdx.x / WARP] = fold.total;
    }
    __syncthreads();
    if (threadIdx.x >= WARP)
        return;
    fold = fold_warp(threadIdx.x < blockDim.x / WARP ? Fold{tops[threadIdx.x], totals[threadIdx.x]} : Fold{});
    if (threadIdx.x == 0)
        finish_row(of, row, fold);
}

cudaError_t sherd_cuda_fold_logits(cudaStream_t stream, const sherd_logits *logits)
{
    Access access = access_for(logits->logits.stride, logits->logits);
    unsigned warps = blocks_for(logits->count, int64_t{WARP} * PACK);
    return launch(INSTANCE(fold_logits, access), static_cast<unsigned>(logits->rows),
                  (warps < FOLD_WARPS ? warps : FOLD_WARPS) * WARP, stream, *logits);
}

template <Access access>
static __device__ void replace_by_slopes(const sherd_logits &of, int64_t row, int64_t column)
{
    int64_t index = row * of.logits.stride + column, label = of.labels[row];
    Values<access> slopes{};
    if (label >= 0) {
        Values<access> logits = load<access>(of.logits, index);
        float top = of.softmaxes[row].top, share = 1 / static_cast<float>(of.softmaxes[row].total);
        int64_t target = label - of.first - column;
        UNROLL
        for (int i = 0; i < SPAN<access>; i++)
            slopes.at[i] = of.factor * fmaf(__expf(logits.at[i] - top), share, i == target ? -1.0F : 0.0F);
    }
    store(of.logits, index, slopes);
}

template <Access access>
static __global__ void logits_backward(const sherd_logits __grid_constant__ of, int64_t spans)
{
    int64_t row = thread_in_grid() / spans, column = thread_in_grid() % spans * SPAN<access>;
    if (row >= of.rows)
        return;
    if (column + SPAN<access> <= of.count)
        replace_by_slopes<access>(of, row, column);
    else
        for (; column < of.count; column++)
            replace_by_slopes<SINGLE>(of, row, column);
}

cudaError_t sherd_cuda_logits_backward(cudaStream_t stream, const sherd_logits *logits)
{
    Access access = access_for(logits->logits.stride, logits->logits);
    int64_t spans = blocks_for(logits->count, span_of(access));
    return launch_threads(INSTANCE(logits_backward, access), logits->rows * spans, stream, *logits, spans);
}
