TESTS += test/interface/names.sh test/interface/examples.sh
EXTRA_DIST += test/interface/examples.sh test/interface/installed test/interface/names.sh test/interface/report.sh

installcheck-local:
	MPICC='$(CC)' MPIFC='$(FC)' MPIEXEC='$(MPIEXEC)' MPIEXEC_NP='$(MPIEXEC_NP)' \
		$(SHELL) $(srcdir)/test/interface/installed '$(prefix)' '$(libdir)'
