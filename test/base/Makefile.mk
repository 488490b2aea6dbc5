base_tests = \
	test/base/exact_sum \
	test/base/parallel
check_PROGRAMS += $(base_tests)
TESTS += $(base_tests)

test_base_exact_sum_LDADD = $(TEST_LIBS)
test_base_parallel_LDADD = $(TEST_LIBS)
