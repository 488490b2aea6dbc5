dist_man_MANS += man/sherd.1
EXTRA_DIST += docs/checkpoint-format.md docs/checkpoints.md docs/fields.md docs/training.md

if HAVE_BLAS
# The parts that need no MPI, which the tests call directly.
noinst_LTLIBRARIES += tools/libcommand.la
tools_libcommand_la_SOURCES = \
	tools/array_file.c tools/array_file.h \
	tools/dataset.c tools/dataset.h \
	tools/fields.c tools/fields.h \
	tools/label_check.c tools/label_check.h \
	tools/netcdf_file.h \
	tools/npy.c tools/npy.h \
	tools/order.c tools/order.h \
	tools/text.c tools/text.h \
	tools/token_file.c tools/token_file.h \
	tools/token_format.c tools/token_format.h \
	tools/variable.h
tools_libcommand_la_LIBADD = $(XXHASH_LIBS) $(NETCDF_LIBS)
if HAVE_NETCDF
tools_libcommand_la_SOURCES += tools/netcdf_file.c
else
tools_libcommand_la_SOURCES += tools/no_netcdf.c
endif

bin_PROGRAMS += sherd
sherd_SOURCES = \
	tools/blas.h \
	tools/checkpoint.c \
	tools/commands.h tools/main.c \
	tools/config.c \
	tools/evaluate.c \
	tools/flags.c tools/flags.h \
	tools/info.c \
	tools/job.c tools/job.h \
	tools/language.c tools/language.h \
	tools/network.c tools/network.h \
	tools/network_model.c tools/network_model.h \
	tools/outputs.c tools/outputs.h \
	tools/plan.c \
	tools/progress.c tools/progress.h \
	tools/resume.c tools/resume.h \
	tools/run.c tools/run.h \
	tools/run_config.c tools/run_config.h \
	tools/run_options.c tools/run_options.h \
	tools/sample.c tools/sample.h \
	tools/train.c
sherd_LDADD = tools/libcommand.la libsherd-models.la libsherd.la $(BLAS_LIBS) $(JANSSON_LIBS)
endif
