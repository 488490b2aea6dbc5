#include "tools/token_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "tools/text.h"

int token_file_open(struct token_file *file, const char *path)
{
    /* O_NONBLOCK, so that a pipe is refused and not waited for. */
    *file = (struct token_file){
        .path = path, .descriptor = open(path, O_RDONLY | O_NONBLOCK), .type = {.size = 1}};
    struct stat facts;
    if (file->descriptor < 0 || fstat(file->descriptor, &facts) != 0)
        return FAIL(SHERD_ERR_IO, "cannot open the data file %s: %s", path, strerror(errno));
    if (!S_ISREG(facts.st_mode))
        return FAIL(SHERD_ERR_IO, "the data file %s is not a regular file", path);
    file->tokens = facts.st_size;
    return 0;
}

void token_file_close(struct token_file *file)
{
    if (file->path && file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

static int read_fully(const struct token_file *file, int64_t offset, size_t size, void *bytes)
{
    while (size > 0) {
        ssize_t got = pread(file->descriptor, bytes, size, offset);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return FAIL(SHERD_ERR_IO, "cannot read %s: %s", file->path,
                        got < 0 ? strerror(errno) : "it is cut short");
        bytes = (char *)bytes + got;
        offset += got;
        size -= (size_t)got;
    }
    return 0;
}

int token_file_read_bytes(const struct token_file *file, int64_t offset, size_t size, void *bytes)
{
    if (file->descriptor >= 0)
        return read_fully(file, offset, size, bytes);
    struct token_file reopened;
    int status = token_file_open(&reopened, file->path);
    if (!status)
        status = read_fully(&reopened, offset, size, bytes);
    token_file_close(&reopened);
    return status;
}

int token_file_read(const struct token_file *file, int64_t first, int64_t count, uint64_t *values)
{
    /* Widened in place, from the end. */
    const unsigned char *bytes = (const unsigned char *)values;
    int size = file->type.size;
    TRY(token_file_read_bytes(file, file->start + first * size, (size_t)(count * size), values));
    uint64_t sign = file->type.is_signed ? (uint64_t)1 << (8 * size - 1) : 0;
    for (int64_t i = count - 1; i >= 0; i--)
        values[i] = (little_endian(bytes + i * size, size) ^ sign) - sign;
    return 0;
}

int token_file_hash(const struct token_file *file, int64_t stride, uint64_t *hash)
{
    enum { PIECE_BYTES = 4096 };
    char piece[PIECE_BYTES];
    int64_t size = file->tokens * file->type.size;
    stride = stride < PIECE_BYTES ? PIECE_BYTES : stride;
    for (int64_t first = 0; first < size; first += stride) {
        size_t part = (size_t)smaller(size - first, PIECE_BYTES);
        TRY(token_file_read_bytes(file, file->start + first, part, piece));
        *hash = XXH3_64bits_withSeed(piece, part, *hash);
    }
    return 0;
}
