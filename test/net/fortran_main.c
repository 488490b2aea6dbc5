/* Runs the cases of fortran_cases.F90. */
#include "test/net/support.h"

void a_network_takes_fortran_arrays(void);
void arrays_on_the_gpu_pass_as_they_are(void);

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(a_network_takes_fortran_arrays), TEST_CASE(arrays_on_the_gpu_pass_as_they_are), {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
