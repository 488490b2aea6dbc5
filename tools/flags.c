#include "tools/flags.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tools/text.h"

void flags_print(const struct flag *flags)
{
    for (const struct flag *flag = flags; flag->name; flag++)
        printf("  %s %-*s%s\n", flag->name, 22 - (int)strlen(flag->name), flag->placeholder, flag->help);
}

/* `argument` is a flag's name, perhaps followed by "=VALUE". */
static const struct flag *find_flag(const struct flag *flags, const char *argument)
{
    size_t size = strcspn(argument, "=");
    for (const struct flag *flag = flags; flag->name; flag++)
        if (flag->kind != OPERAND && strlen(flag->name) == size && strncmp(flag->name, argument, size) == 0)
            return flag;
    return NULL;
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

int flags_parse(const struct flag *flags, int argc, char **argv, void *options)
{
    const struct flag *operand = next_operand(flags);
    for (int i = 1; i < argc; i++) {
        if (operand && argv[i][0] != '-') {
            TRY(apply_flag(operand, argv[i], options));
            operand = next_operand(operand + 1);
            continue;
        }
        bool help = is_help_flag(argv[i]);
        const struct flag *flag = find_flag(flags, help ? "--help" : argv[i]);
        if (!flag)
            return FAIL(SHERD_ERR_ARGUMENT, "unknown option \"%s\"; see sherd %s --help", argv[i], argv[0]);
        const char *equals = strchr(argv[i], '='), *value = equals ? equals + 1 : NULL;
        if (!value && flag->kind != SWITCH && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0)
            value = argv[++i];
        TRY(apply_flag(flag, value, options));
        while (flag->kind == FILES && i + 1 < argc && argv[i + 1][0] != '-')
            TRY(apply_flag(flag, argv[++i], options));
        if (help)
            return 0;
    }
    return operand ? FAIL(SHERD_ERR_ARGUMENT, "%s is needed; see sherd %s --help", operand->name, argv[0])
                   : 0;
}

void flags_free(const struct flag *flags, void *options)
{
    for (const struct flag *flag = flags; flag->name; flag++)
        if (flag->kind == SETTING || flag->kind == TEXTS || flag->kind == FILES)
            free(*(const char ***)((char *)options + flag->field));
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
