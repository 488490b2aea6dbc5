/* Files of tokens, perhaps with labels, as one numbered series of samples. */
#ifndef SHERD_TOOLS_DATASET_H
#define SHERD_TOOLS_DATASET_H

#include "tools/token_file.h"

struct shard {
    struct token_file tokens, labels;
    int64_t first_sample, samples;
};

/* All zero is a dataset without files. */
struct dataset {
    struct shard *shards;
    int count;
    bool is_text, has_labels;
    int64_t vocabulary, tokens;
    int64_t length, samples; /* once it is cut */
};

/* The lists end with NULL, and stay the caller's. `labels` is NULL or as long as `paths`. The caller closes
   the dataset whether or not this succeeds. */
int dataset_open(struct dataset *data, const char *const *paths, const char *const *labels,
                 struct token_type given, int64_t vocabulary);
void dataset_close(struct dataset *data);

/* The first array of several rows, or NULL. */
const struct token_file *dataset_table(const struct dataset *data);

/* The width of all files if each is a single row, and otherwise 0. */
int64_t dataset_single_row_width(const struct dataset *data);

/* Makes samples of length + 1 tokens, at least one from each file. They are the rows of an array of several;
   in any other file, sample k is tokens k * length to k * length + length. */
int dataset_cut(struct dataset *data, int64_t length);

/* Reads a sample, and adds to *counted how many of its tokens have a loss. Either array may be NULL, and
   `labels` is left alone if there are none. A value outside the vocabulary is an error, unless it is padding
   that no counted label follows; that is read as 0. */
int dataset_read(const struct dataset *data, int64_t sample, int32_t *tokens, int32_t *labels,
                 int64_t *counted);

/* Checks one of `parts` equal shares of each file. useful[i] receives how many samples in the share of file i
 * have a loss. */
int dataset_check(const struct dataset *data, int part, int parts, int64_t *useful);

/* Hashes of the tokens and the labels: of all, up to 16 MiB, and beyond that of evenly spaced pieces. */
int dataset_fingerprint(const struct dataset *data, uint64_t *of_tokens, uint64_t *of_labels);

#endif
