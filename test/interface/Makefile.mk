TESTS += test/interface/names.sh test/interface/examples.sh test/interface/layers.sh test/interface/limits.sh
EXTRA_DIST += test/interface/examples.sh test/interface/installed test/interface/layers.sh \
	test/interface/limits.sh test/interface/names.sh test/interface/report.sh
