failure_tests = \
	test/failure/campaign \
	test/failure/endurance \
	test/failure/gpu_campaign \
	test/failure/resources \
	test/failure/traps
check_PROGRAMS += $(failure_tests)
TESTS += $(failure_tests)

check_LTLIBRARIES += test/failure/libtoy.la
test_failure_libtoy_la_SOURCES = test/failure/toy.c test/failure/toy.h
failure_test_libs = test/failure/libtoy.la $(TEST_LIBS)
test_failure_traps_LDADD = $(failure_test_libs)

# The linker sends the library's calls of these, and nobody else's, through faults.c.
fault_wrappers = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=mmap,--wrap=mlock,--wrap=fcntl \
	-Wl,--wrap=posix_fallocate,--wrap=sherd_ring_create,--wrap=sherd_ring_prepare,--wrap=sherd_ring_reap
test_failure_resources_SOURCES = test/failure/resources.c test/failure/faults.c test/failure/faults.h
test_failure_resources_LDADD = $(failure_test_libs)
test_failure_resources_LDFLAGS = $(fault_wrappers)

# And these through system.c.
system_wrappers = $(fault_wrappers) \
	-Wl,--wrap=access,--wrap=close,--wrap=fallocate,--wrap=fopen,--wrap=fstat,--wrap=fstatfs,--wrap=fstatvfs \
	-Wl,--wrap=fsync,--wrap=ftruncate,--wrap=getrlimit,--wrap=lstat,--wrap=madvise,--wrap=mkdir,--wrap=munmap \
	-Wl,--wrap=open,--wrap=open_memstream,--wrap=opendir,--wrap=pread,--wrap=pwrite,--wrap=rename,--wrap=rmdir \
	-Wl,--wrap=shm_open,--wrap=stat,--wrap=statvfs,--wrap=strdup,--wrap=sync_file_range,--wrap=unlink \
	-Wl,--wrap=pthread_create,--wrap=pthread_join,--wrap=sherd_ring_register,--wrap=sherd_ring_submit \
	-Wl,--wrap=MPI_Query_thread
system_sources = test/failure/faults.c test/failure/system.c test/failure/system.h
test_failure_campaign_SOURCES = test/failure/campaign.c test/failure/script.c test/failure/script.h \
	$(system_sources)
test_failure_campaign_LDADD = $(failure_test_libs)
test_failure_campaign_LDFLAGS = $(system_wrappers)
test_failure_gpu_campaign_SOURCES = $(test_failure_campaign_SOURCES) test/failure/device.c
test_failure_gpu_campaign_CPPFLAGS = $(AM_CPPFLAGS) -DON_GPU=true
test_failure_gpu_campaign_LDADD = test/failure/libtoy.la $(DEVICE_TEST_LIBS) $(TEST_LIBS)
test_failure_gpu_campaign_LDFLAGS = $(system_wrappers) $(DEVICE_TEST_FLAGS) -Wl,--wrap=sherd_cuda_calls
test_failure_endurance_SOURCES = test/failure/endurance.c $(system_sources)
test_failure_endurance_LDADD = $(failure_test_libs)
test_failure_endurance_LDFLAGS = $(system_wrappers)
