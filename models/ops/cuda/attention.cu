/* Causal attention in fp32 arithmetic, without the tensor cores. Scores exist only a tile at a time, as in
   FlashAttention (Dao et al., 2022), and the backward pass computes them again.

   A block owns a tile of tokens of one head, and makes their rows of one result: y, dq, dk or dv. It visits
   the tiles of the other tokens that they meet. At each it computes a tile of weights, and adds their product
   with the visited rows of v, k, q or dy to its sums. So no two blocks add to one element. */
#include "models/ops/cuda/device.cuh"

/* A block is SIDE x SIDE threads, each with a PATCH x PATCH part of a tile. Its sums cover SLAB columns, and
   deeper heads take several blocks. */
constexpr int SIDE = 8, PATCH = 4, TILE = SIDE * PATCH, CHUNKS = 4, SLAB = CHUNKS * TILE;

struct alignas(16) Four {
    float at[PATCH];
};

/* The padding puts neighbouring rows in different banks. */
using Tile = Four[TILE][SIDE + 1];

struct Tiles {
    Tile left, right, weights;
};

struct Patch {
    float at[PATCH][PATCH];
};

struct Attention : sherd_attention {
    float scale;
    bool packed;
    float *drifts; /* like log_sums: each query's dy . y, the mean slope of the loss by its probabilities */
};

/* Up to TILE tokens of one head in one array. */
struct Rows {
    sherd_matrix array;
    int64_t start;
    int count;
};

static __device__ Rows rows_of(const Attention &of, const sherd_matrix &array, int64_t sample, int64_t head,
                               int64_t first)
{
    int64_t left = of.shape.length - first;
    return {array, (sample * of.shape.length + first) * array.stride + head * of.shape.depth,
            static_cast<int>(left < TILE ? left : TILE)};
}

/* A thread's rows are SIDE apart. So are its columns in a tile of weights, while in the sums they adjoin. */
static __device__ __forceinline__ int across()
{
    return static_cast<int>(threadIdx.x % SIDE);
}

static __device__ __forceinline__ int own_row(int i)
{
    return static_cast<int>(threadIdx.x / SIDE) + i * SIDE;
}

static __device__ __forceinline__ int visited_row(int j)
{
    return across() + j * SIDE;
}

/* ---- Products of tiles ---- */

/* TILE columns from `first`, with zeros beyond the head's edges. */
static __device__ void fill(const Attention &of, Tile &tile, const Rows &rows, int first)
{
    constexpr int PACKS = TILE / PACK;
    for (int i = static_cast<int>(threadIdx.x); i < TILE * PACKS; i += SIDE * SIDE) {
        int row = i / PACKS, four = i % PACKS * 2, column = first + four * PATCH;
        int64_t index = rows.start + row * rows.array.stride + column;
        Values<PACKED> values{};
        if (row < rows.count && column < of.shape.depth) {
            if (of.packed) {
                values = load<PACKED>(rows.array, index);
            } else {
                UNROLL
                for (int j = 0; j < PACK; j++)
                    values.at[j] = column + j < of.shape.depth ? load_one(rows.array, index + j) : 0;
            }
        }
        tile[row][four] = {{values.at[0], values.at[1], values.at[2], values.at[3]}};
        tile[row][four + 1] = {{values.at[4], values.at[5], values.at[6], values.at[7]}};
    }
}

/* Replaces the right tile, and the left one if there are rows for it. */
static __device__ void stage(const Attention &of, Tiles &tiles, const Rows *left, const Rows &right,
                             int first)
{
    __syncthreads();
    if (left)
        fill(of, tiles.left, *left, first);
    fill(of, tiles.right, right, first);
    __syncthreads();
}

