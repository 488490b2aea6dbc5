/* What sherd train reads, without MPI: token files, the order of samples, and a model's folder. */
#include <stdlib.h>
#include <string.h>

#include "sherd_models.h"
#include "test/checkpoint/folders.h"
#include "test/command/arrays.h"
#include "tools/dataset.h"
#include "tools/label_check.h"
#include "tools/order.h"
#include "tools/text.h"
#include "tools/token_format.h"

/* ---- Formats ---- */

/* Reads tokens 1 to 3 of a file that has four. `type` is that of --token-type, or NULL. */
static int read_tail(const char *name, const char *type, int64_t vocabulary, int32_t tail[3])
{
    struct path path = scratch_path(name);
    struct token_type given = {0};
    struct dataset data = {0};
    int32_t sample[4] = {0};
    int64_t counted = 0;
    int status = type ? token_type_parse(type, &given) : 0;
    status =
        status ? status : dataset_open(&data, (const char *[]){path.text, NULL}, NULL, given, vocabulary);
    if (!status && CHECK_EQUAL(data.tokens, 4) && CHECK_OK(dataset_cut(&data, 3)))
        status = dataset_check(&data, 0, 1, &counted);
    if (!status && counted)
        CHECK_OK(dataset_read(&data, 0, sample, NULL, &counted));
    memcpy(tail, sample + 1, 3 * sizeof *tail);
    dataset_close(&data);
    return status;
}

static void check_tail(const char *name, const char *type, int32_t last)
{
    int32_t tail[3] = {0};
    test_context("%s", name);
    CHECK_OK(read_tail(name, type, last + 1, tail));
    CHECK(tail[0] == 2 && tail[1] == 3 && tail[2] == last);
    CHECK_FAILS(read_tail(name, type, last, tail), SHERD_ERR_FORMAT, "at index 3 is outside");
}

static void check_refused_file(const char *name, const char *type, const char *words)
{
    int32_t tail[3];
    test_context("%s", name);
    CHECK_FAILS(read_tail(name, type, 60000, tail), SHERD_ERR_FORMAT, words);
}

static void write_llmc(const char *name, int32_t magic, int32_t count, const void *tokens, size_t size)
{
    int32_t file[256 + 4] = {magic, magic == 20240520 ? 1 : 7, count};
    memcpy(file + 256, tokens, size);
    write_file(name, file, 1024 + size);
}

static void write_index(const char *name, char type)
{
    char index[34] = "MMIDIDX\0\0\1";
    index[17] = type;
    write_file(name, index, sizeof index);
}

static void a_file_that_states_its_format_is_read_by_it(void)
{
    write_npy("a.npy", 1, "|u1", "False", "(4,)", "\1\2\3\xc8", 4);
    check_tail("a.npy", NULL, 200);
    write_npy("a.NPY", 1, "<u2", "True", "(1, 4)", (uint16_t[]){1, 2, 3, 50256}, 8);
    check_tail("a.NPY", NULL, 50256);
    write_npy("npy.bin", 2, "<i4", "True", "(4, 1)", (int32_t[]){1, 2, 3, 70000}, 16);
    check_tail("npy.bin", "uint16", 70000);
    write_npy("npy", 3, "<i8", "False", "(4,)", (int64_t[]){1, 2, 3, 70000}, 32);
    check_tail("npy", NULL, 70000);

    write_llmc("gpt2.bin", 20240520, 4, (uint16_t[]){1, 2, 3, 50256}, 8);
    check_tail("gpt2.bin", NULL, 50256);
    write_llmc("llama", 20240801, 4, (uint32_t[]){1, 2, 3, 128000}, 16);
    check_tail("llama", NULL, 128000);
    write_llmc("cut.bin", 20240520, 5, (uint16_t[]){1, 2, 3, 4}, 8);
    check_refused_file("cut.bin", NULL, "promises 10 bytes");

    write_file("megatron.bin", (int32_t[]){1, 2, 3, 70000}, 16);
    write_index("megatron.idx", 4);
    check_tail("megatron.bin", NULL, 70000);
    check_refused_file("megatron.idx", NULL, "give the .bin");
    write_index("megatron.idx", 7);
    check_refused_file("megatron.bin", NULL, "the type 7");
    write_file("MEGATRON.BIN", (uint16_t[]){1, 2, 3, 9}, 8);
    write_index("MEGATRON.IDX", 8);
    check_tail("MEGATRON.BIN", "int32", 9);
}

