examplesdir = $(docdir)/examples
dist_examples_DATA = examples/fit.c examples/fit_gpu.cu examples/tiny.json examples/zero3-nvme.json

check_PROGRAMS += examples/fit
examples_fit_LDADD = libengine.la

if HAVE_CUDA
EXTRA_PROGRAMS += examples/fit_gpu
CLEANFILES += examples/fit_gpu
endif
examples_fit_gpu_SOURCES = examples/fit_gpu.cu
examples_fit_gpu_LDADD = libengine.la
