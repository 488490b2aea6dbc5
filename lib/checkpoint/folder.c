#include "lib/checkpoint/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "lib/checkpoint/durable.h"
#include "lib/checkpoint/input_file.h"
#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/presence.h"

#define LATEST_DRAFT_NAME ".sherd-latest.draft"

/* False only if there is certainly no such entry. */
static bool may_exist(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat facts;
    return sherd_join_path(path, folder, name) || lstat(path, &facts) == 0 || errno != ENOENT;
}

/* ---- What the folder holds ---- */

/* An unreadable manifest may be damaged, newer or someone else's, so its folder is never touched. */
enum condition { NO_MANIFEST, UNREADABLE, COMMITTED };

struct subfolder {
    struct sherd_name tag;
    enum condition condition;
    uint64_t id;
    int64_t serial;
};

struct catalog {
    struct subfolder *subfolders; /* committed ones first, the newest first */
    int count;
};

static int add_subfolder(struct catalog *catalog, const char *dir, const char *tag)
{
    char path[PATH_MAX];
    struct stat facts;
    if (!sherd_is_tag(tag) || sherd_join_path(path, dir, tag) || lstat(path, &facts) != 0 ||
        !S_ISDIR(facts.st_mode))
        return 0;
    struct subfolder *grown = sherd_grow(catalog->subfolders, catalog->count, sizeof *grown);
    if (!grown)
        return SHERD_OUT_OF_MEMORY();
    catalog->subfolders = grown;
    struct subfolder *added = &grown[catalog->count++];
    *added = (struct subfolder){.condition = NO_MANIFEST};
    memcpy(added->tag.text, tag, strlen(tag) + 1);
    if (!may_exist(path, SHERD_MANIFEST_NAME))
        return 0;
    struct sherd_manifest manifest;
    added->condition = sherd_manifest_read(&manifest, path) ? UNREADABLE : COMMITTED;
    added->id = manifest.id;
    added->serial = manifest.serial;
    sherd_manifest_free(&manifest);
    return 0;
}

static int compare_ages(const void *left, const void *right)
{
    const struct subfolder *a = left, *b = right;
    if (a->condition != b->condition)
        return a->condition > b->condition ? -1 : 1;
    if (a->serial != b->serial)
        return a->serial > b->serial ? -1 : 1;
    return strcmp(a->tag.text, b->tag.text);
}

/* The caller frees the subfolders in any case. */
static int read_catalog(struct catalog *catalog, const char *dir, struct sherd_group *group)
{
    *catalog = (struct catalog){0};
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
    if (catalog->count > 0)
        qsort(catalog->subfolders, (size_t)catalog->count, sizeof *catalog->subfolders, compare_ages);
    return status;
}

/* ---- Finding ---- */

static bool has_manifest(const char *dir, const char *tag)
{
    char path[PATH_MAX];
    return sherd_join_path(path, dir, tag) || may_exist(path, SHERD_MANIFEST_NAME);
}

static int read_latest(const char *dir, struct sherd_name *tag)
{
    char path[PATH_MAX], *text;
    int64_t size;
    SHERD_TRY(sherd_join_path(path, dir, SHERD_LATEST_NAME));
    int status = sherd_read_text_file(path, &text, &size);
    if (!status && size > 0 && text[size - 1] == '\n')
        text[--size] = '\0';
    if (!status && (strlen(text) != (size_t)size || !sherd_is_tag(text)))
        status = SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: it does not hold a tag", path);
    if (!status)
        memcpy(tag->text, text, (size_t)size + 1);
    free(text);
    if (!status && !has_manifest(dir, tag->text))
        return SHERD_FAIL(SHERD_ERR_FORMAT,
                          "%s names the checkpoint \"%s\", which has no " SHERD_MANIFEST_NAME, path,
                          tag->text);
    return status;
}

/* For a folder into which checkpoints were copied, or whose first save was killed at its very end. An
   unreadable one is chosen if there is no other, so that its fault is reported. */
static int find_newest(const char *dir, struct sherd_group *group, struct sherd_name *tag)
{
    struct catalog catalog;
    int status = read_catalog(&catalog, dir, group);
    if (!status && (catalog.count == 0 || catalog.subfolders[0].condition == NO_MANIFEST))
        status = SHERD_FAIL(SHERD_ERR_NO_CHECKPOINT, "there is no checkpoint in %s", dir);
    if (!status)
        *tag = catalog.subfolders[0].tag;
    free(catalog.subfolders);
    return status;
}

int sherd_folder_find(const char *dir, const char *tag, struct sherd_group *group, struct sherd_name *found)
{
    *found = (struct sherd_name){"."};
    if (tag && *tag) {
        SHERD_TRY(sherd_check_tag(tag));
        if (!has_manifest(dir, tag))
            return SHERD_FAIL(SHERD_ERR_ARGUMENT, "%s has no checkpoint with the tag \"%s\"", dir, tag);
        memcpy(found->text, tag, strlen(tag) + 1);
        return 0;
    }
    if (!may_exist(dir, "."))
        return SHERD_FAIL(SHERD_ERR_NO_CHECKPOINT, "there is no checkpoint in %s, which does not exist", dir);
    if (may_exist(dir, SHERD_LATEST_NAME))
        return read_latest(dir, found);
    return may_exist(dir, SHERD_MANIFEST_NAME) ? 0 : find_newest(dir, group, found);
}

/* ---- Deleting ---- */

