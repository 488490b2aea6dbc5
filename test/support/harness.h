/* Runs CUnit cases, alone or on every rank of an MPI job. */
#ifndef SHERD_TEST_HARNESS_H
#define SHERD_TEST_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct test_case {
    const char *name;
    void (*run)(void);
};

// clang-format off
#define TEST_CASE(function) {#function, function}
// clang-format on

struct test_program {
    const char *ranks;             /* counts to launch, such as "1 3"; "": no launcher; NULL: nor any MPI */
    bool plain_mpi_init;           /* MPI_Init in place of MPI_Init_thread */
    bool threads_call_mpi;         /* asks for MPI_THREAD_MULTIPLE */
    const struct test_case *cases; /* ends with {0} */
};

/* The whole of main(). An argument restricts the run to the cases whose names contain it. */
int test_main(int argc, char **argv, const struct test_program *program);

/* Marks the current case as skipped, visibly; the caller then returns. */
void test_skip(const char *reason);

/* Names the variant under test in the failures that follow. */
void test_context(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Under AddressSanitizer, what this thread allocates while excused may leak. */
void test_excuse_leaks(bool excused);

/* An empty folder that all ranks share, and the root of the source tree. */
const char *test_scratch_dir(void);
const char *test_source_dir(void);

/* A seeded generator: the same sequence on every rank and machine. */
uint64_t test_random(uint64_t *state);

/* CUnit assertions that print what went wrong, and on which rank. Each returns whether it held. */
#define CHECK(condition) test_check((condition), #condition, __FILE__, __LINE__)
#define CHECK_OK(call)   test_check_status((call), 0, "", #call, __FILE__, __LINE__)
#define CHECK_FAILS(call, status, words)                                                                     \
    test_check_status((call), (status), (words), #call, __FILE__, __LINE__)
#define CHECK_NEAR(actual, expected, tolerance)                                                              \
    test_check_near((double)(actual), (double)(expected), (tolerance), #actual, __FILE__, __LINE__)
#define CHECK_EQUAL(actual, expected) CHECK_NEAR(actual, expected, 0)

/* Ends the whole program if the condition fails: other ranks could not go on without this one. */
#define REQUIRE(condition) (CHECK(condition) ? (void)0 : test_give_up())
#define REQUIRE_OK(call)   (CHECK_OK(call) ? (void)0 : test_give_up())

bool test_check(bool held, const char *text, const char *file, int line);
bool test_check_status(int status, int expected, const char *words, const char *text, const char *file,
                       int line);
bool test_check_near(double actual, double expected, double tolerance, const char *text, const char *file,
                     int line);
_Noreturn void test_give_up(void);

#endif
