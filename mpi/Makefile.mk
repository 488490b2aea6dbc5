libengine_la_SOURCES += \
	mpi/flags.h \
	mpi/call_log.c mpi/call_log.h \
	mpi/calls.c mpi/calls.h \
	mpi/collective.c mpi/collective.h \
	mpi/drain.c mpi/drain.h \
	mpi/exchange.c mpi/exchange.h \
	mpi/gather.c mpi/gather.h \
	mpi/group.c mpi/group.h \
	mpi/notices.c mpi/notices.h \
	mpi/relay.c mpi/relay.h \
	mpi/request_queue.c mpi/request_queue.h \
	mpi/segment.c mpi/segment.h \
	mpi/service.c mpi/service.h \
	mpi/team.c mpi/team.h \
	mpi/tree.c mpi/tree.h \
	mpi/wait.c mpi/wait.h
