/* What a launch means, in terms of the CPU's kernels: the reference for CUDA's. */
#ifndef SHERD_TEST_DEVICE_CPU_LAUNCH_H
#define SHERD_TEST_DEVICE_CPU_LAUNCH_H

#include "kernels/launch.h"

/* Its arrays are in host memory. */
void launch_on_cpu(const struct sherd_launch *launch);

#endif
