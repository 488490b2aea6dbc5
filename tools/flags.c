#include "tools/flags.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tools/text.h"

void flags_print(const struct flag *flags)
{
    for (const struct flag *flag = flags; flag->name; flag++)
        printf("  %s %-*s%s\n", flag->name, 24 - (int)strlen(flag->name), flag->placeholder, flag->help);
}

static int parse_integer(const char *name, const char *text, int64_t least, int64_t most, int64_t *value)
{
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (errno || *end || *value < least || *value > most)
        return FAIL(SHERD_ERR_ARGUMENT, "%s needs an integer from %" PRId64 " to %" PRId64 ", not \"%s\"",
                    name, least, most, text);
    return 0;
}

static int append(const char ***list, const char *text)
{
    size_t count = count_texts(*list);
    const char **grown = realloc(*list, (count + 2) * sizeof *grown);
    if (!grown)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the command line");
    grown[count] = text;
    grown[count + 1] = NULL;
    *list = grown;
    return 0;
}

/* `value` is NULL if there is none. */
static int apply_flag(const struct flag *flag, const char *value, void *options)
{
    void *field = (char *)options + flag->field;
    if (flag->kind == SWITCH) {
        *(bool *)field = true;
        return value ? FAIL(SHERD_ERR_ARGUMENT, "%s takes no value", flag->name) : 0;
    }
    if (!value || !value[0])
        return FAIL(SHERD_ERR_ARGUMENT, "%s needs a value: %s %s", flag->name, flag->name, flag->placeholder);
    switch (flag->kind) {
    case COUNT:
        return parse_integer(flag->name, value, 1, INT32_MAX, field);
    case SEED:
        return parse_integer(flag->name, value, 0, INT64_MAX, field);
    case SETTING:
        if (value[0] == '=' || !strchr(value, '='))
            return FAIL(SHERD_ERR_ARGUMENT, "--set needs KEY=VALUE, not \"%s\"", value);
        return append(field, value);
    case TEXTS:
    case FILES:
        return append(field, value);
    default:
        *(const char **)field = value;
        return 0;
    }
}

/* The first operand from `flag` on, or NULL. */
static const struct flag *next_operand(const struct flag *flag)
{
    while (flag->name && flag->kind != OPERAND)
        flag++;
    return flag->name ? flag : NULL;
}

struct parser {
    const struct flag *flags;
    const struct flag *operand; /* the next one, if any */
    const struct flag *files;   /* the latest flag, if it takes several values */
    const char *command;
    void *options;
};

/* getopt_long's codes for an argument without a flag, and for the first flag of a table. */
enum { BARE_ARGUMENT = 1, FIRST_FLAG = 256 };

static int code_of(const struct parser *parser, const struct flag *flag)
{
    return is_help_flag(flag->name) ? 'h' : FIRST_FLAG + (int)(flag - parser->flags);
}

static int unknown_option(const struct parser *parser, const char *argument)
{
    return FAIL(SHERD_ERR_ARGUMENT, "unknown option \"%s\"; see sherd %s --help", argument, parser->command);
}

static int take_bare_argument(struct parser *parser, const char *argument)
{
    const struct flag *flag = parser->files ? parser->files : parser->operand;
    if (!flag)
        return unknown_option(parser, argument);
    if (flag == parser->operand)
        parser->operand = next_operand(flag + 1);
    return apply_flag(flag, argument, parser->options);
}

/* `code` is what getopt_long has just made of `argument`. */
static int take_flag(struct parser *parser, int code, const char *argument)
{
    bool has_failed = code == '?' || code == ':';
    const struct flag *flag = parser->flags;
    while (flag->name && code_of(parser, flag) != (has_failed ? optopt : code))
        flag++;
    /* getopt_long accepts abbreviations, by which a misspelt flag could pass for another. */
    if (!flag->name || !(is_help_flag(argument) || strncmp(argument, flag->name, strlen(flag->name)) == 0))
        return unknown_option(parser, argument);
    parser->files = flag->kind == FILES ? flag : NULL;
    /* It also takes the next flag for a value that was left out. */
    const char *equals = strchr(argument, '=');
    bool has_value = !has_failed && flag->kind != SWITCH && strncmp(optarg, "--", 2) != 0;
    return apply_flag(flag, equals ? equals + 1 : has_value ? optarg : NULL, parser->options);
}

