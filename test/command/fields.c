/* Samples from NumPy and NetCDF files, of which make_fields.py has had xarray write the latter. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sherd.h"
#include "test/command/arrays.h"
#include "test/models/files.h"
#include "tools/fields.h"
#include "tools/netcdf_file.h"

enum { SAMPLES = 7, CHANNELS = 4, ROWS = 3, COLUMNS = 4, CELLS = ROWS * COLUMNS };

static struct fields subject, reference;

/* The lists of dimensions may be NULL. */
static int open_as(struct fields *fields, const char *argument, enum side side, const char *samples,
                   const char *grid, int dimensions)
{
    struct axes axes = {0};
    test_context("%s", argument);
    REQUIRE_OK(names_parse("samples", samples, &axes.samples));
    REQUIRE_OK(names_parse("grid", grid, &axes.grid));
    fields_close(fields);
    return fields_open(fields, scratch_path(argument).text, side, &axes, dimensions);
}

static int open_inputs(const char *argument, int dimensions)
{
    return open_as(&subject, argument, INPUTS, NULL, NULL, dimensions);
}

static bool has_netcdf(void)
{
    if (strcmp(netcdf_version(), "no") != 0)
        return true;
    CHECK_FAILS(open_inputs("data/classic.nc:u", 2), SHERD_ERR_UNSUPPORTED, "built without NetCDF");
    test_skip("built without NetCDF");
    return false;
}

static bool is_same(double a, double b)
{
    return a == b || (isnan(a) && isnan(b));
}

static void check_same_samples(void)
{
    REQUIRE(subject.samples == SAMPLES && subject.channels == reference.channels &&
            subject.cells == reference.cells);
    double actual[CHANNELS * CELLS], expected[CHANNELS * CELLS];
    int64_t wrong = 0;
    for (int64_t sample = 0; sample < SAMPLES; sample++) {
        REQUIRE_OK(fields_read(&subject, sample, actual));
        REQUIRE_OK(fields_read(&reference, sample, expected));
        for (int64_t i = 0; i < subject.channels * subject.cells; i++)
            wrong += !is_same(actual[i], expected[i]);
    }
    CHECK_EQUAL(wrong, 0);
    uint64_t hashes[2] = {0, 0};
    CHECK_OK(fields_fingerprint(&subject, &hashes[0]));
    CHECK_OK(fields_fingerprint(&reference, &hashes[1]));
    CHECK(hashes[0] == hashes[1] && hashes[0] != 0);
}

static void numpy_arrays_of_any_real_type_are_read(void)
{
    char data[4096];
    snprintf(data, sizeof data, "%s/test/command/field_data", test_source_dir());
    REQUIRE(symlink(data, scratch_path("data").text) == 0);

    static const struct {
        const char *descr, *bytes;
        double second;
    } types[] = {{"|b1", "\0\1", 1},
                 {"|i1", "\0\xfe", -2},
                 {"|u1", "\0\xfe", 254},
                 {">i2", "\0\0\xff\xfe", -2},
                 {"<u4", "\0\0\0\0\0\0\0\x80", 0x1p31},
                 {"<i8", "\0\0\0\0\0\0\0\0\xfd\xff\xff\xff\xff\xff\xff\xff", -3},
                 {"<f2", "\0\0\1\x80", -0x1p-24},
                 {"<f4", "\0\0\0\0\0\0\xc0\x3f", 1.5},
                 {">f8", "\0\0\0\0\0\0\0\0\xc0\4\0\0\0\0\0\0", -2.5}};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        write_npy("a:b.npy", 1, types[i].descr, "False", "(2,)", types[i].bytes,
                  2 * (size_t)(types[i].descr[2] - '0'));
        double value = 0;
        REQUIRE_OK(open_inputs("a:b.npy", 0));
        CHECK_OK(fields_read(&subject, 1, &value));
        CHECK_EQUAL(value, types[i].second);
    }
    REQUIRE_OK(open_inputs("data/inputs.npy", 1));
    CHECK(strcmp(fields_describe(&subject).text, "7 samples, 12 channels, grid 4") == 0);
}

