/* What the kernels for CPUs and for GPUs have in common. This is C and CUDA C++ alike. */
#ifndef SHERD_KERNELS_RULES_H
#define SHERD_KERNELS_RULES_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define SHERD_FORMULA static __device__ __forceinline__
#else
#define SHERD_FORMULA static inline __attribute__((always_inline))
#endif

/* Tensors are cut into blocks of this many elements, counted from their start. A block is never split between
   ranks or threads, and a few blocks fit in the first-level cache. */
enum { SHERD_BLOCK = 1024 };

/* Element i of a block adds its square, in fp64, to lane i % SHERD_LANES, whatever the vector width. The
   upper half of the lanes is then added to the lower, until one is left. */
enum { SHERD_LANES = 32 };

enum { SHERD_RULE_STATES = 3 }; /* at most */

enum sherd_rule {
#define RULE(name, ...) SHERD_RULE_##name,
#include "kernels/rules.def"
#undef RULE
};

enum {
#define RULE(...) +1 // NOLINT(bugprone-macro-parentheses)
    SHERD_RULES = 0
#include "kernels/rules.def"
#undef RULE
};

/* The numbers in one tensor's update; kernels/rules.def says how each rule uses them. */
#define SHERD_COEFFICIENTS(real)                                                                             \
    real divisor;                     /* turns the summed gradient into the unscaled, clipped mean */        \
    real coupled_decay;               /* times the weight, joins the gradient (Lamb: the direction) */       \
    real shrink;                      /* times the weight, leaves the weight */                              \
    real step;                        /* times the direction, leaves the weight */                           \
    real keep1, gain1;                /* first moment: keep1 * old + gain1 * gradient */                     \
    real keep2, gain2;                /* second moment; for Lion, the moment that is stored */               \
    real root_scale;                  /* Adam's bias correction of the second moment's root */               \
    real eps, inner_eps;              /* added to that root, and under it */                                 \
    real gradient_share, moment_share /* of the direction, with momentum */

struct sherd_update {
    enum sherd_rule rule;
    SHERD_COEFFICIENTS(double);
    bool is_bounded;                       /* the new weights are then moved between `lower` and `upper` */
    bool flushes_gradient, flushes_states; /* tiny values count as 0; kernels/formulas.h says which */
    bool bypasses_cache; /* on a CPU: the working weights would leave the cache before they are read */
    uint32_t seed;       /* of stochastic rounding; another for each tensor and update */
    double lower, upper;
};

#endif
