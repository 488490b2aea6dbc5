#include "tools/sample.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Below 1, which makes a briefly trained model spell better. */
#define TEMPERATURE 0.8

/* So that ids can be pasted as Python or NumPy prints them. */
#define ID_SEPARATORS ", \t\n[]"

static bool works_in_bytes(const struct run *run)
{
    if (run->data.count)
        return run->data.is_text;
    if (model_stat(run, "has_tokenizer"))
        return false;
    return run->options.token_type.size ? run->options.token_type.is_text
                                        : model_stat(run, "vocabulary") == UINT8_MAX + 1;
}

/* ---- The prompt ---- */

static int add_to_prompt(struct run *run, int64_t token)
{
    int64_t vocabulary = model_stat(run, "vocabulary");
    if (token < 0 || token >= vocabulary)
        return FAIL(SHERD_ERR_ARGUMENT,
                    "token %" PRId64 " of --prompt is outside the model's vocabulary, 0 to %" PRId64, token,
                    vocabulary - 1);
    run->written[run->prompt_length++] = (int32_t)token;
    return 0;
}

static int parse_ids(struct run *run, const char *text)
{
    while (*(text += strspn(text, ID_SEPARATORS))) {
        char *end;
        int64_t token = strtoll(text, &end, 10);
        if (end != text + strcspn(text, ID_SEPARATORS))
            break;
        TRY(add_to_prompt(run, token));
        text = end;
    }
    if (!*text && run->prompt_length)
        return 0;
    return FAIL(
        SHERD_ERR_ARGUMENT,
        "--prompt needs token ids, such as 504,2365,28, because this run of %s is not one of bytes. To "
        "get them:\n  python3 -c \"import sys, transformers; print(*transformers.AutoTokenizer."
        "from_pretrained(sys.argv[1]).encode(sys.argv[2]), sep=',')\" MODEL_FOLDER 'Your text'",
        run->options.model);
}

int sample_prepare(struct run *run)
{
    struct run_options *options = &run->options;
    if (!options->sample)
        return 0;
    const char *prompt = options->prompt ? options->prompt : "";
    run->written = calloc(strlen(prompt) + 1 + (size_t)options->sample, sizeof *run->written);
    if (!run->written)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for --sample");
    if (*prompt && !works_in_bytes(run))
        TRY(parse_ids(run, prompt));
    else
        for (; *prompt; prompt++)
            TRY(add_to_prompt(run, (unsigned char)*prompt));

    if (!options->length)
        options->length = smaller(run->prompt_length + options->sample, model_stat(run, "context"));
    if (run->prompt_length > options->length)
        run_say(run, SHERD_LOG_WARNING,
                "--prompt has %" PRId64 " tokens, of which the model sees the last %" PRId64,
                run->prompt_length, options->length);
    return 0;
}

/* The bos_token_id of the model's config, or 0. */
static int find_beginning(const struct run *run, int32_t *token)
{
    char *text = NULL;
    int status = run_model_config(run, &text);
    json_t *config = status ? NULL : json_loads(text, 0, NULL);
    json_int_t id = json_integer_value(json_object_get(config, "bos_token_id"));
    *token = id > 0 && id < model_stat(run, "vocabulary") ? (int32_t)id : 0;
    json_decref(config);
    free(text);
    return status;
}

/* For want of a prompt: the start of a line of text, of the data, or of any sequence. */
static int choose_start(struct run *run)
{
    run->prompt_length = 1;
    run->written[0] = '\n';
    if (works_in_bytes(run) && model_stat(run, "vocabulary") > '\n')
        return 0;
    if (!run->data.count)
        return find_beginning(run, run->written);
    TRY(dataset_read(&run->data, 0, run->tokens, NULL, &(int64_t){0}));
    run->written[0] = run->tokens[0];
    return 0;
}

int sample_generate(struct run *run)
{
    TRY(sherd_agree(run->engine, run->options.prompt ? 0 : choose_start(run)));
    return sherd_gpt2_generate(run->model, run->prompt_length, run->options.sample, TEMPERATURE,
                               run->options.seed, run->written);
}

/* ---- Showing it ---- */

static int64_t first_shown(const struct run *run)
{
    return run->options.prompt ? 0 : run->prompt_length;
}

/* A model of bytes with a larger vocabulary may also write other tokens, which appear as <id>. */
static void spell(const struct run *run, FILE *stream)
{
    bool in_bytes = works_in_bytes(run);
    for (int64_t i = first_shown(run); i < run->prompt_length + run->options.sample; i++)
        if (!in_bytes)
            fprintf(stream, "%s%" PRId32, i > first_shown(run) ? " " : "", run->written[i]);
        else if (run->written[i] <= UINT8_MAX)
            fputc(run->written[i], stream);
        else
            fprintf(stream, "<%" PRId32 ">", run->written[i]);
}

static int print_to(const struct run *run, FILE *destination)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (stream)
        spell(run, stream);
    bool spelt = stream && fclose(stream) == 0;
    if (spelt)
        print_safely(destination, text, size);
    free(text);
    return spelt ? 0 : FAIL(SHERD_ERR_MEMORY, "out of memory for --sample");
}

int sample_print(const struct run *run)
{
    printf("\nThe model writes:\n");
    TRY(print_to(run, stdout));
    putchar('\n');
    return 0;
}

static json_t *as_text(const struct run *run)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    bool printed = stream && print_to(run, stream) == 0;
    json_t *string = stream && fclose(stream) == 0 && printed ? json_string(text) : NULL;
    free(text);
    return string;
}

int sample_add_to(const struct run *run, json_t *object)
{
    json_t *ids = json_array();
    int failures = 0;
    for (int64_t i = first_shown(run); i < run->prompt_length + run->options.sample; i++)
        failures |= json_array_append_new(ids, json_integer(run->written[i]));
    failures |= json_object_set_new(object, "sample_ids", ids);
    if (works_in_bytes(run))
        failures |= json_object_set_new(object, "sample_text", as_text(run));
    return failures ? FAIL(SHERD_ERR_MEMORY, "out of memory for --sample") : 0;
}
