if HAVE_BLAS
check_PROGRAMS += test/graph/program
TESTS += test/graph/program
test_graph_program_LDADD = libmodels.la $(TEST_LIBS)
endif
