/* sherd verify and sherd export: the commands that read a checkpoint, without MPI. */
#include <stdlib.h>
#include <string.h>

#include "sherd.h"
#include "tools/commands.h"
#include "tools/flags.h"
#include "tools/text.h"

struct options {
    const char *checkpoint, *tag, *out, *dtype;
    int64_t file_megabytes;
    int type;
    bool help;
};

#define FIELD(name) offsetof(struct options, name)

// clang-format off
#define CHECKPOINT_FLAG {"CHECKPOINT_DIR", "", OPERAND, FIELD(checkpoint), "a folder of checkpoints, or one of them"}
#define TAG_FLAG        {"--tag", "TAG", TEXT, FIELD(tag), "which of them (default: the latest)"}
#define HELP_FLAG       {"--help", "", SWITCH, FIELD(help), "show this text"}
// clang-format on

/* ---- sherd verify ---- */

static const struct flag verify_flags[] = {CHECKPOINT_FLAG, TAG_FLAG, HELP_FLAG, {0}};

static int print_description(const sherd_checkpoint *checkpoint)
{
    static const char *const facts[] = {"path", "writer", "time", "precision", "optimizer", NULL};
    static const char *const numbers[] = {"version", "step",   "updates", "skipped", "parameters",
                                          "tensors", "shards", "bytes",   NULL};
    for (const char *const *name = facts; *name; name++) {
        const char *text;
        TRY(sherd_checkpoint_describe(checkpoint, *name, &text));
        printf("%-12s", *name);
        print_safely(stdout, text, strlen(text));
        putchar('\n');
    }
    for (const char *const *name = numbers; *name; name++) {
        double value;
        TRY(sherd_checkpoint_stat(checkpoint, *name, &value));
        printf("%-12s%.0f\n", *name, value);
    }
    fflush(stdout);
    return 0;
}

static int verify(const sherd_checkpoint *checkpoint, const struct options *options)
{
    (void)options;
    TRY(print_description(checkpoint));
    TRY(sherd_checkpoint_verify(checkpoint));
    puts("The checkpoint is whole: every shard matches its checksum.");
    return 0;
}

/* ---- sherd export ---- */

static const struct flag export_flags[] = {
    CHECKPOINT_FLAG,
    {"OUT_DIR", "", OPERAND, FIELD(out), "receives model.safetensors and, for a built-in model, config.json"},
    TAG_FLAG,
    {"--dtype", "TYPE", TEXT, FIELD(dtype),
     "fp32, bf16, fp16 or fp64 (default: fp32, or fp64 if trained so)"},
    {"--file-size", "MB", COUNT, FIELD(file_megabytes),
     "split larger weights, with an index (default: 5000)"},
    HELP_FLAG,
    {0},
};

static int parse_dtype(const char *text, int *type)
{
    static const char *const names[] = {
        [SHERD_F64] = "fp64", [SHERD_F32] = "fp32", [SHERD_BF16] = "bf16", [SHERD_F16] = "fp16"};
    for (*type = SHERD_F64; *type <= SHERD_F16; ++*type)
        if (strcmp(text, names[*type]) == 0)
            return 0;
    return FAIL(SHERD_ERR_ARGUMENT, "--dtype needs fp32, bf16, fp16 or fp64, not \"%s\"", text);
}

static int export_weights(const sherd_checkpoint *checkpoint, const struct options *options)
{
    double trained_in, step;
    TRY(sherd_checkpoint_stat(checkpoint, "working_type", &trained_in));
    TRY(sherd_checkpoint_stat(checkpoint, "step", &step));
    int type = options->dtype ? options->type : trained_in == SHERD_F64 ? SHERD_F64 : SHERD_F32;
    TRY(sherd_checkpoint_export(checkpoint, options->out, type, options->file_megabytes * 1000000));
    printf("The weights of step %.0f are in ", step);
    print_safely(stdout, options->out, strlen(options->out));
    putchar('\n');
    return 0;
}

/* ---- Both ---- */

struct command {
    const char *usage;
    const struct flag *flags;
    int (*act)(const sherd_checkpoint *checkpoint, const struct options *options);
};

static int act(const struct command *command, const struct options *options)
{
    if (options->help) {
        puts(command->usage);
        flags_print(command->flags);
        return 0;
    }
    sherd_checkpoint *checkpoint;
    TRY(sherd_checkpoint_open(options->checkpoint, options->tag, &checkpoint));
    int status = command->act(checkpoint, options);
    sherd_checkpoint_close(checkpoint);
    return status;
}

static int run(const struct command *command, int argc, char **argv)
{
    struct options options = {0};
    int misuse = flags_parse(command->flags, argc, argv, &options);
    if (!misuse && options.dtype)
        misuse = parse_dtype(options.dtype, &options.type);
    int exit_status = finish_alone(misuse ? misuse : act(command, &options));
    return misuse ? EXIT_USAGE : exit_status;
}

int command_verify(int argc, char **argv)
{
    return run(&(struct command){"Usage: sherd verify CHECKPOINT_DIR [OPTION]...\n"
                                 "Describe a checkpoint, and check every byte of it.\n",
                                 verify_flags, verify},
               argc, argv);
}

int command_export(int argc, char **argv)
{
    return run(&(struct command){"Usage: sherd export CHECKPOINT_DIR OUT_DIR [OPTION]...\n"
                                 "Write a checkpoint's weights, whole, as ordinary safetensors.\n",
                                 export_flags, export_weights},
               argc, argv);
}
