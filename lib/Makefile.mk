libengine_la_SOURCES += \
	lib/access.c lib/access.h \
	lib/addition.c lib/addition.h \
	lib/budget.c lib/budget.h \
	lib/call.c lib/call.h \
	lib/commit.c \
	lib/declare.c \
	lib/engine.c lib/engine.h \
	lib/fetch.c lib/fetch.h \
	lib/fields.c \
	lib/hold.c \
	lib/horizon.c lib/horizon.h \
	lib/join.c \
	lib/layout.c lib/layout.h \
	lib/mappings.c lib/mappings.h \
	lib/model.c lib/model.h \
	lib/node.c lib/node.h \
	lib/optimizer.c lib/optimizer.h \
	lib/plan.c lib/plan.h \
	lib/plan_buffers.c lib/plan_buffers.h \
	lib/pointers.c lib/pointers.h \
	lib/prefetch.c lib/prefetch.h \
	lib/progress.c lib/progress.h \
	lib/reduce.c lib/reduce.h \
	lib/second_sum.c lib/second_sum.h \
	lib/site.c lib/site.h \
	lib/stats.c \
	lib/steer.c \
	lib/step.c \
	lib/storage.c lib/storage.h \
	lib/summing.c \
	lib/suspend.c \
	lib/teams.c lib/teams.h \
	lib/together.c \
	lib/traffic.c lib/traffic.h \
	lib/update.c lib/update.h
