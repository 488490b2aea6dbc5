EXTRA_DIST += test/fortran/other-compiler

if HAVE_FORTRAN
check_PROGRAMS += test/fortran/module
TESTS += test/fortran/module
test_fortran_module_SOURCES = test/fortran/cases.F90 test/fortran/main.c
test_fortran_module_FCFLAGS = $(libsherd_fortran_la_CPPFLAGS)
test_fortran_module_LDADD = test/libharness.la $(FORTRAN_LIBS)
test/fortran/module-cases.$(OBJEXT): libsherd-fortran.la
endif
