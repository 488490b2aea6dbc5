EXTRA_DIST += bench/compare.py bench/large.py bench/peer.py

if HAVE_BLAS
include_HEADERS += include/sherd_models.h
lib_LTLIBRARIES += libsherd-models.la

# The library's objects, with their internal names still visible to the tests.
noinst_LTLIBRARIES += libmodels.la
libmodels_la_SOURCES = \
	models/attention.c models/attention.h \
	models/dispatch.c models/kernels.h \
	models/functions.h \
	models/gpt2.h models/gpt2_block.c models/gpt2_export.c models/gpt2_generate.c models/gpt2_setup.c \
	models/gpt2_spec.c models/gpt2_train.c \
	models/layers.c models/layers.h \
	models/mlp/cpu.c models/mlp/files.c models/mlp/life.c models/mlp/meeting.c models/mlp/mlp.h \
	models/mlp/network.c models/mlp/network.h models/mlp/passes.c models/mlp/pool.c models/mlp/scales.c \
	models/mlp/snapshot.c models/mlp/spec.c models/mlp/spec.h \
	models/support.c models/support.h
libmodels_la_LIBADD = models/libc_kernels.la $(BLAS_LIBS) $(JANSSON_LIBS)

if HAVE_CUBLAS
libmodels_la_SOURCES += \
	models/mlp/cublas.c models/mlp/cublas.h models/mlp/cuda.c models/mlp/cuda_kernels.cu models/mlp/cuda_kernels.h
libmodels_la_LIBADD += $(CUDA_LIBS)
models/mlp/cuda_kernels.lo: models/mlp/cuda_kernels.h models/functions.h
endif

libsherd_models_la_SOURCES =
libsherd_models_la_LIBADD = libmodels.la libsherd.la
libsherd_models_la_LDFLAGS = -version-info 0:0:0 -no-undefined

noinst_LTLIBRARIES += models/libc_kernels.la
models_libc_kernels_la_SOURCES = models/kernels.c
models_libc_kernels_la_CFLAGS = $(AM_CFLAGS) $(PLAIN_C_CFLAGS)

if HAVE_AVX2
noinst_LTLIBRARIES += models/libavx2_kernels.la
libmodels_la_LIBADD += models/libavx2_kernels.la
models_libavx2_kernels_la_SOURCES = models/kernels.c
models_libavx2_kernels_la_CFLAGS = $(AM_CFLAGS) -DMODEL_ISA=avx2 $(AVX2_CFLAGS)
endif

if HAVE_AVX512
noinst_LTLIBRARIES += models/libavx512_kernels.la
libmodels_la_LIBADD += models/libavx512_kernels.la
models_libavx512_kernels_la_SOURCES = models/kernels.c
models_libavx512_kernels_la_CFLAGS = $(AM_CFLAGS) -DMODEL_ISA=avx512 $(AVX512_CFLAGS)
endif

if HAVE_NEON
noinst_LTLIBRARIES += models/libneon_kernels.la
libmodels_la_LIBADD += models/libneon_kernels.la
models_libneon_kernels_la_SOURCES = models/kernels.c
models_libneon_kernels_la_CFLAGS = $(AM_CFLAGS) -DMODEL_ISA=neon
endif

EXTRA_PROGRAMS += bench/gemm
CLEANFILES += bench/gemm
bench_gemm_LDADD = $(BLAS_LIBS)
endif
