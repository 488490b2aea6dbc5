libengine_la_SOURCES += \
	lib/checkpoint/catalog.c lib/checkpoint/catalog.h \
	lib/checkpoint/checkpoint.c \
	lib/checkpoint/checksum.h \
	lib/checkpoint/claim.c lib/checkpoint/claim.h \
	lib/checkpoint/claimant.c lib/checkpoint/claimant.h \
	lib/checkpoint/compare.c \
	lib/checkpoint/contents.h \
	lib/checkpoint/convert.c \
	lib/checkpoint/durable.c lib/checkpoint/durable.h \
	lib/checkpoint/export.c lib/checkpoint/export.h \
	lib/checkpoint/export_files.c lib/checkpoint/export_files.h \
	lib/checkpoint/export_folder.c lib/checkpoint/export_folder.h \
	lib/checkpoint/extent_reader.c lib/checkpoint/extent_reader.h \
	lib/checkpoint/extents.c lib/checkpoint/extents.h \
	lib/checkpoint/file_writer.c lib/checkpoint/file_writer.h \
	lib/checkpoint/folder.c lib/checkpoint/folder.h \
	lib/checkpoint/header.c lib/checkpoint/header.h \
	lib/checkpoint/import.c lib/checkpoint/import.h \
	lib/checkpoint/input_file.c lib/checkpoint/input_file.h \
	lib/checkpoint/json_reader.c lib/checkpoint/json_reader.h \
	lib/checkpoint/lease.c lib/checkpoint/lease.h \
	lib/checkpoint/load.c lib/checkpoint/load.h \
	lib/checkpoint/locate.c lib/checkpoint/locate.h \
	lib/checkpoint/manifest.h \
	lib/checkpoint/manifest_read.c \
	lib/checkpoint/manifest_write.c \
	lib/checkpoint/match.c lib/checkpoint/match.h \
	lib/checkpoint/names.c lib/checkpoint/names.h \
	lib/checkpoint/page_writer.c lib/checkpoint/page_writer.h \
	lib/checkpoint/presence.h \
	lib/checkpoint/safetensors.c lib/checkpoint/safetensors.h \
	lib/checkpoint/save.c lib/checkpoint/save.h \
	lib/checkpoint/shard.c lib/checkpoint/shard.h \
	lib/checkpoint/shard_header.c lib/checkpoint/shard_header.h \
	lib/checkpoint/shard_writer.c lib/checkpoint/shard_writer.h \
	lib/checkpoint/share.h \
	lib/checkpoint/share_reader.c lib/checkpoint/share_reader.h \
	lib/checkpoint/slice_reader.c lib/checkpoint/slice_reader.h \
	lib/checkpoint/slice_writer.c lib/checkpoint/slice_writer.h \
	lib/checkpoint/text_file.c lib/checkpoint/text_file.h \
	lib/checkpoint/tokenizer_files.c lib/checkpoint/tokenizer_files.h \
	lib/checkpoint/user_data.c lib/checkpoint/user_data.h \
	lib/checkpoint/verify.c lib/checkpoint/verify.h \
	lib/checkpoint/weight_files.c lib/checkpoint/weight_files.h
