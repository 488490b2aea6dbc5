#include "lib/checkpoint/durable.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/directory.h"
#include "base/status.h"
#include "lib/checkpoint/names.h"

int sherd_create_file(const char *path, int *descriptor)
{
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    *descriptor = open(path, flags, 0666);
    if (*descriptor < 0 && errno == EEXIST && unlink(path) == 0)
        *descriptor = open(path, flags, 0666);
    return *descriptor < 0 ? SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot create %s", path) : 0;
}

int sherd_reserve_file(int descriptor, const char *path, int64_t size)
{
    /* Not posix_fallocate, which would write every block where the file system lacks the call. */
    if (fallocate(descriptor, 0, 0, size) == 0 || (errno != ENOSPC && errno != EDQUOT && errno != EFBIG))
        return 0;
    return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot reserve %lld bytes for %s", (long long)size, path);
}

int sherd_write_at(int descriptor, const char *path, int64_t offset, const void *bytes, int64_t size)
{
    for (int64_t done = 0; done < size;) {
        ssize_t put = pwrite(descriptor, (const char *)bytes + done, (size_t)(size - done), offset + done);
        if (put > 0)
            done += put;
        else if (put == 0 || errno != EINTR)
            return SHERD_FAIL_ERRNO(SHERD_ERR_IO, put ? errno : ENOSPC, "cannot write %s", path);
    }
    return 0;
}

int sherd_sync_and_close(int descriptor, const char *path, int status)
{
    if (!status && fsync(descriptor) != 0)
        status = SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot sync %s", path);
    if (close(descriptor) != 0 && !status)
        status = SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot close %s", path);
    return status;
}

int sherd_write_file(const char *path, const void *bytes, int64_t size)
{
    int descriptor;
    SHERD_TRY(sherd_create_file(path, &descriptor));
    return sherd_sync_and_close(descriptor, path, sherd_write_at(descriptor, path, 0, bytes, size));
}

int sherd_sync_folder(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open the folder %s", path);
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
    if (unlink(path) != 0 && errno != ENOENT)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot delete %s", path);
    return 0;
}
