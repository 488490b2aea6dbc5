/* The MLP's choices of function. This is C and CUDA C++ alike. */
#ifndef SHERD_MODELS_FUNCTIONS_H
#define SHERD_MODELS_FUNCTIONS_H

enum sherd_activation { SHERD_RELU, SHERD_GELU, SHERD_SILU, SHERD_TANH, SHERD_ACTIVATIONS };

enum sherd_loss { SHERD_MSE, SHERD_MAE, SHERD_CROSS_ENTROPY, SHERD_LOSSES };

/* GELU is x (1 + tanh u) / 2 = x / (1 + e^-2u), with 2u = x (GELU_LINEAR + GELU_CUBIC x^2). */
#define GELU_LINEAR ((float)(M_2_SQRTPI * M_SQRT2))
#define GELU_CUBIC  ((float)(M_2_SQRTPI * M_SQRT2 * 0.044715))

#define MLP_NORM_EPSILON 1e-5F

#endif
