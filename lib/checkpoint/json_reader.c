#include "lib/checkpoint/json_reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/arith.h"
#include "base/fp_env.h"

enum { BUFFER_SIZE = 4 * SHERD_LONGEST_JSON_VALUE, DEEPEST = 100 };

struct sherd_json_reader {
    const struct sherd_input_file *file;
    int64_t start, unread, end; /* in the file */
    int64_t at, filled;         /* in the buffer, where a NUL follows what is filled */
    int depth;
    bool is_in_string;
    json_t *parsed; /* the latest value */
    char buffer[];
};

char sherd_json_peek(const struct sherd_json_reader *reader)
{
    return reader->buffer[reader->at];
}

int64_t sherd_json_offset(const struct sherd_json_reader *reader)
{
    return reader->unread - reader->filled + reader->at;
}

static int complain(const struct sherd_json_reader *reader, const char *problem)
{
    return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: at byte %" PRId64 " of its JSON, %s",
                      reader->file->path, sherd_json_offset(reader) - reader->start, problem);
}

/* Afterwards the buffer holds the longest value, or all that is left. */
static int look_ahead(struct sherd_json_reader *reader)
{
    int64_t kept = reader->filled - reader->at;
    if (kept >= SHERD_LONGEST_JSON_VALUE || reader->unread == reader->end)
        return 0;
    int64_t size = sherd_min(BUFFER_SIZE - kept, reader->end - reader->unread);
    memmove(reader->buffer, reader->buffer + reader->at, (size_t)kept);
    reader->at = 0;
    reader->filled = kept + size;
    reader->buffer[reader->filled] = '\0';
    reader->unread += size;
    return sherd_input_read(reader->file, reader->unread - size, size, reader->buffer + kept);
}

static int skip_spaces(struct sherd_json_reader *reader)
{
    size_t spaces;
    do {
        SHERD_TRY(look_ahead(reader));
        spaces = strspn(reader->buffer + reader->at, " \t\r\n");
        reader->at += (int64_t)spaces;
    } while (spaces > 0);
    return 0;
}

static int take_mark(struct sherd_json_reader *reader, char mark, const char *problem)
{
    if (sherd_json_peek(reader) != mark)
        return complain(reader, problem);
    reader->at++;
    return skip_spaces(reader);
}

/* ---- Values; each call also takes the spaces that follow ---- */

int sherd_json_parse(struct sherd_json_reader *reader, json_t **value)
{
    json_error_t error;
    int64_t size = sherd_min(reader->filled - reader->at, SHERD_LONGEST_JSON_VALUE);
    json_decref(reader->parsed);
    *value = reader->parsed =
        json_loadb(reader->buffer + reader->at, (size_t)size,
                   JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &error);
    if (!*value && error.position >= SHERD_LONGEST_JSON_VALUE)
        return complain(reader, "a name or an entry exceeds the limit of 64 KiB");
    reader->at += sherd_clamp(error.position, 0, size);
    if (!*value)
        return *error.text ? complain(reader, error.text) : SHERD_OUT_OF_MEMORY();
    return skip_spaces(reader);
}

static int visit_member(struct sherd_json_reader *reader, sherd_json_visitor visit, void *context)
{
    json_t *key;
    if (sherd_json_peek(reader) != '"')
        return complain(reader, "a key is missing");
    SHERD_TRY(sherd_json_parse(reader, &key));
    SHERD_TRY(take_mark(reader, ':', "a colon is missing"));
    int status = visit(reader, json_string_value(json_incref(key)), context);
    json_decref(key);
    return status;
}

int sherd_json_visit(struct sherd_json_reader *reader, sherd_json_visitor visit, void *context)
{
    bool is_object = sherd_json_peek(reader) == '{';
    char closing = is_object ? '}' : ']';
    if (++reader->depth > DEEPEST)
        return complain(reader, "values are nested too deeply");
    SHERD_TRY(take_mark(reader, is_object ? '{' : '[', "an object or an array is missing"));
    for (bool is_first = true; sherd_json_peek(reader) != closing; is_first = false) {
        SHERD_TRY(is_first ? 0 : take_mark(reader, ',', "a comma is missing"));
        SHERD_TRY(is_object ? visit_member(reader, visit, context) : visit(reader, NULL, context));
    }
    reader->depth--;
    reader->at++;
    return skip_spaces(reader);
}

