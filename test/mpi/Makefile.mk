mpi_tests = \
	test/mpi/call_log \
	test/mpi/request_queue \
	test/mpi/team
check_PROGRAMS += $(mpi_tests)
TESTS += $(mpi_tests)

test_mpi_call_log_LDADD = $(failure_test_libs)
test_mpi_request_queue_LDADD = $(TEST_LIBS)
test_mpi_team_LDADD = $(TEST_LIBS)
