examplesdir = $(docdir)/examples
dist_examples_DATA = examples/fit.c examples/tiny.json examples/zero3-nvme.json

check_PROGRAMS += examples/fit
examples_fit_LDADD = libengine.la
