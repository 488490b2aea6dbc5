/* The library as it is installed, with CUDA's own runtime or without any, where it finds no GPU. */
#include <stdlib.h>

#include "lib/runtime/gpu/cuda.h"
#include "test/engine/rig.h"

static void cuda_is_refused_with_the_reason(void)
{
    struct job job = job_on(2);
    sherd_config *config = make_config(&job, "sherd: {device: 'cuda', timeout: 5}");
    sherd_engine *engine;
    test_excuse_leaks(true);
    CHECK_FAILS(sherd_create(job.comm, config, &engine), SHERD_ERR_UNSUPPORTED,
                sherd_cuda_calls() ? "no GPU can be used here" : "no CUDA back end");
    test_excuse_leaks(false);
    sherd_config_free(config);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(cuda_is_refused_with_the_reason), {0}};
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
