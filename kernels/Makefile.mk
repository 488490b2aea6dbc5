libengine_la_SOURCES += kernels/kernels.h kernels/launch.h kernels/mixed.c kernels/rules.def \
	kernels/rules.h kernels/select.c kernels/strip.h

# Compiled once per instruction set. No other file gets these flags, so the library starts on any CPU.
isa_sources = \
	kernels/arithmetic.h kernels/cpu_passes.h kernels/formulas.h kernels/half.h kernels/isa.h \
	kernels/random.h kernels/streaming.h kernels/f32.c kernels/f64.c kernels/table.c

noinst_LTLIBRARIES += kernels/libplain.la
libengine_la_LIBADD += kernels/libplain.la
kernels_libplain_la_SOURCES = $(isa_sources)
kernels_libplain_la_CFLAGS = $(AM_CFLAGS) -DSHERD_ISA=c -DSHERD_PLAIN_C $(PLAIN_C_CFLAGS)

if HAVE_AVX2
noinst_LTLIBRARIES += kernels/libavx2.la
libengine_la_LIBADD += kernels/libavx2.la
kernels_libavx2_la_SOURCES = $(isa_sources)
kernels_libavx2_la_CFLAGS = $(AM_CFLAGS) -DSHERD_ISA=avx2 $(AVX2_CFLAGS)
endif

if HAVE_AVX512
noinst_LTLIBRARIES += kernels/libavx512.la
libengine_la_LIBADD += kernels/libavx512.la
kernels_libavx512_la_SOURCES = $(isa_sources)
kernels_libavx512_la_CFLAGS = $(AM_CFLAGS) -DSHERD_ISA=avx512 $(AVX512_CFLAGS)
endif

if HAVE_NEON
noinst_LTLIBRARIES += kernels/libneon.la
libengine_la_LIBADD += kernels/libneon.la
kernels_libneon_la_SOURCES = $(isa_sources)
kernels_libneon_la_CFLAGS = $(AM_CFLAGS) -DSHERD_ISA=neon
endif

# Libtool's flag for position-independent code would be refused, so CUDA_NVCCFLAGS has its own.
NVCC_COMPILE = $(NVCC) -I$(top_srcdir) -I$(top_srcdir)/include $(CUDA_NVCCFLAGS) $(NVCCFLAGS)
.cu.lo:
	$(AM_V_GEN)$(LIBTOOL) $(AM_V_lt) --tag=CC --mode=compile $(NVCC_COMPILE) -prefer-non-pic -c -o $@ $<

# For programs, which include mpi.h.
.cu.o:
	$(AM_V_GEN)$(NVCC_COMPILE) -ccbin $(CC) -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX -c -o $@ $<

engine_kernels = kernels/cuda_f32.cu kernels/cuda_f64.cu
if HAVE_CUDA
libengine_la_SOURCES += $(engine_kernels) kernels/cuda.h kernels/cuda_passes.cuh
endif
kernels/cuda_f32.lo kernels/cuda_f64.lo: kernels/cuda.h kernels/cuda_passes.cuh kernels/formulas.h kernels/half.h \
	kernels/launch.h kernels/random.h kernels/rules.def kernels/rules.h kernels/strip.h base/hash.h
