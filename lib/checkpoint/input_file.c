#include "lib/checkpoint/input_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "lib/checkpoint/checksum.h"
#include "lib/checkpoint/names.h"

int sherd_input_open(struct sherd_input_file *file, const char *folder, const char *name)
{
    char joined[PATH_MAX];
    const char *path = folder ? joined : name;
    *file = (struct sherd_input_file){.descriptor = -1};
    SHERD_TRY(folder ? sherd_join_path(joined, folder, name) : 0);
    if (!(file->path = strdup(path)))
        return SHERD_FAIL(SHERD_ERR_MEMORY, "out of memory while opening %s", path);

    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat facts;
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) != 0)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open %s", path);
    if (!S_ISREG(facts.st_mode))
        return SHERD_FAIL(SHERD_ERR_IO, "%s is not a regular file", path);
    file->size = facts.st_size;
    return 0;
}

void sherd_input_close(struct sherd_input_file *file)
{
    if (file->path && file->descriptor >= 0)
        close(file->descriptor);
    free(file->path);
    *file = (struct sherd_input_file){0};
}

int sherd_input_read(const struct sherd_input_file *file, int64_t offset, int64_t size, void *bytes)
{
    for (int64_t done = 0; done < size;) {
        ssize_t got = pread(file->descriptor, (char *)bytes + done, (size_t)(size - done), offset + done);
        if (got > 0)
            done += got;
        else if (got == 0)
            return SHERD_FAIL(SHERD_ERR_IO, "%s ends early, at byte %" PRId64, file->path, offset + done);
        else if (errno != EINTR)
            return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot read %s", file->path);
    }
    return 0;
}

int sherd_input_hash(const struct sherd_input_file *file, int64_t offset, uint64_t *checksum)
{
    char piece[1 << 15];
    XXH3_state_t *hash = XXH3_createState();
    if (!hash)
        return SHERD_OUT_OF_MEMORY();
    XXH3_64bits_reset(hash);
    int status = 0;
    for (int64_t size; !status && offset < file->size; offset += size) {
        size = sherd_min(file->size - offset, sizeof piece);
        status = sherd_input_read(file, offset, size, piece);
        XXH3_64bits_update(hash, piece, status ? 0 : (size_t)size);
    }
    *checksum = XXH3_64bits_digest(hash);
    XXH3_freeState(hash);
    return status;
}

int sherd_read_start(const char *folder, const char *name, char *text, int64_t capacity, int64_t *size)
{
    struct sherd_input_file file;
    memset(text, 0, (size_t)capacity);
    int status = sherd_input_open(&file, folder, name);
    if (!status)
        status = sherd_input_read(&file, 0, sherd_min(file.size, capacity - 1), text);
    *size = file.size;
    sherd_input_close(&file);
    return status;
}
