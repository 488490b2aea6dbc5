/* The header is a Python dict such as {'descr': '<u2', 'fortran_order': False, 'shape': (9,), }. */
#include "tools/npy.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/text.h"

/* The text after the key's colon, or "". */
static const char *value_of(const char *text, const char *quoted_key)
{
    const char *key = strstr(text, quoted_key);
    if (!key)
        return "";
    const char *after = key + strlen(quoted_key);
    return after + strspn(after, ": ");
}

static void parse_type(const char *type, struct npy_header *header)
{
    snprintf(header->descr, sizeof header->descr, "%.*s", (int)strcspn(type, ",}\n"), type);
    if (strlen(type) < 5 || type[0] != '\'' || !strchr("<>|", type[1]) || !strchr("biuf", type[2]) ||
        !strchr(type[2] == 'f' ? "248" : "1248", type[3]) || type[4] != '\'')
        return;
    header->is_big_endian = type[1] == '>';
    header->kind = type[2];
    header->size = type[3] - '0';
}

static bool parse_shape(const char *cursor, struct npy_header *header)
{
    header->values = 1;
    if (*cursor++ != '(')
        return false;
    while (*cursor != ')') {
        char *end;
        int64_t extent = strtoll(cursor, &end, 10);
        if (end == cursor || extent < 0 || header->axes == NPY_MOST_AXES ||
            (extent > 0 && header->values > INT64_MAX / 8 / extent))
            return false;
        header->shape[header->axes++] = extent;
        header->values *= extent;
        cursor = end + strspn(end, ", ");
    }
    return true;
}

/* The magic is followed by a version, and by the header's size in 2 or 4 bytes. */
int npy_read_header(const struct token_file *file, struct npy_header *header)
{
    enum { MAX_HEADER = 10000 };
    unsigned char head[12] = {0};
    *header = (struct npy_header){0};
    TRY(token_file_read_bytes(file, 0, (size_t)smaller(file->tokens, sizeof head), head));
    int version = head[6], size_bytes = version == 1 ? 2 : 4;
    if (memcmp(head, NPY_MAGIC, strlen(NPY_MAGIC)) != 0 || version < 1 || version > 3)
        return FAIL(SHERD_ERR_FORMAT, "%s is not a NumPy file", file->path);
    uint64_t size = little_endian(head + 8, size_bytes);
    if (size > MAX_HEADER)
        return FAIL(SHERD_ERR_FORMAT, "%s is damaged: its header is too long", file->path);

    char text[MAX_HEADER + 1] = "";
    TRY(token_file_read_bytes(file, 8 + size_bytes, size, text));
    parse_type(value_of(text, "'descr'"), header);
    header->is_fortran = strncmp(value_of(text, "'fortran_order'"), "False", 5) != 0;
    header->start = 8 + size_bytes + (int64_t)size;
    return parse_shape(value_of(text, "'shape'"), header)
               ? 0
               : FAIL(SHERD_ERR_FORMAT, "%s is damaged: its header has no valid shape", file->path);
}

static double from_half(unsigned bits)
{
    int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

static double decode(const struct npy_header *header, const unsigned char *bytes)
{
    int size = header->size;
    uint64_t bits = little_endian(bytes, size), sign = (uint64_t)1 << (8 * size - 1);
    if (header->is_big_endian)
        bits = __builtin_bswap64(bits) >> (64 - 8 * size);
    if (header->kind != 'f')
        return header->kind == 'i' ? (double)(int64_t)((bits ^ sign) - sign) : (double)bits;
    double wide;
    float narrow;
    memcpy(&wide, &bits, sizeof wide);
    memcpy(&narrow, &(uint32_t){(uint32_t)bits}, sizeof narrow);
    return size == 8 ? wide : size == 4 ? narrow : from_half((unsigned)bits);
}

int npy_read_values(const struct token_file *file, const struct npy_header *header, int64_t first,
                    int64_t count, double *values)
{
    /* Widened in place, from the end. */
    int size = header->size;
    TRY(token_file_read_bytes(file, header->start + first * size, (size_t)(count * size), values));
    for (int64_t i = count - 1; i >= 0; i--)
        values[i] = decode(header, (const unsigned char *)values + i * size);
    return 0;
}