static void a_bad_numpy_file_is_refused(void)
{
    static const struct {
        const char *descr, *fortran, *shape, *cause;
    } cases[] = {{"<c8", "False", "(2,)", "real numbers"},
                 {"<f4", "True", "(2, 2)", "Fortran order"},
                 {"<f4", "False", "(5,)", "promises 20 bytes"},
                 {"<f4", "False", "()", "0 dimensions"},
                 {"<f4", "False", "(4,)", "of shape (4) has too few dimensions"}};
    const float values[4] = {0, 1, INFINITY, 3};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_npy("bad.npy", 1, cases[i].descr, cases[i].fortran, cases[i].shape, values, sizeof values);
        CHECK_FAILS(open_inputs("bad.npy", 1), SHERD_ERR_FORMAT, cases[i].cause);
    }
    REQUIRE_OK(open_inputs("bad.npy", 0));
    CHECK_FAILS(fields_read(&subject, 2, &(double){0}), SHERD_ERR_NONFINITE, "infinite value in sample 2");
    REQUIRE_OK(open_as(&reference, "data/targets.npy", TARGETS, NULL, NULL, 2));
    CHECK_FAILS(fields_check_pair(&subject, &reference), SHERD_ERR_FORMAT, "different samples");
    write_npy("empty.npy", 1, "<f4", "False", "(0, 2)", values, 0);
    CHECK_FAILS(open_inputs("empty.npy", 0), SHERD_ERR_FORMAT, "is empty");
    CHECK_FAILS(open_inputs("bad.npy:u", 0), SHERD_ERR_ARGUMENT, "no variables");
    CHECK_FAILS(open_inputs("absent.nc:u", 0), SHERD_ERR_IO, "absent.nc: No such file");
    write_text("both.npz", "PK\3\4");
    CHECK_FAILS(open_inputs("both.npz", 0), SHERD_ERR_FORMAT, "zip archive");
}

static void netcdf_files_have_the_numbers_of_numpy(void)
{
    if (!has_netcdf())
        return;
    REQUIRE_OK(open_as(&reference, "data/inputs.npy", INPUTS, NULL, NULL, 2));
    REQUIRE_OK(open_inputs("data/classic.nc:u,t,depth", 2));
    check_same_samples();
    REQUIRE_OK(open_inputs("data/netcdf4.nc:u,t,depth", 2));
    check_same_samples();
    CHECK(strcmp(fields_describe(&subject).text,
                 "7 samples (time), 4 channels (u, t along level, depth), grid 3 x 4 (y, x)") == 0);

    REQUIRE_OK(open_as(&reference, "data/targets.npy", TARGETS, NULL, NULL, 2));
    REQUIRE_OK(open_as(&subject, "data/classic.nc:a,b", TARGETS, "time", "y,x", 2));
    check_same_samples();
    REQUIRE_OK(open_as(&subject, "data/netcdf4.nc:a,b", TARGETS, "time", "y,x", 2));
    check_same_samples();
    REQUIRE_OK(open_as(&subject, "data/netcdf4.nc:a,b", TARGETS, "time", "y,coarse_x", 2));
    check_same_samples();

    /* A network that flattens the grid gets the targets in the inputs' order. */
    REQUIRE_OK(open_as(&reference, "data/targets.npy", TARGETS, NULL, NULL, 0));
    REQUIRE_OK(open_as(&subject, "data/netcdf4.nc:a,b", TARGETS, "time", "y,x", 0));
    check_same_samples();

    REQUIRE_OK(open_as(&reference, "data/rounded.npy", INPUTS, NULL, NULL, 1));
    REQUIRE_OK(open_inputs("data/netcdf4.nc:rounded", 1));
    check_same_samples();
}

static void several_dimensions_may_count_the_samples(void)
{
    if (!has_netcdf())
        return;
    REQUIRE_OK(open_as(&reference, "data/inputs.npy", INPUTS, NULL, NULL, 2));
    REQUIRE_OK(open_as(&subject, "data/netcdf4.nc:u,t,depth", INPUTS, "time,y,x", NULL, 0));
    REQUIRE(subject.samples == (int64_t)SAMPLES * CELLS && subject.channels == CHANNELS);
    double whole[CHANNELS][CELLS], column[CHANNELS];
    for (int64_t sample = 0; sample < subject.samples; sample++) {
        REQUIRE_OK(fields_read(&reference, sample / CELLS, whole[0]));
        REQUIRE_OK(fields_read(&subject, sample, column));
        for (int channel = 0; channel < CHANNELS; channel++)
            CHECK(is_same(column[channel], whole[channel][sample % CELLS]));
    }
}

