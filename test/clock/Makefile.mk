# A program that links CLOCK_LIBS first, with CLOCK_FLAGS, runs in simulated time; see clock.h.
if HAVE_BLAS
check_LTLIBRARIES += test/clock/libclock.la
test_clock_libclock_la_SOURCES = \
	test/clock/bound.c test/clock/bound.h \
	test/clock/clock.h \
	test/clock/host.c \
	test/clock/kernels.c \
	test/clock/machine.c test/clock/machine.h \
	test/clock/memory.c \
	test/clock/ops.c \
	test/clock/streams.c test/clock/streams.h \
	test/clock/threads.c test/clock/threads.h
test_clock_libclock_la_CPPFLAGS = $(EMULATED_CPPFLAGS)

CLOCK_LIBS = test/clock/libclock.la test/emulator/libemulated.la libmodels.la
CLOCK_FLAGS = $(device_flags_for_emulator) \
	-Wl,-u,sherd_cuda_calls,-u,cublasLtCreate,-u,cudaMalloc,-u,__wrap_sherd_cuda_ops \
	-Wl,-u,__wrap_sherd_cuda_launch_f32,-u,__wrap_mmap \
	-Wl,--wrap=clock_gettime,--wrap=nanosleep,--wrap=sched_yield,--wrap=mmap \
	-Wl,--wrap=pthread_create,--wrap=pthread_join,--wrap=pthread_mutex_lock,--wrap=pthread_mutex_unlock \
	-Wl,--wrap=pthread_cond_wait,--wrap=pthread_cond_signal,--wrap=pthread_cond_broadcast \
	-Wl,--wrap=sherd_update_on_host,--wrap=sherd_parallel_for \
	-Wl,--wrap=sherd_node_memory,--wrap=sherd_cgroup_memory_limit \
	-Wl,--wrap=sherd_cuda_ops,--wrap=sherd_cuda_launch_f32,--wrap=sherd_cuda_launch_f64 \
	-Wl,--wrap=emulator_launch,--wrap=emulator_enqueue,--wrap=emulator_is_allocated,--wrap=emulator_translate

check_PROGRAMS += test/clock/closed_forms test/clock/offload test/clock/overlap
TESTS += test/clock/closed_forms test/clock/overlap
test_clock_closed_forms_CPPFLAGS = $(EMULATED_CPPFLAGS)
test_clock_closed_forms_LDADD = $(CLOCK_LIBS) $(TEST_LIBS) $(BLAS_LIBS)
test_clock_closed_forms_LDFLAGS = $(CLOCK_FLAGS)
test_clock_overlap_CPPFLAGS = $(EMULATED_CPPFLAGS)
test_clock_overlap_LDADD = $(CLOCK_LIBS) $(TEST_LIBS) $(BLAS_LIBS)
test_clock_overlap_LDFLAGS = $(CLOCK_FLAGS)
test_clock_offload_SOURCES = $(bench_offload) test/clock/meter.c
test_clock_offload_LDADD = $(CLOCK_LIBS) libengine.la $(BLAS_LIBS)
test_clock_offload_LDFLAGS = $(CLOCK_FLAGS)
endif
