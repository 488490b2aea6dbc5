#include "tools/train_options.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "tools/text.h"

enum kind { SWITCH, TEXT, COUNT, SEED, SETTING };

#define FIELD(name) offsetof(struct train_options, name)

static const struct flag {
    const char *name, *placeholder;
    enum kind kind;
    size_t field;
    const char *help;
} flags[] = {
    {"--model", "NAME|DIR", TEXT, FIELD(model),
     "tiny, gpt2, gpt2-medium, gpt2-large, gpt2-xl, or a Hugging Face folder"},
    {"--data", "FILE", TEXT, FIELD(data),
     "token ids (.npy, or .bin of uint16); any other file is read as bytes"},
    {"--config", "FILE", TEXT, FIELD(config), "a DeepSpeed config (default: AdamW in fp32 at stage 0)"},
    {"--set", "KEY=VALUE", SETTING, FIELD(settings),
     "override a key, as in zero_optimization.stage=3; repeatable"},
    {"--seq", "N", COUNT, FIELD(length),
     "tokens per sample (default: 128, or the model's context if shorter)"},
    {"--steps", "N", COUNT, FIELD(steps), "optimizer steps (default: one pass over the data)"},
    {"--seed", "N", SEED, FIELD(seed), "for random weights, the shuffle and --sample (default: 0)"},
    {"--sequential", "", SWITCH, FIELD(sequential), "take the samples in the file's order"},
    {"--recompute", "", SWITCH, FIELD(recompute), "save memory by computing activations twice"},
    {"--eval-data", "FILE", TEXT, FIELD(eval_data), "report the loss on this file after the last step"},
    {"--eval-every", "N", COUNT, FIELD(eval_every), "and after every N steps"},
    {"--metrics", "FILE", TEXT, FIELD(metrics), "append a JSON line for each step"},
    {"--sample", "N", COUNT, FIELD(sample), "end by printing N tokens that the model writes"},
    {"--help", "", SWITCH, FIELD(help), "show this text"},
    {0},
};

void train_options_print_help(void)
{
    puts("Usage: [mpirun -np N] sherd train --model NAME|DIR --data FILE [OPTION]...\n"
         "Train a GPT-2. The config sets the batch, the optimizer, the ZeRO stage and offload.\n");
    for (const struct flag *flag = flags; flag->name; flag++)
        printf("  %s %-*s%s\n", flag->name, 19 - (int)strlen(flag->name), flag->placeholder, flag->help);
}

/* `argument` is a flag's name, perhaps followed by "=VALUE". */
static const struct flag *find_flag(const char *argument)
{
    size_t size = strcspn(argument, "=");
    for (const struct flag *flag = flags; flag->name; flag++)
        if (strlen(flag->name) == size && strncmp(flag->name, argument, size) == 0)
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

static int add_setting(const char **settings, const char *text)
{
    if (text[0] == '=' || !strchr(text, '='))
        return FAIL(SHERD_ERR_ARGUMENT, "--set needs KEY=VALUE, not \"%s\"", text);
    while (*settings)
        settings++;
    *settings = text;
    return 0;
}

/* `value` is NULL if there is none. */
static int apply_flag(const struct flag *flag, const char *value, struct train_options *options)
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
        return add_setting(options->settings, value);
    default:
        *(const char **)field = value;
        return 0;
    }
}

int train_options_parse(int argc, char **argv, struct train_options *options)
{
    *options = (struct train_options){.settings = calloc((size_t)argc, sizeof *options->settings)};
    if (!options->settings)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the command line");

    for (int i = 1; i < argc && !options->help; i++) {
        const struct flag *flag = find_flag(is_help_flag(argv[i]) ? "--help" : argv[i]);
        if (!flag)
            return FAIL(SHERD_ERR_ARGUMENT, "unknown option \"%s\"; see sherd train --help", argv[i]);
        const char *equals = strchr(argv[i], '='), *value = equals ? equals + 1 : NULL;
        if (!value && flag->kind != SWITCH && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0)
            value = argv[++i];
        TRY(apply_flag(flag, value, options));
    }
    if (options->help)
        return 0;
    if (!options->model || !options->data)
        return FAIL(SHERD_ERR_ARGUMENT, "%s is needed; see sherd train --help",
                    options->model ? "--data" : "--model");
    if (options->eval_every && !options->eval_data)
        return FAIL(SHERD_ERR_ARGUMENT, "--eval-every needs --eval-data");
    return 0;
}