static int parse(struct parser *parser, const struct option *table, int argc, char **argv)
{
    optind = 0;
    /* The leading "-" keeps the arguments in their order. */
    for (int at = 1, code; (code = getopt_long(argc, argv, "-:h", table, NULL)) != -1; at = optind) {
        TRY(code == BARE_ARGUMENT ? take_bare_argument(parser, optarg) : take_flag(parser, code, argv[at]));
        if (code == 'h')
            return 0;
    }
    for (int at = optind; at < argc; at++) /* those after "--" */
        TRY(take_bare_argument(parser, argv[at]));
    if (parser->operand)
        return FAIL(SHERD_ERR_ARGUMENT, "%s is needed; see sherd %s --help", parser->operand->name, argv[0]);
    return 0;
}

int flags_parse(const struct flag *flags, int argc, char **argv, void *options)
{
    struct parser parser = {flags, next_operand(flags), NULL, argv[0], options};
    struct option table[MOST_FLAGS + 1] = {{0}}, *entry = table;
    for (const struct flag *flag = flags; flag->name && entry < table + MOST_FLAGS; flag++)
        if (flag->kind != OPERAND)
            *entry++ = (struct option){flag->name + 2, flag->kind == SWITCH ? no_argument : required_argument,
                                       NULL, code_of(&parser, flag)};
    return parse(&parser, table, argc, argv);
}

void flags_free(const struct flag *flags, void *options)
{
    for (const struct flag *flag = flags; flag->name; flag++)
        if (flag->kind == SETTING || flag->kind == TEXTS || flag->kind == FILES)
            free(*(const char ***)((char *)options + flag->field));
}

int flags_parse_list(const char *flag, const char *text, int64_t **numbers, int *count)
{
    *count = 0;
    *numbers = calloc(strlen(text) + 1, sizeof **numbers);
    if (!*numbers)
        return FAIL(SHERD_ERR_MEMORY, "out of memory");
    for (char *end = NULL; !end || *end;) {
        const char *start = end ? end + 1 : text;
        (*numbers)[(*count)++] = strtoll(start, &end, 10);
        if (end == start || (*end && *end != ','))
            return FAIL(SHERD_ERR_ARGUMENT, "%s needs whole numbers between commas, not \"%s\"", flag, text);
    }
    return 0;
}

int flags_apply_config(sherd_config *config, const char *path, const char *const *settings)
{
    if (path)
        TRY(sherd_config_read_file(config, path));
    for (; settings && *settings; settings++) {
        const char *equals = strchr(*settings, '=');
        char *key = strndup(*settings, (size_t)(equals - *settings));
        int status =
            key ? sherd_config_set(config, key, equals + 1) : FAIL(SHERD_ERR_MEMORY, "out of memory");
        free(key);
        TRY(status);
    }
    return 0;
}

enum { KEY_SIZE = 128 };

static void note_open_key(void *context, const char *key, const char *json, int origin, const char *source)
{
    (void)json, (void)source;
    char *first = context;
    if (origin == SHERD_FROM_NOWHERE && !*first)
        snprintf(first, KEY_SIZE, "%s", key);
}

int flags_fill_open_keys(sherd_config *config, int ranks)
{
    TRY(sherd_config_set_log(config, ignore_message, NULL));
    for (;;) {
        char key[KEY_SIZE] = "";
        TRY(sherd_config_describe(config, ranks, note_open_key, key));
        if (!*key)
            return sherd_config_set_log(config, NULL, NULL);
        TRY(sherd_config_set(config, key, "1"));
    }
}
