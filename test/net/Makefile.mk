EXTRA_DIST += test/net/make_fixture.py test/net/on-device.sh test/net/tutorial.sh test/net/unet

if HAVE_BLAS
check_LTLIBRARIES += test/net/libsupport.la
test_net_libsupport_la_SOURCES = test/net/support.c test/net/support.h
net_test_libs = test/net/libsupport.la test/engine/librig.la $(DEVICE_LIBS) libmodels.la $(MODEL_TEST_LIBS)

net_tests = test/net/calls test/net/description test/net/gpu test/net/pytorch test/net/random
check_PROGRAMS += $(net_tests)
TESTS += $(net_tests) test/net/on-device.sh test/net/tutorial.sh
test_net_calls_LDADD = test/net/libsupport.la test/engine/librig.la libmodels.la $(MODEL_TEST_LIBS)
test_net_description_LDADD = $(test_net_calls_LDADD)
test_net_pytorch_LDADD = $(net_test_libs)
test_net_pytorch_LDFLAGS = $(MODEL_DEVICE_FLAGS)
test_net_random_LDADD = $(net_test_libs)
test_net_random_LDFLAGS = $(MODEL_DEVICE_FLAGS)
test_net_gpu_LDADD = $(net_test_libs)
test_net_gpu_LDFLAGS = $(MODEL_DEVICE_FLAGS)

# With the module's own object, so that it reaches the emulator and not the installed libraries.
if HAVE_FORTRAN
check_PROGRAMS += test/net/fortran
TESTS += test/net/fortran
test_net_fortran_SOURCES = test/net/fortran_cases.F90 test/net/fortran_main.c
test_net_fortran_LDADD = $(libsherd_fortran_la_OBJECTS) $(net_test_libs)
test_net_fortran_LDFLAGS = $(MODEL_DEVICE_FLAGS)
test/net/fortran_cases.$(OBJEXT): libsherd-fortran.la
endif
endif
