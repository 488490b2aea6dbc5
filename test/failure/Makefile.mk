failure_tests = test/failure/divergence test/failure/join test/failure/misuse test/failure/resources
check_PROGRAMS += $(failure_tests)
TESTS += $(failure_tests)

check_LTLIBRARIES += test/failure/libtoy.la
test_failure_libtoy_la_SOURCES = test/failure/toy.c test/failure/toy.h
failure_test_libs = test/failure/libtoy.la $(TEST_LIBS)
test_failure_divergence_LDADD = $(failure_test_libs)
test_failure_join_LDADD = $(ENGINE_TEST_LIBS)
test_failure_misuse_LDADD = $(failure_test_libs)

# The linker sends the library's calls of these, and nobody else's, through faults.c.
fault_wrappers = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=mmap,--wrap=mlock,--wrap=fcntl \
	-Wl,--wrap=posix_fallocate,--wrap=sherd_ring_create,--wrap=sherd_ring_prepare,--wrap=sherd_ring_reap
test_failure_resources_SOURCES = test/failure/resources.c test/failure/faults.c test/failure/faults.h
test_failure_resources_LDADD = $(failure_test_libs)
test_failure_resources_LDFLAGS = $(fault_wrappers)
