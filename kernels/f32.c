#include <math.h>

typedef float real;
#define REAL_TYPE SHERD_F32
#define real_sqrt sqrtf
#define real_abs  fabsf
#define REAL_MIN  0x1p-126F

#include "kernels/cpu_passes.h"

const struct sherd_arithmetic SHERD_TABLE(sherd_f32) = {add, squares, divide, bound, update, measure};