/* The dot products of own rows with visited ones. */
static __device__ Patch dot_products(const Attention &of, Tiles &tiles, const Rows &own, const Rows &visited)
{
    Patch dots{};
    int depth = static_cast<int>(of.shape.depth);
    for (int first = 0; first < depth; first += TILE) {
        stage(of, tiles, &own, visited, first);
        for (int step = 0; step < SIDE && first + step * PATCH < depth; step++) {
            Four left[PATCH], right[PATCH];
            UNROLL
            for (int i = 0; i < PATCH; i++) {
                left[i] = tiles.left[own_row(i)][step];
                right[i] = tiles.right[visited_row(i)][step];
            }
            UNROLL
            for (int i = 0; i < PATCH * PATCH; i++) {
                float &dot = dots.at[i / PATCH][i % PATCH];
                UNROLL
                for (int k = 0; k < PATCH; k++)
                    dot = fmaf(left[i / PATCH].at[k], right[i % PATCH].at[k], dot);
            }
        }
    }
    return dots;
}

/* sums += the tile of weights x the right tile's first rows. */
static __device__ __forceinline__ void add_product(Patch &sums, const Tiles &tiles, int rows)
{
    for (int step = 0; step * PATCH < rows; step++) {
        Four weights[PATCH], right[PATCH];
        UNROLL
        for (int i = 0; i < PATCH; i++) {
            weights[i] = tiles.weights[own_row(i)][step];
            right[i] = tiles.right[step * PATCH + i][across()];
        }
        UNROLL
        for (int i = 0; i < PATCH * PATCH; i++) {
            float &sum = sums.at[i / PATCH][i % PATCH];
            UNROLL
            for (int k = 0; k < PATCH; k++)
                sum = fmaf(weights[i / PATCH].at[k], right[k].at[i % PATCH], sum);
        }
    }
}

static __device__ __forceinline__ int first_column(int chunk)
{
    return static_cast<int>(blockIdx.y) * SLAB + chunk * TILE;
}

/* The barriers of dot_products, which comes first, keep these weights from overwriting the last in use. */
static __device__ __forceinline__ void add_weighted(const Attention &of, Tiles &tiles, Patch (&sums)[CHUNKS],
                                                    const Patch &weights, const Rows &visited)
{
    UNROLL
    for (int i = 0; i < PATCH * PATCH; i++) {
        int column = visited_row(i % PATCH);
        tiles.weights[own_row(i / PATCH)][column / PATCH].at[column % PATCH] =
            weights.at[i / PATCH][i % PATCH];
    }
    UNROLL
    for (int chunk = 0; chunk < CHUNKS; chunk++)
        if (first_column(chunk) < of.shape.depth) {
            stage(of, tiles, nullptr, visited, first_column(chunk));
            add_product(sums[chunk], tiles, visited.count);
        }
}

static __device__ __forceinline__ void scale_row(Patch (&sums)[CHUNKS], int row, float factor)
{
    UNROLL
    for (int i = 0; i < CHUNKS * PATCH; i++)
        sums[i / PATCH].at[row][i % PATCH] *= factor;
}

static __device__ __forceinline__ void store_sums(const Attention &of, const Rows &rows,
                                                  const Patch (&sums)[CHUNKS])
{
    UNROLL
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        UNROLL
        for (int i = 0; i < PATCH * PATCH; i++) {
            int row = own_row(i / PATCH), column = first_column(chunk) + across() * PATCH + i % PATCH;
            if (row < rows.count && column < of.shape.depth)
                store_one(rows.array, rows.start + row * rows.array.stride + column,
                          sums[chunk].at[i / PATCH][i % PATCH]);
        }
    }
}

/* ---- Forward ---- */

struct Place {
    int64_t sample, head, first;
};

/* The blocks with the most work start first: those of the last queries, or of the first keys. */
static __device__ Place own_place(const sherd_attention_shape &shape, bool owns_keys)
{
    int64_t heads = owns_keys ? shape.groups : shape.heads, turn = blockIdx.x / (shape.samples * heads);
    return {blockIdx.x / heads % shape.samples, blockIdx.x % heads,
            (owns_keys ? turn : (shape.length - 1) / TILE - turn) * TILE};
}

