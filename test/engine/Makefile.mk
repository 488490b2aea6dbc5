check_LTLIBRARIES += test/engine/librig.la
test_engine_librig_la_SOURCES = \
	test/engine/digest.c test/engine/digest.h \
	test/engine/reference.c test/engine/reference.h \
	test/engine/rig.c test/engine/rig.h \
	test/engine/table.c test/engine/table.h \
	test/engine/twin.c test/engine/twin.h
ENGINE_TEST_LIBS = test/engine/librig.la $(TEST_LIBS)
PORTABLE_TEST_LIBS = test/engine/librig.la $(DEVICE_TEST_LIBS) $(TEST_LIBS)

ENGINE_TESTS = \
	test/engine/property \
	test/engine/accumulation \
	test/engine/training \
	test/engine/precision \
	test/engine/optimizers \
	test/engine/access \
	test/engine/local \
	test/engine/split \
	test/engine/tied \
	test/engine/same_bits \
	test/engine/reproducible \
	test/engine/reports \
	test/engine/start_up
check_PROGRAMS += $(ENGINE_TESTS)
TESTS += $(ENGINE_TESTS)
EXTRA_DIST += test/engine/make_optimizer_fixture.py test/engine/optimizer_fixture.txt

test_engine_property_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_property_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_accumulation_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_accumulation_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_training_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_training_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_precision_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_precision_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_optimizers_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_optimizers_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_access_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_access_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_local_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_local_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_split_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_split_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_tied_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_tied_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_same_bits_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_same_bits_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_reproducible_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_reproducible_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_reports_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_reports_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_engine_start_up_LDADD = $(PORTABLE_TEST_LIBS)
test_engine_start_up_LDFLAGS = $(DEVICE_TEST_FLAGS)
