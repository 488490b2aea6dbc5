# A test program that links these, with these flags, runs on a device when TEST_DEVICE is set; see caller.h.
check_LTLIBRARIES += test/device/libcaller.la
test_device_libcaller_la_SOURCES = \
	test/device/caller.c test/device/caller.h \
	test/device/strict.c test/device/strict.h test/device/strict_kernels.c
DEVICE_TEST_LIBS = test/device/libcaller.la
DEVICE_TEST_FLAGS = -Wl,--wrap=sherd_cuda_calls,--wrap=MPI_Isend,--wrap=MPI_Irecv \
	-Wl,--wrap=sherd_create,--wrap=sherd_commit,--wrap=sherd_free,--wrap=sherd_release,--wrap=sherd_end_gather \
	-Wl,--wrap=sherd_weights,--wrap=sherd_edit_weights,--wrap=sherd_gradient,--wrap=sherd_add_gradient

device_tests = test/device/kernels test/device/memory test/device/runtime test/device/same_bits
check_PROGRAMS += $(device_tests)
TESTS += $(device_tests) test/device/suite.sh
EXTRA_DIST += test/device/on-gpu test/device/suite.sh

test_device_kernels_LDADD = $(PORTABLE_TEST_LIBS)
test_device_kernels_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_device_memory_LDADD = $(PORTABLE_TEST_LIBS)
test_device_memory_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_device_runtime_LDADD = $(PORTABLE_TEST_LIBS)
test_device_runtime_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_device_same_bits_LDADD = $(PORTABLE_TEST_LIBS)
test_device_same_bits_LDFLAGS = $(DEVICE_TEST_FLAGS)
