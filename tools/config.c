/* sherd config: shows what a config means, without MPI. */
#include <stdlib.h>
#include <string.h>

#include "tools/commands.h"
#include "tools/flags.h"
#include "tools/text.h"

struct options {
    const char *path, **settings;
    int64_t ranks;
    bool json, help;
};

#define FIELD(name) offsetof(struct options, name)

static const struct flag flags[] = {
    {"FILE", "", OPERAND, FIELD(path), "a DeepSpeed config, or - for standard input"},
    {"--set", "KEY=VALUE", SETTING, FIELD(settings),
     "override a key, as in zero_optimization.stage=3; repeatable"},
    {"--ranks", "N", COUNT, FIELD(ranks), "ranks in the job, on which the batch sizes depend (default: 1)"},
    {"--json", "", SWITCH, FIELD(json), "print one flat JSON object of dotted keys and values"},
    {"--help", "", SWITCH, FIELD(help), "show this text"},
    {0},
};

struct listing {
    bool json;
    int printed;
    char left_to_caller[1024];
};

static void print_key(void *context, const char *key, const char *json, int origin, const char *source)
{
    struct listing *listing = context;
    if (origin == SHERD_FROM_NOWHERE) {
        size_t used = strlen(listing->left_to_caller);
        snprintf(listing->left_to_caller + used, sizeof listing->left_to_caller - used, "%s%s",
                 used ? ", " : "", key);
    }
    if (listing->json)
        printf("%s\n  \"%s\": %s", listing->printed ? "," : "{", key, json);
    else if (origin == SHERD_FROM_NOWHERE)
        printf("%-60s %-19s left to the caller: %s\n", key, "?", source);
    else
        printf("%-60s %-19s %s\n", key, json, source);
    listing->printed++;
}

static int print_keys(const struct options *options, sherd_config *config)
{
    struct listing listing = {.json = options->json};
    const char *path = strcmp(options->path, "-") == 0 ? "/dev/stdin" : options->path;
    TRY(flags_apply_config(config, path, options->settings));
    TRY(sherd_config_describe(config, (int)options->ranks, print_key, &listing));
    if (options->json)
        puts("\n}");
    if (*listing.left_to_caller)
        print_message("notice: left to the caller: ", listing.left_to_caller);
    return 0;
}

static int show(const struct options *options)
{
    if (options->help) {
        puts("Usage: sherd config FILE [OPTION]...\n"
             "Check a DeepSpeed config, and show each effective value and where it came from. Values left to "
             "the\n"
             "calling program are listed, and are null in JSON. sherd-config(5) describes every key.\n");
        flags_print(flags);
        return 0;
    }
    sherd_config *config;
    TRY(sherd_config_create(&config));
    int status = print_keys(options, config);
    sherd_config_free(config);
    return status;
}

int command_config(int argc, char **argv)
{
    struct options options = {.ranks = 1};
    int misuse = flags_parse(flags, argc, argv, &options);
    int status = misuse ? misuse : show(&options);
    flags_free(flags, &options);
    if (!status)
        return finish_alone(0);
    fprintf(stderr, "sherd config: %s\n", sherd_last_error());
    return misuse ? EXIT_USAGE : EXIT_FAILURE;
}
