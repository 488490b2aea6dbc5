/* cuBLASLt's matrices are column-major, so it sees each of ours transposed, and computes c^T = op(b)^T
   op(a)^T. Its A is our b, its B our a, its C our base and its D our c. */
#include "models/ops/cuda/products.h"

#include <cublasLt.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/types.h"
#include "models/ops/cuda/kernels.h"
#include "models/ops/cuda/runtime.h"
#include "models/support.h"

#define CALLS(EACH)                                                                                          \
    EACH(Create)                                                                                             \
    EACH(Destroy)                                                                                            \
    EACH(GetStatusString)                                                                                    \
    EACH(MatmulDescCreate)                                                                                   \
    EACH(MatmulDescSetAttribute)                                                                             \
    EACH(MatmulDescDestroy)                                                                                  \
    EACH(MatrixLayoutCreate)                                                                                 \
    EACH(MatrixLayoutDestroy)                                                                                \
    EACH(MatmulPreferenceCreate)                                                                             \
    EACH(MatmulPreferenceSetAttribute)                                                                       \
    EACH(MatmulPreferenceDestroy)                                                                            \
    EACH(MatmulAlgoGetHeuristic)                                                                             \
    EACH(Matmul)

enum { A, B, C, D, OPERANDS };

enum {
    MOST_WORKSPACE = 32 << 20, /* as NVIDIA advises for Hopper */
    LEAST_WORKSPACE = 64 << 10,
    VECTOR_BYTES = 16,
    KEPT_PLANS = 256
};

/* All that the choice of an algorithm depends on. It has no padding, so memcmp compares it. */
struct problem {
    struct {
        int64_t rows, columns, stride;
        int32_t type;
        uint32_t alignment;
    } operands[OPERANDS];
    int32_t transposes[2];
    uint64_t workspace_bytes;
    int64_t has_bias;
};

struct plan {
    struct problem problem;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[OPERANDS];
    cublasLtMatmulHeuristicResult_t choice;
    int choices; /* 0 if cuBLASLt cannot do it */
};

struct sherd_cuda_products {
#define DECLARE(name) __typeof__(cublasLt##name) *(name);
    CALLS(DECLARE)
    cublasLtHandle_t handle;
    int oldest; /* generation brings new shapes without end, so plans are replaced in turn */
    struct plan plans[KEPT_PLANS];
};

static int check(const struct sherd_cuda_products *lt, cublasStatus_t status)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return 0;
    return FAIL(status == CUBLAS_STATUS_ALLOC_FAILED ? SHERD_ERR_MEMORY : SHERD_ERR_DEVICE, "cuBLASLt: %s",
                lt->GetStatusString(status));
}

/* ---- Plans ---- */

static void forget(const struct sherd_cuda_products *lt, struct plan *plan)
{
    if (plan->operation)
        lt->MatmulDescDestroy(plan->operation);
    for (int i = 0; i < OPERANDS; i++)
        if (plan->layouts[i])
            lt->MatrixLayoutDestroy(plan->layouts[i]);
    memset(plan, 0, sizeof *plan);
}

#define SET(call, object, attribute, value) check(lt, lt->call(object, attribute, &(value), sizeof(value)))

static int set_bias(const struct sherd_cuda_products *lt, const struct plan *plan, const void *bias)
{
    return bias ? SET(MatmulDescSetAttribute, plan->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias) : 0;
}

static int describe(const struct sherd_cuda_products *lt, const struct problem *problem, struct plan *plan)
{
    uint32_t epilogue = problem->has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    bool is_wide = problem->operands[D].type == CUDA_R_64F;
    TRY(check(lt, lt->MatmulDescCreate(&plan->operation, is_wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                       is_wide ? CUDA_R_64F : CUDA_R_32F)));
    TRY(SET(MatmulDescSetAttribute, plan->operation, CUBLASLT_MATMUL_DESC_TRANSA, problem->transposes[A]));
    TRY(SET(MatmulDescSetAttribute, plan->operation, CUBLASLT_MATMUL_DESC_TRANSB, problem->transposes[B]));
    TRY(SET(MatmulDescSetAttribute, plan->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue));
    for (int i = 0; i < OPERANDS; i++)
        TRY(check(lt, lt->MatrixLayoutCreate(&plan->layouts[i], (cudaDataType)problem->operands[i].type,
                                             (uint64_t)problem->operands[i].rows,
                                             (uint64_t)problem->operands[i].columns,
                                             problem->operands[i].stride)));
    return 0;
}

