#include "lib/config/hjson.h"

#include <jansson.h>
#include <string.h>

#include "base/arith.h"
#include "base/text.h"

struct reader {
    const char *source;
    const char *at, *line_start;
    int line, depth, values;
    int swallowing_line; /* of the first bare string that holds a closing bracket; 0: none */
    struct sherd_arena *arena;
};

/* Unclosed brackets show far from their cause, so the likely one is named. */
static void locate_error(const struct reader *reader)
{
    sherd_format_error("%s:%d: %s", reader->source, reader->line, sherd_last_error());
    if (reader->swallowing_line)
        sherd_format_error(
            "%s (the unquoted text on line %d runs to the end of that line, brackets included)",
            sherd_last_error(), reader->swallowing_line);
}

#define FAIL(reader, ...) (sherd_format_error(__VA_ARGS__), locate_error(reader), SHERD_ERR_CONFIG)

static bool looking_at(const struct reader *reader, const char *text)
{
    return strncmp(reader->at, text, strlen(text)) == 0;
}

static bool is_one_of(char character, const char *set)
{
    return character && strchr(set, character);
}

static size_t rest_of_line(const char *text)
{
    return strcspn(text, "\r\n");
}

/* Lines end in LF, CRLF or CR. */
static void advance_to(struct reader *reader, const char *end)
{
    for (; reader->at < end; reader->at++) {
        if (*reader->at == '\n' || (*reader->at == '\r' && reader->at[1] != '\n')) {
            reader->line++;
            reader->line_start = reader->at + 1;
        }
    }
}

static int unexpected(const struct reader *reader, const char *wanted)
{
    if (!*reader->at)
        return FAIL(reader, "expected %s, but the text ends", wanted);
    char found[41] = "";
    memcpy(found, reader->at, (size_t)sherd_min((int64_t)rest_of_line(reader->at), sizeof found - 1));
    return FAIL(reader, "expected %s before `%s`", wanted, sherd_excerpt(found).text);
}

/* Text pasted from a web page is often indented with no-break spaces. */
static size_t blank_length(const char *text)
{
    return *text == ' ' || *text == '\t' ? 1 : strncmp(text, "\xC2\xA0", 2) == 0 ? 2 : 0;
}

static const char *after_blanks(const char *text)
{
    while (blank_length(text))
        text += blank_length(text);
    return text;
}

static int skip_space_and_comments(struct reader *reader)
{
    for (;;) {
        reader->at = after_blanks(reader->at);
        if (is_one_of(*reader->at, "\r\n")) {
            advance_to(reader, reader->at + 1);
        } else if (looking_at(reader, "#") || looking_at(reader, "//")) {
            reader->at += rest_of_line(reader->at);
        } else if (looking_at(reader, "/*")) {
            const char *end = strstr(reader->at + 2, "*/");
            if (!end)
                return FAIL(reader, "this comment has no closing */");
            advance_to(reader, end + 2);
        } else {
            return 0;
        }
    }
}

/* ---- Strings ---- */

static int take(struct reader *reader, size_t length, const char **text)
{
    *text = sherd_arena_copy(reader->arena, reader->at, length);
    reader->at += length;
    return *text ? 0 : SHERD_ERR_MEMORY;
}

static int read_escape(struct reader *reader, char **out)
{
    static const char letters[] = "\"'\\/bfnrt";
    static const char meanings[] = "\"'\\/\b\f\n\r\t";
    if (is_one_of(reader->at[1], letters)) {
        *(*out)++ = meanings[strchr(letters, reader->at[1]) - letters];
        reader->at += 2;
        return 0;
    }
    if (!looking_at(reader, "\\u") || strspn(reader->at + 2, "0123456789abcdefABCDEF") < 4)
        return FAIL(reader, "unknown escape in a string; write a backslash as \\\\");
    bool is_pair = is_one_of(reader->at[2], "dD") && is_one_of(reader->at[3], "89abAB"); /* of surrogates */
    char quoted[16] = "";
    sherd_append(quoted, sizeof quoted, "\"%.*s\"", is_pair ? 12 : 6, reader->at);
    json_t *character = json_loads(quoted, JSON_DECODE_ANY, NULL);
    if (!character)
        return FAIL(reader, "%.6s is not a character that a string may hold", reader->at);
    *out = stpcpy(*out, json_string_value(character));
    json_decref(character);
    reader->at += is_pair ? 12 : 6;
    return 0;
}

