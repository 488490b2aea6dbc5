/* The kernels in fp64. Their elementary functions are libm's. */
#include <math.h>

typedef double real;
#define REAL_TYPE  SHERD_F64
#define REAL_BYTES 8
#define real_sqrt  sqrt
#define real_fma   fma

#define exponential            exp
#define logistic(x)            (1 / (1 + exp(-(x))))
#define hyperbolic_tangent     tanh
#define exp_minus_one          expm1
#define log_one_plus           log1p
#define normal_distribution(x) (erfc(-M_SQRT1_2 * (x)) / 2)

#include "models/ops/cpu/loops.h"
#include "models/ops/cpu/panels.h"
#include "models/ops/cpu/pools.h"

const struct sherd_model_kernels TABLE_OF(fp64, MODEL_ISA) = {REAL_KERNELS};
