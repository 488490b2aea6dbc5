/* For the files that are compiled once per instruction set, with SHERD_ISA set to its name. */
#ifndef SHERD_KERNELS_ISA_H
#define SHERD_KERNELS_ISA_H

#include "kernels/kernels.h"

#ifdef __FAST_MATH__
#error "-ffast-math would remove the checks for Inf and NaN, and make results depend on the instruction set"
#endif

#define SHERD_PASTE(name, isa)    name##_##isa
#define SHERD_WITH_ISA(name, isa) SHERD_PASTE(name, isa)
#define SHERD_QUOTE(isa)          #isa
#define SHERD_ISA_TEXT(isa)       SHERD_QUOTE(isa)

/* Each set exports these three tables, as sherd_kernels_avx2 and so on. */
#define SHERD_TABLE(name) SHERD_WITH_ISA(name, SHERD_ISA)
extern const struct sherd_kernels SHERD_TABLE(sherd_kernels);
extern const struct sherd_arithmetic SHERD_TABLE(sherd_f32), SHERD_TABLE(sherd_f64);

#ifdef SHERD_PLAIN_C
#define SHERD_SIMD
#else
#define SHERD_SIMD _Pragma("omp simd")
#endif

#endif
