#include "test/checkpoint/folders.h"

#include <ftw.h>
#include <glob.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "lib/checkpoint/claim.h"

enum { OPEN_FOLDERS = 8, CHECKSUM_AT = 14, FIRST_LINE_SIZE = 33, DIGITS = 16 };

struct path named(const char *format, ...)
{
    struct path name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

/* nftw passes no context. */
static struct {
    size_t source_length;
    const char *target;
    struct tally tally;
} walk;

static int copy_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)place;
    if (strstr(path, SHERD_CLAIMS_NAME))
        return 0;
    struct path name = named("%s%s", walk.target, path + walk.source_length);
    if (kind == FTW_D) {
        make_folder(name.text);
        return 0;
    }
    size_t size;
    char *bytes = read_file(path, &size);
    write_file(name.text, bytes, size);
    free(bytes);
    return 0;
}

void copy_tree(const char *from, const char *name)
{
    remove_tree(name);
    walk.source_length = strlen(from);
    walk.target = name;
    REQUIRE(nftw(from, copy_entry, OPEN_FOLDERS, FTW_PHYS) == 0);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

void remove_tree(const char *name)
{
    if (exists(name))
        REQUIRE(nftw(scratch_path(name).text, remove_entry, OPEN_FOLDERS, FTW_PHYS | FTW_DEPTH) == 0);
}

bool exists(const char *name)
{
    struct stat facts;
    return lstat(scratch_path(name).text, &facts) == 0;
}

static int tally_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)place;
    if (strstr(path, SHERD_CLAIMS_NAME))
        return 0;
    walk.tally.folders += kind == FTW_D;
    walk.tally.files += kind != FTW_D;
    walk.tally.bytes += kind != FTW_D ? facts->st_size : 0;
    return 0;
}

struct tally tally_tree(const char *name)
{
    walk.tally = (struct tally){0};
    REQUIRE(nftw(scratch_path(name).text, tally_entry, OPEN_FOLDERS, FTW_PHYS) == 0);
    return walk.tally;
}

struct path shard_of(const char *folder, int number)
{
    glob_t found;
    REQUIRE(glob(scratch_path(named("%s/*-%05d.safetensors", folder, number).text).text, 0, NULL, &found) ==
            0);
    struct path name = named("%s/%s", folder, strrchr(found.gl_pathv[0], '/') + 1);
    globfree(&found);
    return name;
}

void replace_in(const char *name, const char *old, const char *replacement)
{
    size_t size;
    char *text = read_file(scratch_path(name).text, &size);
    const char *found = memmem(text, size, old, strlen(old));
    REQUIRE(found);
    FILE *file = fopen(scratch_path(name).text, "r+");
    REQUIRE(file && ftruncate(fileno(file), 0) == 0);
    size_t before = (size_t)(found - text);
    fwrite(text, 1, before, file);
    fputs(replacement, file);
    fwrite(found + strlen(old), 1, size - before - strlen(old), file);
    REQUIRE(fclose(file) == 0);
    free(text);
}

static struct path checksum_of(const char *bytes, size_t size)
{
    return named("%016" PRIx64, (uint64_t)XXH3_64bits(bytes, size));
}

void seal_manifest(char *text, size_t size)
{
    if (size >= FIRST_LINE_SIZE)
        memcpy(text + CHECKSUM_AT, checksum_of(text + FIRST_LINE_SIZE, size - FIRST_LINE_SIZE).text, DIGITS);
}

void edit_manifest(const char *folder, const char *old, const char *replacement)
{
    struct path name = named("%s/manifest.json", folder);
    replace_in(name.text, old, replacement);
    size_t size;
    char *text = read_file(scratch_path(name.text).text, &size);
    seal_manifest(text, size);
    write_file(name.text, text, size);
    free(text);
}

void replace_shard(const char *folder, int number, const char *bytes, size_t size)
{
    struct path name = shard_of(folder, number);
    size_t old_size;
    char *old = read_file(scratch_path(name.text).text, &old_size);
    edit_manifest(folder, checksum_of(old, old_size).text, checksum_of(bytes, size).text);
    write_file(name.text, bytes, size);
    free(old);
}
