#include "test/models/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct path fixture_path(const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/test/models/fixture/%s", test_source_dir(), name);
    return path;
}

struct path scratch_path(const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", test_scratch_dir(), name);
    return path;
}

static FILE *open_file(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);
    if (!file) {
        perror(path);
        test_give_up();
    }
    return file;
}

char *read_file(const char *path, size_t *size)
{
    FILE *file = open_file(path, "rb");
    struct stat facts;
    REQUIRE(fstat(fileno(file), &facts) == 0);
    char *bytes = calloc((size_t)facts.st_size + 1, 1);
    if (!bytes)
        test_give_up();
    size_t got = fread(bytes, 1, (size_t)facts.st_size, file);
    fclose(file);
    if (size)
        *size = got;
    return bytes;
}

void make_folder(const char *name)
{
    REQUIRE(mkdir(scratch_path(name).text, 0700) == 0);
}

static void finish_file(FILE *file, const void *bytes, size_t size)
{
    if ((size > 0 && fwrite(bytes, 1, size, file) != size) || fclose(file) != 0)
        test_give_up();
}

/* Some file systems flush a file that is truncated and rewritten, which would slow the tests down. */
static FILE *create_file(const char *name)
{
    remove(scratch_path(name).text);
    return open_file(scratch_path(name).text, "wb");
}

void write_file(const char *name, const void *bytes, size_t size)
{
    finish_file(create_file(name), bytes, size);
}

void write_text(const char *name, const char *text)
{
    write_file(name, text, strlen(text));
}

static void put_json(FILE *file, const char *json)
{
    for (; *json; json++)
        fputc(*json == '\'' ? '"' : *json, file);
}

void write_json(const char *name, const char *json)
{
    FILE *file = create_file(name);
    put_json(file, json);
    finish_file(file, NULL, 0);
}

void write_safetensors(const char *name, const char *json, const void *data, size_t size)
{
    FILE *file = create_file(name);
    uint64_t length = strlen(json);
    fwrite(&length, sizeof length, 1, file);
    put_json(file, json);
    finish_file(file, data, size);
}

json_t *load_expected(void)
{
    json_t *expected = json_load_file(fixture_path("expected.json").text, 0, NULL);
    if (!expected)
        test_give_up();
    return expected;
}

double expected_number(int step, const char *name)
{
    json_t *expected = load_expected();
    json_t *record = step < 0 ? expected : json_array_get(json_object_get(expected, "steps"), (size_t)step);
    double number = json_number_value(json_object_get(record, name));
    json_decref(expected);
    REQUIRE(number > 0);
    return number;
}
