plan_tests = \
	test/plan/budget \
	test/plan/buffers \
	test/plan/footprint \
	test/plan/nodes \
	test/plan/planner \
	test/plan/traffic
check_PROGRAMS += $(plan_tests)
TESTS += $(plan_tests)

test_plan_budget_LDADD = $(offload_test_libs)
test_plan_buffers_LDADD = $(offload_test_libs)
test_plan_footprint_LDADD = test/offload/libsupport.la test/config/libsupport.la $(PORTABLE_TEST_LIBS)
test_plan_footprint_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_plan_nodes_LDADD = $(nodes_test_libs)
test_plan_planner_LDADD = $(TEST_LIBS)
test_plan_traffic_LDADD = $(offload_test_libs)