static int take_escape(struct sherd_json_reader *reader, int *character)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *text = reader->buffer + reader->at, *letter = text[1] ? strchr(letters, text[1]) : NULL;
    if (letter) {
        *character = (unsigned char)meanings[letter - letters];
        reader->at += 2;
        return 0;
    }
    char digits[5] = "";
    if (text[1] == 'u')
        memcpy(digits, text + 2, strnlen(text + 2, 4));
    if (strspn(digits, "0123456789abcdefABCDEF") != 4)
        return complain(reader, "an escape is invalid");
    *character = (int)strtol(digits, NULL, 16);
    reader->at += 6;
    return 0;
}

int sherd_json_next_character(struct sherd_json_reader *reader, int *character)
{
    reader->at += !reader->is_in_string;
    reader->is_in_string = true;
    SHERD_TRY(look_ahead(reader));
    *character = (unsigned char)sherd_json_peek(reader);
    if (*character == '\\')
        return take_escape(reader, character);
    if (*character < ' ')
        return complain(reader, "a string does not end");
    reader->at++;
    if (*character != '"')
        return 0;
    *character = EOF;
    reader->is_in_string = false;
    return skip_spaces(reader);
}

static int skip_value(struct sherd_json_reader *reader, const char *key, void *context)
{
    (void)key, (void)context;
    return sherd_json_skip(reader);
}

int sherd_json_skip(struct sherd_json_reader *reader)
{
    char first = sherd_json_peek(reader);
    if (first == '{' || first == '[')
        return sherd_json_visit(reader, skip_value, NULL);
    if (first == '"') {
        for (int character = 0; character != EOF;)
            SHERD_TRY(sherd_json_next_character(reader, &character));
        return 0;
    }
    json_t *value;
    return sherd_json_parse(reader, &value);
}

/* ---- Files ---- */

int sherd_json_read_at(const struct sherd_input_file *file, int64_t offset, int64_t size,
                       sherd_json_visitor visit, void *context)
{
    struct sherd_json_reader *reader = calloc(sizeof *reader + (size_t)sherd_min(size, BUFFER_SIZE) + 1, 1);
    if (!reader)
        return SHERD_OUT_OF_MEMORY();
    reader->file = file;
    reader->start = reader->unread = offset;
    reader->end = offset + size;
    fenv_t callers;
    sherd_fp_enter(&callers);
    int status = look_ahead(reader);
    if (!status)
        status = visit(reader, NULL, context);
    sherd_fp_leave(&callers);
    json_decref(reader->parsed);
    free(reader);
    return status;
}

struct object_visit {
    sherd_json_visitor visit;
    void *context;
};

static int visit_whole(struct sherd_json_reader *reader, const char *key, void *context)
{
    (void)key;
    const struct object_visit *object = context;
    if (sherd_json_peek(reader) != '{')
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s is damaged: its JSON does not start with '{'",
                          reader->file->path);
    SHERD_TRY(sherd_json_visit(reader, object->visit, object->context));
    return reader->at == reader->filled ? 0 : complain(reader, "something follows the object");
}

int sherd_json_read_object(const struct sherd_input_file *file, int64_t offset, int64_t size,
                           sherd_json_visitor visit, void *context)
{
    if (size > SHERD_MOST_JSON_BYTES)
        return SHERD_FAIL(SHERD_ERR_FORMAT, "%s has %" PRId64 " bytes of JSON; the limit is %d", file->path,
                          size, SHERD_MOST_JSON_BYTES);
    return sherd_json_read_at(file, offset, size, visit_whole, &(struct object_visit){visit, context});
}
