EXTRA_DIST += \
	test/models/fixture/config.json test/models/fixture/ds_config.json test/models/fixture/expected.json \
	test/models/fixture/model.safetensors test/models/fixture/text.txt

check_LTLIBRARIES += test/models/libfiles.la
test_models_libfiles_la_SOURCES = test/models/files.c test/models/files.h test/models/shell.c test/models/shell.h
MODEL_TEST_LIBS = test/models/libfiles.la $(TEST_LIBS)

MODEL_TESTS = test/models/safetensors test/models/import
test_models_safetensors_LDADD = $(MODEL_TEST_LIBS)
test_models_import_LDADD = $(MODEL_TEST_LIBS)

check_PROGRAMS += $(MODEL_TESTS)
TESTS += $(MODEL_TESTS)
