/* The table of operations for CUDA. All work goes into one stream, so one workspace serves it all. */
#include "models/ops/ops.h"

#include <math.h>
#include <stdlib.h>

#include "base/arith.h"
#include "models/ops/cuda/convolutions.h"
#include "models/ops/cuda/fused_attention.h"
#include "models/ops/cuda/kernels.h"
#include "models/ops/cuda/products.h"
#include "models/ops/cuda/runtime.h"
#include "models/support.h"

struct sherd_cuda {
    int callers_gpu;
    cudaStream_t stream;
    struct sherd_cuda_products *products;
    struct sherd_fused_attention fused;
    struct sherd_cuda_convolutions convolutions;
};

/* ---- The processor ---- */

static double workspace_bytes(const struct sherd_processor *processor, const struct sherd_workload *workload)
{
    double bytes = fmax(sherd_cuda_products_bytes(workload), SHERD_CUDA_SCORE_BYTES);
    bytes = fmax(bytes, sherd_cuda_columns_bytes(processor->working_type,
                                                 sherd_max(workload->tile_width, workload->norm_width)));
    bytes = fmax(bytes, fmax(sherd_cuda_planes_bytes(workload->norm_planes), workload->convolution_bytes));
    bytes = fmax(bytes, sherd_cuda_embedding_bytes(workload->tokens));
    bytes = fmax(bytes, sherd_cuda_attention_bytes(&workload->attention));
    return fmax(bytes, sherd_fused_attention_bytes(processor, &workload->attention));
}

/* A failure to select the GPU shows in the next call that uses the stream. */
static void enter(const struct sherd_processor *processor)
{
    int *callers = &processor->cuda->callers_gpu;
    if (cudaGetDevice(callers) != cudaSuccess)
        *callers = processor->gpu;
    cudaSetDevice(processor->gpu);
}

static void leave(const struct sherd_processor *processor)
{
    if (processor->cuda->callers_gpu != processor->gpu)
        cudaSetDevice(processor->cuda->callers_gpu);
}

static void set_stream(struct sherd_cuda *cuda, cudaStream_t stream)
{
    cuda->stream = cuda->fused.stream = cuda->convolutions.stream = stream;
}

/* The caller may have destroyed the previous stream, so this waits for the whole GPU. */
static int use_stream(const struct sherd_processor *processor, void *stream)
{
    if (stream == processor->cuda->stream)
        return 0;
    set_stream(processor->cuda, stream);
    return sherd_cuda_check(cudaDeviceSynchronize());
}

static int start(const struct sherd_processor *processor, struct sherd_cuda *cuda)
{
    TRY(sherd_cuda_check(cudaSetDevice(processor->gpu)));
    TRY(sherd_cuda_products_open(&cuda->products));
    if (processor->borrows_stream)
        return 0;
    cudaStream_t stream;
    TRY(sherd_cuda_check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)));
    set_stream(cuda, stream);
    return processor->engine ? sherd_set_stream(processor->engine, stream) : 0;
}

static int open_processor(struct sherd_processor *processor)
{
    processor->cuda = calloc(1, sizeof *processor->cuda);
    if (!processor->cuda)
        return OUT_OF_MEMORY();
    enter(processor);
    int status = start(processor, processor->cuda);
    leave(processor);
    return status;
}

static void close_processor(struct sherd_processor *processor)
{
    struct sherd_cuda *cuda = processor->cuda;
    if (cuda && cuda->products) {
        enter(processor);
        cudaStreamSynchronize(cuda->stream);
        sherd_fused_attention_close(&cuda->fused);
        sherd_cuda_products_close(cuda->products);
        sherd_cudnn_convolutions_close(cuda->convolutions.cudnn);
        if (cuda->stream && !processor->borrows_stream)
            cudaStreamDestroy(cuda->stream);
        leave(processor);
    }
    free(cuda);
    processor->cuda = NULL;
}

/* ---- Memory ---- */

static int allocate(const struct sherd_processor *processor, double bytes, void **memory)
{
    *memory = NULL;
    cudaError_t error =
        bytes < (double)INT64_MAX ? cudaMalloc(memory, (size_t)bytes) : cudaErrorMemoryAllocation;
    int status = sherd_cuda_check(error);
    if (status != SHERD_ERR_MEMORY)
        return status;
    return FAIL(status, "GPU %d has no room for %.1f GiB of activations; use fewer or shorter samples",
                processor->gpu, bytes / (1 << 30));
}

