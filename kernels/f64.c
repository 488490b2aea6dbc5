#include <math.h>

typedef double real;
#define real_sqrt sqrt

#include "kernels/arithmetic.h"

const struct sherd_arithmetic SHERD_TABLE(sherd_f64) = {add,          squares, divide,
                                                        apply_update, bound,   lamb_measure};
