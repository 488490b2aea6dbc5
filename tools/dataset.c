#include "tools/dataset.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "tools/text.h"

enum { MAX_NPY_HEADER = 10000, PIECE_TOKENS = 4096, MAX_TOKEN_SIZE = 8 };

static int read_bytes(const struct dataset *data, int64_t offset, size_t size, void *bytes)
{
    while (size > 0) {
        ssize_t got = pread(data->descriptor, bytes, size, offset);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return FAIL(SHERD_ERR_IO, "cannot read %s: %s", data->path,
                        got < 0 ? strerror(errno) : "it is cut short");
        bytes = (char *)bytes + got;
        offset += got;
        size -= (size_t)got;
    }
    return 0;
}

static inline uint64_t little_endian(const unsigned char *bytes, int size)
{
    uint64_t value = 0;
    for (int i = 0; i < size; i++)
        value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

/* ---- NumPy's header, a Python dict such as {'descr': '<u2', 'fortran_order': False, 'shape': (9,), } ----
 */

/* The text after the key's colon, or "". */
static const char *npy_value(const char *header, const char *quoted_key)
{
    const char *key = strstr(header, quoted_key);
    if (!key)
        return "";
    const char *after = key + strlen(quoted_key);
    return after + strspn(after, ": ");
}

static int parse_npy_type(struct dataset *data, const char *header)
{
    const char *type = npy_value(header, "'descr'");
    bool is_integer = strlen(type) >= 5 && type[0] == '\'' && strchr("<|", type[1]) &&
                      strchr("iu", type[2]) && strchr("1248", type[3]) && type[4] == '\'';
    if (!is_integer)
        return FAIL(SHERD_ERR_FORMAT, "%s has dtype %.*s, but token ids must be little-endian integers",
                    data->path, (int)strcspn(type, ",}\n"), type);
    data->is_signed = type[2] == 'i';
    data->token_size = type[3] - '0';
    return 0;
}

static int parse_npy_shape(struct dataset *data, const char *header)
{
    const char *cursor = npy_value(header, "'shape'");
    int long_axes = 0;
    data->tokens = 1;
    bool valid = *cursor++ == '(';
    while (valid && *cursor != ')') {
        char *end;
        int64_t extent = strtoll(cursor, &end, 10);
        valid = end != cursor && extent >= 0 && (extent == 0 || data->tokens <= INT64_MAX / 8 / extent);
        data->tokens *= valid ? extent : 1;
        long_axes += extent > 1;
        cursor = end + strspn(end, ", ");
    }
    if (!valid)
        return FAIL(SHERD_ERR_FORMAT, "%s is damaged: its header has no valid shape", data->path);
    if (long_axes > 1 && strncmp(npy_value(header, "'fortran_order'"), "False", 5) != 0)
        return FAIL(SHERD_ERR_FORMAT, "%s is in Fortran order; save array.ravel() instead", data->path);
    return 0;
}

static int open_npy(struct dataset *data, int64_t file_size)
{
    unsigned char start[12] = {0}; /* magic, version, and the header's size in 2 or 4 bytes */
    if (file_size >= (int64_t)sizeof start)
        TRY(read_bytes(data, 0, sizeof start, start));
    if (memcmp(start, "\x93NUMPY", 6) != 0 || start[6] < 1 || start[6] > 3)
        return FAIL(SHERD_ERR_FORMAT, "%s is not a NumPy file", data->path);
    int size_bytes = start[6] == 1 ? 2 : 4;
    uint64_t header_size = little_endian(start + 8, size_bytes);
    if (header_size > MAX_NPY_HEADER)
        return FAIL(SHERD_ERR_FORMAT, "%s is damaged: its header is too long", data->path);

    char header[MAX_NPY_HEADER + 1] = "";
    TRY(read_bytes(data, 8 + size_bytes, header_size, header));
    TRY(parse_npy_type(data, header));
    TRY(parse_npy_shape(data, header));
    data->start = 8 + size_bytes + (int64_t)header_size;
    if (file_size - data->start != data->tokens * data->token_size)
        return FAIL(SHERD_ERR_FORMAT,
                    "%s is damaged: its header promises %" PRId64 " bytes of tokens, but %" PRId64 " follow",
                    data->path, data->tokens * data->token_size, file_size - data->start);
    return 0;
}

/* ---- Any format ---- */

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcmp(dot, extension) == 0;
}

