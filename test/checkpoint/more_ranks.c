/* Loads on more ranks than saved, and the requests that they take. */
#include <stdlib.h>

#include "mpi/request_queue.h"
#include "test/checkpoint/folders.h"
#include "test/runtime/ramp.h"

struct sizes {
    int tensors, elements;
};

static const struct sizes few = {12, 12 * 1024}, many = {720, 2 * 1024};

static int requests;

int MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    requests += tag == SHERD_TAG_REQUEST;
    return PMPI_Isend(data, count, type, peer, tag, comm, request);
}

static sherd_engine *make_units(const struct job *job, struct sizes sizes, int per_unit)
{
    sherd_engine *engine = make_engine(job, make_config(job, "sherd: {threads: 1}"));
    for (int i = 0; i < sizes.tensors; i++) {
        REQUIRE_OK(i % per_unit ? 0 : sherd_add_unit(engine, named("%d", i).text, NULL));
        REQUIRE_OK(sherd_add_tensor(engine, i / per_unit, named("%d", i).text, SHERD_F32, 1,
                                    (int64_t[]){sizes.elements}, 0, NULL));
    }
    REQUIRE_OK(sherd_commit(engine));
    return engine;
}

static void save_ramps(struct sizes sizes, int ranks, const char *dir)
{
    struct job job = whole_job(3);
    MPI_Comm_split(MPI_COMM_WORLD, job.rank < ranks ? 0 : MPI_UNDEFINED, 0, &job.comm);
    if (job.comm == MPI_COMM_NULL)
        return;
    job.ranks = ranks;
    sherd_engine *engine = make_units(&job, sizes, 1);
    double *ramp = make_zeros(sizes.elements + sizes.tensors);
    for (int i = 0; i < sizes.elements + sizes.tensors; i++)
        ramp[i] = i;
    for (int i = 0; i < sizes.tensors; i++)
        REQUIRE_OK(sherd_write(engine, i, "weights", 0, sizes.elements, SHERD_F64, ramp + i));
    REQUIRE_OK(sherd_save(engine, dir, NULL, 0));
    REQUIRE_OK(sherd_free(engine));
    free(ramp);
    MPI_Comm_free(&job.comm);
}

/* Returns how many requests this rank sent. */
static int load_ramps(struct sizes sizes, int per_unit, const char *dir)
{
    struct job job = whole_job(3);
    sherd_engine *engine = make_units(&job, sizes, per_unit);
    requests = 0;
    CHECK_OK(sherd_load(engine, dir, NULL, 0));
    int sent = requests, wrong = 0;
    for (int tensor = 0; tensor < sizes.tensors; tensor++) {
        double *values = read_field(engine, tensor, "weights");
        for (int i = 0; i < sizes.elements; i++)
            wrong += values[i] != tensor + i;
        free(values);
    }
    CHECK(wrong == 0);
    CHECK_OK(sherd_free(engine));
    return sent;
}

static void with_the_same_units_each_rank_finds_its_own_values(void)
{
    for (int savers = 1; savers <= whole_job(3).ranks; savers++) {
        struct path dir = scratch_path(named("same-%d", savers).text);
        save_ramps(few, savers, dir.text);
        CHECK(load_ramps(few, 1, dir.text) == 0);
    }
}

static void with_other_units_every_value_is_found_once(void)
{
    for (int savers = 1; savers <= whole_job(3).ranks; savers++) {
        struct path dir = scratch_path(named("other-%d", savers).text);
        save_ramps(few, savers, dir.text);
        load_ramps(few, 5, dir.text);
    }
}

static void small_ranges_share_their_requests(void)
{
    struct path dir = scratch_path("small");
    save_ramps(many, 2, dir.text);
    CHECK_NEAR(load_ramps(many, many.tensors, dir.text), 0, many.tensors / 12.0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {TEST_CASE(with_the_same_units_each_rank_finds_its_own_values),
                                             TEST_CASE(with_other_units_every_value_is_found_once),
                                             TEST_CASE(small_ranges_share_their_requests),
                                             {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "6", .cases = cases});
}
