#include "lib/checkpoint/catalog.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "lib/checkpoint/input_file.h"
#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/presence.h"

bool sherd_may_exist(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat facts;
    return sherd_join_path(path, folder, name) || lstat(path, &facts) == 0 || errno != ENOENT;
}

/* ---- One subfolder ---- */

static bool has_manifest(const char *dir, const char *tag)
{
    char path[PATH_MAX];
    return sherd_join_path(path, dir, tag) || sherd_may_exist(path, SHERD_MANIFEST_NAME);
}

void sherd_subfolder_check(struct sherd_subfolder *subfolder, const char *dir)
{
    *subfolder = (struct sherd_subfolder){subfolder->tag, SHERD_NO_MANIFEST, .is_checked = true};
    if (!has_manifest(dir, subfolder->tag.text))
        return;
    struct sherd_manifest manifest;
    subfolder->condition =
        sherd_manifest_read(&manifest, dir, subfolder->tag.text) ? SHERD_UNREADABLE : SHERD_COMMITTED;
    subfolder->id = manifest.id;
    subfolder->serial = manifest.serial;
    sherd_manifest_free(&manifest);
}

/* Knows only the start that Sherd itself writes. */
static bool scan_start(const char *text, struct sherd_subfolder *subfolder)
{
    char id[SHERD_HEX_DIGITS + 1], serial[16], end;
    if (sscanf(text,
               SHERD_MANIFEST_OPENING "%*16[0-9a-f]" SHERD_MANIFEST_OPENING_ENDS
                                      " \"format\": \"" SHERD_FORMAT_NAME
                                      "\", \"version\": 1, \"id\": \"%16[0-9a-f]\", \"serial\": %15[0-9]%c",
               id, serial, &end) != 3)
        return false;
    *subfolder =
        (struct sherd_subfolder){subfolder->tag, SHERD_COMMITTED, .serial = strtoll(serial, NULL, 10)};
    return end == ',' && sherd_scan_hex(id, &subfolder->id);
}

void sherd_subfolder_glance(struct sherd_subfolder *subfolder, const char *dir)
{
    char folder[PATH_MAX], path[PATH_MAX], start[256] = "";
    bool has_path = !sherd_join_path(folder, dir, subfolder->tag.text) &&
                    !sherd_join_path(path, folder, SHERD_MANIFEST_NAME);
    int descriptor = has_path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (descriptor < 0 || pread(descriptor, start, sizeof start - 1, 0) <= 0 || !scan_start(start, subfolder))
        sherd_subfolder_check(subfolder, dir);
    if (descriptor >= 0)
        close(descriptor);
}

/* ---- All of them ---- */

static int add_subfolder(struct sherd_catalog *catalog, const char *dir, const char *tag)
{
    char path[PATH_MAX];
    struct stat facts;
    if (!sherd_is_tag(tag) || sherd_join_path(path, dir, tag) || lstat(path, &facts) != 0 ||
        !S_ISDIR(facts.st_mode))
        return 0;
    struct sherd_subfolder subfolder = {.tag = sherd_namef("%s", tag)};
    sherd_subfolder_glance(&subfolder, dir);
    SHERD_TRY_APPEND(catalog->subfolders, catalog->count, subfolder);
    return 0;
}

static int compare_ages(const void *left, const void *right)
{
    const struct sherd_subfolder *a = left, *b = right;
    if (a->condition != b->condition)
        return a->condition > b->condition ? 1 : -1;
    if (a->serial != b->serial)
        return a->serial > b->serial ? 1 : -1;
    return strcmp(b->tag.text, a->tag.text);
}

int sherd_catalog_read(struct sherd_catalog *catalog, const char *dir, struct sherd_group *group)
{
    sherd_catalog_free(catalog);
    DIR *listing = opendir(dir);
    if (!listing)
        return SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot open the folder %s", dir);
    int status = 0;
    for (const struct dirent *entry; !status && (errno = 0, entry = readdir(listing));) {
        status = add_subfolder(catalog, dir, entry->d_name);
        status = status ? status : sherd_stay_present(group);
    }
    if (!status && errno)
        status = SHERD_FAIL_ERRNO(SHERD_ERR_IO, errno, "cannot list the folder %s", dir);
    closedir(listing);
    if (status)
        sherd_catalog_free(catalog);
    if (catalog->count > 0)
        qsort(catalog->subfolders, (size_t)catalog->count, sizeof *catalog->subfolders, compare_ages);
    return status;
}

