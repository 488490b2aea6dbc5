dist_man_MANS += man/sherd.1
EXTRA_DIST += docs/checkpoint-format.md docs/checkpoints.md docs/training.md

if HAVE_BLAS
# The parts that need no MPI, which the tests call directly.
noinst_LTLIBRARIES += tools/libcommand.la
tools_libcommand_la_SOURCES = \
	tools/dataset.c tools/dataset.h \
	tools/order.c tools/order.h \
	tools/text.c tools/text.h
tools_libcommand_la_LIBADD = $(XXHASH_LIBS)

bin_PROGRAMS += sherd
sherd_SOURCES = \
	tools/blas.h \
	tools/checkpoint.c \
	tools/commands.h tools/main.c \
	tools/config.c \
	tools/flags.c tools/flags.h \
	tools/info.c \
	tools/job.c tools/job.h \
	tools/plan.c \
	tools/progress.c tools/progress.h \
	tools/resume.c \
	tools/train.c tools/train.h tools/train_setup.c \
	tools/train_options.c tools/train_options.h
sherd_LDADD = tools/libcommand.la libsherd-models.la libsherd.la $(BLAS_LIBS)
endif
