TESTS += test/interface/names.sh test/interface/examples.sh test/interface/limits.sh
EXTRA_DIST += test/interface/examples.sh test/interface/installed test/interface/limits.sh \
	test/interface/names.sh test/interface/report.sh
