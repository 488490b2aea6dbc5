/* Looking up rows of a table. The backward pass first sorts the tokens by id, so that one block can add up
   all the rows of an id in a fixed order. */
#include "models/ops/cuda/device.cuh"

/* Where the token's id is in this piece of the table, or -1. */
static __device__ int64_t table_row(const sherd_embedding &embedding, int64_t token)
{
    int64_t row = embedding.ids[token] - embedding.first;
    return row >= 0 && row < embedding.count ? row : -1;
}

template <Access access> static __global__ void look_up(const sherd_embedding __grid_constant__ embedding)
{
    int64_t index = thread_in_grid() * SPAN<access>, token = index / embedding.width;
    int64_t row = token < embedding.rows ? table_row(embedding, token) : -1;
    if (row < 0)
        return;
    Values<access> y = load<access>(embedding.table, row * embedding.width + index % embedding.width),
                   base = load_if_present<access>(embedding.base, index);
    UNROLL
    for (int i = 0; i < SPAN<access>; i++)
        y.at[i] += base.at[i];
    store(embedding.y, index, y);
}

cudaError_t sherd_cuda_embed(cudaStream_t stream, const sherd_embedding *embedding)
{
    Access access = access_for(embedding->width, embedding->table, embedding->base, embedding->y);
    return launch_threads(INSTANCE(look_up, access), embedding->rows * embedding->width / span_of(access),
                          stream, *embedding);
}

/* The places in the sorted order of all tokens with one id. Only the first such token has it; the others, and
   those outside the table's piece, have an empty run. */
struct Run {
    int32_t start, length;
};

/* A warp finds a token's place by counting the tokens before it. That is quadratic, but takes few
   instructions: for a micro-batch that fits a GPU, it is little beside the layers. */
static __global__ void sort_tokens(const sherd_embedding __grid_constant__ embedding, Run *runs,
                                   int32_t *sorted)
{
    int64_t token = thread_in_grid() / WARP;
    if (token >= embedding.rows)
        return;
    Run run = {0, 0};
    if (table_row(embedding, token) >= 0) {
        int id = embedding.ids[token], smaller = 0, equal = 0, earlier = 0;
        UNROLL_4
        for (unsigned other = static_cast<unsigned>(lane()); other < static_cast<unsigned>(embedding.rows);
             other += WARP) {
            int others_id = embedding.ids[other];
            smaller += others_id < id;
            equal += others_id == id;
            earlier += others_id == id && other < static_cast<unsigned>(token);
        }
        earlier = warp_sum(earlier);
        run = {warp_sum(smaller), warp_sum(equal)};
        if (lane() == 0)
            sorted[run.start + earlier] = static_cast<int32_t>(token);
        run.length = earlier ? 0 : run.length;
    }
    if (lane() == 0)
        runs[token] = run;
}

template <Access access>
static __global__ void sum_runs(const sherd_embedding __grid_constant__ embedding, unsigned strips, Run *runs,
                                int32_t *sorted)
{
    unsigned token = blockIdx.x / strips, strip = blockIdx.x % strips;
    Run run = runs[token];
    if (run.length == 0)
        return;
    int64_t column = own_column<access>(strip);
    Values<access> sums{};
    UNROLL_4
    for (int64_t place = threadIdx.y; place < (column < embedding.width ? run.length : 0);
         place += COLUMN_WARPS) {
        Values<access> dy = load<access>(embedding.dy, sorted[run.start + place] * embedding.width + column);
        UNROLL
        for (int i = 0; i < SPAN<access>; i++)
            sums.at[i] += dy.at[i];
    }
    store_column_sums(sums, strip, embedding.width, embedding.dtable,
                      table_row(embedding, token) * embedding.width, embedding.add);
}

double sherd_cuda_embedding_bytes(int64_t rows)
{
    return static_cast<double>(rows) * (sizeof(Run) + sizeof(int32_t));
}

cudaError_t sherd_cuda_embed_backward(cudaStream_t stream, const sherd_embedding *embedding, void *workspace)
{
    Run *runs = static_cast<Run *>(workspace);
    int32_t *sorted = reinterpret_cast<int32_t *>(runs + embedding->rows);
    size_t bytes = static_cast<size_t>(embedding->count * embedding->width) *
                   (embedding->dtable.type == SHERD_F32 ? 4 : 2);
    cudaError_t error =
        embedding->add ? cudaSuccess : cudaMemsetAsync(embedding->dtable.data, 0, bytes, stream);
    if (!error)
        error = launch_threads(sort_tokens, embedding->rows * WARP, stream, *embedding, runs, sorted);
    if (error)
        return error;
    Access access = access_for(embedding->width, embedding->dy);
    unsigned strips = blocks_for(embedding->width, WARP * span_of(access));
    return launch(INSTANCE(sum_runs, access), static_cast<unsigned>(embedding->rows) * strips,
                  dim3(WARP, COLUMN_WARPS), stream, *embedding, strips, runs, sorted);
}