static __device__ int64_t saved_index(const sherd_attention_shape &shape, int64_t sample, int64_t head,
                                      int64_t query)
{
    return (sample * shape.heads + head) * shape.length + query;
}

static __global__ void __launch_bounds__(SIDE *SIDE) attend(const Attention __grid_constant__ of)
{
    __shared__ Tiles tiles;
    auto [sample, head, first] = own_place(of.shape, false);
    int64_t group = head / (of.shape.heads / of.shape.groups);
    Rows queries = rows_of(of, of.q, sample, head, first);
    Patch sums[CHUNKS] = {};
    float tops[PATCH] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY}, totals[PATCH] = {};
    for (int64_t key = 0; key <= first; key += TILE) {
        Patch weights = dot_products(of, tiles, queries, rows_of(of, of.k, sample, group, key));
        UNROLL
        for (int i = 0; i < PATCH; i++) {
            float(&scores)[PATCH] = weights.at[i], top = tops[i];
            UNROLL
            for (int j = 0; j < PATCH; j++) {
                scores[j] = key < first || visited_row(j) <= own_row(i) ? scores[j] * of.scale : -INFINITY;
                top = fmaxf(top, scores[j]);
            }
            top = warp_max(top, SIDE);
            float decay = expf(tops[i] - top);
            tops[i] = top;
            totals[i] *= decay;
            scale_row(sums, i, decay);
            UNROLL
            for (int j = 0; j < PATCH; j++)
                totals[i] += scores[j] = expf(scores[j] - top);
        }
        add_weighted(of, tiles, sums, weights, rows_of(of, of.v, sample, group, key));
    }
    UNROLL
    for (int i = 0; i < PATCH; i++) {
        float total = warp_sum(totals[i], SIDE);
        scale_row(sums, i, 1 / total);
        if (own_row(i) < queries.count && across() == 0 && blockIdx.y == 0)
            of.log_sums[saved_index(of.shape, sample, head, first + own_row(i))] = tops[i] + logf(total);
    }
    store_sums(of, rows_of(of, of.y, sample, head, first), sums);
}

/* ---- Backward ---- */

static __global__ void find_drifts(const Attention __grid_constant__ of)
{
    const sherd_attention_shape &shape = of.shape;
    int64_t token = thread_in_grid() / shape.heads, head = thread_in_grid() % shape.heads;
    if (token >= shape.samples * shape.length)
        return;
    float drift = 0;
    for (int64_t column = head * shape.depth; column < (head + 1) * shape.depth; column++)
        drift = fmaf(load_one(of.dy, token * of.dy.stride + column),
                     load_one(of.y, token * of.y.stride + column), drift);
    of.drifts[saved_index(shape, token / shape.length, head, token % shape.length)] = drift;
}

enum Gradient { OF_Q, OF_K, OF_V };

/* The weights between the queries from `query` and the keys from `key`: the probabilities for dv, and
   otherwise the slopes by the dot products. */
