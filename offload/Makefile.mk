libengine_la_SOURCES += \
	offload/cgroup.c offload/cgroup.h \
	offload/device.c offload/device.h offload/device_calls.h \
	offload/drive.c offload/drive.h \
	offload/gpu_timer.c offload/gpu_timer.h \
	offload/io_queue.c offload/io_queue.h \
	offload/io_threads.c offload/io_threads.h \
	offload/loans.c offload/loans.h \
	offload/memory.c offload/memory.h \
	offload/pool.c offload/pool.h \
	offload/ring.h \
	offload/stream.c offload/stream.h \
	offload/swap.c offload/swap.h \
	offload/topology.c offload/topology.h

if HAVE_LIBURING
libengine_la_SOURCES += offload/ring.c
else
libengine_la_SOURCES += offload/no_ring.c
endif