/* The heuristic's first choice. Timing several would let ranks and runs differ. */
static int choose(const struct sherd_cuda_products *lt, const struct problem *problem,
                  cublasLtMatmulPreference_t preference, struct plan *plan)
{
    static const cublasLtMatmulPreferenceAttributes_t alignments[OPERANDS] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    /* The other schemes round the parts of a split sum to the result's type. */
    uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    TRY(SET(MatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes));
    TRY(SET(MatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
            problem->workspace_bytes));
    for (int i = 0; i < OPERANDS; i++)
        TRY(SET(MatmulPreferenceSetAttribute, preference, alignments[i], problem->operands[i].alignment));
    cublasStatus_t status = lt->MatmulAlgoGetHeuristic(lt->handle, plan->operation, plan->layouts[A],
                                                       plan->layouts[B], plan->layouts[C], plan->layouts[D],
                                                       preference, 1, &plan->choice, &plan->choices);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED)
        return check(lt, status);
    plan->choices = 0;
    return 0;
}

static int find_plan(struct sherd_cuda_products *lt, const struct problem *problem, const void *bias,
                     const struct plan **found)
{
    for (*found = lt->plans; *found < lt->plans + KEPT_PLANS; ++*found)
        if (memcmp(&(*found)->problem, problem, sizeof *problem) == 0)
            return set_bias(lt, *found, bias);

    struct plan *plan = &lt->plans[lt->oldest];
    lt->oldest = (lt->oldest + 1) % KEPT_PLANS;
    forget(lt, plan);
    TRY(describe(lt, problem, plan));
    TRY(set_bias(lt, plan, bias));
    cublasLtMatmulPreference_t preference;
    TRY(check(lt, lt->MatmulPreferenceCreate(&preference)));
    int status = choose(lt, problem, preference, plan);
    lt->MatmulPreferenceDestroy(preference);
    if (status == 0)
        plan->problem = *problem;
    *found = plan;
    return status;
}

/* ---- Products ---- */

/* A product's offer depends on its weights alone, not on what else is planned, and so does its algorithm. */
static int64_t workspace_for(int64_t weights)
{
    int64_t bytes = sherd_max(64 * sherd_min(weights, MOST_WORKSPACE), LEAST_WORKSPACE);
    return sherd_min(bytes - bytes % SHERD_ARRAY_ALIGNMENT, MOST_WORKSPACE);
}

double sherd_cuda_products_bytes(const struct sherd_workload *workload)
{
    return workload->tile_elements ? (double)(workspace_for(workload->tile_elements) +
                                              workload->tile_width * (int64_t)sizeof(float))
                                   : 0;
}

static void set_operand(struct problem *problem, int operand, struct sherd_matrix matrix, int64_t rows,
                        int64_t columns, uint64_t most_alignment)
{
    uint64_t bits =
        (uintptr_t)matrix.data | (uint64_t)(matrix.stride * sherd_type_size(matrix.type)) | most_alignment;
    problem->operands[operand].rows = columns;
    problem->operands[operand].columns = rows;
    problem->operands[operand].stride = matrix.stride;
    problem->operands[operand].type = matrix.type == SHERD_F64    ? CUDA_R_64F
                                      : matrix.type == SHERD_F32  ? CUDA_R_32F
                                      : matrix.type == SHERD_BF16 ? CUDA_R_16BF
                                                                  : CUDA_R_16F;
    problem->operands[operand].alignment = (uint32_t)(bits & -bits);
}

