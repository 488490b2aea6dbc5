libengine_la_SOURCES += \
	lib/runtime/access.c lib/runtime/access.h \
	lib/runtime/access/accessor.c lib/runtime/access/accessor.h \
	lib/runtime/access/fill.c lib/runtime/access/fill.h \
	lib/runtime/access/pairs.c lib/runtime/access/pairs.h \
	lib/runtime/access/route.c lib/runtime/access/route.h \
	lib/runtime/access/trees.c lib/runtime/access/trees.h \
	lib/runtime/access/walk.c lib/runtime/access/walk.h \
	lib/runtime/accumulation.c lib/runtime/accumulation.h \
	lib/runtime/acquire.c lib/runtime/acquire.h \
	lib/runtime/adder.c lib/runtime/adder.h \
	lib/runtime/affinity.c lib/runtime/affinity.h \
	lib/runtime/all_gather.c lib/runtime/all_gather.h \
	lib/runtime/cell_exchange.c lib/runtime/cell_exchange.h \
	lib/runtime/context.h \
	lib/runtime/gpu/adder.c lib/runtime/gpu/adder.h \
	lib/runtime/gpu/batch.c lib/runtime/gpu/batch.h \
	lib/runtime/gpu/choice.c lib/runtime/gpu/choice.h \
	lib/runtime/gpu/cuda.h \
	lib/runtime/gpu/matching.c lib/runtime/gpu/matching.h \
	lib/runtime/gradients.c lib/runtime/gradients.h \
	lib/runtime/mappings.c lib/runtime/mappings.h \
	lib/runtime/node.c lib/runtime/node.h \
	lib/runtime/planning.c lib/runtime/planning.h \
	lib/runtime/prefetch.c lib/runtime/prefetch.h \
	lib/runtime/progress.c lib/runtime/progress.h \
	lib/runtime/rearrange.c lib/runtime/rearrange.h \
	lib/runtime/reduce_scatter.c lib/runtime/reduce_scatter.h \
	lib/runtime/second_sums.c lib/runtime/second_sums.h \
	lib/runtime/single_terms.c lib/runtime/single_terms.h \
	lib/runtime/storage.c lib/runtime/storage.h \
	lib/runtime/suspend.c lib/runtime/suspend.h \
	lib/runtime/sweep.c lib/runtime/sweep.h \
	lib/runtime/trace.c lib/runtime/trace.h \
	lib/runtime/transport/host_staging.c lib/runtime/transport/host_staging.h \
	lib/runtime/transport/messages.c lib/runtime/transport/messages.h \
	lib/runtime/transport/partial_sums.c lib/runtime/transport/partial_sums.h \
	lib/runtime/transport/shared_memory.c lib/runtime/transport/shared_memory.h \
	lib/runtime/transport/shared_weights.c lib/runtime/transport/shared_weights.h \
	lib/runtime/transport/transport.h

if HAVE_CUDA
libengine_la_SOURCES += lib/runtime/gpu/cuda.c
else
libengine_la_SOURCES += lib/runtime/gpu/no_cuda.c
endif