static void what_does_not_match_is_named(void)
{
    if (!has_netcdf())
        return;
    CHECK_FAILS(open_inputs("data/classic.nc", 2), SHERD_ERR_ARGUMENT, "it has u, t, depth, a, b");
    CHECK_FAILS(open_inputs("data/classic.nc:u,w", 2), SHERD_ERR_ARGUMENT, "no variable \"w\"");
    CHECK_FAILS(open_inputs("data/classic.nc:u,", 2), SHERD_ERR_ARGUMENT, "no list of variables");
    CHECK_FAILS(open_inputs("data/classic.nc:u", 3), SHERD_ERR_FORMAT, "u(time, y, x) has too few");
    CHECK_FAILS(open_inputs("data/netcdf4.nc:words", 0), SHERD_ERR_FORMAT, "does not hold numbers");
    CHECK_FAILS(open_inputs("data/netcdf4.nc:t,staggered", 2), SHERD_ERR_FORMAT,
                "staggered(time, y, x_edge) lacks the dimension \"x\"");
    CHECK_FAILS(open_as(&subject, "data/classic.nc:a,depth", TARGETS, "time", "y,x", 2), SHERD_ERR_FORMAT,
                "depth(y, x) lacks the dimension \"time\"");
    CHECK_FAILS(open_as(&subject, "data/classic.nc:u", INPUTS, "step", NULL, 2), SHERD_ERR_FORMAT,
                "no dimension \"step\"");
    CHECK_FAILS(open_as(&subject, "data/classic.nc:u", INPUTS, NULL, "y,lon", 2), SHERD_ERR_FORMAT,
                "no dimension \"lon\"");
    CHECK_FAILS(open_as(&subject, "data/classic.nc:u", INPUTS, NULL, "time,x", 2), SHERD_ERR_ARGUMENT,
                "cannot both");

    REQUIRE_OK(open_inputs("data/classic.nc:u", 2));
    REQUIRE_OK(open_as(&reference, "data/reversed.nc", TARGETS, "time", "y,x", 2));
    CHECK_FAILS(fields_check_pair(&subject, &reference), SHERD_ERR_FORMAT,
                "\"time\" runs in opposite directions");
    REQUIRE_OK(open_inputs("data/east.nc", 2));
    CHECK_OK(fields_check_pair(&subject, &subject));
    REQUIRE_OK(open_as(&reference, "data/both.nc", TARGETS, "time", "y,x", 2));
    CHECK_FAILS(fields_check_pair(&subject, &reference), SHERD_ERR_FORMAT, "from -180 to 90");
    REQUIRE_OK(open_as(&reference, "data/southward.nc", TARGETS, "time", "y,x", 2));
    CHECK_FAILS(fields_check_pair(&subject, &reference), SHERD_ERR_FORMAT, "\"lat\" runs in opposite");
    REQUIRE_OK(open_inputs("data/unmarked.nc", 2));
    CHECK_FAILS(fields_read(&subject, 0, (double[CELLS]){0}), SHERD_ERR_FORMAT, "no _FillValue");

    for (int is_classic = 0; is_classic <= 1; is_classic++) {
        size_t size;
        char *bytes = read_file(scratch_path(is_classic ? "data/classic.nc" : "data/netcdf4.nc").text, &size);
        write_file("cut.nc", bytes, size - 8);
        free(bytes);
        CHECK_FAILS(open_inputs("cut.nc:u", 2), SHERD_ERR_FORMAT,
                    is_classic ? "is cut short" : "cannot read");
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(numpy_arrays_of_any_real_type_are_read),
        TEST_CASE(a_bad_numpy_file_is_refused),
        TEST_CASE(netcdf_files_have_the_numbers_of_numpy),
        TEST_CASE(several_dimensions_may_count_the_samples),
        TEST_CASE(what_does_not_match_is_named),
        {0},
    };
    int status = test_main(argc, argv, &(struct test_program){.cases = cases});
    fields_close(&subject);
    fields_close(&reference);
    return status;
}
