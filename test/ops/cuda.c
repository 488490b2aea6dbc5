/* Every operation on the emulator, or on a GPU. */
#include "test/ops/cases.h"

int main(int argc, char **argv)
{
    return trials_main(argc, argv, sherd_cuda_ops(), operation_cases);
}
