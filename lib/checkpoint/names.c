#include "lib/checkpoint/names.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define SAVE_PREFIX "sherd-"

static const char escape_digits[] = "0123456789ABCDEF";

struct sherd_name sherd_namef(const char *format, ...)
{
    struct sherd_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

static bool is_printable(unsigned char byte)
{
    return byte >= ' ' && byte <= '~';
}

bool sherd_is_tag(const char *text)
{
    size_t length = strlen(text);
    for (size_t i = 0; i < length; i++)
        if (text[i] == '/' || (unsigned char)text[i] < ' ' || text[i] == '\x7f')
            return false;
    return length > 0 && length <= SHERD_LONGEST_TAG && text[0] != '.' &&
           strcmp(text, SHERD_LATEST_NAME) != 0 && strcmp(text, SHERD_MANIFEST_NAME) != 0;
}

int sherd_check_tag(const char *text)
{
    if (sherd_is_tag(text))
        return 0;
    return SHERD_FAIL(
        SHERD_ERR_ARGUMENT,
        "\"%s\" cannot be a tag: a tag has up to %d bytes, no slash or control character and no "
        "leading dot, and is not \"" SHERD_LATEST_NAME "\" or \"" SHERD_MANIFEST_NAME "\"",
        sherd_excerpt(text).text, SHERD_LONGEST_TAG);
}

int sherd_check_folder_argument(const char *dir)
{
    if (dir && *dir && strlen(dir) < PATH_MAX)
        return 0;
    return SHERD_FAIL(SHERD_ERR_ARGUMENT, "the folder needs a path of 1 to %d bytes", PATH_MAX - 1);
}

int sherd_join_path(char path[PATH_MAX], const char *folder, const char *name)
{
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return SHERD_FAIL(SHERD_ERR_IO, "the path is too long: %s/%s", folder, name);
    return 0;
}

struct sherd_name sherd_hex(uint64_t value)
{
    return sherd_namef("%016" PRIx64, value);
}

bool sherd_scan_hex(const char *text, uint64_t *value)
{
    struct sherd_name digits = sherd_namef("%.*s", SHERD_HEX_DIGITS, text);
    *value = strtoull(digits.text, NULL, 16);
    return strspn(digits.text, "0123456789abcdef") == SHERD_HEX_DIGITS;
}

struct sherd_name sherd_shard_name(uint64_t id, int shard)
{
    return sherd_namef(SAVE_PREFIX "%016" PRIx64 "-%05d.safetensors", id, shard);
}

struct sherd_name sherd_export_draft_name(int number)
{
    return sherd_namef(SHERD_EXPORT_DRAFT_PREFIX "%05d.draft", number + 1);
}

struct sherd_name sherd_draft_name(uint64_t id)
{
    return sherd_namef(SAVE_PREFIX "%016" PRIx64 ".draft", id);
}

bool sherd_is_file_of_save(const char *name, uint64_t *id)
{
    size_t prefix = strlen(SAVE_PREFIX);
    if (strncmp(name, SAVE_PREFIX, prefix) != 0 || !sherd_scan_hex(name + prefix, id))
        return false;
    const char *rest = name + prefix + SHERD_HEX_DIGITS;
    if (*rest != '-')
        return strcmp(name, sherd_draft_name(*id).text) == 0;
    long shard = strtol(rest + 1, NULL, 10);
    return shard >= 0 && shard <= INT_MAX && strcmp(name, sherd_shard_name(*id, (int)shard).text) == 0;
}

static bool needs_escape(unsigned char byte, bool colons)
{
    return !is_printable(byte) || byte == '%' || (colons && byte == ':');
}

static char *escape(char *text, const unsigned char *bytes, size_t size, bool colons)
{
    for (size_t i = 0; i < size; i++) {
        if (!needs_escape(bytes[i], colons)) {
            *text++ = (char)bytes[i];
            continue;
        }
        *text++ = '%';
        *text++ = escape_digits[bytes[i] / 16];
        *text++ = escape_digits[bytes[i] % 16];
    }
    *text = '\0';
    return text;
}

char *sherd_escape_bytes(char *text, const void *bytes, int64_t size)
{
    return escape(text, bytes, (size_t)size, false);
}

char *sherd_escape_name(char *text, const char *name)
{
    return escape(text, (const unsigned char *)name, strlen(name), true);
}

/* The next byte that *text stands for, or -1. */
static int take_byte(const char **text)
{
    unsigned char byte = (unsigned char)*(*text)++;
    if (byte != '%')
        return is_printable(byte) ? byte : -1;
    const char *high = **text ? strchr(escape_digits, (*text)[0]) : NULL;
    const char *low = high && (*text)[1] ? strchr(escape_digits, (*text)[1]) : NULL;
    if (!low)
        return -1;
    *text += 2;
    return (int)(16 * (high - escape_digits) + (low - escape_digits));
}

int64_t sherd_unescape(const char *text, void *bytes, int64_t capacity)
{
    int64_t size = 0;
    for (; *text; size++) {
        int byte = take_byte(&text);
        if (byte < 0)
            return -1;
        if (size < capacity)
            ((unsigned char *)bytes)[size] = (unsigned char)byte;
    }
    return size;
}

bool sherd_is_escaped_name(const char *text)
{
    if (strlen(text) > SHERD_LONGEST_ESCAPED_NAME)
        return false;
    do {
        bool escaped = *text == '%';
        int byte = take_byte(&text);
        if (byte <= 0 || escaped != needs_escape((unsigned char)byte, true))
            return false;
    } while (*text);
    return true;
}
