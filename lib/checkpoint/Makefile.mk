libengine_la_SOURCES += \
	lib/checkpoint/buffers.c lib/checkpoint/buffers.h \
	lib/checkpoint/durable.c lib/checkpoint/durable.h \
	lib/checkpoint/file_writer.c lib/checkpoint/file_writer.h \
	lib/checkpoint/folder.c lib/checkpoint/folder.h \
	lib/checkpoint/header.c lib/checkpoint/header.h \
	lib/checkpoint/import.c \
	lib/checkpoint/input_file.c lib/checkpoint/input_file.h \
	lib/checkpoint/manifest.h \
	lib/checkpoint/manifest_read.c \
	lib/checkpoint/manifest_write.c \
	lib/checkpoint/names.c lib/checkpoint/names.h \
	lib/checkpoint/presence.h \
	lib/checkpoint/safetensors.c lib/checkpoint/safetensors.h \
	lib/checkpoint/save.c \
	lib/checkpoint/saver.h \
	lib/checkpoint/shard.c lib/checkpoint/shard.h \
	lib/checkpoint/shard_writer.c lib/checkpoint/shard_writer.h \
	lib/checkpoint/slice_reader.c lib/checkpoint/slice_reader.h \
	lib/checkpoint/user_data.c lib/checkpoint/user_data.h \
	lib/checkpoint/weight_files.c lib/checkpoint/weight_files.h
