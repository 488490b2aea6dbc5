api_tests = \
	test/api/call \
	test/api/create \
	test/api/join \
	test/api/stats
check_PROGRAMS += $(api_tests)
TESTS += $(api_tests)

test_api_call_LDADD = $(failure_test_libs)
test_api_create_LDADD = $(PORTABLE_TEST_LIBS)
test_api_create_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_api_join_LDADD = $(ENGINE_TEST_LIBS)
test_api_stats_LDADD = $(PORTABLE_TEST_LIBS)
test_api_stats_LDFLAGS = $(DEVICE_TEST_FLAGS)
