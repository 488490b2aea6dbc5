libengine_la_SOURCES += \
	base/arith.h \
	base/log.c base/log.h \
	base/status.c base/status.h \
	base/types.h
