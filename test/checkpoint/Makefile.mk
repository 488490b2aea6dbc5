EXTRA_DIST += test/checkpoint/version-1

check_LTLIBRARIES += test/checkpoint/libsubject.la
test_checkpoint_libsubject_la_SOURCES = \
	test/checkpoint/folders.c test/checkpoint/folders.h \
	test/checkpoint/subject.c test/checkpoint/subject.h
checkpoint_test_libs = test/checkpoint/libsubject.la test/engine/librig.la $(MODEL_TEST_LIBS)
portable_checkpoint_libs = test/checkpoint/libsubject.la test/models/libfiles.la $(PORTABLE_TEST_LIBS)

checkpoint_tests = \
	test/checkpoint/shard_writer \
	test/checkpoint/restart \
	test/checkpoint/load \
	test/checkpoint/more_ranks \
	test/checkpoint/damage \
	test/checkpoint/crash \
	test/checkpoint/allocations \
	test/checkpoint/background \
	test/checkpoint/background_unthreaded \
	test/checkpoint/resources \
	test/checkpoint/pages \
	test/checkpoint/sharing \
	test/checkpoint/rivals \
	test/checkpoint/budget \
	test/checkpoint/export \
	test/checkpoint/export_pages \
	test/checkpoint/format
if HAVE_BLAS
checkpoint_tests += test/checkpoint/command
endif
check_PROGRAMS += $(checkpoint_tests)
TESTS += $(checkpoint_tests)

test_checkpoint_shard_writer_LDADD = $(MODULE_TEST_LIBS)
test_checkpoint_restart_LDADD = $(checkpoint_test_libs)
test_checkpoint_load_LDADD = $(portable_checkpoint_libs)
test_checkpoint_load_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_checkpoint_more_ranks_LDADD = test/runtime/libramp.la $(checkpoint_test_libs)
test_checkpoint_damage_LDADD = $(checkpoint_test_libs)
test_checkpoint_background_LDADD = $(portable_checkpoint_libs)
test_checkpoint_background_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_checkpoint_resources_LDADD = $(checkpoint_test_libs)
test_checkpoint_export_LDADD = $(portable_checkpoint_libs)
test_checkpoint_export_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_checkpoint_export_pages_LDADD = $(checkpoint_test_libs)
test_checkpoint_export_pages_LDFLAGS = -Wl,--wrap=pwrite,--wrap=fallocate,--wrap=sysconf
test_checkpoint_budget_LDADD = $(checkpoint_test_libs)
test_checkpoint_format_LDADD = $(checkpoint_test_libs)
test_checkpoint_command_LDADD = $(checkpoint_test_libs)

test_checkpoint_background_unthreaded_SOURCES = test/checkpoint/background.c
test_checkpoint_background_unthreaded_CPPFLAGS = $(AM_CPPFLAGS) -DPLAIN_MPI_INIT=true
test_checkpoint_background_unthreaded_LDADD = $(checkpoint_test_libs)

test_checkpoint_allocations_SOURCES = test/checkpoint/allocations.c test/failure/faults.c
test_checkpoint_allocations_LDADD = $(checkpoint_test_libs)
test_checkpoint_allocations_LDFLAGS = $(fault_wrappers)

# The linker sends the library's calls of these through watch.c.
test_checkpoint_crash_SOURCES = test/checkpoint/crash.c test/checkpoint/watch.c test/checkpoint/watch.h
test_checkpoint_crash_LDADD = $(checkpoint_test_libs)
test_checkpoint_crash_LDFLAGS = -Wl,--wrap=pwrite,--wrap=fallocate,--wrap=ftruncate,--wrap=fsync,--wrap=rename \
	-Wl,--wrap=unlink,--wrap=rmdir,--wrap=fcntl,--wrap=sherd_io_queue_add

test_checkpoint_sharing_LDADD = $(checkpoint_test_libs)
test_checkpoint_sharing_LDFLAGS = -Wl,--wrap=sherd_claimant_self,--wrap=open,--wrap=opendir,--wrap=lstat
test_checkpoint_rivals_LDADD = $(checkpoint_test_libs)
test_checkpoint_rivals_LDFLAGS = -Wl,--wrap=sherd_claimant_self

# make check runs a few of these trials.
RIVAL_TRIALS = 200
.PHONY: check-rivals
check-rivals: test/checkpoint/rivals
	$(AM_TESTS_ENVIRONMENT) RIVAL_TRIALS=$(RIVAL_TRIALS) TEST_DEADLINE=3600 $(LOG_COMPILER) test/checkpoint/rivals

test_checkpoint_pages_LDADD = $(checkpoint_test_libs)
test_checkpoint_pages_LDFLAGS = -Wl,--wrap=sysconf,--wrap=sherd_ring_prepare
