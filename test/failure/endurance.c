/* Memory, open files and threads stay flat through a long run. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/failure/system.h"
#include "test/failure/toy.h"

/* The slack is for MPI's own pools: less than one small allocation in each step. */
enum { WARM_UP = 200, STEPS = 10000, SLACK_KIB = 256 };

static long resident_kib(void)
{
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    REQUIRE(status != NULL);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "RssAnon:", strlen("RssAnon:")) == 0)
            kib = strtol(line + strlen("RssAnon:"), NULL, 10);
    fclose(status);
    return kib;
}

static void train(struct toy *toy, int steps)
{
    int status = 0;
    for (int step = 0; step < steps && !status; step++)
        status = toy_step(toy);
    REQUIRE_OK(status);
}

static void expect_flat(const char *settings)
{
    struct toy toy;
    faults = (struct faults){.no_direct_io = true}; /* the drive's speed is not the subject */
    REQUIRE_OK(toy_create(&toy, MPI_COMM_WORLD, settings));
    toy.count = 2047;
    REQUIRE_OK(toy_commit(&toy));
    train(&toy, WARM_UP);
    struct holdings held = system_holdings();
    long kib = resident_kib(), allocations = faults.allocations;
    train(&toy, STEPS);
    CHECK(kib > 0);
    CHECK_NEAR(resident_kib(), kib, SLACK_KIB);
    CHECK_EQUAL(faults.allocations, allocations);
    system_check_holdings(held);
    CHECK_EQUAL(toy_stat(&toy, "updates"), WARM_UP + STEPS);
    CHECK_OK(toy_free(&toy));
}

static void ten_thousand_steps_in_shared_memory(void)
{
    expect_flat("");
}

static void ten_thousand_steps_with_messages_and_swap_files(void)
{
    expect_flat("nvme sherd.shared_memory=false");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(ten_thousand_steps_in_shared_memory),
                                             TEST_CASE(ten_thousand_steps_with_messages_and_swap_files),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
