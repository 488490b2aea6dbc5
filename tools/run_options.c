#include "tools/run_options.h"

#include <string.h>

#include "tools/flags.h"
#include "tools/text.h"
#include "tools/token_format.h"

enum { DEFAULT_SAMPLE = 64 };

#define FIELD(name) offsetof(struct run_options, name)

// clang-format off
#define INPUT_FLAGS \
    {"--model", "NAME|DIR", TEXT, FIELD(model), "a network, a Hugging Face folder, tiny, gpt2, or gpt2-medium, -large or -xl"}, \
    {"--data", "FILE...", FILES, FIELD(data), "token ids (.npy or .bin) or text; each row of a 2-D array is a sample"}, \
    {"--labels", "FILE...", FILES, FIELD(labels), "one for each data file, of its shape; -100 means no loss there"}, \
    {"--token-type", "TYPE", TEXT, FIELD(type_name), "of files that state none: bytes, uint16, int32, int64 and so on"}, \
    {"--seq", "N", COUNT, FIELD(length), "predictions per sample (default: a row's length less 1, or else 128)"}, \
    {"--widths", "N,N...", TEXT, FIELD(widths), "in place of --model: the built-in MLP, from its input to its output"}, \
    {"--inputs", "FILE[:VAR,..]", TEXT, FIELD(inputs), "of a network or the MLP: a NumPy array, or variables of a NetCDF file"}, \
    {"--targets", "FILE[:VAR,..]", TEXT, FIELD(targets), "what it should give; NaN or a fill value means no loss there"}, \
    {"--sample-dims", "DIM,..", TEXT, FIELD(sample_dims), "the NetCDF dimensions that count samples (default: time, or the first)"}, \
    {"--grid-dims", "DIM,..", TEXT, FIELD(grid_dims), "those of the network's grid, in its order (default: the last)"}, \
    {"--config", "FILE", TEXT, FIELD(config), "a DeepSpeed config (default: fp32 at stage 0)"}, \
    {"--set", "KEY=VALUE", SETTING, FIELD(settings), "override a key, as in zero_optimization.stage=3; repeatable"}

#define LAST_FLAGS \
    {"--sample", "N", COUNT, FIELD(sample), "end by printing N tokens that the model writes"}, \
    {"--prompt", "IDS|TEXT", TEXT, FIELD(prompt), "what it continues: token ids, or text for a model of bytes"}, \
    {"--seed", "N", SEED, FIELD(seed), "for all that is random (default: 0)"}, \
    {"--help", "", SWITCH, FIELD(help), "show this text"}
// clang-format on

static const struct flag train_flags[] = {
    INPUT_FLAGS,
    {"--epochs", "N", COUNT, FIELD(epochs), "take each sample N times (default: one pass over the data)"},
    {"--steps", "N", COUNT, FIELD(steps), "stop after N optimizer steps, any before a resume included"},
    {"--sequential", "", SWITCH, FIELD(sequential), "take the samples in the files' order"},
    {"--freeze", "PATTERN", TEXTS, FIELD(frozen),
     "do not train tensors whose names match, as in '*.mlp.*'; repeatable"},
    {"--decay-matrices-only", "", SWITCH, FIELD(decay_matrices_only),
     "exempt biases and norms from weight decay"},
    {"--recompute", "", SWITCH, FIELD(recompute), "save memory by computing activations twice"},
    {"--scales", "fit|keep", TEXT, FIELD(scales),
     "standardise a network's channels? (default: fit if it has no weights or scales)"},
    {"--eval-data", "FILE...", FILES, FIELD(eval_data), "report the loss on these files after the last step"},
    {"--eval-labels", "FILE...", FILES, FIELD(eval_labels), "their labels"},
    {"--eval-inputs", "FILE", TEXT, FIELD(eval_inputs), "the same for a network, written as --inputs is"},
    {"--eval-targets", "FILE", TEXT, FIELD(eval_targets), "their targets"},
    {"--eval-every", "N", COUNT, FIELD(eval_every), "report it after every N steps too"},
    {"--metrics", "FILE", TEXT, FIELD(metrics), "append a JSON line for each step"},
    {"--checkpoint", "DIR", TEXT, FIELD(checkpoint),
     "save there at the end, or on SIGTERM or SIGUSR1 (exit status 75)"},
    {"--save-every", "N", COUNT, FIELD(save_every), "and after every N steps, while training goes on"},
    {"--keep", "N", COUNT, FIELD(keep), "delete all but the last N checkpoints"},
    {"--resume", "", SWITCH, FIELD(resume), "continue from the latest checkpoint, if there is one"},
    {"--export", "DIR", TEXT, FIELD(export_dir), "end by writing the model as a folder that --model takes"},
    LAST_FLAGS,
    {0},
};

static const struct flag evaluate_flags[] = {
    INPUT_FLAGS,
    {"--checkpoint", "DIR", TEXT, FIELD(checkpoint), "take the weights from the latest checkpoint there"},
    {"--tag", "TAG", TEXT, FIELD(tag), "or from this one, such as global_step100"},
    {"--json", "", SWITCH, FIELD(json), "print one JSON object"},
    LAST_FLAGS,
    {0},
};

static const struct flag *flags_of(const struct run_options *options)
{
    return options->training ? train_flags : evaluate_flags;
}

