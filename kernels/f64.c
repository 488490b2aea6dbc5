#include <math.h>

typedef double real;
#define REAL_TYPE SHERD_F64
#define real_sqrt sqrt
#define real_abs  fabs
#define REAL_MIN  0x1p-1022

#include "kernels/cpu_passes.h"

const struct sherd_arithmetic SHERD_TABLE(sherd_f64) = {add, squares, divide, bound, update, measure};
