#include "lib/config/value.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

/* ---- Scalars. Quotes make no difference to them: "12" is a number, and "false" is false. ---- */

bool sherd_node_as_boolean(const struct sherd_json_node *node, bool *truth)
{
    static const char *const words[] = {"false", "true", "0", "1", "no", "yes", "off", "on"};
    for (int i = 0; i < SHERD_COUNT_OF(words); i++) {
        if (sherd_same_word(node->text, words[i])) {
            *truth = i % 2;
            return true;
        }
    }
    return false;
}

bool sherd_node_is_auto(const struct sherd_json_node *node)
{
    return sherd_same_word(node->text, "auto");
}

static bool as_real(const struct sherd_json_node *node, double *real)
{
    if (sherd_same_word(node->text, "inf") || sherd_same_word(node->text, "Infinity")) {
        *real = INFINITY;
        return true;
    }
    size_t length = sherd_scan_real(node->text, real);
    return length > 0 && !node->text[length];
}

static bool in_range(const struct sherd_key *key, double real)
{
    if (key->flags & SHERD_ABOVE_LOW ? real <= key->low : real < key->low)
        return false;
    return key->high == 0 || (key->flags & SHERD_BELOW_HIGH ? real < key->high : real <= key->high);
}

static bool as_allowed_real(const struct sherd_key *key, const struct sherd_json_node *node, double *real)
{
    bool truth;
    if (key->flags & SHERD_BOOLEAN_IS_NUMBER && node->kind == SHERD_NODE_BOOLEAN &&
        sherd_node_as_boolean(node, &truth))
        *real = truth;
    else if (!as_real(node, real))
        return false;
    if (*real == 0)
        *real = 0; /* -0 would print differently */
    return isfinite(*real) && in_range(key, *real);
}

