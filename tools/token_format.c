#include "tools/token_format.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "sherd_models.h"
#include "tools/npy.h"
#include "tools/text.h"

enum { HEAD_BYTES = 1 << 16 };

/* The start of a file, with zeros after its end. */
struct head {
    unsigned char bytes[HEAD_BYTES];
    int64_t size, file_size;
};

int token_type_parse(const char *name, struct token_type *type)
{
    static const struct {
        const char *name;
        struct token_type type;
    } types[] = {{"bytes", {1, false, true}},   {"uint8", {1, false, false}},  {"uint16", {2, false, false}},
                 {"int16", {2, true, false}},   {"uint32", {4, false, false}}, {"int32", {4, true, false}},
                 {"uint64", {8, false, false}}, {"int64", {8, true, false}}};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (strcmp(name, types[i].name) == 0) {
            *type = types[i].type;
            return 0;
        }
    return FAIL(SHERD_ERR_ARGUMENT,
                "--token-type needs bytes, uint8, uint16, int16, uint32, int32, uint64 or int64, not \"%s\"",
                name);
}

static bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

static bool starts_with(const struct head *head, const char *signature)
{
    return memcmp(head->bytes, signature, strlen(signature)) == 0;
}

static int check_promise(const struct token_file *file, int64_t file_size)
{
    if (file_size - file->start == file->tokens * file->type.size)
        return 0;
    return FAIL(SHERD_ERR_FORMAT,
                "%s is damaged: its header promises %" PRId64 " bytes of tokens, but %" PRId64 " follow",
                file->path, file->tokens * file->type.size, file_size - smaller(file->start, file_size));
}

static int read_without_header(struct token_file *file, struct token_type type, int64_t file_size)
{
    file->type = type;
    file->tokens = file_size / type.size;
    if (file_size % type.size == 0)
        return 0;
    return FAIL(SHERD_ERR_FORMAT,
                "%s has %" PRId64
                " bytes, which is no whole number of %sint%d; --token-type names another type",
                file->path, file_size, type.is_signed ? "" : "u", 8 * type.size);
}

/* ---- NumPy ---- */

static int take_npy_type(struct token_file *file, const struct npy_header *header)
{
    if (strcmp(header->descr, "'|O'") == 0)
        return FAIL(SHERD_ERR_FORMAT,
                    "%s has dtype '|O', as lists of unequal lengths do; pad them to one length, and give the "
                    "padding the label -100",
                    file->path);
    if ((header->kind != 'i' && header->kind != 'u') || header->is_big_endian)
        return FAIL(SHERD_ERR_FORMAT, "%s has dtype %s, but token ids must be little-endian integers",
                    file->path, header->descr);
    file->type = (struct token_type){.size = header->size, .is_signed = header->kind == 'i'};
    return 0;
}

/* Axes of extent 1 are passed over, except that (1, N) is a row. */
static int take_npy_shape(struct token_file *file, const struct npy_header *header)
{
    int long_axes = 0;
    for (int axis = 0; axis < header->axes; axis++) {
        long_axes += header->shape[axis] > 1;
        if (axis > 0 && header->shape[axis] > 1)
            file->width = header->shape[axis];
    }
    file->tokens = header->values;
    if (long_axes > 2)
        return FAIL(SHERD_ERR_FORMAT,
                    "%s has %d dimensions; save an array of 2, with a sample in each row, or of 1",
                    file->path, header->axes);
    if (long_axes > 1 && header->is_fortran)
        return FAIL(SHERD_ERR_FORMAT, "%s is in Fortran order; save numpy.ascontiguousarray(array) instead",
                    file->path);
    return 0;
}

static int read_npy(struct token_file *file, const struct head *head)
{
    struct npy_header header;
    TRY(npy_read_header(file, &header));
    TRY(take_npy_type(file, &header));
    TRY(take_npy_shape(file, &header));
    file->start = header.start;
    return check_promise(file, head->file_size);
}

/* ---- llm.c: 256 int32, of which the first three are a magic number, a version and the count ---- */

enum { LLMC_UINT16 = 20240520, LLMC_UINT32 = 20240801, LLMC_HEADER_BYTES = 1024 };

static int read_llmc(struct token_file *file, const struct head *head)
{
    file->type = (struct token_type){.size = little_endian(head->bytes, 4) == LLMC_UINT16 ? 2 : 4};
    file->start = LLMC_HEADER_BYTES;
    file->tokens = (int64_t)little_endian(head->bytes + 8, 4);
    return check_promise(file, head->file_size);
}

/* ---- Megatron: NAME.idx describes NAME.bin ---- */

#define MEGATRON_MAGIC "MMIDIDX"

static bool find_index(const char *path, char index[PATH_MAX])
{
    for (int upper = 0; upper <= 1 && has_extension(path, ".bin"); upper++) {
        snprintf(index, PATH_MAX, "%.*s%s", (int)strlen(path) - 3, path, upper ? "IDX" : "idx");
        if (access(index, F_OK) == 0)
            return true;
    }
    return false;
}

/* The index starts with 9 bytes of magic, 8 of version and one for the type. No type means another index. */
static int read_index_type(const char *path, struct token_type *type)
{
    static const struct token_type types[UINT8_MAX + 1] = {
        [1] = {1, false, false}, [2] = {1, true, false},  [3] = {2, true, false},  [4] = {4, true, false},
        [5] = {8, true, false},  [8] = {2, false, false}, [9] = {4, false, false}, [10] = {8, false, false}};
    unsigned char start[18] = {0};
    struct token_file index;
    int status = token_file_open(&index, path);
    if (!status)
        status = token_file_read_bytes(&index, 0, (size_t)smaller(index.tokens, sizeof start), start);
    token_file_close(&index);
    if (status || memcmp(start, MEGATRON_MAGIC, sizeof MEGATRON_MAGIC) != 0)
        return status;
    *type = types[start[17]];
    return type->size ? 0
                      : FAIL(SHERD_ERR_FORMAT, "%s states the type %d, which is none of Megatron's integers",
                             path, start[17]);
}

