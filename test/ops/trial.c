#include "test/ops/trial.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/kernels.h"
#include "models/ops/cpu/kernels.h"

enum { MOST_ARRAYS = 16, MOST_SETTINGS = 16, SPOILED_BYTES = 1 << 20, NAN_BYTE = 0xff };

struct allocation {
    char *memory, *image; /* the processor's, and what was uploaded to it */
    int64_t bytes, stride;
    bool opaque;
};

struct setting {
    const char *isa;
    int threads;
    bool reproducible;
};

struct sherd_processor processor;

static const struct sherd_kernels *plain_kernels;
static json_t *recordings;
static struct setting settings[MOST_SETTINGS];
static int setting_count;

static struct {
    const char *name;
    struct layout layout;
    struct sherd_workload workload;
    struct array arrays[MOST_ARRAYS];
    struct allocation allocations[MOST_ARRAYS];
    int array_count, allocation_count, settings_tried;
} trial;

static void *zeros(int64_t count, int64_t size)
{
    void *memory = calloc((size_t)count, (size_t)size);
    if (!memory)
        test_give_up();
    return memory;
}

double rounded(double value, int type)
{
    double stored;
    sherd_convert(plain_kernels, &stored, type, &value, SHERD_F64, 1);
    sherd_convert(plain_kernels, &value, SHERD_F64, &stored, type, 1);
    return value;
}

double rounding_of(int type)
{
    return type == SHERD_F64 ? 0x1p-53 : type == SHERD_BF16 ? 0x1p-8 : type == SHERD_F16 ? 0x1p-11 : 0x1p-24;
}

int arithmetic_type(void)
{
    return processor.working_type == SHERD_F64 ? SHERD_F64 : SHERD_F32;
}

double value_at(const struct array *array, int64_t i)
{
    return array ? array->values[i] : 0;
}

/* ---- Arrays ---- */

static struct array *new_array(const char *name, int type, int64_t rows, int64_t columns)
{
    REQUIRE(trial.array_count < MOST_ARRAYS);
    struct array *array = &trial.arrays[trial.array_count++];
    *array = (struct array){.name = name, .type = type, .rows = rows, .columns = columns, .of_largest = 1e-6};
    return array;
}

/* make_fixture.py repeats this. */
struct array *drawn(const char *name, int type, int64_t rows, int64_t columns, double scale)
{
    struct array *array = new_array(name, type, rows, columns);
    uint64_t state = 0;
    for (const char *letter = name; *letter; letter++)
        state = state * 31 + (uint64_t)*letter;
    array->values = zeros(rows * columns, sizeof(double));
    for (int64_t i = 0; i < rows * columns; i++) {
        uint64_t bits = test_random(&state);
        if (type == SHERD_I32)
            array->values[i] = (double)(bits % (uint64_t)scale);
        else if (trial.layout.recorded)
            array->values[i] = scale * ((double)(bits >> 56) / 64 - 2);
        else
            array->values[i] = rounded(scale * ((double)(bits >> 11) * 0x1p-51 - 2), type);
    }
    return array;
}

struct array *result(const char *name, int type, int64_t rows, int64_t columns)
{
    struct array *array = new_array(name, type, rows, columns);
    array->expected = zeros(rows * columns, sizeof(double));
    return array;
}

struct array *overwritten(struct array *array, const char *name)
{
    array->name = name;
    array->expected = zeros(array->rows * array->columns, sizeof(double));
    memcpy(array->expected, array->values, (size_t)(array->rows * array->columns) * sizeof(double));
    return array;
}

/* ---- The processor's memory ---- */

static int64_t offset_of(const struct array *array, int64_t row)
{
    return (row * array->allocation->stride + array->first_column) * sherd_type_size(array->type);
}

