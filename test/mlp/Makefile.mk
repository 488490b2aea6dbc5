EXTRA_DIST += test/mlp/check_with_pytorch.py test/mlp/on-device.sh

if HAVE_BLAS
check_LTLIBRARIES += test/mlp/libsupport.la
test_mlp_libsupport_la_SOURCES = test/mlp/support.c test/mlp/support.h
mlp_test_libs = test/mlp/libsupport.la test/engine/librig.la $(DEVICE_LIBS) libmodels.la $(MODEL_TEST_LIBS)

mlp_tests = test/mlp/training test/mlp/keeping
check_PROGRAMS += $(mlp_tests)
TESTS += $(mlp_tests) test/mlp/on-device.sh
test_mlp_training_LDADD = $(mlp_test_libs)
test_mlp_training_LDFLAGS = $(MODEL_DEVICE_FLAGS)
test_mlp_keeping_LDADD = $(mlp_test_libs)
test_mlp_keeping_LDFLAGS = $(MODEL_DEVICE_FLAGS)
endif
