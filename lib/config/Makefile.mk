libengine_la_SOURCES += \
	lib/config/settings.h \
	lib/loss_scaler.c lib/loss_scaler.h \
	lib/monitor.h \
	lib/schedule.c lib/schedule.h
