#include "tools/dataset.h"

#include <inttypes.h>
#include <stdlib.h>

#include "sherd_models.h"
#include "tools/text.h"
#include "tools/token_format.h"

/* Of each dataset, so that any number of files stays within the limit on descriptors. */
enum { MOST_OPEN_SHARDS = 64 };

struct phrase {
    char text[64];
};

/* ---- Opening ---- */

static bool is_table(const struct token_file *file)
{
    return file->width && file->tokens > file->width;
}

static struct phrase shape_of(const struct token_file *file)
{
    struct phrase shape;
    if (file->width)
        snprintf(shape.text, sizeof shape.text, "(%" PRId64 ", %" PRId64 ")", file->tokens / file->width,
                 file->width);
    else
        snprintf(shape.text, sizeof shape.text, "(%" PRId64 ",)", file->tokens);
    return shape;
}

static int open_labels(struct shard *shard, const char *path, struct token_type given, int64_t vocabulary)
{
    const struct token_file *tokens = &shard->tokens, *labels = &shard->labels;
    TRY(token_format_open(&shard->labels, path, given, vocabulary));
    if (labels->type.is_text && !tokens->type.is_text)
        return FAIL(SHERD_ERR_FORMAT, "the labels in %s would be read as bytes, but %s holds token ids", path,
                    tokens->path);
    if (labels->tokens != tokens->tokens ||
        ((is_table(labels) || is_table(tokens)) && labels->width != tokens->width))
        return FAIL(SHERD_ERR_FORMAT, "the labels in %s have the shape %s, but their data in %s have %s",
                    path, shape_of(labels).text, tokens->path, shape_of(tokens).text);
    return 0;
}

static void close_shard(struct shard *shard)
{
    token_file_close(&shard->tokens);
    token_file_close(&shard->labels);
}

int dataset_open(struct dataset *data, const char *const *paths, const char *const *labels,
                 struct token_type given, int64_t vocabulary)
{
    *data = (struct dataset){.vocabulary = vocabulary, .has_labels = labels != NULL};
    data->shards = calloc(count_texts(paths) + 1, sizeof *data->shards);
    if (!data->shards)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the list of data files");
    for (int i = 0; paths[i]; i++) {
        struct shard *shard = &data->shards[data->count++];
        TRY(token_format_open(&shard->tokens, paths[i], given, vocabulary));
        if (labels)
            TRY(open_labels(shard, labels[i], given, vocabulary));
        if (i >= MOST_OPEN_SHARDS)
            close_shard(shard);
        data->tokens += shard->tokens.tokens;
    }
    data->is_text = data->shards[0].tokens.type.is_text;
    return 0;
}

void dataset_close(struct dataset *data)
{
    for (int i = 0; i < data->count; i++)
        close_shard(&data->shards[i]);
    free(data->shards);
    *data = (struct dataset){0};
}

/* ---- Cutting ---- */

const struct token_file *dataset_table(const struct dataset *data)
{
    for (int i = 0; i < data->count; i++)
        if (is_table(&data->shards[i].tokens))
            return &data->shards[i].tokens;
    return NULL;
}

int64_t dataset_single_row_width(const struct dataset *data)
{
    int64_t width = data->count ? data->shards[0].tokens.width : 0;
    for (int i = 0; i < data->count; i++)
        if (data->shards[i].tokens.width != width || is_table(&data->shards[i].tokens))
            return 0;
    return width;
}