static struct allocation *new_allocation(int64_t bytes)
{
    REQUIRE(trial.allocation_count < MOST_ARRAYS);
    struct allocation *allocation = &trial.allocations[trial.allocation_count++];
    void *memory = NULL;
    REQUIRE_OK(processor.ops->allocate(&processor, (double)bytes, &memory));
    CHECK((uintptr_t)memory % SHERD_ARRAY_ALIGNMENT == 0);
    *allocation = (struct allocation){.memory = memory, .image = zeros(bytes, 1), .bytes = bytes};
    memset(allocation->image, NAN_BYTE, (size_t)bytes);
    return allocation;
}

static void upload(const struct allocation *allocation)
{
    REQUIRE_OK(processor.ops->upload(&processor, allocation->memory, allocation->image, allocation->bytes));
}

static void store_row(const struct array *array, int64_t row)
{
    void *to = array->allocation->image + offset_of(array, row);
    const double *from = array->values + row * array->columns;
    if (array->type != SHERD_I32)
        sherd_convert(plain_kernels, to, array->type, from, SHERD_F64, array->columns);
    else
        for (int64_t i = 0; i < array->columns; i++)
            ((int32_t *)to)[i] = (int32_t)from[i];
}

static void place(struct array *const *arrays, int count)
{
    int64_t spare = trial.layout.misaligned, width = 0, rows = arrays[0]->rows;
    for (int i = 0; i < count; i++) {
        arrays[i]->first_column = spare + width;
        width += arrays[i]->columns;
    }
    int64_t stride = width + arrays[0]->gap;
    struct allocation *allocation =
        new_allocation((spare + (rows - 1) * stride + width) * sherd_type_size(arrays[0]->type));
    allocation->stride = stride;
    for (int i = 0; i < count; i++) {
        arrays[i]->allocation = allocation;
        for (int64_t row = 0; arrays[i]->values && row < rows; row++)
            store_row(arrays[i], row);
    }
    upload(allocation);
}

void pack(struct array *first, struct array *second, struct array *third)
{
    place((struct array *[]){first, second, third}, 3);
}

struct sherd_matrix matrix(struct array *array)
{
    if (!array)
        return (struct sherd_matrix){0};
    if (!array->allocation)
        place(&array, 1);
    return (struct sherd_matrix){array->allocation->memory + offset_of(array, 0), array->type,
                                 array->allocation->stride};
}

void *address(struct array *array)
{
    return matrix(array).data;
}

void *opaque_memory(int64_t bytes)
{
    struct allocation *allocation = new_allocation(bytes);
    allocation->opaque = true;
    upload(allocation);
    return allocation->memory;
}

void spoil_workspace(void)
{
    static unsigned char nans[SPOILED_BYTES];
    if (!nans[0])
        memset(nans, NAN_BYTE, sizeof nans);
    int64_t bytes = processor.workspace_bytes < SPOILED_BYTES ? processor.workspace_bytes : SPOILED_BYTES;
    if (bytes > 0)
        REQUIRE_OK(processor.ops->upload(&processor, processor.workspace, nans, bytes));
}

/* ---- Checks ---- */

static void name_element(const struct array *array, int64_t i)
{
    const struct setting *setting = &settings[trial.settings_tried ? trial.settings_tried - 1 : 0];
    char element[96] = "";
    if (array)
        snprintf(element, sizeof element, "; %s[%ld][%ld]", array->name, (long)(i / array->columns),
                 (long)(i % array->columns));
    test_context("%s; %s, %s, %d thread(s)%s%s", trial.name, sherd_type_name(processor.working_type),
                 setting->isa ? setting->isa : "GPU", setting->threads,
                 setting->reproducible ? ", reproducible" : "", element);
}

static double largest_of(const struct array *array)
{
    double largest = 0;
    for (int64_t i = 0; i < array->rows * array->columns; i++)
        if (fabs(array->expected[i]) < ANY_VALUE && fabs(array->expected[i]) > largest)
            largest = fabs(array->expected[i]);
    return largest;
}

/* Holds the test's own arithmetic to PyTorch's, which then takes its place, unless its 13 digits are too few.
 */
