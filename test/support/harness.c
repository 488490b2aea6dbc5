#include "test/support/harness.h"

#include <CUnit/Basic.h>
#include <math.h>
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sherd_base.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

/* PMIx leaks on a thread of its own, which test_excuse_leaks does not reach. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void)
{
    return "leak:libpmix";
}
#endif

enum { EXIT_SKIPPED = 77, MAX_PRINTED_FAILURES = 20 };

static bool using_mpi;
static int world_rank;
static const char *skip_reason;
static char context[512];

static bool record(bool held, const char *text, const char *detail, const char *file, int line)
{
    CU_assertImplementation(held, (unsigned)line, text, file, "", CU_FALSE);
    if (!held && CU_get_number_of_failures() <= MAX_PRINTED_FAILURES)
        fprintf(stderr, "%s:%d: rank %d: %s %s [%s]\n", file, line, world_rank, text, detail, context);
    return held;
}

bool test_check(bool held, const char *text, const char *file, int line)
{
    return record(held, text, "is false", file, line);
}

bool test_check_status(int status, int expected, const char *words, const char *text, const char *file,
                       int line)
{
    bool held = status == expected && strstr(sherd_last_error(), words);
    char detail[4096] = "";
    if (!held)
        snprintf(detail, sizeof detail, "gave %s \"%s\", not %s \"%s\"", sherd_status_name(status),
                 status ? sherd_last_error() : "", sherd_status_name(expected), words);
    return record(held, text, detail, file, line);
}

bool test_check_near(double actual, double expected, double tolerance, const char *text, const char *file,
                     int line)
{
    bool held = actual == expected || fabs(actual - expected) <= tolerance;
    char detail[128] = "";
    if (!held)
        snprintf(detail, sizeof detail, "is %.17g, not within %g of %.17g", actual, tolerance, expected);
    return record(held, text, detail, file, line);
}

void test_give_up(void)
{
    if (using_mpi)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

void test_skip(const char *reason)
{
    skip_reason = reason;
}

void test_context(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
}

static const char *directory(const char *variable)
{
    const char *value = getenv(variable);
    return value ? value : ".";
}

const char *test_scratch_dir(void)
{
    return directory("TEST_DIR");
}

const char *test_source_dir(void)
{
    return directory("TEST_SRCDIR");
}

uint64_t test_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    uint64_t mixed = (*state ^ *state >> 32) * 0xd6e8feb86659fd93U;
    return mixed ^ mixed >> 32;
}

void test_excuse_leaks(bool excused)
{
#ifdef __SANITIZE_ADDRESS__
    (excused ? __lsan_disable : __lsan_enable)();
#else
    (void)excused;
#endif
}

static bool found_leaks(void)
{
#ifdef __SANITIZE_ADDRESS__
    return __lsan_do_recoverable_leak_check();
#else
    return false;
#endif
}

enum outcome { PASSED, SKIPPED, FAILED };

/* The worst outcome on any rank. */
static enum outcome run_case(CU_pSuite suite, const struct test_case *test)
{
    skip_reason = NULL;
    context[0] = '\0';
    CU_run_test(suite, CU_add_test(suite, test->name, test->run));
    int tallies[2] = {(int)CU_get_number_of_failures(), (int)CU_get_number_of_asserts()};
    if (using_mpi)
        MPI_Allreduce(MPI_IN_PLACE, tallies, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    bool asserted_nothing = tallies[1] == 0 && !skip_reason;
    enum outcome outcome = tallies[0] || asserted_nothing ? FAILED : skip_reason ? SKIPPED : PASSED;

    static const char *const labels[] = {"passed ", "SKIPPED", "FAILED "};
    const char *remark = asserted_nothing ? "it asserts nothing" : skip_reason;
    if (world_rank == 0)
        printf("%s %s%s%s\n", labels[outcome], test->name, remark ? ": " : "", remark ? remark : "");
    fflush(stdout);
    return outcome;
}

static void start_mpi(const struct test_program *program)
{
    int provided;
    test_excuse_leaks(true);
    if (program->plain_mpi_init)
        MPI_Init(NULL, NULL);
    else
        MPI_Init_thread(NULL, NULL, program->threads_call_mpi ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED,
                        &provided);
    test_excuse_leaks(false);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    using_mpi = true;
}

int test_main(int argc, char **argv, const struct test_program *program)
{
    const char *filter = argc > 1 ? argv[1] : "";
    if (strcmp(filter, "--ranks") == 0)
        return puts(program->ranks ? program->ranks : "") == EOF;
    if (program->ranks)
        start_mpi(program);
    if (CU_initialize_registry() != CUE_SUCCESS)
        test_give_up();

    CU_pSuite suite = CU_add_suite(argv[0], NULL, NULL);
    int counts[3] = {0};
    for (const struct test_case *test = program->cases; test->name; test++)
        if (strstr(test->name, filter))
            counts[run_case(suite, test)]++;
    if (world_rank == 0)
        printf("%d passed, %d failed, %d skipped\n", counts[PASSED], counts[FAILED], counts[SKIPPED]);

    CU_cleanup_registry();
    counts[FAILED] += found_leaks();
    if (using_mpi)
        MPI_Finalize();
    return counts[FAILED] ? EXIT_FAILURE : counts[PASSED] ? EXIT_SUCCESS : EXIT_SKIPPED;
}
