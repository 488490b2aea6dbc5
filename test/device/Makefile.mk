# A program that links DEVICE_LIBS before libmodels.la and libengine.la has the emulator for its GPU, or with
# `make TEST_DEVICE=cuda` a real one. It needs MODEL_DEVICE_FLAGS, or if it has no models, DEVICE_FLAGS.
DEVICE_LIBS = test/device/libdevice.la
DEVICE_FLAGS = -Wl,-u,sherd_cuda_calls $(device_flags_for_$(TEST_DEVICE))
MODEL_DEVICE_FLAGS = -Wl,-u,sherd_cuda_ops,-u,cublasLtCreate,-u,cudnnCreate $(DEVICE_FLAGS)

device_for_ = test/emulator/libemulated.la
device_for_cuda = test/emulator/libabsent.la
device_flags_for_ = -export-dynamic $(EMULATOR_SANITIZERS)
device_for_emulator = $(device_for_)
device_flags_for_emulator = $(device_flags_for_)

check_LTLIBRARIES += test/device/libdevice.la
test_device_libdevice_la_SOURCES =
test_device_libdevice_la_LIBADD = $(device_for_$(TEST_DEVICE))
test_device_libdevice_la_DEPENDENCIES = $(device_for_$(TEST_DEVICE)) test/device/linked-for-$(TEST_DEVICE)
CLEANFILES += test/device/linked-for-*
test/device/linked-for-$(TEST_DEVICE):
	$(AM_V_at)$(MKDIR_P) $(@D) && rm -f test/device/linked-for-* && touch $@

# With these, tests that were written for the CPU run on the device when TEST_DEVICE is set; see caller.h.
check_LTLIBRARIES += test/device/libcaller.la
test_device_libcaller_la_SOURCES = test/device/caller.c test/device/caller.h test/device/dealer.c \
	test/device/dealer.h
DEVICE_TEST_LIBS = test/device/libcaller.la $(DEVICE_LIBS)
DEVICE_TEST_FLAGS = $(DEVICE_FLAGS) -Wl,-u,deal_tiles,--wrap=MPI_Isend,--wrap=MPI_Irecv \
	-Wl,--wrap=sherd_create,--wrap=sherd_commit,--wrap=sherd_free,--wrap=sherd_release,--wrap=sherd_end_gather \
	-Wl,--wrap=sherd_weights,--wrap=sherd_edit_weights,--wrap=sherd_gradient,--wrap=sherd_add_gradient \
	-Wl,--wrap=sherd_piece_weights,--wrap=sherd_edit_piece_weights,--wrap=sherd_piece_gradient \
	-Wl,--wrap=sherd_add_piece_gradient,--wrap=sherd_affordable_extras,--wrap=sherd_tile_queue_take

device_tests = test/device/kernels test/device/memory test/device/no_gpu test/device/runtime test/device/same_bits \
	test/device/update
check_PROGRAMS += $(device_tests)
TESTS += $(device_tests) test/device/suite.sh
EXTRA_DIST += test/device/on-gpu test/device/suite.sh

test_device_kernels_SOURCES = test/device/cpu_launch.c test/device/cpu_launch.h test/device/kernels.c
test_device_kernels_LDADD = $(PORTABLE_TEST_LIBS)
test_device_kernels_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_device_memory_LDADD = $(PORTABLE_TEST_LIBS)
test_device_memory_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_device_no_gpu_LDADD = $(ENGINE_TEST_LIBS)
test_device_runtime_LDADD = $(PORTABLE_TEST_LIBS)
test_device_runtime_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_device_same_bits_LDADD = $(PORTABLE_TEST_LIBS)
test_device_same_bits_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_device_update_LDADD = $(PORTABLE_TEST_LIBS)
test_device_update_LDFLAGS = $(DEVICE_TEST_FLAGS)

if HAVE_BLAS
check_PROGRAMS += test/device/sherd
test_device_sherd_SOURCES = $(sherd_SOURCES)
test_device_sherd_LDADD = tools/libcommand.la $(DEVICE_LIBS) libmodels.la libengine.la $(BLAS_LIBS)
test_device_sherd_LDFLAGS = $(MODEL_DEVICE_FLAGS)
endif
