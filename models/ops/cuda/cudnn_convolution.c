#include "models/ops/cuda/cudnn_convolution.h"

#include <cudnn.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "models/ops/cuda/runtime.h"
#include "models/support.h"

#define CALLS(EACH)                                                                                          \
    EACH(Create)                                                                                             \
    EACH(Destroy)                                                                                            \
    EACH(SetStream)                                                                                          \
    EACH(GetErrorString)                                                                                     \
    EACH(CreateTensorDescriptor)                                                                             \
    EACH(SetTensorNdDescriptor)                                                                              \
    EACH(DestroyTensorDescriptor)                                                                            \
    EACH(CreateFilterDescriptor)                                                                             \
    EACH(SetFilterNdDescriptor)                                                                              \
    EACH(DestroyFilterDescriptor)                                                                            \
    EACH(CreateConvolutionDescriptor)                                                                        \
    EACH(SetConvolutionNdDescriptor)                                                                         \
    EACH(SetConvolutionGroupCount)                                                                           \
    EACH(SetConvolutionMathType)                                                                             \
    EACH(DestroyConvolutionDescriptor)                                                                       \
    EACH(GetConvolutionForwardAlgorithm_v7)                                                                  \
    EACH(GetConvolutionBackwardDataAlgorithm_v7)                                                             \
    EACH(GetConvolutionBackwardFilterAlgorithm_v7)                                                           \
    EACH(GetConvolutionForwardWorkspaceSize)                                                                 \
    EACH(GetConvolutionBackwardDataWorkspaceSize)                                                            \
    EACH(GetConvolutionBackwardFilterWorkspaceSize)                                                          \
    EACH(ConvolutionForward)                                                                                 \
    EACH(ConvolutionBackwardData)                                                                            \
    EACH(ConvolutionBackwardFilter)

enum { KEPT_PLANS = 512, CANDIDATES = 16, MOST_DIMENSIONS = 2 + SHERD_AXES, NO_ALGORITHM = -1 };

/* All that the choice of an algorithm depends on. It has no padding, so memcmp compares it. */
struct problem {
    int64_t samples, inputs, outputs, groups, workspace_bytes;
    struct sherd_window axes[SHERD_AXES];
    int32_t type, kind;
};

struct plan {
    struct problem problem;
    cudnnTensorDescriptor_t x, y;
    cudnnFilterDescriptor_t w;
    cudnnConvolutionDescriptor_t convolution;
    int algorithm;
};

struct sherd_cudnn_convolutions {
#define DECLARE(name) __typeof__(cudnn##name) *(name);
    CALLS(DECLARE)
    cudnnHandle_t handle;
    const char *absence; /* why there is no handle */
    int oldest;          /* grids may change without end, so plans are replaced in turn */
    struct plan plans[KEPT_PLANS];
};

static int check(const struct sherd_cudnn_convolutions *dnn, cudnnStatus_t status)
{
    return status == CUDNN_STATUS_SUCCESS ? 0
                                          : FAIL(SHERD_ERR_DEVICE, "cuDNN: %s", dnn->GetErrorString(status));
}

/* ---- Plans ---- */

static void forget(const struct sherd_cudnn_convolutions *dnn, struct plan *plan)
{
    if (plan->x)
        dnn->DestroyTensorDescriptor(plan->x);
    if (plan->y)
        dnn->DestroyTensorDescriptor(plan->y);
    if (plan->w)
        dnn->DestroyFilterDescriptor(plan->w);
    if (plan->convolution)
        dnn->DestroyConvolutionDescriptor(plan->convolution);
    memset(plan, 0, sizeof *plan);
}

static bool describe_tensor(const struct sherd_cudnn_convolutions *dnn, cudnnTensorDescriptor_t *tensor,
                            cudnnDataType_t type, int count, const int *sizes)
{
    int strides[MOST_DIMENSIONS], stride = 1;
    for (int i = count - 1; i >= 0; stride *= sizes[i--])
        strides[i] = stride;
    return !dnn->CreateTensorDescriptor(tensor) &&
           !dnn->SetTensorNdDescriptor(*tensor, type, count, sizes, strides);
}

