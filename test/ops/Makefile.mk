EXTRA_DIST += test/ops/make_fixture.py test/ops/recorded.json

if HAVE_BLAS
check_PROGRAMS += test/ops/cpu
TESTS += test/ops/cpu
test_ops_cpu_LDADD = test/ops/libcases.la libmodels.la $(TEST_LIBS)

check_LTLIBRARIES += test/ops/libcases.la
test_ops_libcases_la_SOURCES = \
	test/ops/attention.c test/ops/cases.c test/ops/cases.h test/ops/convolutions.c test/ops/fields.c \
	test/ops/linear.c test/ops/losses.c test/ops/rows.c test/ops/trial.c test/ops/trial.h

check_PROGRAMS += test/ops/cuda
TESTS += test/ops/cuda
test_ops_cuda_LDADD = test/ops/libcases.la $(DEVICE_LIBS) libmodels.la $(TEST_LIBS)
test_ops_cuda_LDFLAGS = $(MODEL_DEVICE_FLAGS)
endif
