/* A file of integers, read as it is needed. token_format.h opens one. */
#ifndef SHERD_TOOLS_TOKEN_FILE_H
#define SHERD_TOOLS_TOKEN_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The most that one call of token_file_read takes. */
enum { PIECE_TOKENS = 2048 };

/* Little-endian. A size of 0 stands for no type. */
struct token_type {
    int size;
    bool is_signed;
    bool is_text; /* bytes, not token ids */
};

/* All zero is no file. */
struct token_file {
    const char *path; /* the caller's */
    int descriptor;   /* -1 once closed */
    struct token_type type;
    int64_t start; /* of the tokens, in bytes */
    int64_t tokens;
    int64_t width; /* of a 2-D array's rows; 0 for a flat file */
};

/* Opens a regular file as one of bytes. The caller closes it whether or not this succeeds. */
int token_file_open(struct token_file *file, const char *path);

/* A closed file can still be read, at the cost of opening it each time. */
void token_file_close(struct token_file *file);

/* `offset` counts from the start of the file. */
int token_file_read_bytes(const struct token_file *file, int64_t offset, size_t size, void *bytes);

/* Signed values are extended to 64 bits. */
int token_file_read(const struct token_file *file, int64_t first, int64_t count, uint64_t *values);

/* Adds to *hash pieces of 4 KiB of the tokens, which start `stride` bytes apart if that is more. */
int token_file_hash(const struct token_file *file, int64_t stride, uint64_t *hash);

static inline uint64_t little_endian(const unsigned char *bytes, int size)
{
    uint64_t value = 0;
    for (int i = 0; i < size; i++)
        value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

static inline int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

#endif
