#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/blas.h"
#include "tools/commands.h"
#include "tools/job.h"

static const struct command {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"train", "train a language model or a network on the ranks of an MPI job", command_train},
    {"evaluate", "measure a model's loss, or let a language model write", command_evaluate},
    {"config", "check a DeepSpeed config, and show each effective value", command_config},
    {"plan", "show the memory and traffic of a model on any number of ranks", command_plan},
    {"verify", "describe a checkpoint, and check every byte of it", command_verify},
    {"export", "write a checkpoint's weights as ordinary safetensors", command_export},
    {"info", "describe this build, and the CPUs and drive of each rank", command_info},
    {0},
};

static void print_help(void)
{
    puts("Usage: [mpirun -np N] sherd COMMAND [OPTION]...\n"
         "Train a model with its weights, gradients and optimizer state sharded over MPI ranks.\n");
    for (const struct command *command = commands; command->name; command++)
        printf("  %-11s%s\n", command->name, command->summary);
    puts("  --help     show this text; after a command, that command's options\n"
         "  --version  show the version");
}

/* MPI is started only so that a job of many ranks says it once. */
static int reject(const char *name)
{
    job_start();
    int status = name ? FAIL(SHERD_ERR_ARGUMENT, "unknown command \"%s\"; see sherd --help", name)
                      : FAIL(SHERD_ERR_ARGUMENT, "a command is needed; see sherd --help");
    job_finish(status);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    blas_avoid_starving_threads(argv);
    if (argc < 2)
        return reject(NULL);
    for (const struct command *command = commands; command->name; command++)
        if (strcmp(argv[1], command->name) == 0)
            return command->run(argc - 1, argv + 1);

    if (is_help_flag(argv[1]))
        print_help();
    else if (strcmp(argv[1], "--version") == 0)
        printf("sherd %d.%d.%d\n", SHERD_VERSION_MAJOR, SHERD_VERSION_MINOR, SHERD_VERSION_PATCH);
    else
        return reject(argv[1]);
    return finish_alone(0);
}