void sherd_catalog_free(struct sherd_catalog *catalog)
{
    free(catalog->subfolders);
    *catalog = (struct sherd_catalog){0};
}

int sherd_catalog_enter(struct sherd_catalog *catalog, const struct sherd_subfolder *newest)
{
    for (int i = 0; i < catalog->count; i++) {
        struct sherd_subfolder *subfolder = &catalog->subfolders[i];
        if (strcmp(subfolder->tag.text, newest->tag.text) == 0)
            memmove(subfolder, subfolder + 1, (size_t)(--catalog->count - i) * sizeof *subfolder);
    }
    SHERD_TRY_APPEND(catalog->subfolders, catalog->count, *newest);
    return 0;
}

/* ---- Finding ---- */

static int read_latest(const char *dir, struct sherd_name *tag)
{
    char text[sizeof tag->text + 1];
    int64_t size;
    SHERD_TRY(sherd_read_start(dir, SHERD_LATEST_NAME, text, sizeof text, &size));
    *tag = sherd_namef("%.*s", (int)strcspn(text, "\n"), text);
    size_t length = strlen(tag->text);
    if (size != (int64_t)length + (text[length] == '\n') || !sherd_is_tag(tag->text))
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s/" SHERD_LATEST_NAME " is damaged: it does not hold a tag",
                          dir);
    if (!has_manifest(dir, tag->text))
        return SHERD_FAIL(SHERD_ERR_FORMAT,
                          "%s/" SHERD_LATEST_NAME
                          " names the checkpoint \"%s\", which has no " SHERD_MANIFEST_NAME,
                          dir, tag->text);
    return 0;
}

/* For a folder into which checkpoints were copied, or whose first save was killed at its very end. An
   unreadable one is chosen if there is no other, so that its fault is reported. */
static int find_newest(const char *dir, struct sherd_group *group, struct sherd_name *tag)
{
    struct sherd_catalog catalog = {0};
    SHERD_TRY(sherd_catalog_read(&catalog, dir, group));
    const struct sherd_subfolder *best = NULL;
    for (int i = catalog.count - 1; i >= 0 && (!best || best->condition != SHERD_COMMITTED); i--) {
        struct sherd_subfolder *subfolder = &catalog.subfolders[i];
        if (subfolder->condition == SHERD_COMMITTED)
            sherd_subfolder_check(subfolder, dir);
        if (subfolder->condition > (best ? best->condition : SHERD_NO_MANIFEST))
            best = subfolder;
    }
    int status = best ? 0 : SHERD_FAIL(SHERD_ERR_NO_CHECKPOINT, "there is no checkpoint in %s", dir);
    if (best)
        *tag = best->tag;
    sherd_catalog_free(&catalog);
    return status;
}

int sherd_folder_find(const char *dir, const char *tag, struct sherd_group *group, struct sherd_name *found)
{
    *found = (struct sherd_name){"."};
    if (tag && *tag) {
        SHERD_TRY(sherd_check_tag(tag));
        if (!has_manifest(dir, tag))
            return SHERD_FAIL(SHERD_ERR_ARGUMENT, "%s has no checkpoint with the tag \"%s\"", dir, tag);
        *found = sherd_namef("%s", tag);
        return 0;
    }
    if (!sherd_may_exist(dir, "."))
        return SHERD_FAIL(SHERD_ERR_NO_CHECKPOINT, "there is no checkpoint in %s, which does not exist", dir);
    if (sherd_may_exist(dir, SHERD_LATEST_NAME))
        return read_latest(dir, found);
    return sherd_may_exist(dir, SHERD_MANIFEST_NAME) ? 0 : find_newest(dir, group, found);
}
