#include "lib/checkpoint/text_file.h"

#include "base/alloc.h"

static ssize_t write_bytes(void *cookie, const char *bytes, size_t size)
{
    struct sherd_text_file *file = cookie;
    if (!file->status)
        file->status = sherd_output_write(&file->output, file->size, bytes, (int64_t)size);
    if (file->hash)
        XXH3_64bits_update(file->hash, bytes, size);
    file->size += (int64_t)size;
    return (ssize_t)size;
}

int sherd_text_create(struct sherd_text_file *file, const char *folder, const char *name)
{
    *file = (struct sherd_text_file){0};
    SHERD_TRY(sherd_output_create(&file->output, folder, name));
    file->stream = fopencookie(file, "w", (cookie_io_functions_t){.write = write_bytes});
    if (!file->stream)
        return sherd_output_close(&file->output, false, SHERD_OUT_OF_MEMORY());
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
    XXH3_freeState(file->hash);
    return sherd_output_close(&file->output, true, file->status);
}
