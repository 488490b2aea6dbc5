#include "lib/checkpoint/durable.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/directory.h"
#include "lib/checkpoint/names.h"

static int failure(const char *action, const char *path)
{
    return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot %s %s", action, path);
}

int sherd_output_create(struct sherd_output_file *file, const char *folder, const char *name)
{
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    file->is_open = false;
    SHERD_TRY(sherd_join_path(file->path, folder, name));
    file->descriptor = open(file->path, flags, 0666);
    if (file->descriptor < 0 && errno == EEXIST && unlink(file->path) == 0)
        file->descriptor = open(file->path, flags, 0666);
    file->is_open = file->descriptor >= 0;
    return file->is_open ? 0 : failure("create", file->path);
}

int sherd_output_reserve(const struct sherd_output_file *file, int64_t size)
{
    /* Not posix_fallocate, which would write every block where the file system lacks the call. */
    if (fallocate(file->descriptor, 0, 0, size) == 0 ||
        (errno != ENOSPC && errno != EDQUOT && errno != EFBIG))
        return 0;
    return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot reserve %lld bytes for %s", (long long)size,
                            file->path);
}

int sherd_output_resize(const struct sherd_output_file *file, int64_t size)
{
    return ftruncate(file->descriptor, size) == 0 ? 0 : failure("set the size of", file->path);
}

int sherd_output_write(const struct sherd_output_file *file, int64_t offset, const void *bytes, int64_t size)
{
    for (int64_t done = 0; done < size;) {
        ssize_t put =
            pwrite(file->descriptor, (const char *)bytes + done, (size_t)(size - done), offset + done);
        if (put > 0)
            done += put;
        else if (put == 0 || errno != EINTR)
            return SHERD_FAIL_ERRNO(SHERD_ERR_IO, put ? errno : ENOSPC, "cannot write %s", file->path);
    }
    return 0;
}

int sherd_output_close(struct sherd_output_file *file, bool syncs, int status)
{
    if (!file->is_open)
        return status;
    file->is_open = false;
    if (syncs && !status && fsync(file->descriptor) != 0)
        status = failure("sync", file->path);
    return close(file->descriptor) != 0 && !status ? failure("close", file->path) : status;
}

int sherd_write_file(const char *folder, const char *name, const void *bytes, int64_t size)
{
    struct sherd_output_file file;
    SHERD_TRY(sherd_output_create(&file, folder, name));
    return sherd_output_close(&file, true, sherd_output_write(&file, 0, bytes, size));
}

int sherd_sync_folder(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return failure("open the folder", path);
    /* EINVAL is from a file system whose folders need no syncing, or have none. */
    int error = fsync(descriptor) != 0 && errno != EINVAL ? errno : 0;
    close(descriptor);
    return error ? SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "cannot sync the folder %s", path) : 0;
}

int sherd_create_folder(const char *path)
{
    char parent[PATH_MAX];
    SHERD_TRY(sherd_join_path(parent, *path == '/' ? "" : ".", path));
    size_t existing = strlen(parent);
    while (access(parent, F_OK) != 0 && (existing = (size_t)(strrchr(parent, '/') - parent)) > 0)
        parent[existing] = '\0';

    int error = sherd_make_directories(path);
    if (error)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, error, "cannot create the folder %s", path);

    /* Each new folder is an entry in the one above it. */
    SHERD_TRY(sherd_join_path(parent, *path == '/' ? "" : ".", path));
    for (char *slash; (slash = strrchr(parent + existing, '/')); *slash = '\0') {
        slash[1] = '\0';
        SHERD_TRY(sherd_sync_folder(parent));
    }
    return 0;
}

int sherd_rename_in(const char *folder, const char *from, const char *to)
{
    char old_path[PATH_MAX], new_path[PATH_MAX];
    SHERD_TRY(sherd_join_path(old_path, folder, from));
    SHERD_TRY(sherd_join_path(new_path, folder, to));
    if (rename(old_path, new_path) != 0)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot rename %s to %s", old_path, to);
    return sherd_sync_folder(folder);
}

int sherd_delete_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    SHERD_TRY(sherd_join_path(path, folder, name));
    return unlink(path) == 0 || errno == ENOENT ? 0 : failure("delete", path);
}
