# The emulator, and all of Sherd's sources that use CUDA, compiled a second time for it.
EMULATED_CPPFLAGS = -I$(top_srcdir)/test/emulator/include -I$(top_srcdir)/test/vendor/include $(AM_CPPFLAGS)
emulated_kernels = $(engine_kernels)
emulated_objects = $(emulated_kernels:.cu=-emulated.lo)

SUFFIXES = -emulated.lo
.cu-emulated.lo:
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(LIBTOOL) $(AM_V_lt) --tag=CXX --mode=compile $(CXX) $(DEFS) \
		$(DEFAULT_INCLUDES) $(EMULATED_CPPFLAGS) $(CPPFLAGS) $(EMULATOR_CXXFLAGS) $(EMULATOR_SANITIZERS) \
		-MMD -MP -MT $@ -MF $(@:.lo=.d) -include cuda_runtime.h -c -o $@ -x c++ $<
-include $(emulated_objects:.lo=.d)
CLEANFILES += $(emulated_objects) $(emulated_objects:.lo=.d)

check_LTLIBRARIES += test/emulator/libemulated.la test/emulator/libabsent.la
test_emulator_libemulated_la_SOURCES = \
	lib/runtime/gpu/cuda.c \
	test/emulator/block.c test/emulator/block.h \
	test/emulator/copies.c \
	test/emulator/emulator.h \
	test/emulator/fiber.c test/emulator/fiber.h \
	test/emulator/half.c \
	test/emulator/hooks.h \
	test/emulator/include/cuda_bf16.h test/emulator/include/cuda_fp16.h \
	test/emulator/include/cuda_runtime.h test/emulator/include/cuda_runtime_api.h test/emulator/include/dlfcn.h \
	test/emulator/launch.c \
	test/emulator/memory.c test/emulator/memory.h \
	test/emulator/runtime.c test/emulator/runtime.h \
	test/emulator/shared.c test/emulator/shared.h \
	test/emulator/streams.c test/emulator/streams.h
test_emulator_libemulated_la_CPPFLAGS = $(EMULATED_CPPFLAGS)
test_emulator_libemulated_la_LIBADD = $(emulated_objects)
test_emulator_libemulated_la_DEPENDENCIES = $(emulated_objects)
test_emulator_libabsent_la_SOURCES = test/emulator/absent.c

emulated_kernels += test/emulator/specimens.cu
check_PROGRAMS += test/emulator/catches
TESTS += test/emulator/catches test/emulator/linkage.sh
EXTRA_DIST += test/emulator/linkage.sh test/emulator/mutate.py test/emulator/specimens.cu
test_emulator_catches_SOURCES = test/emulator/catches.c test/emulator/specimens.h
test_emulator_catches_LDADD = test/emulator/libemulated.la $(TEST_LIBS)
test_emulator_catches_LDFLAGS = $(EMULATOR_SANITIZERS)
