libengine_la_SOURCES += \
	lib/config/arena.c lib/config/arena.h \
	lib/config/checks.c lib/config/checks.h \
	lib/config/config.c \
	lib/config/handle.h \
	lib/config/hjson.c lib/config/hjson.h \
	lib/config/keys.c lib/config/keys.def lib/config/keys.h \
	lib/config/layer.c lib/config/layer.h \
	lib/config/problems.c lib/config/problems.h \
	lib/config/resolution.c lib/config/resolution.h \
	lib/config/resolve.c lib/config/resolve.h \
	lib/config/settings.c lib/config/settings.h \
	lib/config/suggest.c lib/config/suggest.h \
	lib/config/value.c lib/config/value.h

dist_man_MANS += man/sherd-config.5
EXTRA_DIST += docs/configuration.md
