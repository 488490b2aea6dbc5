offload_tests = \
	test/offload/stream \
	test/offload/swap
check_PROGRAMS += $(offload_tests)
TESTS += $(offload_tests)

check_LTLIBRARIES += test/offload/libsupport.la
test_offload_libsupport_la_SOURCES = test/offload/support.c test/offload/support.h
offload_test_libs = test/offload/libsupport.la test/config/libsupport.la $(ENGINE_TEST_LIBS)

test_offload_stream_LDADD = $(TEST_LIBS)
test_offload_swap_SOURCES = test/offload/swap.c test/failure/faults.c
test_offload_swap_LDADD = $(offload_test_libs)
test_offload_swap_LDFLAGS = $(fault_wrappers)
