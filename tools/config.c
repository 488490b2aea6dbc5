/* sherd config: shows what a config means, without MPI. */
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sherd_config.h"
#include "tools/commands.h"

enum { KEEP_GOING = -1 };
enum { OPTION_SET = UCHAR_MAX + 1, OPTION_RANKS, OPTION_JSON };

static const char usage[] = "usage: sherd config FILE [--set KEY=VALUE]... [--ranks N] [--json]\n";

static const char help[] =
    "\n"
    "Checks a DeepSpeed config, and shows each effective value and where it came from.\n"
    "\n"
    "  --set KEY=VALUE  override a key, such as zero_optimization.stage=3\n"
    "  --ranks N        the job's number of ranks, on which the batch sizes depend (default 1)\n"
    "  --json           print one flat JSON object of dotted keys and values\n"
    "  -h, --help       show this text\n"
    "\n"
    "FILE may be - for standard input. Values left to the calling program are listed, and are null in JSON.\n"
    "Messages go to standard error. sherd-config(5) describes every key.\n";

struct request {
    const char *path;
    int ranks;
    bool json;
};

struct listing {
    bool json;
    int printed;
    char left_to_caller[1024];
};

static int usage_error(const char *complaint, const char *argument)
{
    fprintf(stderr, "sherd config: %s%s\n%s", complaint, argument, usage);
    return EXIT_USAGE;
}

/* Inside a run of short options, getopt has not yet moved past the argument. */
static int unknown_option(const char *previous)
{
    const char letter[] = {'-', (char)optopt, '\0'};
    return usage_error("unknown option ", optopt && optopt < OPTION_SET ? letter : previous);
}

static int library_error(void)
{
    fprintf(stderr, "sherd config: %s\n", sherd_last_error());
    return EXIT_FAILURE;
}

static int parse_ranks(const char *text, int *ranks)
{
    char *end;
    long long number = strtoll(text, &end, 10);
    if (*end || number < 1 || number > INT_MAX)
        return usage_error("--ranks needs a positive integer, not ", text);
    *ranks = (int)number;
    return KEEP_GOING;
}

static int apply_override(sherd_config *config, char *assignment)
{
    char *equals = strchr(assignment, '=');
    if (!equals)
        return usage_error("--set needs KEY=VALUE, not ", assignment);
    *equals = '\0';
    return sherd_config_set(config, assignment, equals + 1) ? library_error() : KEEP_GOING;
}

/* Returns KEEP_GOING or the exit status. */
static int parse_arguments(int argc, char **argv, sherd_config *config, struct request *request)
{
    static const struct option options[] = {{"set", required_argument, NULL, OPTION_SET},
                                            {"ranks", required_argument, NULL, OPTION_RANKS},
                                            {"json", no_argument, NULL, OPTION_JSON},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    int status = KEEP_GOING;
    for (int option; status == KEEP_GOING && (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option == OPTION_SET)
            status = apply_override(config, optarg);
        else if (option == OPTION_RANKS)
            status = parse_ranks(optarg, &request->ranks);
        else if (option == OPTION_JSON)
            request->json = true;
        else if (option == 'h')
            status = printf("%s%s", usage, help) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
        else if (option == ':')
            status = usage_error("a value must follow ", argv[optind - 1]);
        else
            status = unknown_option(argv[optind - 1]);
    }
    if (status != KEEP_GOING)
        return status;
    if (optind == argc)
        return usage_error("name a config file", "");
    if (optind + 1 < argc)
        return usage_error("takes one file; unexpected argument ", argv[optind + 1]);
    request->path = strcmp(argv[optind], "-") == 0 ? "/dev/stdin" : argv[optind];
    return KEEP_GOING;
}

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

static int show(sherd_config *config, const struct request *request)
{
    struct listing listing = {.json = request->json};
    if (sherd_config_read_file(config, request->path) ||
        sherd_config_describe(config, request->ranks, print_key, &listing))
        return library_error();
    if (request->json)
        puts("\n}");
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "sherd config: cannot write the output: %s\n", strerror(errno));
        return EXIT_FAILURE;
    }
    if (*listing.left_to_caller)
        fprintf(stderr, "sherd: notice: left to the caller: %s\n", listing.left_to_caller);
    return EXIT_SUCCESS;
}

int command_config(int argc, char **argv)
{
    sherd_config *config;
    if (sherd_config_create(&config))
        return library_error();
    struct request request = {.ranks = 1};
    int status = parse_arguments(argc, argv, config, &request);
    if (status == KEEP_GOING)
        status = show(config, &request);
    sherd_config_free(config);
    return status;
}
