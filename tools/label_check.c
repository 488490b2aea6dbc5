#include "tools/label_check.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "sherd_models.h"
#include "tools/text.h"

enum {
    TOKENS_TO_READ = 1 << 20, /* of all files together */
    LEAST_EVIDENCE = 8,       /* fewer labels could look like anything by chance */
    LEAST_PADDING = 4,
};

/* Of the samples that were read from one file. */
struct tally {
    int64_t samples;
    int64_t beyond_mask; /* labels other than 0 and 1 */
    int64_t telling;     /* counted labels whose token differs from the next, so that a shift would show */
    int64_t own, next;   /* those of them that are their own token, and the next */
    int64_t padded;      /* samples that end in a run of `pad` */
    int32_t pad;
};

static void tally_labels(struct tally *tally, const int32_t *tokens, const int32_t *labels, int64_t width)
{
    for (int64_t i = 0; i < width; i++) {
        tally->beyond_mask += labels[i] != 0 && labels[i] != 1;
        if (labels[i] != SHERD_NO_LABEL && i + 1 < width && tokens[i] != tokens[i + 1]) {
            tally->telling++;
            tally->own += labels[i] == tokens[i];
            tally->next += labels[i] == tokens[i + 1];
        }
    }
}

static void tally_padding(struct tally *tally, const int32_t *tokens, int64_t width)
{
    int32_t last = tokens[width - 1];
    int64_t run = 1;
    while (run < width && tokens[width - 1 - run] == last)
        run++;
    if (run >= LEAST_PADDING && run < width && (!tally->padded || last == tally->pad)) {
        tally->pad = last;
        tally->padded++;
    }
}

/* `tokens` has room for a sample and its labels. */
static int tally_shard(const struct dataset *data, const struct shard *shard, int32_t *tokens,
                       struct tally *tally)
{
    int64_t width = data->length + 1;
    tally->samples = smaller(shard->samples, 1 + TOKENS_TO_READ / data->count / width);
    for (int64_t i = 0; i < tally->samples; i++) {
        int64_t sample = shard->first_sample + i * (shard->samples / tally->samples);
        TRY(dataset_read(data, sample, tokens, tokens + width, &(int64_t){0}));
        if (data->has_labels)
            tally_labels(tally, tokens, tokens + width, width);
        else
            tally_padding(tally, tokens, width);
    }
    return 0;
}

struct doubt {
    char text[2 * PATH_MAX + 256];
};

static int judge(const struct shard *shard, const struct tally *tally, struct doubt *doubt)
{
    const char *tokens = shard->tokens.path, *labels = shard->labels.path;
    if (tally->padded > 1 && tally->padded * 4 > tally->samples)
        snprintf(doubt->text, sizeof doubt->text,
                 "rows of %s seem to be padded with token %" PRId32
                 ", which counts in the loss unless there are labels that are -100 there",
                 tokens, tally->pad);
    if (tally->telling < LEAST_EVIDENCE || tally->own * 2 >= tally->telling)
        return 0;
    if (!tally->beyond_mask)
        return FAIL(SHERD_ERR_FORMAT,
                    "%s holds only 0 and 1, like an attention mask; labels are token ids, so save "
                    "numpy.where(mask, tokens, -100)",
                    labels);
    if (tally->next * 10 >= tally->telling * 9)
        return FAIL(SHERD_ERR_FORMAT,
                    "the labels in %s are shifted already, since label i is token i + 1 of %s; as in "
                    "transformers, label i must be token i, or -100",
                    labels, tokens);
    snprintf(doubt->text, sizeof doubt->text,
             "most labels in %s differ from their tokens in %s; do the two files belong together?", labels,
             tokens);
    return 0;
}

int label_check(const struct dataset *data, sherd_log_function log, void *context)
{
    if (!data->has_labels && !dataset_table(data))
        return 0;
    int32_t *tokens = calloc(2 * (size_t)(data->length + 1), sizeof *tokens);
    int status = tokens ? 0 : FAIL(SHERD_ERR_MEMORY, "out of memory for a sample");
    struct doubt doubt = {""};
    for (int i = 0; !status && i < data->count; i++) {
        struct tally tally = {0};
        status = tally_shard(data, &data->shards[i], tokens, &tally);
        if (!status)
            status = judge(&data->shards[i], &tally, &doubt);
    }
    free(tokens);
    if (!status && doubt.text[0])
        log(context, SHERD_LOG_WARNING, doubt.text);
    return status;
}
