#include "tools/train_options.h"

#include "tools/flags.h"
#include "tools/text.h"

#define FIELD(name) offsetof(struct train_options, name)

static const struct flag flags[] = {
    {"--model", "NAME|DIR", TEXT, FIELD(model),
     "tiny, gpt2, gpt2-medium, gpt2-large, gpt2-xl, or a Hugging Face folder"},
    {"--data", "FILE", TEXT, FIELD(data),
     "token ids (.npy, or .bin of uint16); any other file is read as bytes"},
    {"--config", "FILE", TEXT, FIELD(config), "a DeepSpeed config (default: AdamW in fp32 at stage 0)"},
    {"--set", "KEY=VALUE", SETTING, FIELD(settings),
     "override a key, as in zero_optimization.stage=3; repeatable"},
    {"--seq", "N", COUNT, FIELD(length),
     "tokens per sample (default: 128, or the model's context if shorter)"},
    {"--steps", "N", COUNT, FIELD(steps),
     "optimizer steps, any before a resume included (default: one pass over the data)"},
    {"--seed", "N", SEED, FIELD(seed), "for random weights, the shuffle and --sample (default: 0)"},
    {"--sequential", "", SWITCH, FIELD(sequential), "take the samples in the file's order"},
    {"--recompute", "", SWITCH, FIELD(recompute), "save memory by computing activations twice"},
    {"--eval-data", "FILE", TEXT, FIELD(eval_data), "report the loss on this file after the last step"},
    {"--eval-every", "N", COUNT, FIELD(eval_every), "and after every N steps"},
    {"--metrics", "FILE", TEXT, FIELD(metrics), "append a JSON line for each step"},
    {"--checkpoint", "DIR", TEXT, FIELD(checkpoint),
     "save there at the end, or on SIGTERM or SIGUSR1 (exit status 75)"},
    {"--save-every", "N", COUNT, FIELD(save_every), "and after every N steps, while training goes on"},
    {"--keep", "N", COUNT, FIELD(keep), "delete all but the last N checkpoints"},
    {"--resume", "", SWITCH, FIELD(resume), "continue from the latest checkpoint, if there is one"},
    {"--export", "DIR", TEXT, FIELD(export_dir), "end by writing the model as a Hugging Face folder"},
    {"--sample", "N", COUNT, FIELD(sample), "end by printing N tokens that the model writes"},
    {"--help", "", SWITCH, FIELD(help), "show this text"},
    {0},
};

void train_options_print_help(void)
{
    puts("Usage: [mpirun -np N] sherd train --model NAME|DIR --data FILE [OPTION]...\n"
         "Train a GPT-2. The config sets the batch, the optimizer, the ZeRO stage and offload.\n");
    flags_print(flags);
}

int train_options_parse(int argc, char **argv, struct train_options *options)
{
    *options = (struct train_options){0};
    TRY(flags_parse(flags, argc, argv, options));
    if (options->help)
        return 0;
    if (!options->model || !options->data)
        return FAIL(SHERD_ERR_ARGUMENT, "%s is needed; see sherd train --help",
                    options->model ? "--data" : "--model");
    if (options->eval_every && !options->eval_data)
        return FAIL(SHERD_ERR_ARGUMENT, "--eval-every needs --eval-data");
    const char *dependent = options->save_every ? "--save-every" : options->keep ? "--keep" : "--resume";
    if (!options->checkpoint && (options->save_every || options->keep || options->resume))
        return FAIL(SHERD_ERR_ARGUMENT, "%s needs --checkpoint", dependent);
    return 0;
}
