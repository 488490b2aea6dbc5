config_tests = \
	test/config/command \
	test/config/fuzz \
	test/config/manual \
	test/config/meaning \
	test/config/reader
check_PROGRAMS += $(config_tests)
TESTS += $(config_tests)
EXTRA_DIST += test/config/fixtures.json test/config/make_fixtures.py test/config/seeds

check_LTLIBRARIES += test/config/libsupport.la
test_config_libsupport_la_SOURCES = test/config/support.c test/config/support.h
config_test_libs = test/config/libsupport.la $(TEST_LIBS)

test_config_fuzz_SOURCES = test/config/fuzz.c test/config/fuzz_target.c test/config/fuzz_target.h
test_config_command_LDADD = $(config_test_libs)
test_config_fuzz_LDADD = $(config_test_libs)
test_config_manual_LDADD = $(config_test_libs)
test_config_meaning_LDADD = $(config_test_libs)
test_config_reader_LDADD = $(config_test_libs)

update-config-manual: test/config/manual$(EXEEXT)
	TEST_SRCDIR='$(abs_top_srcdir)' test/config/manual --update

# Coverage-guided fuzzing under the sanitizers. It needs clang's libFuzzer, and is not part of make check.
FUZZ_CC = clang
FUZZ_SECONDS = 120
fuzz-config:
	$(FUZZ_CC) $(AM_CPPFLAGS) -std=c11 -g -O1 -fsanitize=fuzzer,address,undefined,float-cast-overflow \
		-fno-sanitize-recover=all -o test/config/libfuzzer $(top_srcdir)/test/config/fuzz_target.c \
		$(top_srcdir)/base/log.c $(top_srcdir)/base/status.c $(top_srcdir)/base/text.c \
		$(top_srcdir)/lib/config/*.c \
		$(top_srcdir)/lib/optim/optimizers.c $(top_srcdir)/lib/optim/schedule.c \
		$(top_srcdir)/lib/plan/settings.c $(JANSSON_LIBS) -lm
	$(MKDIR_P) test/config/corpus
	test/config/libfuzzer -max_total_time=$(FUZZ_SECONDS) test/config/corpus $(top_srcdir)/test/config/seeds
CLEANFILES += test/config/libfuzzer test/config/corpus/*
