check_PROGRAMS += test/sequences/sequences
TESTS += test/sequences/sequences
test_sequences_sequences_SOURCES = \
	test/sequences/fields.c \
	test/sequences/files.c \
	test/sequences/main.c \
	test/sequences/model.c test/sequences/model.h \
	test/sequences/run.c test/sequences/run.h \
	test/sequences/scenario.c test/sequences/scenario.h \
	test/sequences/control.c \
	test/sequences/training.c
test_sequences_sequences_LDADD = $(PORTABLE_TEST_LIBS)
test_sequences_sequences_LDFLAGS = $(DEVICE_TEST_FLAGS)
