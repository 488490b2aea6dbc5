/* What sherd train reads, without MPI: token files, the order of samples, and a model's folder. */
#include <stdlib.h>
#include <string.h>

#include "sherd_models.h"
#include "test/models/files.h"
#include "tools/dataset.h"
#include "tools/order.h"
#include "tools/text.h"

/* ---- Token files ---- */

static void write_npy(int version, const char *descr, const char *order, const char *shape, const void *data,
                      size_t size)
{
    char file[512] = "\x93NUMPY";
    int start = version == 1 ? 10 : 12;
    int length =
        sprintf(file + start, "{'descr': '%s', 'fortran_order': %s, 'shape': %s, }  \n", descr, order, shape);
    file[6] = (char)version;
    file[8] = (char)length;
    memcpy(file + start + length, data, size);
    write_file("tokens.npy", file, (size_t)(start + length) + size);
}

/* Reads tokens 1 to 3 of a file that has four. */
static int read_tail(const char *name, int64_t vocabulary, int32_t tail[3])
{
    struct path path = scratch_path(name);
    struct dataset data;
    int status = dataset_open(&data, path.text, vocabulary);
    if (!status && CHECK_EQUAL(data.tokens, 4))
        status = dataset_check(&data, 0, 4);
    if (!status)
        CHECK_OK(dataset_read(&data, 1, 3, tail));
    dataset_close(&data);
    return status;
}

static void check_tail(const char *name, int32_t last)
{
    int32_t tail[3] = {0};
    CHECK_OK(read_tail(name, last + 1, tail));
    CHECK(tail[0] == 2 && tail[1] == 3 && tail[2] == last);
    CHECK_FAILS(read_tail(name, last, tail), SHERD_ERR_FORMAT, "at index 3 is outside");
}

static void every_format_gives_its_tokens(void)
{
    write_text("tokens.bin.txt", "\1\2\3\xff");
    check_tail("tokens.bin.txt", 255);
    write_file("tokens.bin", (uint16_t[]){1, 2, 3, 65535}, 8);
    check_tail("tokens.bin", 65535);
    write_npy(1, "|u1", "False", "(4,)", "\1\2\3\xc8", 4);
    check_tail("tokens.npy", 200);
    write_npy(1, "<u2", "True", "(1, 4)", (uint16_t[]){1, 2, 3, 50256}, 8);
    check_tail("tokens.npy", 50256);
    write_npy(2, "<i4", "False", "(2, 2)", (int32_t[]){1, 2, 3, 70000}, 16);
    check_tail("tokens.npy", 70000);
    write_npy(3, "<i8", "False", "(4,)", (int64_t[]){1, 2, 3, 70000}, 32);
    check_tail("tokens.npy", 70000);
}

static void bad_token_files_are_explained(void)
{
    static const int32_t data[] = {1, -100, 3, 4};
    static const char *const cases[][4] = {
        {"<i4", "False", "(4,)", "token -100 at index 1"},
        {"<u4", "False", "(4,)", "token 4294967196 at index 1"},
        {"<f4", "False", "(4,)", "dtype '<f4'"},
        {">i4", "False", "(4,)", "little-endian"},
        {"|O", "False", "(4,)", "dtype '|O'"},
        {"<i4", "True", "(2, 2)", "Fortran order"},
        {"<i4", "False", "(5,)", "promises 20 bytes"},
        {"<i4", "False", "(3,)", "promises 12 bytes"},
        {"<i4", "False", "(-4,)", "shape"},
        {"<i4", "False", "(4,", "shape"},
        {"<i4", "False", "(4294967296, 4294967296)", "shape"},
    };
    int32_t tail[3];
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_npy(1, cases[i][0], cases[i][1], cases[i][2], data, sizeof data);
        CHECK_FAILS(read_tail("tokens.npy", 256, tail), SHERD_ERR_FORMAT, cases[i][3]);
    }
    write_text("tokens.npy", "This is a page of text.");
    CHECK_FAILS(read_tail("tokens.npy", 256, tail), SHERD_ERR_FORMAT, "not a NumPy file");
    write_text("tokens.bin", "odd");
    CHECK_FAILS(read_tail("tokens.bin", 256, tail), SHERD_ERR_FORMAT, "odd number");
    CHECK_FAILS(read_tail("", 256, tail), SHERD_ERR_IO, "not a regular file");
}

static void a_sample_needs_one_token_more_than_its_length(void)
{
    int64_t samples;
    CHECK_FAILS(dataset_count_samples(&(struct dataset){.path = "f", .tokens = 8}, 8, &samples),
                SHERD_ERR_FORMAT, "needs 9");
    CHECK_OK(dataset_count_samples(&(struct dataset){.tokens = 16}, 8, &samples));
    CHECK_EQUAL(samples, 1);
    CHECK_OK(dataset_count_samples(&(struct dataset){.tokens = 17}, 8, &samples));
    CHECK_EQUAL(samples, 2);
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
        {"{'model_type':'llama'}", SHERD_ERR_UNSUPPORTED, "llama"},
        {"{'activation_function':'gelu'}", SHERD_ERR_UNSUPPORTED, "activation_function"},
        {"{'tie_word_embeddings':false}", SHERD_ERR_UNSUPPORTED, "tie_word_embeddings"},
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
        TEST_CASE(every_format_gives_its_tokens),
        TEST_CASE(bad_token_files_are_explained),
        TEST_CASE(a_sample_needs_one_token_more_than_its_length),
        TEST_CASE(each_epoch_takes_each_sample_once),
        TEST_CASE(shuffles_differ_by_seed_and_epoch_and_are_even),
        TEST_CASE(folders_are_read_or_refused_by_name),
        TEST_CASE(printed_text_cannot_steer_a_terminal),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