static __device__ __forceinline__ Patch weights_between(const Attention &of, Tiles &tiles, Gradient gradient,
                                                        int64_t sample, int64_t head, int64_t query,
                                                        int64_t key)
{
    bool owns_keys = gradient != OF_Q;
    int64_t group = head / (of.shape.heads / of.shape.groups);
    Rows q = rows_of(of, of.q, sample, head, query), k = rows_of(of, of.k, sample, group, key),
         dy = rows_of(of, of.dy, sample, head, query), v = rows_of(of, of.v, sample, group, key);
    Patch weights = dot_products(of, tiles, owns_keys ? Rows(k) : Rows(q), owns_keys ? Rows(q) : Rows(k)),
          slopes{};
    if (gradient != OF_V)
        slopes = dot_products(of, tiles, owns_keys ? Rows(v) : Rows(dy), owns_keys ? Rows(dy) : Rows(v));
    int64_t saved = saved_index(of.shape, sample, head, query);
    UNROLL
    for (int i = 0; i < PATCH * PATCH; i++) {
        int own = own_row(i / PATCH), visited = visited_row(i % PATCH);
        int row = owns_keys ? visited : own, column = owns_keys ? own : visited;
        float &weight = weights.at[i / PATCH][i % PATCH];
        if (row >= q.count || (key == query && column > row)) {
            weight = 0;
            continue;
        }
        weight = expf(weight * of.scale - of.log_sums[saved + row]);
        if (gradient != OF_V)
            weight *= (slopes.at[i / PATCH][i % PATCH] - of.drifts[saved + row]) * of.scale;
    }
    return weights;
}

static __global__ void __launch_bounds__(SIDE *SIDE)
    attend_backward(const Attention __grid_constant__ of, Gradient gradient)
{
    __shared__ Tiles tiles;
    bool owns_keys = gradient != OF_Q;
    auto [sample, own_head, first] = own_place(of.shape, owns_keys);
    int64_t sharing = of.shape.heads / of.shape.groups, heads = owns_keys ? sharing : 1;
    const sherd_matrix &summed = gradient == OF_Q ? of.k : gradient == OF_K ? of.q : of.dy;
    const sherd_matrix &result = gradient == OF_Q ? of.dq : gradient == OF_K ? of.dk : of.dv;
    Patch sums[CHUNKS] = {};
    for (int64_t head = own_head * heads; head < (own_head + 1) * heads; head++)
        for (int64_t other = owns_keys ? first : 0; other < (owns_keys ? of.shape.length : first + 1);
             other += TILE) {
            Patch weights = weights_between(of, tiles, gradient, sample, head, owns_keys ? other : first,
                                            owns_keys ? first : other);
            add_weighted(of, tiles, sums, weights,
                         rows_of(of, summed, sample, owns_keys ? head : head / sharing, other));
        }
    store_sums(of, rows_of(of, result, sample, own_head, first), sums);
}

/* ---- Launches ---- */

static Attention complete(const sherd_attention &of, void *workspace)
{
    Access access = access_for(of.shape.depth | of.q.stride | of.k.stride | of.v.stride | of.dy.stride, of.q,
                               of.k, of.v, of.dy);
    return {of, 1 / sqrtf(static_cast<float>(of.shape.depth)), access != SINGLE,
            static_cast<float *>(workspace)};
}

static dim3 grid_for(const sherd_attention_shape &shape, int64_t heads)
{
    return {blocks_for(shape.length, TILE) * static_cast<unsigned>(shape.samples * heads),
            blocks_for(shape.depth, SLAB)};
}

cudaError_t sherd_cuda_attend(cudaStream_t stream, const sherd_attention *attention)
{
    return launch(attend, grid_for(attention->shape, attention->shape.heads), SIDE * SIDE, stream,
                  complete(*attention, nullptr));
}

double sherd_cuda_attention_bytes(const sherd_attention_shape *shape)
{
    return static_cast<double>(shape->samples * shape->length) * static_cast<double>(shape->heads) *
           sizeof(float);
}

cudaError_t sherd_cuda_attend_backward(cudaStream_t stream, const sherd_attention *attention, void *workspace)
{
    const sherd_attention_shape &shape = attention->shape;
    const Gradient gradients[] = {OF_Q, OF_K, OF_V};
    Attention of = complete(*attention, workspace);
    cudaError_t error = launch_threads(find_drifts, shape.samples * shape.length * shape.heads, stream, of);
    for (Gradient gradient : gradients)
        if (!error)
            error = launch(attend_backward, grid_for(shape, gradient == OF_Q ? shape.heads : shape.groups),
                           SIDE * SIDE, stream, of, gradient);
    return error;
}