int dataset_open(struct dataset *data, const char *path, int64_t vocabulary)
{
    /* O_NONBLOCK, so that a pipe is refused and not waited for. */
    *data = (struct dataset){
        .path = path, .vocabulary = vocabulary, .descriptor = open(path, O_RDONLY | O_NONBLOCK)};
    struct stat facts;
    if (data->descriptor < 0 || fstat(data->descriptor, &facts) != 0)
        return FAIL(SHERD_ERR_IO, "cannot open the data file %s: %s", path, strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return FAIL(SHERD_ERR_IO, "the data file %s is not a regular file", path);

    if (has_extension(path, ".npy"))
        return open_npy(data, facts.st_size);
    data->is_text = !has_extension(path, ".bin");
    data->token_size = data->is_text ? 1 : 2;
    data->tokens = facts.st_size / data->token_size;
    if (facts.st_size % data->token_size != 0)
        return FAIL(SHERD_ERR_FORMAT, "%s has an odd number of bytes, but a .bin file holds uint16", path);
    return 0;
}

void dataset_close(struct dataset *data)
{
    if (data->path && data->descriptor >= 0)
        close(data->descriptor);
    *data = (struct dataset){0};
}

int dataset_count_samples(const struct dataset *data, int64_t length, int64_t *samples)
{
    if (data->tokens <= length)
        return FAIL(SHERD_ERR_FORMAT,
                    "%s is too short: it has %" PRId64 " tokens, and one sample with --seq %" PRId64
                    " needs %" PRId64,
                    data->path, data->tokens, length, length + 1);
    *samples = (data->tokens - 1) / length;
    return 0;
}

static int read_piece(const struct dataset *data, int64_t first, int64_t count, int32_t *tokens)
{
    unsigned char bytes[PIECE_TOKENS * MAX_TOKEN_SIZE] = {0};
    int size = data->token_size;
    TRY(read_bytes(data, data->start + first * size, (size_t)(count * size), bytes));
    uint64_t sign = data->is_signed ? (uint64_t)1 << (8 * size - 1) : 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t token = (little_endian(bytes + i * size, size) ^ sign) - sign;
        bool negative = sign && token >> 63;
        if (token >= (uint64_t)data->vocabulary)
            return FAIL(SHERD_ERR_FORMAT,
                        "%s: token %s%" PRIu64 " at index %" PRId64
                        " is outside the model's vocabulary, 0 to %" PRId64,
                        data->path, negative ? "-" : "", negative ? -token : token, first + i,
                        data->vocabulary - 1);
        if (tokens)
            tokens[i] = (int32_t)token;
    }
    return 0;
}

int dataset_read(const struct dataset *data, int64_t first, int64_t count, int32_t *tokens)
{
    for (int64_t done = 0; done < count; done += PIECE_TOKENS)
        TRY(read_piece(data, first + done, count - done < PIECE_TOKENS ? count - done : PIECE_TOKENS,
                       tokens ? tokens + done : NULL));
    return 0;
}

int dataset_check(const struct dataset *data, int64_t first, int64_t count)
{
    bool all_fit = !data->is_signed && data->token_size <= 2 && data->vocabulary >= 1 << 8 * data->token_size;
    return all_fit ? 0 : dataset_read(data, first, count, NULL);
}

int dataset_fingerprint(const struct dataset *data, uint64_t *fingerprint)
{
    enum { PIECES = 4096, PIECE_BYTES = 4096 };
    char piece[PIECE_BYTES];
    int64_t size = data->tokens * data->token_size;
    int64_t stride = size / PIECES > PIECE_BYTES ? size / PIECES : PIECE_BYTES;
    *fingerprint = 0;
    for (int64_t first = 0; first < size; first += stride) {
        size_t part = (size_t)(size - first < PIECE_BYTES ? size - first : PIECE_BYTES);
        TRY(read_bytes(data, data->start + first, part, piece));
        *fingerprint = XXH3_64bits_withSeed(piece, part, *fingerprint);
    }
    return 0;
}
