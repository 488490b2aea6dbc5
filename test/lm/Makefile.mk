EXTRA_DIST += \
	test/lm/check_export.py test/lm/check_pretrained.py test/lm/make_fixture.py test/lm/make_gpt2_fixture.py \
	test/lm/reference.py test/lm/fixture \
	test/lm/make-released test/lm/make_released_mlp.c test/lm/version-0.1

if HAVE_BLAS
check_LTLIBRARIES += test/lm/librun.la
test_lm_librun_la_SOURCES = test/lm/run.c test/lm/run.h
LM_TEST_LIBS = test/lm/librun.la libmodels.la $(MODEL_TEST_LIBS)

lm_tests = test/lm/training test/lm/options test/lm/gpt2 test/lm/settings test/lm/folders test/lm/released test/lm/gpu
check_PROGRAMS += $(lm_tests)
TESTS += $(lm_tests)

test_lm_training_LDADD = $(LM_TEST_LIBS)
test_lm_options_LDADD = $(LM_TEST_LIBS)
test_lm_gpt2_LDADD = $(LM_TEST_LIBS)
test_lm_settings_LDADD = $(LM_TEST_LIBS)
test_lm_folders_LDADD = test/checkpoint/libsubject.la $(LM_TEST_LIBS)
test_lm_released_SOURCES = test/lm/released.c test/lm/released_mlp.h
test_lm_released_LDADD = $(LM_TEST_LIBS)
test_lm_gpu_LDADD = test/lm/librun.la $(DEVICE_LIBS) libmodels.la $(MODEL_TEST_LIBS)
test_lm_gpu_LDFLAGS = $(MODEL_DEVICE_FLAGS)
endif
