/* A file of tokens, read as it is needed: a NumPy .npy of integers, a .bin of uint16, or any other file's
 * bytes. */
#ifndef SHERD_TOOLS_DATASET_H
#define SHERD_TOOLS_DATASET_H

#include <stdbool.h>
#include <stdint.h>

/* All zero is a closed file. */
struct dataset {
    const char *path; /* the caller's */
    int descriptor;
    int64_t vocabulary;
    bool is_text; /* bytes, not token ids */
    bool is_signed;
    int token_size;
    int64_t start; /* of the tokens, in bytes */
    int64_t tokens;
};

/* The caller closes the file whether or not this succeeds. */
int dataset_open(struct dataset *data, const char *path, int64_t vocabulary);
void dataset_close(struct dataset *data);

/* Sample k is tokens k * length to k * length + length, both included. Having none is an error. */
int dataset_count_samples(const struct dataset *data, int64_t length, int64_t *samples);

/* Both fail at a token outside the vocabulary. */
int dataset_read(const struct dataset *data, int64_t first, int64_t count, int32_t *tokens);
int dataset_check(const struct dataset *data, int64_t first, int64_t count);

/* A hash of the tokens: of all, up to 16 MiB, and beyond that of 4096 evenly spaced pieces. */
int dataset_fingerprint(const struct dataset *data, uint64_t *fingerprint);

#endif
