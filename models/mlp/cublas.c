#include "models/mlp/cublas.h"

#include "config.h"

#include <dlfcn.h>
#include <stdio.h>

#include "models/support.h"

static int check(const struct sherd_cublas *cublas, cublasStatus_t status)
{
    return status == CUBLAS_STATUS_SUCCESS ? 0
                                           : FAIL(SHERD_ERR_DEVICE, "cuBLAS: %s", cublas->explain(status));
}

/* On the loader's path, or else where it was when Sherd was built. It is never unloaded. */
static void *load(void)
{
    char path[sizeof CUBLAS_DIR + 32];
    snprintf(path, sizeof path, CUBLAS_DIR "/libcublas.so.%d", CUBLAS_VER_MAJOR);
    void *library = dlopen(path + sizeof CUBLAS_DIR, RTLD_NOW);
    return library ? library : dlopen(path, RTLD_NOW);
}

int sherd_cublas_open(struct sherd_cublas *cublas, cudaStream_t stream)
{
    __typeof__(cublasCreate_v2) *create;
    __typeof__(cublasSetStream_v2) *set_stream;
    void *library = load();
    if (!library || !(*(void **)&create = dlsym(library, "cublasCreate_v2")) ||
        !(*(void **)&set_stream = dlsym(library, "cublasSetStream_v2")) ||
        !(*(void **)&cublas->destroy = dlsym(library, "cublasDestroy_v2")) ||
        !(*(void **)&cublas->multiply = dlsym(library, "cublasGemmEx")) ||
        !(*(void **)&cublas->explain = dlsym(library, "cublasGetStatusString")))
        return FAIL(SHERD_ERR_UNSUPPORTED, "the MLP needs cuBLAS on a GPU: %s", dlerror());
    TRY(check(cublas, create(&cublas->handle)));
    return check(cublas, set_stream(cublas->handle, stream));
}

void sherd_cublas_close(struct sherd_cublas *cublas)
{
    if (cublas->handle)
        cublas->destroy(cublas->handle);
}

static cudaDataType type_of(struct sherd_matrix matrix)
{
    return matrix.type == SHERD_F32 ? CUDA_R_32F : matrix.type == SHERD_BF16 ? CUDA_R_16BF : CUDA_R_16F;
}

int sherd_cublas_multiply(const struct sherd_cublas *cublas, int m, int n, int k, struct sherd_matrix a,
                          struct sherd_matrix b, float keep, struct sherd_matrix c)
{
    return check(cublas,
                 cublas->multiply(cublas->handle, a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                                  b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, m, n, k, &(float){1}, a.data,
                                  type_of(a), a.stride, b.data, type_of(b), b.stride, &keep, (void *)c.data,
                                  type_of(c), c.stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}