/* Sets *done unless cuBLASLt has no algorithm. */
static int try_product(struct sherd_cuda_products *lt, const struct sherd_processor *processor,
                       cudaStream_t stream, const struct sherd_product *p, int64_t workspace_bytes,
                       bool *done)
{
    /* Where a weight lies in its buffer depends on the stage, which must then not change the algorithm. */
    uint64_t most = processor->reproducible ? VECTOR_BYTES : SHERD_ARRAY_ALIGNMENT;
    struct sherd_matrix base = p->base.data ? p->base : p->c;
    struct problem problem = {.transposes = {p->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                                             p->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N},
                              .workspace_bytes = (uint64_t)workspace_bytes,
                              .has_bias = p->bias.data != NULL};
    set_operand(&problem, A, p->b, p->transpose_b ? p->n : p->k, p->transpose_b ? p->k : p->n, most);
    set_operand(&problem, B, p->a, p->transpose_a ? p->k : p->m, p->transpose_a ? p->m : p->k, most);
    set_operand(&problem, C, base, p->m, p->n, most);
    set_operand(&problem, D, p->c, p->m, p->n, most);

    const struct plan *plan;
    TRY(find_plan(lt, &problem, p->bias.data, &plan));
    *done = plan->choices > 0;
    if (!*done)
        return 0;
    const float floats[] = {0, 1};
    const double doubles[] = {0, 1};
    bool is_wide = p->c.type == SHERD_F64, adds = p->base.data != NULL;
    const void *alpha = is_wide ? (const void *)&doubles[1] : &floats[1];
    const void *beta = is_wide ? (const void *)&doubles[adds] : &floats[adds];
    return check(lt, lt->Matmul(lt->handle, plan->operation, alpha, p->b.data, plan->layouts[A], p->a.data,
                                plan->layouts[B], beta, base.data,
                                plan->layouts[base.data == p->c.data ? D : C], p->c.data, plan->layouts[D],
                                &plan->choice.algo, processor->workspace, (size_t)workspace_bytes, stream));
}

int sherd_cuda_multiply(struct sherd_cuda_products *products, const struct sherd_processor *processor,
                        cudaStream_t stream, const struct sherd_product *product)
{
    struct sherd_product p = *product;
    int64_t offer = workspace_for(p.n * (p.transpose_a ? p.m : p.k));
    /* The epilogue takes only a bias of the result's type, and some algorithms fault unless it is aligned. */
    bool fuses = p.bias.data && p.bias.type == p.c.type && p.c.type != SHERD_F64;
    int64_t moved = fuses && (uintptr_t)p.bias.data % VECTOR_BYTES ? p.n * sherd_type_size(p.bias.type) : 0;
    if (offer + moved > processor->workspace_bytes)
        return FAIL(SHERD_ERR_ARGUMENT, "a product on the GPU is larger than its workspace was planned for");
    if (moved) {
        p.bias.data = (char *)processor->workspace + offer;
        TRY(sherd_cuda_check(cudaMemcpyAsync(p.bias.data, product->bias.data, (size_t)moved,
                                             cudaMemcpyDeviceToDevice, stream)));
    }

    bool done = false;
    if (fuses || !p.bias.data)
        TRY(try_product(products, processor, stream, &p, offer, &done));
    if (!done && p.bias.data) {
        TRY(sherd_cuda_check(sherd_cuda_spread_bias(stream, &p)));
        p.base = p.c;
        p.bias.data = NULL;
        TRY(try_product(products, processor, stream, &p, offer, &done));
    }
    return done ? 0
                : FAIL(SHERD_ERR_UNSUPPORTED,
                       "cuBLASLt cannot multiply %lld x %lld by %lld x %lld in this precision on this GPU",
                       (long long)p.m, (long long)p.k, (long long)p.k, (long long)p.n);
}

/* ---- The library ---- */

static int find_call(void *library, const char *name, void *call)
{
    void *address = dlsym(library, name);
    memcpy(call, &address, sizeof address);
    return address ? 0 : FAIL(SHERD_ERR_UNSUPPORTED, "this cuBLASLt is too old: it lacks %s", name);
}

int sherd_cuda_products_open(struct sherd_cuda_products **products)
{
    struct sherd_cuda_products *lt = *products = calloc(1, sizeof *lt);
    if (!lt)
        return OUT_OF_MEMORY();
    void *library = sherd_cuda_load("cublasLt", CUBLAS_VER_MAJOR);
    if (!library)
        return FAIL(SHERD_ERR_UNSUPPORTED,
                    "a network on a GPU needs libcublasLt.so.%d, which cannot be loaded; add its folder to "
                    "LD_LIBRARY_PATH",
                    CUBLAS_VER_MAJOR);
#define FIND(name) TRY(find_call(library, "cublasLt" #name, &lt->name));
    CALLS(FIND)
    return check(lt, lt->Create(&lt->handle));
}

void sherd_cuda_products_close(struct sherd_cuda_products *products)
{
    if (products && products->handle) {
        for (int i = 0; i < KEPT_PLANS; i++)
            forget(products, &products->plans[i]);
        products->Destroy(products->handle);
    }
    free(products);
}
