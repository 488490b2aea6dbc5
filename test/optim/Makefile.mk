optim_tests = \
	test/optim/bf16_state \
	test/optim/boundary \
	test/optim/monitor \
	test/optim/optimizers \
	test/optim/schedule \
	test/optim/subnormals \
	test/optim/update
check_PROGRAMS += $(optim_tests)
TESTS += $(optim_tests)
EXTRA_DIST += test/optim/check_tensorboard.py test/optim/make_optimizer_fixture.py test/optim/optimizer_fixture.txt

test_optim_bf16_state_LDADD = $(PORTABLE_TEST_LIBS)
test_optim_bf16_state_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_optim_boundary_LDADD = $(PORTABLE_TEST_LIBS)
test_optim_boundary_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_optim_monitor_LDADD = $(config_test_libs)
test_optim_optimizers_LDADD = $(PORTABLE_TEST_LIBS)
test_optim_optimizers_LDFLAGS = $(DEVICE_TEST_FLAGS)
test_optim_schedule_LDADD = $(config_test_libs)
test_optim_subnormals_LDADD = $(TEST_LIBS)
test_optim_update_LDADD = $(MODULE_TEST_LIBS)