static void adopt_recording(struct array *array)
{
    const json_t *recording = json_object_get(json_object_get(recordings, trial.name), array->name);
    name_element(array, 0);
    REQUIRE((int64_t)json_array_size(recording) == array->rows * array->columns);
    double tolerance = 1e-11 * largest_of(array);
    for (size_t i = 0; i < json_array_size(recording); i++) {
        double recorded = json_number_value(json_array_get(recording, i));
        name_element(array, (int64_t)i);
        if (!CHECK_NEAR(array->expected[i], recorded, tolerance))
            return;
        if (array->type != SHERD_F64)
            array->expected[i] = recorded;
    }
}

/* Reports the first element that is too far off. */
static void compare_with_expected(const struct array *array, const double *results)
{
    double finer = processor.working_type == SHERD_F64 ? 1e-6 : 1;
    double relative = rounding_of(array->type) + array->relative * (array->relative > 0 ? finer : 1);
    double absolute = finer * (array->of_largest * largest_of(array) + array->absolute) +
                      (array->type == SHERD_F16 ? 0x1p-25 : 0);
    for (int64_t i = 0; i < array->rows * array->columns; i++) {
        double expected = array->expected[i], actual = results[i];
        double tolerance = isinf(expected) ? 0 : relative * fabs(expected) + absolute;
        if (fabs(actual - expected) <= tolerance || actual == expected || expected == ANY_VALUE ||
            (isnan(expected) && isnan(actual)))
            continue;
        name_element(array, i);
        CHECK_NEAR(actual, expected, tolerance);
        return;
    }
}

static void compare_with_first_processor(const struct array *array, const double *results)
{
    for (int64_t i = 0; i < array->rows * array->columns; i++) {
        double first_processors = array->first_results[i], this_processors = results[i];
        if (this_processors == first_processors || (isnan(this_processors) && isnan(first_processors)))
            continue;
        name_element(array, i);
        CHECK_EQUAL(this_processors, first_processors);
        return;
    }
}

/* Also copies the result into its image, so that any other change stands out. */
static void check_result(struct array *array, const char *after)
{
    double *results = zeros(array->rows * array->columns, sizeof(double));
    for (int64_t row = 0; row < array->rows; row++) {
        int64_t offset = offset_of(array, row);
        sherd_convert(plain_kernels, results + row * array->columns, SHERD_F64, after + offset, array->type,
                      array->columns);
        memcpy(array->allocation->image + offset, after + offset,
               (size_t)(array->columns * sherd_type_size(array->type)));
    }
    compare_with_expected(array, results);
    if (!array->first_results) {
        array->first_results = results;
        return;
    }
    if (processor.reproducible)
        compare_with_first_processor(array, results);
    free(results);
}

static void check_allocation(const struct allocation *allocation)
{
    char *after = zeros(allocation->bytes, 1);
    REQUIRE_OK(processor.ops->download(&processor, after, allocation->memory, allocation->bytes));
    for (struct array *array = trial.arrays; array < trial.arrays + trial.array_count; array++) {
        if (array->allocation != allocation)
            continue;
        if (array->expected)
            check_result(array, after);
        name_element(array, 0);
    }
    bool inputs_and_gaps_stay = memcmp(after, allocation->image, (size_t)allocation->bytes) == 0;
    CHECK(inputs_and_gaps_stay || allocation->opaque);
    free(after);
}

/* ---- Processors ---- */

static void open_processor(const struct setting *setting)
{
    name_element(NULL, 0);
    if (setting->isa)
        setenv("SHERD_ISA", setting->isa, 1);
    processor = (struct sherd_processor){.ops = processor.ops,
                                         .working_type = processor.working_type,
                                         .activation_type = processor.activation_type,
                                         .threads = setting->threads,
                                         .reproducible = setting->reproducible};
    processor.workspace_bytes = (int64_t)processor.ops->workspace_bytes(&processor, &trial.workload);
    REQUIRE_OK(processor.ops->open(&processor));
    CHECK(!setting->isa || strcmp(processor.kernels->isa, setting->isa) == 0);
    processor.ops->enter(&processor);
    if (processor.workspace_bytes > 0)
        REQUIRE_OK(
            processor.ops->allocate(&processor, (double)processor.workspace_bytes, &processor.workspace));
}

