libengine_la_SOURCES += \
	lib/checkpoint/import.c \
	lib/checkpoint/input_file.c lib/checkpoint/input_file.h \
	lib/checkpoint/safetensors.c lib/checkpoint/safetensors.h \
	lib/checkpoint/weight_files.c lib/checkpoint/weight_files.h