/* A lone letter is binary, as in job scripts. */
static bool as_bytes(const struct sherd_json_node *node, double *bytes)
{
    static const struct {
        const char *name;
        double factor;
    } units[] = {{"B", 1},        {"kB", 1e3},     {"MB", 1e6},    {"GB", 1e9},   {"TB", 1e12},
                 {"K", 0x1p10},   {"M", 0x1p20},   {"G", 0x1p30},  {"T", 0x1p40}, {"KiB", 0x1p10},
                 {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    size_t length = sherd_scan_real(node->text, bytes);
    const char *unit = node->text + length + strspn(node->text + length, " ");
    for (int i = 0; length > 0 && i < SHERD_COUNT_OF(units); i++) {
        if (sherd_same_word(unit, units[i].name) && *bytes >= 0) {
            *bytes = ceil(fmin(*bytes, 0x1p63) * units[i].factor);
            return true;
        }
    }
    return false;
}

/* Where a key has no upper limit, numbers such as 1e20 that stand for "any amount" become INT64_MAX. */
static bool as_allowed_integer(const struct sherd_key *key, const struct sherd_json_node *node,
                               int64_t *integer)
{
    double real;
    if (!as_real(node, &real) && !(key->type == SHERD_TYPE_BYTES && as_bytes(node, &real)))
        return false;
    if (real != floor(real) || !in_range(key, real))
        return false;
    char *end;
    *integer = strtoll(node->text, &end, 10); /* exact beyond 2^53 */
    if (*end)
        *integer = real < 0x1p63 ? (int64_t)real : INT64_MAX;
    return true;
}

static bool is_string(const struct sherd_json_node *node)
{
    return node->kind == SHERD_NODE_STRING || node->kind == SHERD_NODE_BARE;
}

static bool as_choice(const struct sherd_key *key, const struct sherd_json_node *node,
                      struct sherd_value *value)
{
    struct sherd_choice match, first;
    for (int i = 0; (match = sherd_key_choice(key, i)).name && !sherd_same_word(match.name, node->text);)
        i++;
    if (!match.name)
        return false;
    for (int i = 0; (first = sherd_key_choice(key, i)).meaning != match.meaning;)
        i++;
    value->integer = first.meaning;
    value->text = first.name;
    return true;
}

/* ---- Features ---- */

enum switches { NO_SWITCH, ALL_OFF, SOME_ON };

/* `otherwise` is for a value that is no boolean, null or "auto". */
static bool is_true(const struct sherd_json_node *node, bool otherwise)
{
    sherd_node_as_boolean(node, &otherwise);
    return otherwise && node->kind != SHERD_NODE_NULL && !sherd_node_is_auto(node);
}

/* What the outermost members named "enabled" say between them. */
static enum switches find_switches(const struct sherd_json_node *node)
{
    const struct sherd_json_node *enabled = sherd_hjson_member(node, "enabled");
    if (enabled)
        return is_true(enabled, true) ? SOME_ON : ALL_OFF;
    enum switches found = NO_SWITCH;
    for (const struct sherd_json_node *child = node->children; child; child = child->next)
        found = (enum switches)sherd_max(found, find_switches(child));
    return found;
}

static bool asks_for_anything(const struct sherd_json_node *node)
{
    for (const struct sherd_json_node *child = node->children; child; child = child->next)
        if (asks_for_anything(child))
            return true;
    return is_true(node, *node->text);
}

static bool is_switched_on(const struct sherd_key *key, const struct sherd_json_node *node)
{
    enum switches switches = find_switches(node);
    if (switches != NO_SWITCH || (key->flags & SHERD_OFF_UNLESS_ENABLED && node->kind == SHERD_NODE_OBJECT))
        return switches == SOME_ON;
    return asks_for_anything(node) || (key->flags & SHERD_ON_IF_EMPTY && node->kind == SHERD_NODE_OBJECT);
}

/* ---- From nodes to values ---- */

static int refuse(const struct sherd_key *key, const struct sherd_json_node *node)
{
    struct sherd_phrase allowed = sherd_allowed_values(key);
    if (node->kind == SHERD_NODE_OBJECT || node->kind == SHERD_NODE_LIST)
        return SHERD_FAIL(SHERD_ERR_CONFIG, "%s must be %s, not %s", key->name, allowed.text,
                          node->kind == SHERD_NODE_LIST ? "this list" : "an object");
    const char *quote = is_string(node) ? "\"" : "";
    bool swallowed = node->kind == SHERD_NODE_BARE && strpbrk(node->text, ",#}");
    return SHERD_FAIL(SHERD_ERR_CONFIG, "%s must be %s, not %s%s%s%s", key->name, allowed.text, quote,
                      sherd_excerpt(node->text).text, quote,
                      swallowed ? " (unquoted text runs to the end of its line)" : "");
}

static int convert_list(const struct sherd_key *key, const struct sherd_json_node *node,
                        struct sherd_arena *arena, struct sherd_value *value)
{
    for (const struct sherd_json_node *item = node->children; item; item = item->next)
        value->count++;
    bool fits = key->type == SHERD_TYPE_PAIR ? value->count == 2
                                             : value->count >= 1 && value->count <= SHERD_MAX_BOUNDS;
    if (node->kind != SHERD_NODE_LIST || !fits)
        return refuse(key, node);
    double *next = sherd_arena_allocate(arena, (size_t)value->count * sizeof *next);
    if (!next)
        return SHERD_ERR_MEMORY;
    value->list = next;
    for (const struct sherd_json_node *item = node->children; item; item = item->next)
        if (!as_allowed_real(key, item, next++))
            return refuse(key, item);
    return 0;
}

static int convert_text(const struct sherd_key *key, const struct sherd_json_node *node,
                        struct sherd_arena *arena, struct sherd_value *value)
{
    if (!is_string(node) && node->kind != SHERD_NODE_NUMBER)
        return refuse(key, node);
    size_t length = strlen(node->text);
    if (length >= SHERD_PATH_SIZE)
        return SHERD_FAIL(SHERD_ERR_CONFIG, "%s must be shorter than %d bytes", key->name, SHERD_PATH_SIZE);
    json_t *checked = json_string(node->text);
    if (!checked)
        return SHERD_FAIL(SHERD_ERR_CONFIG, "%s must be UTF-8 text", key->name);
    json_decref(checked);
    if (length == 0)
        value->state = SHERD_VALUE_NULL;
    value->text = sherd_arena_copy(arena, node->text, length);
    return value->text ? 0 : SHERD_ERR_MEMORY;
}

static int convert_texts(const struct sherd_key *key, const struct sherd_json_node *node,
                         struct sherd_arena *arena, struct sherd_value *value)
{
    json_t *list = json_array();
    bool valid = node->children != NULL;
    for (const struct sherd_json_node *item = node->children; item && valid; item = item->next)
        valid = is_string(item) && *item->text && json_array_append_new(list, json_string(item->text)) == 0;
    char text[SHERD_PATH_SIZE + 1] = "";
    valid = valid && json_array_size(list) <= SHERD_MAX_PATHS &&
            json_dumpb(list, text, SHERD_PATH_SIZE, 0) < SHERD_PATH_SIZE;
    json_decref(list);
    if (!valid)
        return refuse(key, node);
    return convert_text(key, &(struct sherd_json_node){.kind = SHERD_NODE_STRING, .text = text}, arena,
                        value);
}

static int convert_given(const struct sherd_key *key, const struct sherd_json_node *node,
                         struct sherd_arena *arena, struct sherd_value *value)
{
    bool truth = false;
    switch (key->type) {
    case SHERD_TYPE_BOOLEAN:
        if (!sherd_node_as_boolean(node, &truth))
            return refuse(key, node);
        value->integer = truth;
        return 0;
    case SHERD_TYPE_INTEGER:
    case SHERD_TYPE_BYTES:
        if (!as_allowed_integer(key, node, &value->integer))
            return refuse(key, node);
        if (key->flags & SHERD_ZERO_IS_DEFAULT && value->integer == 0)
            value->state = SHERD_VALUE_NULL;
        return 0;
    case SHERD_TYPE_REAL:
    case SHERD_TYPE_BOUNDS:
        if (key->type == SHERD_TYPE_BOUNDS && node->kind == SHERD_NODE_LIST)
            return convert_list(key, node, arena, value);
        return as_allowed_real(key, node, &value->real) ? 0 : refuse(key, node);
    case SHERD_TYPE_PAIR:
        return convert_list(key, node, arena, value);
    case SHERD_TYPE_CHOICE:
        if (as_choice(key, node, value))
            return 0;
        value->integer = SHERD_OTHER_CHOICE;
        return key->flags & (SHERD_OTHERS_REFUSED | SHERD_OTHERS_DEFAULT) && is_string(node) && *node->text
                   ? convert_text(key, node, arena, value)
                   : refuse(key, node);
    case SHERD_TYPE_TEXT:
        if (key->flags & SHERD_MAY_BE_LIST && node->kind == SHERD_NODE_LIST)
            return convert_texts(key, node, arena, value);
        return convert_text(key, node, arena, value);
    case SHERD_TYPE_FEATURE:
        value->integer = is_switched_on(key, node);
        return 0;
    }
    return 0;
}

int sherd_value_convert(const struct sherd_key *key, const struct sherd_json_node *node,
                        struct sherd_arena *arena, struct sherd_value *value)
{
    *value = (struct sherd_value){.state = SHERD_VALUE_GIVEN};
    double real;
    if (node->kind == SHERD_NODE_NULL)
        value->state = SHERD_VALUE_NULL;
    else if (sherd_node_is_auto(node) ||
             (key->flags & SHERD_MINUS_ONE_IS_AUTO && as_real(node, &real) && real == -1))
        value->state = SHERD_VALUE_AUTO;
    else
        return convert_given(key, node, arena, value);
    return 0;
}

int sherd_value_parse(const struct sherd_key *key, const char *name, const char *text,
                      struct sherd_arena *arena, struct sherd_json_node *node)
{
    *node = (struct sherd_json_node){.kind = SHERD_NODE_STRING, .text = text};
    json_t *list = key && key->flags & SHERD_MAY_BE_LIST ? sherd_path_list(text) : NULL;
    bool is_list = list != NULL;
    json_decref(list);
    if (key && key->type == SHERD_TYPE_TEXT && !is_list)
        return 0;
    int status = sherd_hjson_read_value(name, text, strnlen(text, SHERD_HJSON_MAX_BYTES + 1), arena, node);
    if (status != SHERD_ERR_CONFIG || !key || key->type == SHERD_TYPE_FEATURE)
        return status;
    /* For so short a text, what the key allows says more than the syntax error. */
    return refuse(key, &(struct sherd_json_node){.kind = SHERD_NODE_STRING, .text = text});
}

/* ---- From values to text ---- */

struct sherd_value_text sherd_value_text(const struct sherd_key *key, const struct sherd_value *value)
{
    struct sherd_value_text out;
    out.text[0] = '\0';
    if (value->state != SHERD_VALUE_GIVEN)
        return out;
    if (value->text) {
        sherd_append(out.text, sizeof out.text, "%s", value->text);
    } else if (value->count) {
        for (int i = 0; i < value->count; i++)
            sherd_append(out.text, sizeof out.text, "%s%s%s", i ? ", " : "[",
                         sherd_real_text(value->list[i]).text, i + 1 < value->count ? "" : "]");
    } else if (key->type == SHERD_TYPE_REAL || key->type == SHERD_TYPE_BOUNDS) {
        sherd_append(out.text, sizeof out.text, "%s", sherd_real_text(value->real).text);
    } else if (key->type == SHERD_TYPE_INTEGER || key->type == SHERD_TYPE_BYTES) {
        sherd_append(out.text, sizeof out.text, "%" PRId64, value->integer);
    } else {
        sherd_append(out.text, sizeof out.text, "%s", value->integer ? "true" : "false");
    }
    return out;
}

bool sherd_values_equal(const struct sherd_key *key, const struct sherd_value *a, const struct sherd_value *b)
{
    return strcmp(sherd_value_text(key, a).text, sherd_value_text(key, b).text) == 0;
}

struct sherd_place sherd_value_place(const struct sherd_value *value)
{
    struct sherd_place place = {0};
    sherd_append(place.text, sizeof place.text, "%.480s", value->source);
    if (value->line)
        sherd_append(place.text, sizeof place.text, ":%d", value->line);
    return place;
}

static void append_range(struct sherd_phrase *phrase, const struct sherd_key *key)
{
    bool open_below = key->flags & SHERD_ABOVE_LOW;
    bool open_above = key->flags & SHERD_BELOW_HIGH;
    if (isinf(key->low))
        return;
    const char *start = open_below ? "above" : key->high != 0 && !open_above ? "from" : "of at least";
    const char *link = open_above ? "and below" : open_below ? "and up to" : "to";
    sherd_append(phrase->text, sizeof phrase->text, " %s %s", start, sherd_real_text(key->low).text);
    if (key->high != 0)
        sherd_append(phrase->text, sizeof phrase->text, " %s %s", link, sherd_real_text(key->high).text);
}

struct sherd_phrase sherd_allowed_values(const struct sherd_key *key)
{
    static const char *const nouns[] = {[SHERD_TYPE_BOOLEAN] = "true or false",
                                        [SHERD_TYPE_INTEGER] = "an integer",
                                        [SHERD_TYPE_BYTES] = "a byte count",
                                        [SHERD_TYPE_REAL] = "a number",
                                        [SHERD_TYPE_PAIR] = "a list of two numbers",
                                        [SHERD_TYPE_BOUNDS] = "a number",
                                        [SHERD_TYPE_CHOICE] = "one of",
                                        [SHERD_TYPE_TEXT] = "text",
                                        [SHERD_TYPE_FEATURE] = "a section"};
    struct sherd_phrase phrase = {0};
    sherd_append(phrase.text, sizeof phrase.text, "%s", nouns[key->type]);
    if (key->type >= SHERD_TYPE_INTEGER && key->type <= SHERD_TYPE_BOUNDS)
        append_range(&phrase, key);
    if (key->type == SHERD_TYPE_BYTES)
        sherd_append(phrase.text, sizeof phrase.text, ", such as 4096 or \"3GiB\"");
    if (key->type == SHERD_TYPE_BOUNDS)
        sherd_append(phrase.text, sizeof phrase.text, ", or a list of up to %d with one per parameter group",
                     SHERD_MAX_BOUNDS);
    if (key->flags & SHERD_MAY_BE_LIST)
        sherd_append(phrase.text, sizeof phrase.text, ", or a list of up to %d paths", SHERD_MAX_PATHS);
    for (int i = 0; sherd_key_choice(key, i).name; i++)
        sherd_append(phrase.text, sizeof phrase.text, "%s %s", i ? "," : "", sherd_key_choice(key, i).name);
    return phrase;
}