static int read_quoted(struct reader *reader, const char **text)
{
    char quote = *reader->at++;
    const char *end = reader->at;
    while (*end != quote) {
        end += *end == '\\';
        if (!*end || is_one_of(*end, "\r\n"))
            return FAIL(reader, "this string has no closing quote on its line");
        end++;
    }
    char *out = sherd_arena_allocate(reader->arena, (size_t)(end - reader->at) + 1);
    if (!out)
        return SHERD_ERR_MEMORY;
    *text = out;
    while (reader->at < end) {
        if (*reader->at == '\\')
            SHERD_TRY(read_escape(reader, &out));
        else
            *out++ = *reader->at++;
    }
    reader->at++;
    return 0;
}

/* A ''' string loses its first and last line break, and from each line the indent of its opening quotes. */
static int read_multiline(struct reader *reader, const char **text)
{
    ptrdiff_t indent = reader->at - reader->line_start;
    const char *in = after_blanks(reader->at + 3);
    const char *end = strstr(in, "'''");
    if (!end)
        return FAIL(reader, "this string has no closing '''");
    char *copy = sherd_arena_allocate(reader->arena, (size_t)(end - in) + 1);
    if (!copy)
        return SHERD_ERR_MEMORY;

    size_t length = 0;
    for (ptrdiff_t to_drop = 0; in < end; in++) {
        if (*in == '\r' || (*in == ' ' && to_drop-- > 0))
            continue;
        to_drop = *in == '\n' ? indent : 0;
        copy[length++] = *in;
    }
    if (length > 0 && copy[length - 1] == '\n')
        copy[length - 1] = '\0';
    *text = copy + (*copy == '\n');
    advance_to(reader, end + 3);
    return 0;
}

/* ---- Values ---- */

/* The length of the number or literal at the start of `text`, or 0. Python's spellings are among them, since
   many configs were printed by it. */
static size_t scan_literal(const char *text, enum sherd_json_node_kind *kind)
{
    static const struct {
        const char *text;
        enum sherd_json_node_kind kind;
    } literals[] = {{"true", SHERD_NODE_BOOLEAN},    {"True", SHERD_NODE_BOOLEAN},
                    {"false", SHERD_NODE_BOOLEAN},   {"False", SHERD_NODE_BOOLEAN},
                    {"null", SHERD_NODE_NULL},       {"None", SHERD_NODE_NULL},
                    {"Infinity", SHERD_NODE_NUMBER}, {"inf", SHERD_NODE_NUMBER}};
    for (int i = 0; i < SHERD_COUNT_OF(literals); i++) {
        if (strncmp(text, literals[i].text, strlen(literals[i].text)) == 0) {
            *kind = literals[i].kind;
            return strlen(literals[i].text);
        }
    }
    double number;
    *kind = SHERD_NODE_NUMBER;
    return sherd_scan_real(text, &number);
}

static bool ends_literal(const char *text)
{
    return !*text || is_one_of(*text, "\r\n,]}#") || (*text == '/' && is_one_of(text[1], "/*"));
}

static int read_unquoted(struct reader *reader, struct sherd_json_node *node)
{
    if (!*reader->at || is_one_of(*reader->at, ",:]}"))
        return unexpected(reader, "a value");
    size_t length = scan_literal(reader->at, &node->kind);
    if (length > 0 && ends_literal(after_blanks(reader->at + length)))
        return take(reader, length, &node->text);

    node->kind = SHERD_NODE_BARE;
    length = rest_of_line(reader->at);
    while (is_one_of(reader->at[length - 1], " \t"))
        length--;
    SHERD_TRY(take(reader, length, &node->text));
    if (!reader->swallowing_line && strpbrk(node->text, "]}"))
        reader->swallowing_line = reader->line;
    return 0;
}

static int read_value(struct reader *reader, struct sherd_json_node *node);

static int read_name(struct reader *reader, const char **name)
{
    if (looking_at(reader, "\xE2\x80\x9C") || looking_at(reader, "\xE2\x80\x98"))
        return FAIL(reader, "this key has typographic quotes; use plain ones");
    size_t length = strcspn(reader->at, ",:[]{} \t\r\n");
    if (is_one_of(*reader->at, "\"'"))
        SHERD_TRY(read_quoted(reader, name));
    else if (length > 0)
        SHERD_TRY(take(reader, length, name));
    else
        return unexpected(reader, "a key");

    struct reader after_name = *reader;
    SHERD_TRY(skip_space_and_comments(reader));
    if (*reader->at != ':')
        return FAIL(&after_name, "expected a colon after the key `%s`", sherd_excerpt(*name).text);
    reader->at++;
    return skip_space_and_comments(reader);
}

