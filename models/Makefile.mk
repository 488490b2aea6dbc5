EXTRA_DIST += bench/compare.py bench/large.py bench/peer.py

if HAVE_BLAS
include_HEADERS += include/sherd_models.h
lib_LTLIBRARIES += libsherd-models.la

# The library's objects, with their internal names still visible to the tests.
noinst_LTLIBRARIES += libmodels.la
libmodels_la_SOURCES = \
	models/graph/acquires.c models/graph/arena.c models/graph/build.c models/graph/build.h models/graph/call.h \
	models/graph/ends.c models/graph/ends.h models/graph/fields.c models/graph/fields.h models/graph/grids.c \
	models/graph/grids.h \
	models/graph/graph.h models/graph/head.c models/graph/head.h models/graph/linear.c models/graph/linear.h \
	models/graph/network.c models/graph/network.h models/graph/operations.c models/graph/operations.h \
	models/graph/program.h models/graph/run.c models/graph/schedule.c models/graph/tiles.h models/graph/units.c \
	models/graph/units.h \
	models/lm/config.c models/lm/config.h models/lm/generate.c models/lm/layers.c \
	models/lm/layers.h models/lm/lm.h models/lm/model.c models/lm/passes.c models/lm/source.c models/lm/source.h \
	models/lm/survey.c models/lm/survey.h \
	models/lm/spec.h \
	models/mlp/calls.c models/mlp/create.c models/mlp/files.c models/mlp/layers.c models/mlp/mlp.h \
	models/net/alone.c models/net/batch.c models/net/batch.h models/net/collectives.c models/net/collectives.h \
	models/net/conversions.c models/net/conversions.h models/net/create.c models/net/description.c \
	models/net/description.h models/net/engines.c models/net/engines.h models/net/layers.c models/net/layers.h \
	models/net/commit.c models/net/commit.h models/net/destroy.c models/net/destroy.h models/net/facts.c \
	models/net/members.c models/net/members.h models/net/net.h models/net/passes.c models/net/passes.h \
	models/net/pool.c models/net/pool.h models/net/record.c models/net/record.h models/net/scales.c \
	models/net/scales.h models/net/skeleton.c models/net/skeleton.h models/net/snapshot.c models/net/snapshot.h \
	models/ops/arguments.h models/ops/formulas.h models/ops/ops.h models/ops/windows.h \
	models/ops/cpu/attention.c models/ops/cpu/convolution.c models/ops/cpu/cpu.h models/ops/cpu/elementwise.c \
	models/ops/cpu/embedding.c models/ops/cpu/group_norm.c models/ops/cpu/kernels.h models/ops/cpu/losses.c \
	models/ops/cpu/norm.c models/ops/cpu/product.c models/ops/cpu/resampling.c models/ops/cpu/score.c \
	models/ops/cpu/table.c \
	models/support.c models/support.h models/weight_files.c models/weight_files.h
libmodels_la_LIBADD = models/libc_kernels.la $(BLAS_LIBS) $(JANSSON_LIBS)
include models/ops/cuda/Makefile.mk

libsherd_models_la_SOURCES =
libsherd_models_la_LIBADD = libmodels.la libsherd.la
libsherd_models_la_LDFLAGS = -version-info 0:0:0 -no-undefined

cpu_kernel_sources = \
	models/ops/cpu/fp32.c models/ops/cpu/fp64.c models/ops/cpu/loops.h models/ops/cpu/panels.h models/ops/cpu/pools.h

noinst_LTLIBRARIES += models/libc_kernels.la
models_libc_kernels_la_SOURCES = $(cpu_kernel_sources)
models_libc_kernels_la_CFLAGS = $(AM_CFLAGS) $(PLAIN_C_CFLAGS)

if HAVE_AVX2
noinst_LTLIBRARIES += models/libavx2_kernels.la
libmodels_la_LIBADD += models/libavx2_kernels.la
models_libavx2_kernels_la_SOURCES = $(cpu_kernel_sources)
models_libavx2_kernels_la_CFLAGS = $(AM_CFLAGS) -DMODEL_ISA=avx2 $(AVX2_CFLAGS) -mfma
endif

if HAVE_AVX512
noinst_LTLIBRARIES += models/libavx512_kernels.la
libmodels_la_LIBADD += models/libavx512_kernels.la
models_libavx512_kernels_la_SOURCES = $(cpu_kernel_sources)
models_libavx512_kernels_la_CFLAGS = $(AM_CFLAGS) -DMODEL_ISA=avx512 $(AVX512_CFLAGS)
endif

if HAVE_NEON
noinst_LTLIBRARIES += models/libneon_kernels.la
libmodels_la_LIBADD += models/libneon_kernels.la
models_libneon_kernels_la_SOURCES = $(cpu_kernel_sources)
models_libneon_kernels_la_CFLAGS = $(AM_CFLAGS) -DMODEL_ISA=neon
endif

EXTRA_PROGRAMS += bench/gemm
CLEANFILES += bench/gemm
bench_gemm_LDADD = $(BLAS_LIBS)
endif
