#include <math.h>

typedef float real;
#define REAL_TYPE SHERD_F32
#define real_sqrt sqrtf

#include "kernels/cpu_passes.h"

const struct sherd_arithmetic SHERD_TABLE(sherd_f32) = {add, squares, divide, bound, update, measure};
