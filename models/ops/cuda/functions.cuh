/* The elementary functions that formulas.h asks for. */
#ifndef SHERD_MODELS_OPS_CUDA_FUNCTIONS_CUH
#define SHERD_MODELS_OPS_CUDA_FUNCTIONS_CUH

#include "models/ops/cuda/device.cuh"

#define exponential            exp
#define hyperbolic_tangent     tanh
#define exp_minus_one          expm1
#define log_one_plus           log1p
#define normal_distribution(x) (erfc(static_cast<real>(-M_SQRT1_2) * (x)) / 2)

template <class real> static __device__ __forceinline__ real logistic(real x)
{
    /* An exact division would cost more than the memory does, and this one is within 2 ulp. */
    if constexpr (std::is_same_v<real, float>)
        return __fdividef(1, 1 + __expf(-x));
    else
        return 1 / (1 + exp(-x));
}

#include "models/ops/formulas.h"

#endif
