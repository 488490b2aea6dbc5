/* One copy of the weights on a node, and what happens when /dev/shm cannot hold it. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <time.h>

#include "test/runtime/ramp.h"

enum { RANKS = 3, UNITS = 4, COUNT = 100003 };
enum obstacle { NONE, NO_OBJECT, NO_ROOM, NO_RESERVATION };

/* Stands in the last rank's way, from its `from`th segment on. */
static struct {
    enum obstacle kind;
    int from, segments, fd;
    char name[64];
} obstacle;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
int __real_shm_open(const char *name, int flags, mode_t mode);
int __real_fstatvfs(int fd, struct statvfs *result);
int __real_posix_fallocate(int fd, off_t offset, off_t bytes);

static bool blocks(enum obstacle kind)
{
    return obstacle.kind == kind && obstacle.segments > obstacle.from && whole_job(0).rank == RANKS - 1;
}

int __wrap_shm_open(const char *name, int flags, mode_t mode)
{
    obstacle.segments++;
    snprintf(obstacle.name, sizeof obstacle.name, "%s", name);
    errno = EACCES;
    return obstacle.fd = blocks(NO_OBJECT) ? -1 : __real_shm_open(name, flags, mode);
}

int __wrap_fstatvfs(int fd, struct statvfs *result)
{
    int status = __real_fstatvfs(fd, result);
    if (blocks(NO_ROOM))
        *result = (struct statvfs){.f_blocks = 1};
    return status;
}

int __wrap_posix_fallocate(int fd, off_t offset, off_t bytes)
{
    return blocks(NO_RESERVATION) && fd == obstacle.fd ? ENOSPC : __real_posix_fallocate(fd, offset, bytes);
}

static bool latest_object_has_a_name(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    return __real_shm_open(obstacle.name, O_RDONLY, 0) >= 0;
}
// NOLINTEND(bugprone-reserved-identifier)

static struct ramp open_ramp(int stage, const char *text)
{
    struct job job = whole_job(stage);
    return ramp_open(&job, make_config(&job, "%s", text), UNITS, COUNT);
}

/* The inode of the file that is mapped at an address, or 0. */
static unsigned long inode_at(const void *address)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    REQUIRE(maps != NULL);
    unsigned long inode = 0;
    for (char line[512], *rest; fgets(line, sizeof line, maps);) {
        uintptr_t first = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);
        for (int field = 0; field < 3; field++)
            rest += 1 + strcspn(rest + 1, " ");
        if (first <= (uintptr_t)address && (uintptr_t)address < end)
            inode = strtoul(rest, NULL, 10);
    }
    fclose(maps);
    return inode;
}

static int ranks_with_my_weights(const struct ramp *ramp, int unit)
{
    const void *weights;
    unsigned long inodes[RANKS];
    REQUIRE_OK(sherd_weights(ramp->engine, unit, SHERD_F32, &weights));
    unsigned long own = inode_at(weights);
    MPI_Allgather(&own, 1, MPI_UNSIGNED_LONG, inodes, 1, MPI_UNSIGNED_LONG, MPI_COMM_WORLD);
    int count = 0;
    for (int rank = 0; rank < RANKS; rank++)
        count += rank == ramp->job.rank || (own != 0 && inodes[rank] == own);
    return count;
}

static void the_ranks_of_a_node_read_the_same_weights(void)
{
    for (int stage = 0; stage <= 3; stage++)
        for (int per_node = 2; per_node <= RANKS; per_node++) {
            char text[64];
            snprintf(text, sizeof text, "sherd: {ranks_per_node: %d}", per_node);
            struct ramp ramp = open_ramp(stage, text);
            int neighbours = ramp.job.rank < per_node ? per_node : 1;
            CHECK_EQUAL(statistic(ramp.engine, "sharing_ranks"), neighbours);
            CHECK(!latest_object_has_a_name());
            ramp_train(&ramp, 2);
            ramp_acquire(&ramp, 1, SHERD_FORWARD);
            CHECK_EQUAL(ranks_with_my_weights(&ramp, 1), stage == 0 ? 1 : neighbours);
            REQUIRE_OK(sherd_release(ramp.engine, 1));
            ramp_close(&ramp);
        }
}