/* cuDNN takes two or three axes. FMA_MATH keeps fp32 away from TF32. */
static bool describe(const struct sherd_cudnn_convolutions *dnn, const struct problem *of, struct plan *plan)
{
    const struct sherd_window *first = &of->axes[0];
    int axes = first->input == 1 && first->output == 1 && first->taps == 1 && first->padding == 0 ? 2 : 3;
    int x[MOST_DIMENSIONS] = {(int)of->samples, (int)of->inputs},
        y[MOST_DIMENSIONS] = {(int)of->samples, (int)of->outputs};
    int w[MOST_DIMENSIONS] = {(int)of->outputs, (int)(of->inputs / of->groups)};
    int paddings[SHERD_AXES], strides[SHERD_AXES], dilations[SHERD_AXES];
    for (int i = 0; i < axes; i++) {
        const struct sherd_window *axis = &of->axes[SHERD_AXES - axes + i];
        x[2 + i] = (int)axis->input;
        y[2 + i] = (int)axis->output;
        w[2 + i] = (int)axis->taps;
        paddings[i] = (int)axis->padding;
        strides[i] = (int)axis->stride;
        dilations[i] = (int)axis->dilation;
    }
    cudnnDataType_t type = of->type == SHERD_F64    ? CUDNN_DATA_DOUBLE
                           : of->type == SHERD_F32  ? CUDNN_DATA_FLOAT
                           : of->type == SHERD_BF16 ? CUDNN_DATA_BFLOAT16
                                                    : CUDNN_DATA_HALF;
    cudnnMathType_t math = of->type == SHERD_F64   ? CUDNN_DEFAULT_MATH
                           : of->type == SHERD_F32 ? CUDNN_FMA_MATH
                                                   : CUDNN_TENSOR_OP_MATH;
    return describe_tensor(dnn, &plan->x, type, 2 + axes, x) &&
           describe_tensor(dnn, &plan->y, type, 2 + axes, y) && !dnn->CreateFilterDescriptor(&plan->w) &&
           !dnn->SetFilterNdDescriptor(plan->w, type, CUDNN_TENSOR_NCHW, 2 + axes, w) &&
           !dnn->CreateConvolutionDescriptor(&plan->convolution) &&
           !dnn->SetConvolutionNdDescriptor(plan->convolution, axes, paddings, strides, dilations,
                                            CUDNN_CROSS_CORRELATION,
                                            of->type == SHERD_F64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT) &&
           !dnn->SetConvolutionGroupCount(plan->convolution, (int)of->groups) &&
           !dnn->SetConvolutionMathType(plan->convolution, math);
}

/* Returns the heuristic's first choice that repeats its bits and fits. Timing several would let ranks and
   runs differ. The heuristic's sizes may be for another kind of arithmetic, so each is asked for again. */
