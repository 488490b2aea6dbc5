#include <math.h>

typedef float real;
#define real_sqrt sqrtf

#include "kernels/arithmetic.h"

const struct sherd_arithmetic SHERD_TABLE(sherd_f32) = {add,          squares, divide,
                                                        apply_update, bound,   lamb_measure};
