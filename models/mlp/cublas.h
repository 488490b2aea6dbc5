/* cuBLAS, loaded when a model first needs it, so that programs start on nodes that lack it. */
#ifndef SHERD_MODELS_MLP_CUBLAS_H
#define SHERD_MODELS_MLP_CUBLAS_H

#include <cublas_v2.h>
#include <stdbool.h>

struct sherd_cublas {
    cublasHandle_t handle;
    __typeof__(cublasDestroy_v2) *destroy;
    __typeof__(cublasGemmEx) *multiply;
    __typeof__(cublasGetStatusString) *explain;
};

/* On the current device. Close it even if this fails. */
int sherd_cublas_open(struct sherd_cublas *cublas, cudaStream_t stream);
void sherd_cublas_close(struct sherd_cublas *cublas);

/* A column-major matrix of one of Sherd's types. */
struct sherd_matrix {
    const void *data;
    int type, stride;
    bool transposed;
};

/* c = a b + keep c, with m rows and n columns, summed in fp32. */
int sherd_cublas_multiply(const struct sherd_cublas *cublas, int m, int n, int k, struct sherd_matrix a,
                          struct sherd_matrix b, float keep, struct sherd_matrix c);

#endif