static int delete_leftovers(const char *path, const struct subfolder *subfolder, struct sherd_group *group)
{
    DIR *listing = opendir(path);
    if (!listing) /* not ours to look into, such as lost+found */
        return 0;
    int status = 0, deleted = 0;
    for (const struct dirent *entry; !status && (entry = readdir(listing));) {
        uint64_t id;
        if (!sherd_is_file_of_save(entry->d_name, &id) ||
            (subfolder->condition == COMMITTED && id == subfolder->id))
            continue;
        /* The manifest that claimed these files must be gone for good before they are. */
        status = deleted++ ? 0 : sherd_sync_folder(path);
        status = status ? status : sherd_delete_in(path, entry->d_name);
        status = status ? status : sherd_stay_present(group);
    }
    closedir(listing);
    if (deleted && subfolder->condition == NO_MANIFEST)
        rmdir(path); /* it stays if it holds anything else */
    return status;
}

static int tidy_subfolder(const char *dir, struct subfolder subfolder, bool expired,
                          struct sherd_group *group)
{
    char path[PATH_MAX];
    SHERD_TRY(sherd_join_path(path, dir, subfolder.tag.text));
    if (subfolder.condition == COMMITTED && expired) {
        SHERD_TRY(sherd_delete_in(path, SHERD_MANIFEST_NAME));
        subfolder.condition = NO_MANIFEST;
    }
    return subfolder.condition == UNREADABLE ? 0 : delete_leftovers(path, &subfolder, group);
}

/* The checkpoint just saved need not have the greatest serial: another may have been unreadable for a moment.
 */
static int tidy(const char *dir, const struct catalog *catalog, const char *tag, int keep,
                struct sherd_group *group)
{
    int status = 0, others = 0;
    for (int i = 0; i < catalog->count; i++) {
        bool expired = keep > 0 && strcmp(catalog->subfolders[i].tag.text, tag) != 0 && ++others >= keep;
        int failure = tidy_subfolder(dir, catalog->subfolders[i], expired, group);
        status = failure ? failure : status;
    }
    return status;
}

int sherd_folder_tidy(const char *dir, const char *tag, int keep, struct sherd_group *group)
{
    struct catalog catalog;
    int status = read_catalog(&catalog, dir, group);
    if (!status)
        status = tidy(dir, &catalog, tag, keep, group);
    free(catalog.subfolders);
    int failure = may_exist(dir, LATEST_DRAFT_NAME) ? sherd_delete_in(dir, LATEST_DRAFT_NAME) : 0;
    return failure ? failure : status;
}

/* ---- Saving ---- */

static int check_replaceable(const char *folder)
{
    struct stat facts;
    if (lstat(folder, &facts) == 0 && S_ISLNK(facts.st_mode))
        return SHERD_FAIL(SHERD_ERR_IO, "cannot save in %s: it is a link", folder);
    if (!may_exist(folder, SHERD_MANIFEST_NAME))
        return 0;
    char path[PATH_MAX], *text;
    int64_t size;
    SHERD_TRY(sherd_join_path(path, folder, SHERD_MANIFEST_NAME));
    int status = sherd_read_text_file(path, &text, &size);
    if (!status && size > 0 && !strstr(text, SHERD_FORMAT_NAME) && !strstr(text, SHERD_MANIFEST_OPENING))
        status =
            SHERD_FAIL(SHERD_ERR_IO, "cannot save in %s: its " SHERD_MANIFEST_NAME " is not Sherd's", folder);
    free(text);
    return status;
}

int sherd_folder_prepare(const char *dir, const char *tag, uint64_t id, struct sherd_group *group,
                         int64_t *serial)
{
    SHERD_TRY(sherd_create_folder(dir));
    struct catalog catalog;
    int status = read_catalog(&catalog, dir, group);
    bool any = !status && catalog.count > 0 && catalog.subfolders[0].condition == COMMITTED;
    *serial = any ? catalog.subfolders[0].serial + 1 : 1;
    /* A killed save may have left little room. What cannot be deleted is reported after the commit. */
    if (!status)
        tidy(dir, &catalog, tag, 0, group);
    free(catalog.subfolders);
    SHERD_TRY(status);

    char folder[PATH_MAX], draft[PATH_MAX];
    SHERD_TRY(sherd_join_path(folder, dir, tag));
    SHERD_TRY(sherd_join_path(draft, folder, sherd_draft_name(id).text));
    SHERD_TRY(check_replaceable(folder));
    SHERD_TRY(sherd_create_folder(folder));
    int descriptor;
    SHERD_TRY(sherd_create_file(draft, &descriptor));
    close(descriptor);
    return 0;
}

int sherd_folder_commit(const char *dir, const char *tag, uint64_t id, const char *manifest)
{
    char folder[PATH_MAX], path[PATH_MAX];
    struct sherd_name draft = sherd_draft_name(id);
    SHERD_TRY(sherd_join_path(folder, dir, tag));

    /* All that needs disk space comes before the first rename. */
    SHERD_TRY(sherd_join_path(path, dir, LATEST_DRAFT_NAME));
    SHERD_TRY(sherd_write_file(path, tag, (int64_t)strlen(tag)));
    SHERD_TRY(sherd_join_path(path, folder, draft.text));
    SHERD_TRY(sherd_write_file(path, manifest, (int64_t)strlen(manifest)));
    SHERD_TRY(sherd_sync_folder(folder));

    SHERD_TRY(sherd_rename_in(folder, draft.text, SHERD_MANIFEST_NAME));
    int status = sherd_rename_in(dir, LATEST_DRAFT_NAME, SHERD_LATEST_NAME);
    return status ? SHERD_FAIL(status, "it is whole and loads by its tag, but is not the latest: %s",
                               sherd_last_error())
                  : 0;
}