/* Searching an object for repeats takes quadratic time, which the limit on values keeps short. */
static int read_child(struct reader *reader, const struct sherd_json_node *parent,
                      struct sherd_json_node **link)
{
    if (++reader->values > SHERD_HJSON_MAX_VALUES)
        return FAIL(reader, "more than the limit of %d values", SHERD_HJSON_MAX_VALUES);
    struct sherd_json_node *child = sherd_arena_allocate(reader->arena, sizeof *child);
    if (!child)
        return SHERD_ERR_MEMORY;
    *child = (struct sherd_json_node){.line = reader->line, .text = ""};
    if (parent->kind == SHERD_NODE_OBJECT) {
        SHERD_TRY(read_name(reader, &child->name));
        const struct sherd_json_node *earlier = sherd_hjson_member(parent, child->name);
        if (earlier)
            return FAIL(reader, "the key `%s` was already given on line %d", sherd_excerpt(child->name).text,
                        earlier->line);
    }
    *link = child;
    return read_value(reader, child);
}

/* Reads up to `closer`, which is NUL for an object without braces. */
static int read_children(struct reader *reader, struct sherd_json_node *parent, char closer)
{
    if (++reader->depth > SHERD_HJSON_MAX_DEPTH)
        return FAIL(reader, "nested deeper than the limit of %d levels", SHERD_HJSON_MAX_DEPTH);
    SHERD_TRY(skip_space_and_comments(reader));
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): read_child has set *link
    for (struct sherd_json_node **link = &parent->children; *reader->at != closer; link = &(*link)->next) {
        if (!*reader->at)
            return FAIL(reader, "the text ends without a %c for the bracket of line %d", closer,
                        parent->line);
        SHERD_TRY(read_child(reader, parent, link));
        SHERD_TRY(skip_space_and_comments(reader));
        reader->at += *reader->at == ',';
        SHERD_TRY(skip_space_and_comments(reader));
    }
    reader->at += closer != '\0';
    reader->depth--;
    return 0;
}

static int read_value(struct reader *reader, struct sherd_json_node *node)
{
    if (is_one_of(*reader->at, "{[")) {
        bool object = *reader->at++ == '{';
        node->kind = object ? SHERD_NODE_OBJECT : SHERD_NODE_LIST;
        return read_children(reader, node, object ? '}' : ']');
    }
    if (!is_one_of(*reader->at, "\"'"))
        return read_unquoted(reader, node);
    node->kind = SHERD_NODE_STRING;
    return looking_at(reader, "'''") ? read_multiline(reader, &node->text) : read_quoted(reader, &node->text);
}

/* ---- Whole texts ---- */

static int start(struct reader *reader, size_t length, struct sherd_json_node *root)
{
    if (length > SHERD_HJSON_MAX_BYTES)
        return SHERD_FAIL(SHERD_ERR_CONFIG, "%s: larger than the limit of %d bytes for a config",
                          reader->source, SHERD_HJSON_MAX_BYTES);
    if (looking_at(reader, "\xFF\xFE") || looking_at(reader, "\xFE\xFF"))
        return FAIL(reader, "the text is UTF-16; save it as UTF-8");
    if (strlen(reader->at) < length) {
        advance_to(reader, strchr(reader->at, '\0'));
        return FAIL(reader, "found a NUL byte; a config is UTF-8 text");
    }
    if (looking_at(reader, "\xEF\xBB\xBF"))
        reader->at += 3;
    reader->line_start = reader->at;
    SHERD_TRY(skip_space_and_comments(reader));
    *root = (struct sherd_json_node){.kind = SHERD_NODE_OBJECT, .line = reader->line, .text = ""};
    return 0;
}

static int read_to_end(struct reader *reader, struct sherd_json_node *root)
{
    SHERD_TRY(read_value(reader, root));
    SHERD_TRY(skip_space_and_comments(reader));
    return *reader->at ? unexpected(reader, "the end of the text") : 0;
}

int sherd_hjson_read_document(const char *source, const char *text, size_t length, struct sherd_arena *arena,
                              struct sherd_json_node *root)
{
    struct reader reader = {.source = source, .at = text, .line = 1, .arena = arena};
    SHERD_TRY(start(&reader, length, root));
    if (!*reader.at) {
        root->kind = SHERD_NODE_NULL;
        return 0;
    }
    if (*reader.at == '[')
        return FAIL(&reader, "a config is an object of keys and values, not a list");
    return *reader.at == '{' ? read_to_end(&reader, root) : read_children(&reader, root, '\0');
}

int sherd_hjson_read_value(const char *source, const char *text, size_t length, struct sherd_arena *arena,
                           struct sherd_json_node *root)
{
    struct reader reader = {.source = source, .at = text, .line = 1, .arena = arena};
    SHERD_TRY(start(&reader, length, root));
    return read_to_end(&reader, root);
}

const struct sherd_json_node *sherd_hjson_member(const struct sherd_json_node *object, const char *name)
{
    const struct sherd_json_node *member = object->kind == SHERD_NODE_OBJECT ? object->children : NULL;
    // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): an object's members have names
    while (member && strcmp(member->name, name) != 0)
        member = member->next;
    return member;
}
