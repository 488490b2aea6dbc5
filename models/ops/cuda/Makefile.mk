# The tests compile the first two lists again, for the emulator.
cuda_ops_c_sources = \
	models/ops/cuda/convolutions.c models/ops/cuda/fused_attention.c models/ops/cuda/ops.c \
	models/ops/cuda/products.c models/ops/cuda/runtime.c
cuda_ops_kernel_sources = \
	models/ops/cuda/attention.cu models/ops/cuda/columns.cu models/ops/cuda/elementwise.cu \
	models/ops/cuda/embedding.cu models/ops/cuda/losses.cu models/ops/cuda/norm.cu \
	models/ops/cuda/convolution.cu models/ops/cuda/group_norm.cu models/ops/cuda/resampling.cu \
	models/ops/cuda/score.cu
cuda_ops_headers = \
	models/ops/cuda/cudnn_attention.h models/ops/cuda/device.cuh models/ops/cuda/fused_attention.h \
	models/ops/cuda/kernels.h models/ops/cuda/products.h models/ops/cuda/runtime.h \
	models/ops/cuda/convolutions.h models/ops/cuda/cudnn_convolution.h models/ops/cuda/fields.cuh \
	models/ops/cuda/functions.cuh

if HAVE_CUBLAS
libmodels_la_SOURCES += $(cuda_ops_c_sources) $(cuda_ops_kernel_sources) $(cuda_ops_headers)
libmodels_la_LIBADD += $(CUDA_LIBS) $(CUDNN_LIBS)
if HAVE_CUDNN_H
libmodels_la_SOURCES += models/ops/cuda/cudnn_convolution.c
else
libmodels_la_SOURCES += models/ops/cuda/no_cudnn_convolution.c
endif
if HAVE_CUDNN
libmodels_la_LIBADD += models/ops/cuda/cudnn_attention.lo
else
libmodels_la_SOURCES += models/ops/cuda/no_cudnn.c
endif
else
libmodels_la_SOURCES += models/ops/cuda/absent.c
endif

$(cuda_ops_kernel_sources:.cu=.lo): models/ops/arguments.h models/ops/formulas.h models/ops/windows.h \
	models/ops/cuda/device.cuh models/ops/cuda/fields.cuh models/ops/cuda/functions.cuh models/ops/cuda/kernels.h

# Automake is not told that this is C++, or it would link every build with the C++ compiler.
EXTRA_DIST += models/ops/cuda/cudnn_attention.cc
CLEANFILES += models/ops/cuda/cudnn_attention.lo
models/ops/cuda/cudnn_attention.lo: models/ops/cuda/cudnn_attention.cc models/ops/cuda/cudnn_attention.h \
		models/ops/cuda/runtime.h models/ops/arguments.h
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(LIBTOOL) $(AM_V_lt) --tag=CC --mode=compile $(NVCC) -I$(top_srcdir) \
		-I$(top_srcdir)/include $(CUDNN_NVCCFLAGS) $(NVCCFLAGS) -prefer-non-pic \
		-c -o $@ $(top_srcdir)/models/ops/cuda/cudnn_attention.cc
