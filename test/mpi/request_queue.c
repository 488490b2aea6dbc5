/* An error that MPI returns on one rank stops the group on all. No engine takes part. */
#include <stdio.h>

#include "mpi/collective.h"
#include "test/support/harness.h"

enum { BROKEN_TAG = SHERD_FIRST_FREE_TAG };

int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    return tag == BROKEN_TAG ? MPI_ERR_OTHER : PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

static int no_work(void *context)
{
    (void)context;
    return 0;
}

static void describe(void *context, int operation, int subject, char *text, size_t size)
{
    (void)context;
    snprintf(text, size, "call %d of %d", operation, subject);
}

static void a_failed_send_stops_every_rank(void)
{
    const struct sherd_group_owner owner = {.progress = no_work, .describe = describe};
    struct sherd_group *group;
    struct sherd_request_queue *sends;
    REQUIRE_OK(sherd_group_create(MPI_COMM_WORLD, 0, &owner, &group));
    group->timeout = 20;
    REQUIRE_OK(sherd_request_queue_create(&group->channel, SHERD_SENDS, 1, &sends));
    CHECK_OK(sherd_calls_publish(group, 0, 0, 0, 0));
    if (group->rank == 1) {
        sherd_request_queue_send(sends, "x", 1, 0, BROKEN_TAG);
        CHECK(sherd_request_queue_poll(sends));
    }
    CHECK_FAILS(sherd_group_barrier(group), SHERD_ERR_MPI, "rank 1: MPI_Isend failed");
    CHECK(sherd_group_close(group));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(a_failed_send_stops_every_rank), {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