static void release(const struct sherd_processor *processor, void *memory)
{
    if (!memory)
        return;
    cudaStreamSynchronize(processor->cuda->stream);
    cudaFree(memory);
}

static bool holds(const struct sherd_processor *processor, const void *memory)
{
    struct cudaPointerAttributes attributes;
    if (cudaPointerGetAttributes(&attributes, memory) != cudaSuccess) {
        (void)cudaGetLastError();
        return false;
    }
    return attributes.type == cudaMemoryTypeManaged ||
           (attributes.type == cudaMemoryTypeDevice && attributes.device == processor->gpu);
}

static int upload(const struct sherd_processor *processor, void *to, const void *from, int64_t bytes)
{
    return sherd_cuda_check(
        cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyHostToDevice, processor->cuda->stream));
}

/* A copy to pageable memory blocks, so the waiting comes first. */
static int download(const struct sherd_processor *processor, void *to, const void *from, int64_t bytes)
{
    cudaStream_t stream = processor->cuda->stream;
    while (processor->engine && cudaStreamQuery(stream) == cudaErrorNotReady)
        TRY(sherd_progress(processor->engine));
    if (bytes > 0)
        TRY(sherd_cuda_check(cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDeviceToHost, stream)));
    return sherd_cuda_check(cudaStreamSynchronize(stream));
}

static int need_workspace(const struct sherd_processor *processor, double bytes, const char *operation)
{
    if (bytes <= (double)processor->workspace_bytes)
        return 0;
    return FAIL(SHERD_ERR_ARGUMENT, "%s on the GPU is larger than its workspace was planned for", operation);
}

/* ---- Operations ---- */

#define QUEUE(call, ...) sherd_cuda_check(call(processor->cuda->stream, __VA_ARGS__))

static int add(const struct sherd_processor *processor, const struct sherd_sum *sum)
{
    return QUEUE(sherd_cuda_sum, sum);
}

static int multiply(const struct sherd_processor *processor, const struct sherd_product *product)
{
    return sherd_cuda_multiply(processor->cuda->products, processor, processor->cuda->stream, product);
}

static int sum_columns(const struct sherd_processor *processor, const struct sherd_column_sums *sums)
{
    TRY(need_workspace(processor, sherd_cuda_columns_bytes(processor->working_type, sums->columns),
                       "a bias"));
    return QUEUE(sherd_cuda_column_sums, sums, processor->workspace);
}

static int normalise(const struct sherd_processor *processor, const struct sherd_norm *norm)
{
    return QUEUE(sherd_cuda_norm, norm);
}

static int normalise_backward(const struct sherd_processor *processor, const struct sherd_norm *norm)
{
    TRY(need_workspace(processor, sherd_cuda_columns_bytes(processor->working_type, norm->width), "a norm"));
    TRY(QUEUE(sherd_cuda_norm_gradients, norm, processor->workspace));
    return norm->dx.data ? QUEUE(sherd_cuda_norm_backward, norm) : 0;
}

static int activate(const struct sherd_processor *processor, const struct sherd_nonlinearity *nonlinearity)
{
    return QUEUE(sherd_cuda_activate, nonlinearity);
}

static int activate_backward(const struct sherd_processor *processor,
                             const struct sherd_nonlinearity *nonlinearity)
{
    return QUEUE(sherd_cuda_activate_backward, nonlinearity);
}

static int rotate(const struct sherd_processor *processor, const struct sherd_rotation *rotation)
{
    return QUEUE(sherd_cuda_rotate, rotation);
}

static int attend(const struct sherd_processor *processor, const struct sherd_attention *attention)
{
    bool done;
    TRY(sherd_fused_attention_try(&processor->cuda->fused, processor, attention, false, &done));
    return done ? 0 : QUEUE(sherd_cuda_attend, attention);
}

static int attend_backward(const struct sherd_processor *processor, const struct sherd_attention *attention)
{
    bool done;
    TRY(need_workspace(processor, sherd_cuda_attention_bytes(&attention->shape), "attention"));
    TRY(sherd_fused_attention_try(&processor->cuda->fused, processor, attention, true, &done));
    return done ? 0 : QUEUE(sherd_cuda_attend_backward, attention, processor->workspace);
}

