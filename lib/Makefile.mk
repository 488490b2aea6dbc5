libengine_la_SOURCES += \
	lib/access.c lib/access.h \
	lib/call.c lib/call.h \
	lib/declare.c \
	lib/engine.c lib/engine.h \
	lib/fetch.c lib/fetch.h \
	lib/fields.c \
	lib/hold.c \
	lib/layout.c lib/layout.h \
	lib/model.c lib/model.h \
	lib/optimizer.c lib/optimizer.h \
	lib/plan.c lib/plan.h \
	lib/reduce.c lib/reduce.h \
	lib/stats.c \
	lib/steer.c \
	lib/step.c \
	lib/storage.c lib/storage.h \
	lib/together.c \
	lib/update.c lib/update.h