void run_options_print_help(const struct run_options *options)
{
    puts(options->training
             ? "Usage: [mpirun -np N] sherd train --model NAME|DIR --data FILE... [OPTION]...\n"
               "       [mpirun -np N] sherd train --model NET|--widths N,N... --inputs FILE --targets FILE "
               "[OPTION]...\n"
               "Train a GPT-2, Llama or Qwen, or a network. The config sets the batch, the optimizer, the "
               "ZeRO\n"
               "stage, offload and the device.\n"
             : "Usage: [mpirun -np N] sherd evaluate --model NAME|DIR [--data FILE...] [OPTION]...\n"
               "       [mpirun -np N] sherd evaluate --model NET|--widths N,N... --inputs FILE --targets "
               "FILE [OPTION]...\n"
               "Measure a model's loss on the data, or let a language model write, without training.\n");
    flags_print(flags_of(options));
}

static int check_pairs(const char *labels_flag, const char *const *labels, const char *data_flag,
                       const char *const *data)
{
    if (labels && count_texts(labels) != count_texts(data))
        return FAIL(SHERD_ERR_ARGUMENT, "%s needs one file for each of %s, but they have %zu and %zu",
                    labels_flag, data_flag, count_texts(labels), count_texts(data));
    return 0;
}

static int check_needs(const struct run_options *options)
{
    const struct {
        bool unmet;
        const char *message;
    } needs[] = {
        {options->eval_every && !options->eval_data && !options->eval_inputs,
         "--eval-every needs --eval-data or --eval-inputs"},
        {!options->inputs != !options->targets, "--inputs and --targets need each other"},
        {!options->eval_inputs != !options->eval_targets, "--eval-inputs and --eval-targets need each other"},
        {options->model && options->widths, "give --model or --widths, but not both"},
        {options->scales && strcmp(options->scales, "fit") != 0 && strcmp(options->scales, "keep") != 0,
         "--scales needs fit or keep"},
        {options->save_every && !options->checkpoint, "--save-every needs --checkpoint"},
        {options->keep && !options->checkpoint, "--keep needs --checkpoint"},
        {options->resume && !options->checkpoint, "--resume needs --checkpoint"},
        {options->tag && !options->checkpoint, "--tag needs --checkpoint"}};
    for (size_t i = 0; i < sizeof needs / sizeof *needs; i++)
        if (needs[i].unmet)
            return FAIL(SHERD_ERR_ARGUMENT, "%s", needs[i].message);
    TRY(check_pairs("--labels", options->labels, "--data", options->data));
    return check_pairs("--eval-labels", options->eval_labels, "--eval-data", options->eval_data);
}

/* A run is of one kind, and the other's options would do nothing. */
static int check_kind(const struct run_options *options, bool *is_network)
{
    const struct {
        bool is_given, is_for_networks;
        const char *name;
    } kinds[] = {{options->widths != NULL, true, "--widths"},
                 {options->inputs != NULL, true, "--inputs"},
                 {options->targets != NULL, true, "--targets"},
                 {options->eval_inputs || options->eval_targets, true, "--eval-inputs"},
                 {options->sample_dims != NULL, true, "--sample-dims"},
                 {options->grid_dims != NULL, true, "--grid-dims"},
                 {options->scales != NULL, true, "--scales"},
                 {options->data != NULL, false, "--data"},
                 {options->labels != NULL, false, "--labels"},
                 {options->eval_data || options->eval_labels, false, "--eval-data"},
                 {options->type_name != NULL, false, "--token-type"},
                 {options->length != 0, false, "--seq"},
                 {options->frozen != NULL, false, "--freeze"},
                 {options->decay_matrices_only, false, "--decay-matrices-only"},
                 {options->recompute, false, "--recompute"},
                 {options->prompt != NULL, false, "--prompt"},
                 {options->sample != 0, false, "--sample"}};
    const char *first[2] = {NULL, NULL};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (kinds[i].is_given && !first[kinds[i].is_for_networks])
            first[kinds[i].is_for_networks] = kinds[i].name;
    *is_network = first[true] != NULL;
    if (first[true] && first[false])
        return FAIL(SHERD_ERR_ARGUMENT, "%s is for networks, but %s is for language models", first[true],
                    first[false]);
    return 0;
}

/* NULL if nothing is. */
static const char *what_is_lacking(const struct run_options *options, bool is_network)
{
    if (is_network)
        return !options->model && !options->widths ? "--model or --widths"
               : !options->inputs                  ? "--inputs"
                                                   : NULL;
    if (!options->model)
        return "--model";
    return options->data       ? NULL
           : options->training ? "--data"
           : options->sample   ? NULL
                               : "--data, --sample or --prompt";
}

int run_options_parse(bool training, int argc, char **argv, struct run_options *options)
{
    *options = (struct run_options){.training = training};
    TRY(flags_parse(flags_of(options), argc, argv, options));
    if (options->help)
        return 0;
    if (options->prompt && !options->sample)
        options->sample = DEFAULT_SAMPLE;
    bool is_network;
    TRY(check_kind(options, &is_network));
    const char *lacking = what_is_lacking(options, is_network);
    if (lacking)
        return FAIL(SHERD_ERR_ARGUMENT, "%s is needed; see sherd %s --help", lacking, argv[0]);
    if (options->type_name)
        TRY(token_type_parse(options->type_name, &options->token_type));
    return check_needs(options);
}

void run_options_free(struct run_options *options)
{
    flags_free(flags_of(options), options);
}