static void without_room_at_the_start_all_ranks_use_messages(void)
{
    static const char *const causes[] = {
        [NO_OBJECT] = "Permission denied", [NO_ROOM] = "0 bytes free", [NO_RESERVATION] = "No space"};
    for (enum obstacle kind = NO_OBJECT; kind <= NO_RESERVATION; kind++)
        for (int from = 0; from < 4; from++) {
            obstacle.kind = kind;
            obstacle.from = from;
            obstacle.segments = 0;
            struct ramp ramp = open_ramp(3, "");
            CHECK_EQUAL(logged("use messages"), ramp.job.rank == 0);
            CHECK_EQUAL(logged(causes[kind]), ramp.job.rank == 0);
            CHECK_EQUAL(statistic(ramp.engine, "sharing_ranks"), 1);
            CHECK(!latest_object_has_a_name());
            ramp_train(&ramp, 2);
            ramp_close(&ramp);
        }
    obstacle.kind = NONE;
}

static void buffers_beyond_the_plan_are_shared_if_there_is_room(void)
{
    for (enum obstacle kind = NONE; kind <= NO_ROOM; kind += NO_ROOM) {
        struct ramp ramp =
            open_ramp(3, "sherd: {ranks_per_node: 2}, zero_optimization: {stage3_max_live_parameters: 0}");
        obstacle.kind = kind;
        obstacle.from = obstacle.segments;
        for (int step = 0; step < 2; step++) {
            ramp_weigh(&ramp);
            for (int unit = 0; unit < UNITS; unit++)
                ramp_acquire(&ramp, unit, SHERD_BACKWARD);
            CHECK_EQUAL(ranks_with_my_weights(&ramp, UNITS - 1), kind == NONE && ramp.job.rank < 2 ? 2 : 1);
            for (int unit = 0; unit < UNITS; unit++)
                REQUIRE_OK(sherd_release(ramp.engine, unit));
            REQUIRE_OK(sherd_step(ramp.engine));
        }
        ramp_close(&ramp);
        obstacle.kind = NONE;
    }
}

/* Rank 0 is still reading when the others go on to set the weights. */
static void weights_do_not_change_under_a_slow_neighbour(void)
{
    for (int by_editor = 0; by_editor <= 1; by_editor++) {
        struct ramp ramp = open_ramp(2, "");
        const void *weights;
        void *editable;
        REQUIRE_OK(sherd_acquire(ramp.engine, 0, SHERD_FORWARD));
        REQUIRE_OK(sherd_weights(ramp.engine, 0, SHERD_F32, &weights));
        if (ramp.job.rank == 0) {
            nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
            CHECK_EQUAL(((const float *)weights)[COUNT - 1], 0);
        }
        REQUIRE_OK(sherd_release(ramp.engine, 0));
        REQUIRE_OK(by_editor ? sherd_begin_gather(ramp.engine, 1)
                             : sherd_init_random(ramp.engine, 0, SHERD_CONSTANT, 5, 0));
        if (by_editor && ramp.job.rank == 1 &&
            CHECK_OK(sherd_edit_weights(ramp.engine, 0, SHERD_F32, &editable)))
            for (int i = 0; i < COUNT; i++)
                ((float *)editable)[i] = 5;
        REQUIRE_OK(by_editor ? sherd_end_gather(ramp.engine) : 0);
        CHECK(field_is(ramp.engine, 0, "weights", 5, 0));
        CHECK_OK(sherd_free(ramp.engine));
    }
}

static void shared_memory_comes_back_after_a_suspension(void)
{
    char text[64];
    for (int stage = 0; stage <= 3; stage++) {
        snprintf(text, sizeof text, "sherd: {ranks_per_node: %d}", 2 + stage % 2);
        struct ramp ramp = open_ramp(stage, text);
        ramp_train(&ramp, 1);
        double held = statistic(ramp.engine, "host_bytes");
        REQUIRE_OK(sherd_suspend(ramp.engine));
        CHECK_EQUAL(statistic(ramp.engine, "host_bytes"), 0);
        REQUIRE_OK(sherd_resume(ramp.engine));
        CHECK_EQUAL(statistic(ramp.engine, "host_bytes"), held);
        ramp_train(&ramp, 1);
        ramp_close(&ramp);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(the_ranks_of_a_node_read_the_same_weights),
                                             TEST_CASE(without_room_at_the_start_all_ranks_use_messages),
                                             TEST_CASE(buffers_beyond_the_plan_are_shared_if_there_is_room),
                                             TEST_CASE(weights_do_not_change_under_a_slow_neighbour),
                                             TEST_CASE(shared_memory_comes_back_after_a_suspension),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
