unit_tests = test/unit/exact_sum test/unit/kernels test/unit/offload test/unit/plan
check_PROGRAMS += $(unit_tests)
TESTS += $(unit_tests)
test_unit_exact_sum_LDADD = $(TEST_LIBS)
test_unit_kernels_LDADD = $(TEST_LIBS)
test_unit_offload_LDADD = $(TEST_LIBS)
test_unit_plan_LDADD = $(TEST_LIBS)
EXTRA_DIST += test/unit/neon-under-qemu
