#include "base/directory.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int make_one(const char *path)
{
    if (mkdir(path, 0777) == 0)
        return 0;
    int error = errno;
    struct stat found;
    if (stat(path, &found) != 0)
        return error == EEXIST ? errno : error;
    return S_ISDIR(found.st_mode) ? 0 : ENOTDIR;
}

int sherd_make_directories(const char *path)
{
    char prefix[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof prefix)
        return ENAMETOOLONG;
    for (size_t end = 1; end <= length; end++) {
        if (end < length && path[end] != '/')
            continue;
        memcpy(prefix, path, end);
        prefix[end] = '\0';
        int error = make_one(prefix);
        if (error)
            return error;
    }
    return length ? 0 : ENOENT;
}

void sherd_absolute_path(char absolute[PATH_MAX], const char *path)
{
    char here[PATH_MAX];
    bool is_relative = *path && *path != '/';
    if (!is_relative || !getcwd(here, sizeof here) ||
        snprintf(absolute, PATH_MAX, "%s/%s", here, path) >= PATH_MAX)
        snprintf(absolute, PATH_MAX, "%s", path);
}