static void content_never_chooses_a_type(void)
{
    write_text("tokens.bin.txt", "\1\2\3\xff");
    check_tail("tokens.bin.txt", NULL, 255);
    write_file("short.Bin", (uint16_t[]){1, 2, 3, 65535}, 8);
    check_tail("short.Bin", NULL, 65535);
    write_file("wide.bin", (int32_t[]){1, 2, 3, 50256}, 16);
    check_refused_file("wide.bin", NULL, "--token-type");
    check_tail("wide.bin", "int32", 50256);
    write_file("wider.bin", (int64_t[]){1, 2, 3, 50256}, 32);
    check_refused_file("wider.bin", NULL, "--token-type");
    check_tail("wider.bin", "int64", 50256);
    write_file("labels.bin", (int64_t[]){-100, 2, 3, -100}, 32);
    check_refused_file("labels.bin", NULL, "--token-type");
    write_file("stray.bin", (int32_t[]){1, 2, 70000, 4}, 16);
    check_refused_file("stray.bin", NULL, "--token-type");
    write_file("padded.bin", (uint16_t[]){1, 2, 0, 0}, 8);
    CHECK_OK(read_tail("padded.bin", NULL, 60000, (int32_t[3]){0}));
    write_text("page.bin", "Two word");
    check_refused_file("page.bin", NULL, "--token-type bytes");
    CHECK_OK(read_tail("page.bin", "uint16", 60000, (int32_t[3]){0}));
    write_file("raw", "\0\2\3\4", 4);
    check_refused_file("raw", NULL, "--token-type");
    check_tail("raw", "bytes", 4);
    write_text("page.txt", "Two words");
    check_refused_file("page.txt", "uint16", "is text");

    static const char *const foreign[][3] = {{"a.pt", "PK\3\4tensors", "zip archive"},
                                             {"saved.bin", "PK\3\4tensors!", "zip archive"},
                                             {"a.txt.gz", "\x1f\x8b\x08\x08name", "gzip"},
                                             {"a.txt", "\xff\xfe\x2d\x4e\x87\x65", "UTF-16"},
                                             {"a.npy", "This is a page of text.", "not a NumPy file"},
                                             {"odd.bin", "\1\2\3", "no whole number of uint16"}};
    for (size_t i = 0; i < sizeof foreign / sizeof *foreign; i++) {
        write_text(foreign[i][0], foreign[i][1]);
        check_refused_file(foreign[i][0], NULL, foreign[i][2]);
    }
    int32_t tail[3];
    CHECK_FAILS(read_tail("", NULL, 256, tail), SHERD_ERR_IO, "not a regular file");
    CHECK_FAILS(read_tail("raw", "float32", 256, tail), SHERD_ERR_ARGUMENT, "float32");
}

