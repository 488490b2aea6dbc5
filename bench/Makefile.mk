# "make bench-programs" builds these; docs/performance.md says how to run them.
EXTRA_PROGRAMS += bench/adamw bench/reduce_scatter

bench_adamw_SOURCES = bench/adamw.c bench/common.c bench/common.h
bench_adamw_LDADD = libengine.la
bench_reduce_scatter_SOURCES = bench/reduce_scatter.c bench/common.c bench/common.h
bench_reduce_scatter_LDADD = libengine.la

CLEANFILES += bench/adamw bench/reduce_scatter

bench-programs: $(bin_PROGRAMS) $(EXTRA_PROGRAMS)