static int count_samples(const struct token_file *file, const struct token_file *table, int64_t length,
                         int64_t *samples)
{
    if (table && file->width && file->width != table->width)
        return FAIL(SHERD_ERR_FORMAT,
                    "the rows of %s have %" PRId64 " tokens, but those of %s have %" PRId64
                    "; pad them all to one length",
                    table->path, table->width, file->path, file->width);
    if (is_table(file) && file->width != length + 1)
        return FAIL(SHERD_ERR_FORMAT,
                    "each row of %s is a sample of --seq + 1 tokens, but its rows have %" PRId64
                    " and --seq is %" PRId64 "; leave --seq out, or save array.ravel() to cut it as one text",
                    file->path, file->width, length);
    if (file->tokens <= length)
        return FAIL(SHERD_ERR_FORMAT,
                    "%s is too short: it has %" PRId64 " tokens, and one sample with --seq %" PRId64
                    " needs %" PRId64,
                    file->path, file->tokens, length, length + 1);
    *samples = is_table(file) ? file->tokens / file->width : (file->tokens - 1) / length;
    return 0;
}

int dataset_cut(struct dataset *data, int64_t length)
{
    const struct token_file *table = dataset_table(data);
    data->length = length;
    data->samples = 0;
    for (int i = 0; i < data->count; i++) {
        struct shard *shard = &data->shards[i];
        TRY(count_samples(&shard->tokens, table, length, &shard->samples));
        shard->first_sample = data->samples;
        data->samples += shard->samples;
    }
    return 0;
}

/* ---- Reading ---- */

/* Such as "-1 at index 7". */
static struct phrase value_at(const struct token_file *file, int64_t index, uint64_t value)
{
    struct phrase phrase;
    bool negative = file->type.is_signed && value >> 63;
    int used = snprintf(phrase.text, 24, "%s%" PRIu64, negative ? "-" : "", negative ? -value : value);
    char *rest = phrase.text + used;
    size_t room = sizeof phrase.text - (size_t)used;
    if (is_table(file))
        snprintf(rest, room, " at [%" PRId64 ", %" PRId64 "]", index / file->width, index % file->width);
    else
        snprintf(rest, room, " at index %" PRId64, index);
    return phrase;
}

static int refuse_token(const struct dataset *data, const struct token_file *file, int64_t index,
                        uint64_t token, const char *remark)
{
    return FAIL(SHERD_ERR_FORMAT, "%s: token %s is outside the model's vocabulary, 0 to %" PRId64 "%s",
                file->path, value_at(file, index, token).text, data->vocabulary - 1, remark);
}

static int read_unlabelled(const struct dataset *data, const struct token_file *file, int64_t first,
                           int64_t count, int32_t *tokens)
{
    for (int64_t done = 0; done < count; done += PIECE_TOKENS) {
        uint64_t values[PIECE_TOKENS];
        int64_t piece = smaller(count - done, PIECE_TOKENS);
        TRY(token_file_read(file, first + done, piece, values));
        for (int64_t i = 0; i < piece; i++) {
            if (values[i] >= (uint64_t)data->vocabulary)
                return refuse_token(data, file, first + done + i, values[i], "");
            if (tokens)
                tokens[done + i] = (int32_t)values[i];
        }
    }
    return 0;
}

/* In uint16, -100 becomes an id that a large vocabulary has. It is that id only if the token is too. */
static int check_label(const struct dataset *data, const struct token_file *file, int64_t index,
                       uint64_t label, uint64_t token)
{
    uint64_t wrapped = (uint64_t)SHERD_NO_LABEL & UINT64_MAX >> (64 - 8 * file->type.size);
    if (!file->type.is_signed && label == wrapped && label != token)
        return FAIL(
            SHERD_ERR_FORMAT,
            "%s: label %s is what -100 becomes in uint%d; save labels in a signed type, such as int32",
            file->path, value_at(file, index, label).text, 8 * file->type.size);
    if (label >= (uint64_t)data->vocabulary && !(file->type.is_signed && label == (uint64_t)SHERD_NO_LABEL))
        return FAIL(SHERD_ERR_FORMAT,
                    "%s: label %s is neither -100 nor in the model's vocabulary, 0 to %" PRId64, file->path,
                    value_at(file, index, label).text, data->vocabulary - 1);
    return 0;
}