static void bad_arrays_are_explained(void)
{
    static const int32_t data[] = {1, -100, 3, 4};
    static const char *const cases[][4] = {
        {"<i4", "False", "(4,)", "token -100 at index 1"},
        {"<u4", "False", "(4,)", "token 4294967196 at index 1"},
        {"<f4", "False", "(4,)", "dtype '<f4'"},
        {">i4", "False", "(4,)", "little-endian"},
        {"|O", "False", "(4,)", "unequal lengths"},
        {"<i4", "True", "(2, 2)", "Fortran order"},
        {"<i2", "False", "(2, 2, 2)", "3 dimensions"},
        {"<i4", "False", "(5,)", "promises 20 bytes"},
        {"<i4", "False", "(3,)", "promises 12 bytes"},
        {"<i4", "False", "(-4,)", "shape"},
        {"<i4", "False", "(4,", "shape"},
        {"<i4", "False", "(4294967296, 4294967296)", "shape"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_npy("bad.npy", 1, cases[i][0], cases[i][1], cases[i][2], data, sizeof data);
        check_refused_file("bad.npy", NULL, cases[i][3]);
    }
}

/* ---- Samples ---- */

enum { MOST_FILES = 100 };

/* Opens the files 0.npy, 1.npy and so on, cuts them and checks them in three shares. */
static int open_numbered(struct dataset *data, int count, const char *labels, int64_t length,
                         int64_t vocabulary)
{
    static struct path paths[MOST_FILES], labels_path;
    const char *list[MOST_FILES + 1] = {0};
    for (int i = 0; i < count; i++) {
        paths[i] = scratch_path(named("%d.npy", i).text);
        list[i] = paths[i].text;
    }
    labels_path = scratch_path(labels ? labels : "");
    dataset_close(data);
    TRY(dataset_open(data, list, labels ? (const char *[]){labels_path.text, NULL} : NULL,
                     (struct token_type){0}, vocabulary));
    TRY(dataset_cut(data, length));
    int64_t counted[MOST_FILES];
    for (int part = 0; part < 3; part++)
        TRY(dataset_check(data, part, 3, counted));
    return 0;
}

static void samples_are_rows_or_pieces_and_never_straddle_files(void)
{
    struct dataset data = {0};
    write_npy("0.npy", 1, "|u1", "False", "(6,)", "abcdef", 6);
    write_npy("1.npy", 1, "|u1", "False", "(2, 1, 3)", "ghijkl", 6);
    write_npy("2.npy", 1, "|u1", "False", "(1, 3)", "mno", 3);
    write_npy("3.npy", 1, "|u1", "False", "(5, 1)", "pqrst", 5);
    for (int i = 4; i < MOST_FILES; i++) /* more than are kept open */
        write_npy(named("%d.npy", i).text, 1, "|u1", "False", "(3,)", (char[]){'x', (char)i, 'z'}, 3);
    REQUIRE_OK(open_numbered(&data, MOST_FILES, NULL, 2, 128));
    static const char *const expected[] = {"abc", "cde", "ghi", "jkl", "mno", "pqr", "rst"};
    CHECK_EQUAL(data.samples, MOST_FILES + 3);
    for (int64_t sample = 0, counted = 0; sample < data.samples; sample++) {
        int32_t tokens[3];
        CHECK_OK(dataset_read(&data, sample, tokens, NULL, &counted));
        const char *own = sample < 7 ? expected[sample] : (char[]){'x', (char)(sample - 3), 'z'};
        CHECK(tokens[0] == own[0] && tokens[1] == own[1] && tokens[2] == own[2] && counted == 2 * sample + 2);
    }
    CHECK_FAILS(open_numbered(&data, 2, NULL, 3, 128), SHERD_ERR_FORMAT, "rows have 3 and --seq is 3");
    CHECK_FAILS(open_numbered(&data, 1, NULL, 6, 128), SHERD_ERR_FORMAT, "needs 7");
    write_npy("2.npy", 1, "|u1", "False", "(1, 5)", "mnopq", 5);
    CHECK_FAILS(open_numbered(&data, 3, NULL, 2, 128), SHERD_ERR_FORMAT, "2.npy have 5");
    dataset_close(&data);
}

static void labels_are_checked_with_their_tokens(void)
{
    struct dataset data = {0};
    write_npy("0.npy", 1, "<i4", "False", "(2, 3)", (int32_t[]){1, 2, 65436, 4, 70000, -1}, 24);
    write_npy("l.npy", 1, "<i4", "False", "(2, 3)", (int32_t[]){1, -100, 65436, 4, -100, -100}, 24);
    REQUIRE_OK(open_numbered(&data, 1, "l.npy", 2, 70000));
    int32_t tokens[3], labels[3];
    int64_t counted = 0;
    CHECK_OK(dataset_read(&data, 1, tokens, labels, &counted));
    CHECK(counted == 0 && tokens[0] == 4 && tokens[1] == 0 && tokens[2] == 0 && labels[2] == SHERD_NO_LABEL);
    CHECK_OK(dataset_read(&data, 0, tokens, labels, &counted));
    CHECK(counted == 1 && tokens[1] == 2 && labels[1] == SHERD_NO_LABEL && labels[2] == 65436);

    static const struct {
        const char *type, *shape;
        int64_t values[6];
        const char *words;
    } cases[] = {
        {"<i4", "(2, 3)", {1, -1, 3, 4, -100, -100}, "label -1 at [0, 1] is neither"},
        {"<i8", "(2, 3)", {1, 2, 3, 70000, -100, -100}, "label 70000 at [1, 0]"},
        {"<u2", "(2, 3)", {1, 2, 65436, -100, -100, -100}, "label 65436 at [1, 0] is what -100 becomes"},
        {"<u4", "(2, 3)", {1, -100, 3, 4, -100, -100}, "becomes in uint32"},
        {"<u8", "(2, 3)", {1, -100, 3, 4, -100, -100}, "becomes in uint64"},
        {"<i4", "(2, 3)", {1, 2, 3, 4, -100, 6}, "token -1 at [1, 2] is outside"},
        {"<i4", "(3, 2)", {1, 2, 3, 4, -100, -100}, "the shape (3, 2), but their data"},
        {"<i4", "(6,)", {1, 2, 3, 4, -100, -100}, "the shape (6,)"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char bytes[48];
        size_t size = (size_t)(cases[i].type[2] - '0');
        for (size_t k = 0; k < 6; k++)
            memcpy(bytes + k * size, &cases[i].values[k], size);
        write_npy("l.npy", 1, cases[i].type, "False", cases[i].shape, bytes, 6 * size);
        CHECK_FAILS(open_numbered(&data, 1, "l.npy", 2, 70000), SHERD_ERR_FORMAT, cases[i].words);
    }
    /* Padding on the left would change what follows it. */
    write_npy("0.npy", 1, "<i4", "False", "(3,)", (int32_t[]){9, 1, 2}, 12);
    write_npy("l.npy", 1, "<i4", "False", "(1, 3)", (int32_t[]){-100, -100, 2}, 12);
    CHECK_FAILS(open_numbered(&data, 1, "l.npy", 2, 9), SHERD_ERR_FORMAT, "token 9 at index 0");
    dataset_close(&data);
}

static void keep_message(void *context, int level, const char *message)
{
    (void)level;
    *(struct path *)context = named("%s", message);
}

/* In the rows, "_" is padding and "." the label -100. */
static void masks_and_shifted_labels_are_refused(void)
{
    static const char tokens[] = "the cat sat_____on a mat________";
    static const struct {
        const char *labels;
        int status;
        const char *words;
    } cases[] = {
        {"the cat sat.....on a mat........", 0, NULL},
        {"....cat sat.....on a hat........", 0, NULL},
        {tokens, 0, NULL},
        {"he cat sat......n a mat.........", SHERD_ERR_FORMAT, "shifted already"},
        {"he cat sat______n a mat_________", SHERD_ERR_FORMAT, "shifted already"},
        {"11111111111000001111111100000000", SHERD_ERR_FORMAT, "attention mask"},
        {"00001111111000000001111100000000", SHERD_ERR_FORMAT, "attention mask"},
        {"two dogs ran....by the sea......", 0, "belong together"},
        {NULL, 0, "padded with token 95"},
    };
    write_npy("0.npy", 1, "|i1", "False", "(2, 16)", tokens, 32);
    struct dataset data = {0};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int8_t labels[32] = {0};
        for (int k = 0; cases[i].labels && k < 32; k++) {
            char mark = cases[i].labels[k];
            labels[k] = (int8_t)(mark == '.'                  ? SHERD_NO_LABEL
                                 : mark == '0' || mark == '1' ? mark - '0'
                                                              : mark);
        }
        write_npy("l.npy", 1, "|i1", "False", "(2, 16)", labels, 32);
        test_context("case %zu", i);
        REQUIRE_OK(open_numbered(&data, 1, cases[i].labels ? "l.npy" : NULL, 15, 128));
        struct path warning = {""};
        CHECK_EQUAL(label_check(&data, keep_message, &warning), cases[i].status);
        const char *message = cases[i].status ? sherd_last_error() : warning.text;
        CHECK(cases[i].words ? strstr(message, cases[i].words) != NULL : !message[0]);
    }
    dataset_close(&data);
}

static void a_sample_may_be_longer_than_one_read(void)
{
    enum { WIDTH = 2 * PIECE_TOKENS + 1 };
    static int16_t values[2 * WIDTH];
    static int32_t tokens[WIDTH], labels[WIDTH];
    for (int i = 0; i < 2 * WIDTH; i++)
        values[i] = (int16_t)i;
    write_npy("0.npy", 1, "<i2", "False", named("(2, %d)", WIDTH).text, values, sizeof values);
    struct dataset data = {0};
    for (int labelled = 0; labelled <= 1; labelled++) {
        int64_t counted = 0, wrong = 0;
        REQUIRE_OK(open_numbered(&data, 1, labelled ? "0.npy" : NULL, WIDTH - 1, 10000));
        CHECK_OK(dataset_read(&data, 1, tokens, labels, &counted));
        for (int i = 0; i < WIDTH; i++)
            wrong += tokens[i] != WIDTH + i || (labelled && labels[i] != WIDTH + i);
        CHECK(wrong == 0 && counted == WIDTH - 1);
    }
    dataset_close(&data);
}

/* ---- Order ---- */

static void each_epoch_takes_each_sample_once(void)
{
    enum { MOST = 300, EPOCHS = 3 };
    for (int64_t samples = 1; samples <= MOST; samples++) {
        int visits[MOST] = {0};
        for (int64_t position = 0; position < EPOCHS * samples; position++) {
            int64_t sample = order_sample((struct order){.samples = samples, .seed = 5}, position);
            REQUIRE(sample >= 0 && sample < samples);
            CHECK_EQUAL(visits[sample]++, (int)(position / samples));
            CHECK(order_sample((struct order){samples, 5, true}, position) == position % samples);
        }
    }
}

static void shuffles_differ_by_seed_and_epoch_and_are_even(void)
{
    enum { SAMPLES = 1000, BINS = 10 };
    struct order order = {.samples = SAMPLES, .seed = 1}, other = {.samples = SAMPLES, .seed = 2};
    int coincidences = 0, counts[BINS] = {0};
    for (int64_t i = 0; i < SAMPLES; i++) {
        int64_t sample = order_sample(order, i), next_epoch = order_sample(order, SAMPLES + i);
        coincidences += (sample == i) + (sample == next_epoch) + (sample == order_sample(other, i)) +
                        (next_epoch == order_sample(other, i)) + (sample + 1 == order_sample(order, i + 1));
        counts[order_sample((struct order){.samples = (int64_t)BINS << 40, .seed = i}, 0) >> 40]++;
    }
    CHECK(coincidences < 20);
    for (int bin = 0; bin < BINS; bin++)
        CHECK_NEAR(counts[bin], (double)SAMPLES / BINS, 40);
}

/* ---- Models ---- */

static int describe(const char *source, const char *name, double *value)
{
    sherd_gpt2 *model;
    int status = sherd_gpt2_create(source, &model);
    CHECK((status == 0) == (model != NULL));
    if (!status)
        status = sherd_gpt2_stat(model, name, value);
    sherd_gpt2_free(model);
    return status;
}

static void folders_are_read_or_refused_by_name(void)
{
    make_folder("model");
    struct path folder = scratch_path("model");
    double value = 0;
    CHECK_FAILS(describe("gpt3", "width", &value), SHERD_ERR_IO, "gpt2-xl");
    CHECK_FAILS(describe(folder.text, "width", &value), SHERD_ERR_IO, "config.json");

    static const struct {
        const char *config;
        int status;
        const char *words;
    } cases[] = {
        {"{'model_type':'mamba'}", SHERD_ERR_UNSUPPORTED, "mamba"},
        {"{'activation_function':'gelu'}", SHERD_ERR_UNSUPPORTED, "activation_function"},
        {"{'scale_attn_weights':false}", SHERD_ERR_UNSUPPORTED, "scale_attn_weights"},
        {"{'scale_attn_by_inverse_layer_idx':true}", SHERD_ERR_UNSUPPORTED, "inverse_layer_idx"},
        {"{'add_cross_attention':true}", SHERD_ERR_UNSUPPORTED, "add_cross_attention"},
        {"{'pruned_heads':{'0':[1]}}", SHERD_ERR_UNSUPPORTED, "pruned_heads"},
        {"{'n_head':0}", SHERD_ERR_FORMAT, "n_head"},
        {"{'n_head':5}", SHERD_ERR_FORMAT, "multiple of n_head"},
        {"{'n_layer':'2'}", SHERD_ERR_FORMAT, "n_layer"},
        {"{'vocab_size':4294967296}", SHERD_ERR_FORMAT, "vocab_size"},
        {"{'layer_norm_epsilon':-1}", SHERD_ERR_FORMAT, "layer_norm_epsilon"},
        {"{\n'n_layer'", SHERD_ERR_FORMAT, "config.json:2"},
        {"[]", SHERD_ERR_FORMAT, "object"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_json("model/config.json", cases[i].config);
        CHECK_FAILS(describe(folder.text, "width", &value), cases[i].status, cases[i].words);
    }

    write_json("model/config.json", "{'hidden_size':24,'n_inner':null,'pruned_heads':{}}");
    CHECK(describe(folder.text, "width", &value) == 0 && value == 24);
    CHECK(describe(folder.text, "layers", &value) == 0 && value == 12);
    CHECK(describe(folder.text, "has_weights", &value) == 0 && value == 0);
    CHECK_FAILS(describe(folder.text, "height", &value), SHERD_ERR_ARGUMENT, "height");
    write_text("model/pytorch_model.bin", "");
    CHECK_FAILS(describe(folder.text, "width", &value), SHERD_ERR_UNSUPPORTED, "pytorch_model.bin");
}

/* ---- Text ---- */

static void printed_text_cannot_steer_a_terminal(void)
{
    static const char raw[] =
        "a\tb\n\033[2J\r\0\x7f \xc3\xa9\xe6\x97\xa5 \xc2\x9b \xc0\x8a \xe2\x80\xae\xe2\x80\xac \xe6\x97";
    char *shown;
    size_t size;
    FILE *stream = open_memstream(&shown, &size);
    print_safely(stream, raw, sizeof raw - 1);
    fclose(stream);
    CHECK(strcmp(shown, "a\tb\n\\x1b[2J\\x0d\\x00\\x7f \xc3\xa9\xe6\x97\xa5 \\xc2\\x9b \\xc0\\x8a "
                        "\\xe2\\x80\\xae\\xe2\\x80\\xac \\xe6\\x97") == 0);
    free(shown);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(a_file_that_states_its_format_is_read_by_it),
        TEST_CASE(content_never_chooses_a_type),
        TEST_CASE(bad_arrays_are_explained),
        TEST_CASE(samples_are_rows_or_pieces_and_never_straddle_files),
        TEST_CASE(labels_are_checked_with_their_tokens),
        TEST_CASE(masks_and_shifted_labels_are_refused),
        TEST_CASE(a_sample_may_be_longer_than_one_read),
        TEST_CASE(each_epoch_takes_each_sample_once),
        TEST_CASE(shuffles_differ_by_seed_and_epoch_and_are_even),
        TEST_CASE(folders_are_read_or_refused_by_name),
        TEST_CASE(printed_text_cannot_steer_a_terminal),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
