nodes_tests = test/nodes/routes test/nodes/layouts test/nodes/sharing test/nodes/messages test/nodes/many_ranks \
	test/nodes/progress
check_PROGRAMS += $(nodes_tests)
TESTS += $(nodes_tests)

check_LTLIBRARIES += test/nodes/libramp.la
test_nodes_libramp_la_SOURCES = test/nodes/ramp.c test/nodes/ramp.h
nodes_test_libs = test/nodes/libramp.la $(ENGINE_TEST_LIBS)

test_nodes_routes_LDADD = $(TEST_LIBS)
test_nodes_layouts_LDADD = $(nodes_test_libs)
test_nodes_sharing_LDADD = $(nodes_test_libs)
test_nodes_sharing_LDFLAGS = -Wl,--wrap=shm_open,--wrap=fstatvfs,--wrap=posix_fallocate
test_nodes_messages_LDADD = $(nodes_test_libs)
test_nodes_many_ranks_LDADD = $(nodes_test_libs)
test_nodes_progress_LDADD = $(nodes_test_libs)