static int read_labelled(const struct dataset *data, const struct shard *shard, int64_t first,
                         int32_t *tokens, int32_t *labels, int64_t *counted)
{
    int64_t foreign_index = -1; /* of the latest token outside the vocabulary */
    uint64_t foreign = 0;
    for (int64_t done = 0; done <= data->length; done += PIECE_TOKENS) {
        uint64_t ids[PIECE_TOKENS], targets[PIECE_TOKENS];
        int64_t piece = smaller(data->length + 1 - done, PIECE_TOKENS);
        TRY(token_file_read(&shard->tokens, first + done, piece, ids));
        TRY(token_file_read(&shard->labels, first + done, piece, targets));
        for (int64_t i = 0, place = done; i < piece; i++, place++) {
            TRY(check_label(data, &shard->labels, first + place, targets[i], ids[i]));
            bool known = ids[i] < (uint64_t)data->vocabulary, wanted = targets[i] != (uint64_t)SHERD_NO_LABEL;
            if (!known) {
                foreign_index = first + place;
                foreign = ids[i];
            }
            if (wanted && foreign_index >= 0)
                return refuse_token(data, &shard->tokens, foreign_index, foreign,
                                    "; only padding at the end of a sample, with the label -100, may be");
            *counted += wanted && place > 0;
            if (tokens)
                tokens[place] = known ? (int32_t)ids[i] : 0;
            if (labels)
                labels[place] = wanted ? (int32_t)targets[i] : SHERD_NO_LABEL;
        }
    }
    return 0;
}

static int compare_with_shard(const void *key, const void *member)
{
    const struct shard *shard = member;
    int64_t sample = *(const int64_t *)key - shard->first_sample;
    return sample < 0 ? -1 : sample >= shard->samples;
}

int dataset_read(const struct dataset *data, int64_t sample, int32_t *tokens, int32_t *labels,
                 int64_t *counted)
{
    const struct shard *shard =
        bsearch(&sample, data->shards, (size_t)data->count, sizeof *shard, compare_with_shard);
    int64_t first = (sample - shard->first_sample) * (data->length + is_table(&shard->tokens));
    if (data->has_labels)
        return read_labelled(data, shard, first, tokens, labels, counted);
    *counted += data->length;
    return read_unlabelled(data, &shard->tokens, first, data->length + 1, tokens);
}

static int64_t share_start(int64_t total, int part, int parts)
{
    return total / parts * part + smaller(part, total % parts);
}

static int check_shard(const struct dataset *data, const struct shard *shard, int part, int parts,
                       int64_t *useful)
{
    int64_t first = share_start(shard->samples, part, parts),
            end = share_start(shard->samples, part + 1, parts);
    if (data->has_labels) {
        for (int64_t sample = first; sample < end; sample++) {
            int64_t counted = 0;
            TRY(dataset_read(data, shard->first_sample + sample, NULL, NULL, &counted));
            *useful += counted > 0;
        }
        return 0;
    }
    *useful += end - first;
    const struct token_file *file = &shard->tokens;
    if (!file->type.is_signed && file->type.size <= 2 && data->vocabulary >= 1 << 8 * file->type.size)
        return 0;
    first = share_start(file->tokens, part, parts);
    return read_unlabelled(data, file, first, share_start(file->tokens, part + 1, parts) - first, NULL);
}

int dataset_check(const struct dataset *data, int part, int parts, int64_t *useful)
{
    for (int i = 0; i < data->count; i++) {
        useful[i] = 0;
        TRY(check_shard(data, &data->shards[i], part, parts, &useful[i]));
    }
    return 0;
}

int dataset_fingerprint(const struct dataset *data, uint64_t *of_tokens, uint64_t *of_labels)
{
    enum { PIECES = 4096 };
    *of_tokens = *of_labels = 0;
    for (int i = 0; i < data->count; i++) {
        const struct shard *shard = &data->shards[i];
        TRY(token_file_hash(&shard->tokens, data->tokens * shard->tokens.type.size / PIECES, of_tokens));
        TRY(token_file_hash(&shard->labels, data->tokens * shard->labels.type.size / PIECES, of_labels));
    }
    return 0;
}
