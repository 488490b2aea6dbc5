/* Matrix products through cuBLASLt. */
#ifndef SHERD_MODELS_OPS_CUDA_PRODUCTS_H
#define SHERD_MODELS_OPS_CUDA_PRODUCTS_H

#include <cuda_runtime_api.h>

#include "models/ops/ops.h"

struct sherd_cuda_products;

double sherd_cuda_products_bytes(const struct sherd_workload *workload);

/* On the current GPU. Close it even if this fails; closing allows NULL. */
int sherd_cuda_products_open(struct sherd_cuda_products **products);
void sherd_cuda_products_close(struct sherd_cuda_products *products);

int sherd_cuda_multiply(struct sherd_cuda_products *products, const struct sherd_processor *processor,
                        cudaStream_t stream, const struct sherd_product *product);

#endif