#define CHOOSE(Pass, Result, ...)                                                                            \
    Result results[CANDIDATES];                                                                              \
    int count = 0;                                                                                           \
    if (dnn->GetConvolution##Pass##Algorithm_v7(dnn->handle, __VA_ARGS__, CANDIDATES, &count, results))      \
        return NO_ALGORITHM;                                                                                 \
    for (int i = 0; i < count; i++) {                                                                        \
        size_t bytes = 0;                                                                                    \
        if (!results[i].status && results[i].determinism == CUDNN_DETERMINISTIC &&                           \
            !dnn->GetConvolution##Pass##WorkspaceSize(dnn->handle, __VA_ARGS__, results[i].algo, &bytes) &&  \
            bytes <= (size_t)problem->workspace_bytes)                                                       \
            return (int)results[i].algo;                                                                     \
    }                                                                                                        \
    return NO_ALGORITHM

static int choose(const struct sherd_cudnn_convolutions *dnn, const struct problem *problem,
                  const struct plan *p)
{
    if (problem->kind == SHERD_GATHER) {
        CHOOSE(Forward, cudnnConvolutionFwdAlgoPerf_t, p->x, p->w, p->convolution, p->y);
    }
    if (problem->kind == SHERD_SCATTER) {
        CHOOSE(BackwardData, cudnnConvolutionBwdDataAlgoPerf_t, p->w, p->y, p->convolution, p->x);
    }
    CHOOSE(BackwardFilter, cudnnConvolutionBwdFilterAlgoPerf_t, p->x, p->y, p->convolution, p->w);
}

static const struct plan *find_plan(struct sherd_cudnn_convolutions *dnn, const struct problem *problem)
{
    for (const struct plan *plan = dnn->plans; plan < dnn->plans + KEPT_PLANS; plan++)
        if (memcmp(&plan->problem, problem, sizeof *problem) == 0)
            return plan;
    struct plan *plan = &dnn->plans[dnn->oldest];
    dnn->oldest = (dnn->oldest + 1) % KEPT_PLANS;
    forget(dnn, plan);
    plan->algorithm = describe(dnn, problem, plan) ? choose(dnn, problem, plan) : NO_ALGORITHM;
    plan->problem = *problem;
    return plan;
}

/* ---- The library ---- */

static bool find_call(void *library, const char *name, void *call)
{
    void *address = dlsym(library, name);
    memcpy(call, &address, sizeof address);
    return address != NULL;
}

/* Returns why it cannot, or NULL. */
static const char *load(struct sherd_cudnn_convolutions *dnn)
{
    void *library = sherd_cuda_load("cudnn", CUDNN_MAJOR);
    if (!library)
        return "libcudnn.so.9 cannot be loaded; add its folder to LD_LIBRARY_PATH";
#define FIND(name)                                                                                           \
    if (!find_call(library, "cudnn" #name, &dnn->name))                                                      \
        return "this cuDNN lacks cudnn" #name;
    CALLS(FIND)
    cudnnStatus_t status = dnn->Create(&dnn->handle);
    return status ? dnn->GetErrorString(status) : NULL;
}

static cudnnStatus_t run(const struct sherd_cudnn_convolutions *dnn, const struct plan *plan,
                         const struct sherd_convolution_pass *pass, bool add, void *workspace)
{
    const float floats[] = {0, 1};
    const double doubles[] = {0, 1};
    bool is_wide = plan->problem.type == SHERD_F64;
    const void *alpha = is_wide ? (const void *)&doubles[1] : &floats[1];
    const void *beta = is_wide ? (const void *)&doubles[add] : &floats[add];
    void *x = pass->inputs.data, *y = pass->outputs.data, *w = pass->weights.data;
    size_t bytes = (size_t)plan->problem.workspace_bytes;
    if (pass->kind == SHERD_GATHER)
        return dnn->ConvolutionForward(dnn->handle, alpha, plan->x, x, plan->w, w, plan->convolution,
                                       (cudnnConvolutionFwdAlgo_t)plan->algorithm, workspace, bytes, beta,
                                       plan->y, y);
    if (pass->kind == SHERD_SCATTER)
        return dnn->ConvolutionBackwardData(dnn->handle, alpha, plan->w, w, plan->y, y, plan->convolution,
                                            (cudnnConvolutionBwdDataAlgo_t)plan->algorithm, workspace, bytes,
                                            beta, plan->x, x);
    return dnn->ConvolutionBackwardFilter(dnn->handle, alpha, plan->x, x, plan->y, y, plan->convolution,
                                          (cudnnConvolutionBwdFilterAlgo_t)plan->algorithm, workspace, bytes,
                                          beta, plan->w, w);
}

int sherd_cudnn_convolve(struct sherd_cudnn_convolutions **cudnn, cudaStream_t stream,
                         const struct sherd_convolution_pass *pass, bool add, void *workspace,
                         int64_t workspace_bytes, const char **refusal)
{
    struct sherd_cudnn_convolutions *dnn = *cudnn;
    if (!dnn) {
        dnn = *cudnn = calloc(1, sizeof *dnn);
        if (!dnn)
            return OUT_OF_MEMORY();
        dnn->absence = load(dnn);
    }
    *refusal = dnn->absence;
    if (dnn->absence)
        return 0;

    const struct sherd_convolution_shape *shape = &pass->shape;
    struct problem problem = {shape->samples,
                              shape->inputs,
                              shape->outputs,
                              shape->groups,
                              workspace_bytes,
                              .type = pass->inputs.type,
                              .kind = (int32_t)pass->kind};
    memcpy(problem.axes, shape->axes, sizeof problem.axes);
    const struct plan *plan = find_plan(dnn, &problem);
    if (plan->algorithm == NO_ALGORITHM) {
        *refusal =
            "cuDNN has no algorithm for this shape and type that repeats its bits and fits the workspace";
        return 0;
    }
    TRY(check(dnn, dnn->SetStream(dnn->handle, stream)));
    return check(dnn, run(dnn, plan, pass, add, workspace));
}

void sherd_cudnn_convolutions_close(struct sherd_cudnn_convolutions *cudnn)
{
    if (cudnn && !cudnn->absence) {
        for (int i = 0; i < KEPT_PLANS; i++)
            forget(cudnn, &cudnn->plans[i]);
        cudnn->Destroy(cudnn->handle);
    }
    free(cudnn);
}
