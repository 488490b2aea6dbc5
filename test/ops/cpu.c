/* Every operation on the CPU, with each instruction set and on 1 and 3 threads. */
#include "test/ops/cases.h"
#include "tools/blas.h"

int main(int argc, char **argv)
{
    blas_set_threads(1);
    return trials_main(argc, argv, &sherd_cpu_ops, operation_cases);
}
