TESTS += test/interface/names.sh test/interface/examples.sh
EXTRA_DIST += test/interface/examples.sh test/interface/installed test/interface/names.sh test/interface/report.sh