static void check_and_close_processor(void)
{
    for (int i = 0; i < trial.allocation_count; i++)
        check_allocation(&trial.allocations[i]);
    for (struct array *array = trial.arrays; array < trial.arrays + trial.array_count; array++) {
        CHECK(array->allocation || !array->expected);
        array->allocation = NULL;
    }
    for (int i = 0; i < trial.allocation_count; i++) {
        processor.ops->release(&processor, trial.allocations[i].memory);
        free(trial.allocations[i].image);
    }
    trial.allocation_count = 0;
    processor.ops->release(&processor, processor.workspace);
    processor.ops->leave(&processor);
    processor.ops->close(&processor);
}

void begin_trial(const char *name, struct layout layout, struct sherd_workload workload)
{
    memset(&trial, 0, sizeof trial);
    trial.name = name;
    trial.layout = layout;
    trial.workload = workload;
}

bool next_processor(void)
{
    if (trial.settings_tried > 0)
        check_and_close_processor();
    else if (trial.layout.recorded)
        for (int i = 0; i < trial.array_count; i++)
            if (trial.arrays[i].expected)
                adopt_recording(&trial.arrays[i]);

    /* On a GPU, only attention cares whether it has to be reproducible. */
    bool has_one_way = processor.ops != &sherd_cpu_ops &&
                       (trial.workload.attention.length == 0 || processor.working_type == SHERD_F32);
    if (trial.settings_tried < (has_one_way ? 1 : setting_count)) {
        open_processor(&settings[trial.settings_tried++]);
        return true;
    }
    for (int i = 0; i < trial.array_count; i++) {
        free(trial.arrays[i].values);
        free(trial.arrays[i].expected);
        free(trial.arrays[i].first_results);
    }
    return false;
}

static void each_type(void (*check)(void), bool uses_weights)
{
    static const int types[] = {SHERD_F64, SHERD_F32, SHERD_BF16, SHERD_F16};
    if (!processor.ops) {
        test_skip("this build has no CUDA");
        return;
    }
    bool on_cpu = processor.ops == &sherd_cpu_ops;
    for (int i = 0; i < (on_cpu && !uses_weights ? 2 : 4); i++) {
        processor.working_type = types[i];
        processor.activation_type = on_cpu ? arithmetic_type() : types[i];
        check();
    }
}

void each_working_type(void (*check)(void))
{
    each_type(check, true);
}

void each_activation_type(void (*check)(void))
{
    each_type(check, false);
}

/* The reproducible ones must all give the bits of the first. */
static void list_settings(void)
{
    static char isas[256];
    char *rest = NULL, *widest = NULL;
    if (processor.ops != &sherd_cpu_ops) {
        settings[setting_count++] = (struct setting){.threads = 1, .reproducible = true};
        settings[setting_count++] = (struct setting){.threads = 1};
        return;
    }
    sherd_kernels_list(isas, sizeof isas);
    for (char *isa = strtok_r(isas, " ", &rest); isa; isa = strtok_r(NULL, " ", &rest)) {
        settings[setting_count++] = (struct setting){isa, 1, true};
        settings[setting_count++] = (struct setting){isa, 3, true};
        widest = isa;
    }
    settings[setting_count++] = (struct setting){widest, 3, false};
}

int trials_main(int argc, char **argv, const struct sherd_ops *ops, const struct test_case *cases)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/test/ops/recorded.json", test_source_dir());
    recordings = json_load_file(path, 0, NULL);
    if (sherd_kernels_select("c", &plain_kernels) != 0)
        return EXIT_FAILURE;
    processor.ops = ops;
    list_settings();
    int exit_status = test_main(argc, argv, &(struct test_program){.cases = cases});
    json_decref(recordings);
    return exit_status;
}
