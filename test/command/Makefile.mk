check_PROGRAMS += test/command/plan
TESTS += test/command/plan
test_command_plan_LDADD = $(offload_test_libs)

EXTRA_DIST += test/command/data test/command/field_data test/command/make_data.py test/command/make_fields.py

if HAVE_BLAS
check_LTLIBRARIES += test/command/libarrays.la
test_command_libarrays_la_SOURCES = test/command/arrays.c test/command/arrays.h
command_test_libs = test/command/libarrays.la $(checkpoint_test_libs)

command_tests = test/command/inputs test/command/train test/command/fine_tuning test/command/gpu \
	test/command/fields test/command/networks
check_PROGRAMS += $(command_tests)
TESTS += $(command_tests)

test_command_inputs_LDADD = tools/libcommand.la libmodels.la $(command_test_libs)
test_command_fields_LDADD = $(test_command_inputs_LDADD)
test_command_networks_LDADD = $(command_test_libs)
test_command_train_LDADD = $(command_test_libs)
test_command_fine_tuning_LDADD = $(command_test_libs)
test_command_gpu_LDADD = $(command_test_libs)
endif
