libengine_la_SOURCES += \
	lib/gpu/choice.c \
	lib/gpu/cuda.h \
	lib/gpu/gpu.c lib/gpu/gpu.h \
	lib/gpu/matching.c lib/gpu/matching.h \
	lib/gpu/passes.c lib/gpu/passes.h \
	lib/gpu/placement.c lib/gpu/placement.h \
	lib/gpu/relay.c lib/gpu/relay.h

if HAVE_CUDA
libengine_la_SOURCES += lib/gpu/cuda.c
else
libengine_la_SOURCES += lib/gpu/no_cuda.c
endif
