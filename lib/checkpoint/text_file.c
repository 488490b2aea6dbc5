#include "lib/checkpoint/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "lib/checkpoint/durable.h"

static ssize_t write_bytes(void *cookie, const char *bytes, size_t size)
{
    struct sherd_text_file *file = cookie;
    if (!file->status)
        file->status = sherd_write_at(file->descriptor, file->path, file->size, bytes, (int64_t)size);
    if (file->hash)
        XXH3_64bits_update(file->hash, bytes, size);
    file->size += (int64_t)size;
    return (ssize_t)size;
}

int sherd_text_open(struct sherd_text_file *file, const char *path, bool reuse)
{
    *file = (struct sherd_text_file){0};
    snprintf(file->path, sizeof file->path, "%s", path);
    if (!reuse)
        SHERD_TRY(sherd_create_file(path, &file->descriptor));
    else if ((file->descriptor = open(path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC)) < 0)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open %s", path);
    file->stream = fopencookie(file, "w", (cookie_io_functions_t){.write = write_bytes});
    if (!file->stream) {
        close(file->descriptor);
        return SHERD_OUT_OF_MEMORY();
    }
    setvbuf(file->stream, file->buffer, _IOFBF, sizeof file->buffer);
    return 0;
}

int sherd_text_flush(struct sherd_text_file *file)
{
    fflush(file->stream);
    return file->status;
}

int sherd_text_close(struct sherd_text_file *file, int status)
{
    if (!file->stream)
        return status;
    file->status = status ? status : file->status;
    fclose(file->stream);
    file->stream = NULL;
    return sherd_sync_and_close(file->descriptor, file->path, file->status);
}