/* ---- Files that state nothing ---- */

/* What the file evidently is, or NULL. Two bytes could well be a token id, so they count only for text. */
static const char *foreign_format(const struct head *head, bool is_text)
{
    static const char *const formats[][2] = {{"PK\3\4", "a zip archive, as .npz and .pt files are"},
                                             {"\x80\x02\x8a\x0a", "a file of torch.save"},
                                             {"\x80\x04\x95", "a Python pickle"},
                                             {"\x80\x05\x95", "a Python pickle"},
                                             {"\x1f\x8b\x08", "compressed with gzip"},
                                             {"\x28\xb5\x2f\xfd", "compressed with zstd"},
                                             {"\3757zXZ", "compressed with xz"},
                                             {"BZh91AY", "compressed with bzip2"},
                                             {"PAR1\x15", "a Parquet table"},
                                             {"\x89HDF", "an HDF5 file"},
                                             {"%PDF-", "a PDF document"},
                                             {"\xff\xfe", "text in UTF-16 or UTF-32"},
                                             {"\xfe\xff", "text in UTF-16"}};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (starts_with(head, formats[i][0]) && (is_text || strlen(formats[i][0]) > 2))
            return formats[i][1];
    return is_text && memchr(head->bytes, 0, (size_t)head->size) ? "not text, since it has NUL bytes" : NULL;
}

static bool is_plain_text(const struct head *head)
{
    for (int64_t i = 0; i < head->size; i++)
        if (head->bytes[i] < ' ' && (head->bytes[i] < '\t' || head->bytes[i] > '\r'))
            return false;
    return head->size > 0;
}

/* Ids of 64 bits read as ids of 32 too. A header or a few stray ids must not hide them, so most words decide;
   zeros say nothing, since padding has them in any width. A large file is judged by evenly spaced pieces. */
static int check_unambiguous(const struct token_file *file, int64_t file_size, int64_t vocabulary)
{
    enum { PIECES = 2048 };
    struct token_file wide = *file;
    wide.type = (struct token_type){.size = 4, .is_signed = true};
    int64_t words = file_size / 4, stride = words / PIECES > PIECE_TOKENS ? words / PIECES : PIECE_TOKENS;
    int64_t wide_ids = 0, others = 0;
    if (file_size % 4 != 0 || words == 0)
        return 0;
    for (int64_t first = 0; first < words; first += stride) {
        uint64_t values[PIECE_TOKENS];
        int64_t count = smaller(words - first, PIECE_TOKENS);
        TRY(token_file_read(&wide, first, count, values));
        for (int64_t i = 0; i < count; i++) {
            bool is_id = values[i] < (uint64_t)vocabulary || values[i] == (uint64_t)SHERD_NO_LABEL ||
                         values[i] == UINT64_MAX;
            wide_ids += is_id && values[i] != 0;
            others += !is_id;
        }
    }
    if (others > wide_ids)
        return 0;
    return FAIL(
        SHERD_ERR_FORMAT,
        "%s does not state its type, and reads as ids of 32 or 64 bits as well as of 16; say which it "
        "holds with --token-type uint16, int32 or int64",
        file->path);
}

static int read_bare(struct token_file *file, const struct head *head, struct token_type given,
                     int64_t vocabulary)
{
    bool is_bin = has_extension(file->path, ".bin");
    if (given.size && !given.is_text && !is_bin && is_plain_text(head))
        return FAIL(SHERD_ERR_FORMAT,
                    "%s is text, but --token-type says that it holds token ids; if it does, name it *.bin",
                    file->path);
    if (given.size)
        return read_without_header(file, given, head->file_size);

    if (is_bin && is_plain_text(head))
        return FAIL(
            SHERD_ERR_FORMAT,
            "%s reads as text as well as ids of 16 bits; say which it holds with --token-type bytes or "
            "uint16",
            file->path);
    const char *format = foreign_format(head, !is_bin);
    if (format)
        return FAIL(SHERD_ERR_FORMAT,
                    "%s is %s. Give UTF-8 text or ids saved by numpy.save; for raw ids or bytes, give "
                    "--token-type",
                    file->path, format);
    TRY(read_without_header(file, (struct token_type){.size = is_bin ? 2 : 1, .is_text = !is_bin},
                            head->file_size));
    return is_bin ? check_unambiguous(file, head->file_size, vocabulary) : 0;
}

int token_format_open(struct token_file *file, const char *path, struct token_type given, int64_t vocabulary)
{
    TRY(token_file_open(file, path));
    struct head head = {.size = smaller(file->tokens, HEAD_BYTES), .file_size = file->tokens};
    TRY(token_file_read_bytes(file, 0, (size_t)head.size, head.bytes));

    uint64_t magic = little_endian(head.bytes, 4);
    if (magic == LLMC_UINT16 || magic == LLMC_UINT32)
        return read_llmc(file, &head);
    if (starts_with(&head, NPY_MAGIC) || (has_extension(path, ".npy") && !given.size))
        return read_npy(file, &head);
    if (starts_with(&head, MEGATRON_MAGIC))
        return FAIL(SHERD_ERR_FORMAT, "%s is Megatron's index; give the .bin file beside it", path);

    char index[PATH_MAX];
    struct token_type stated = {0};
    if (find_index(path, index))
        TRY(read_index_type(index, &stated));
    return stated.size ? read_without_header(file, stated, head.file_size)
                       : read_bare(file, &head, given, vocabulary);
}
