offload_tests = \
	test/offload/budget \
	test/offload/command \
	test/offload/counts \
	test/offload/floor \
	test/offload/limits \
	test/offload/overlap \
	test/offload/placement \
	test/offload/prefetch \
	test/offload/suspend \
	test/offload/swap_files \
	test/offload/threads \
	test/offload/traffic
check_PROGRAMS += $(offload_tests)
TESTS += $(offload_tests)
EXTRA_DIST += test/offload/two_sockets.xml test/offload/four_numa_nodes.xml

check_LTLIBRARIES += test/offload/libsupport.la
test_offload_libsupport_la_SOURCES = test/offload/support.c test/offload/support.h
offload_test_libs = test/offload/libsupport.la test/config/libsupport.la $(ENGINE_TEST_LIBS)

test_offload_budget_LDADD = $(offload_test_libs)
test_offload_command_LDADD = $(offload_test_libs)
test_offload_counts_LDADD = $(offload_test_libs)
test_offload_floor_LDADD = test/offload/libsupport.la test/config/libsupport.la $(PORTABLE_TEST_LIBS)
test_offload_floor_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_offload_prefetch_LDADD = $(offload_test_libs)
test_offload_threads_LDADD = $(offload_test_libs)
test_offload_traffic_LDADD = $(offload_test_libs)

# The library's own ring is never linked, since slow_drive.c defines all its functions.
test_offload_overlap_SOURCES = test/offload/overlap.c test/offload/slow_drive.c test/offload/slow_drive.h
test_offload_overlap_LDADD = $(offload_test_libs)

test_offload_suspend_SOURCES = test/offload/suspend.c test/failure/faults.c
test_offload_suspend_LDADD = $(offload_test_libs)
test_offload_suspend_LDFLAGS = $(fault_wrappers)
test_offload_swap_files_SOURCES = test/offload/swap_files.c test/failure/faults.c
test_offload_swap_files_LDADD = $(offload_test_libs)
test_offload_swap_files_LDFLAGS = $(fault_wrappers)

# The linker sends the library's questions about the node through machine.c.
machine_wrappers = -Wl,--wrap=hwloc_get_cpubind,--wrap=hwloc_set_area_membind,--wrap=sherd_thread_limit \
	-Wl,--wrap=sherd_file_system_of,--wrap=sherd_drive_nearness,--wrap=sherd_cgroup_memory_limit
test_offload_limits_SOURCES = test/offload/limits.c test/offload/machine.c test/offload/machine.h
test_offload_limits_LDADD = $(offload_test_libs)
test_offload_limits_LDFLAGS = $(machine_wrappers)
test_offload_placement_SOURCES = test/offload/placement.c test/offload/machine.c test/offload/machine.h
test_offload_placement_LDADD = $(offload_test_libs)
test_offload_placement_LDFLAGS = $(machine_wrappers)