static int embed(const struct sherd_processor *processor, const struct sherd_embedding *embedding)
{
    return QUEUE(sherd_cuda_embed, embedding);
}

static int embed_backward(const struct sherd_processor *processor, const struct sherd_embedding *embedding)
{
    TRY(need_workspace(processor, sherd_cuda_embedding_bytes(embedding->rows), "an embedding"));
    return QUEUE(sherd_cuda_embed_backward, embedding, processor->workspace);
}

static int fold_logits(const struct sherd_processor *processor, const struct sherd_logits *logits)
{
    return QUEUE(sherd_cuda_fold_logits, logits);
}

static int logits_backward(const struct sherd_processor *processor, const struct sherd_logits *logits)
{
    return QUEUE(sherd_cuda_logits_backward, logits);
}

static int combine(const struct sherd_processor *processor, const struct sherd_combination *combination)
{
    return QUEUE(sherd_cuda_combine, combination);
}

static int scale(const struct sherd_processor *processor, const struct sherd_scaling *scaling)
{
    return QUEUE(sherd_cuda_scale, scaling);
}

static int convolve(const struct sherd_processor *processor, const struct sherd_convolution *convolution)
{
    TRY(need_workspace(processor, sherd_cuda_convolution_bytes(processor, &convolution->shape),
                       "a convolution"));
    return sherd_cuda_convolve(&processor->cuda->convolutions, processor, convolution);
}

static int convolve_backward(const struct sherd_processor *processor,
                             const struct sherd_convolution *convolution)
{
    TRY(need_workspace(processor, sherd_cuda_convolution_bytes(processor, &convolution->shape),
                       "a convolution"));
    return sherd_cuda_convolve_backward(&processor->cuda->convolutions, processor, convolution);
}

static int resample(const struct sherd_processor *processor, const struct sherd_resampling *resampling)
{
    return QUEUE(sherd_cuda_resample, resampling);
}

static int resample_backward(const struct sherd_processor *processor,
                             const struct sherd_resampling *resampling)
{
    return QUEUE(sherd_cuda_resample_backward, resampling);
}

static int group_norm(const struct sherd_processor *processor, const struct sherd_group_norm *norm)
{
    TRY(need_workspace(processor, sherd_cuda_planes_bytes(norm->samples * norm->channels), "a group norm"));
    return QUEUE(sherd_cuda_group_norm, norm, processor->workspace);
}

static int group_norm_backward(const struct sherd_processor *processor, const struct sherd_group_norm *norm)
{
    TRY(need_workspace(processor, sherd_cuda_planes_bytes(norm->samples * norm->channels), "a group norm"));
    return QUEUE(sherd_cuda_group_norm_backward, norm, processor->workspace);
}

static int score(const struct sherd_processor *processor, const struct sherd_score *score)
{
    TRY(need_workspace(processor, SHERD_CUDA_SCORE_BYTES, "a loss"));
    return QUEUE(sherd_cuda_score, score, processor->workspace);
}

const struct sherd_ops *sherd_cuda_ops(void)
{
    static const struct sherd_ops ops = {
        .workspace_bytes = workspace_bytes,
        .convolution_bytes = sherd_cuda_convolution_bytes,
        .open = open_processor,
        .close = close_processor,
        .enter = enter,
        .leave = leave,
        .use_stream = use_stream,
        .allocate = allocate,
        .release = release,
        .holds = holds,
        .upload = upload,
        .download = download,
        .sum = add,
        .product = multiply,
        .column_sums = sum_columns,
        .norm = normalise,
        .norm_backward = normalise_backward,
        .activate = activate,
        .activate_backward = activate_backward,
        .rotate = rotate,
        .attend = attend,
        .attend_backward = attend_backward,
        .embed = embed,
        .embed_backward = embed_backward,
        .fold_logits = fold_logits,
        .logits_backward = logits_backward,
        .combine = combine,
        .scale = scale,
        .convolve = convolve,
        .convolve_backward = convolve_backward,
        .resample = resample,
        .resample_backward = resample_backward,
        .group_norm = group_norm,
        .group_norm_backward = group_norm_backward,
        .score = score,
    };
    return &ops;
}
