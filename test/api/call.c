/* A mistake that every rank makes alike is an error, not a crash, and leaves the engine usable. */
#include <math.h>
#include <stddef.h>

#include "test/failure/toy.h"

static void calls_out_of_order_change_nothing(void)
{
    struct toy toy;
    const void *weights;
    void *gradient;
    float value = 0;
    toy_open(&toy, "");
    sherd_engine *engine = toy.engine;
    CHECK_FAILS(sherd_commit(engine), SHERD_ERR_STATE, "committed already");
    CHECK_FAILS(sherd_add_unit(engine, "late", NULL), SHERD_ERR_STATE, "before sherd_commit");
    CHECK_FAILS(sherd_add_tensor(engine, 0, "late", SHERD_F32, 0, NULL, 0, NULL), SHERD_ERR_STATE,
                "before sherd_commit");
    CHECK_FAILS(sherd_release(engine, 1), SHERD_ERR_STATE, "\"b\" is released without");
    CHECK_FAILS(sherd_weights(engine, 0, SHERD_F32, &weights), SHERD_ERR_STATE, "not acquired");
    CHECK_FAILS(sherd_end_gather(engine), SHERD_ERR_STATE, "without sherd_begin_gather");

    CHECK_OK(sherd_acquire(engine, 0, SHERD_FORWARD));
    CHECK_FAILS(sherd_gradient(engine, 0, SHERD_F32, &gradient), SHERD_ERR_STATE, "SHERD_BACKWARD");
    CHECK_FAILS(sherd_weights(engine, 0, SHERD_F64, &weights), SHERD_ERR_ARGUMENT, "is fp32, not fp64");
    CHECK_FAILS(sherd_edit_weights(engine, 0, SHERD_F32, &gradient), SHERD_ERR_STATE, "only the editor");
    CHECK_FAILS(sherd_write(engine, 0, "weights", 0, 1, SHERD_F32, &value), SHERD_ERR_STATE, "is held");
    CHECK_FAILS(sherd_step(engine), SHERD_ERR_STATE, "while unit \"a\" is held");
    CHECK_OK(sherd_release(engine, 0));

    CHECK_OK(toy_backward(&toy, 0));
    CHECK_FAILS(sherd_set_sample_weight(engine, 2), SHERD_ERR_STATE, "before the micro-step's first hand-in");
    CHECK_OK(sherd_clear_gradients(engine));
    CHECK_OK(toy_step(&toy));
    toy_check_weights(&toy, 1);
    CHECK_OK(toy_free(&toy));
}

static void bad_arguments_change_nothing(void)
{
    struct toy toy;
    float value = 0;
    double number;
    toy_open(&toy, "");
    sherd_engine *engine = toy.engine;
    CHECK_FAILS(sherd_acquire(engine, -1, SHERD_FORWARD), SHERD_ERR_ARGUMENT, "no unit -1");
    CHECK_FAILS(sherd_acquire(engine, 0, SHERD_OVERWRITE), SHERD_ERR_ARGUMENT, "the use is 4");
    CHECK_FAILS(sherd_read(engine, 3, "weights", 0, 1, SHERD_F32, &value), SHERD_ERR_ARGUMENT, "no tensor 3");
    CHECK_FAILS(sherd_read(engine, 0, "exp_avg", 0, 1, SHERD_F32, &value), SHERD_ERR_ARGUMENT,
                "momentum_buffer");
    CHECK_FAILS(sherd_read(engine, 0, NULL, 0, 1, SHERD_F32, &value), SHERD_ERR_ARGUMENT,
                "\"field\" is NULL");
    CHECK_FAILS(sherd_read(engine, 0, "weights", 1, INT64_MAX, SHERD_F32, &value), SHERD_ERR_ARGUMENT,
                "outside");
    CHECK_FAILS(sherd_write(engine, 0, "weights", 0, 1, SHERD_I32, &value), SHERD_ERR_ARGUMENT,
                "does not convert");
    CHECK_FAILS(sherd_write(engine, 0, "weights", 0, 1, 99, &value), SHERD_ERR_ARGUMENT, "unknown type");
    CHECK_FAILS(sherd_write(engine, 0, "weights", 0, 1, SHERD_F32, NULL), SHERD_ERR_ARGUMENT, "NULL");
    CHECK_FAILS(sherd_init_random(engine, 0, SHERD_NORMAL, NAN, 0), SHERD_ERR_ARGUMENT, "finite");
    CHECK_FAILS(sherd_set_sample_weight(engine, -1), SHERD_ERR_ARGUMENT, "not negative");
    CHECK_FAILS(sherd_set_learning_rate(engine, 1, 0.1), SHERD_ERR_ARGUMENT, "no group 1");
    CHECK_FAILS(sherd_set_boundary(engine, 9), SHERD_ERR_ARGUMENT, "not a boundary mode");
    CHECK_FAILS(sherd_begin_gather(engine, toy.ranks), SHERD_ERR_ARGUMENT, "no rank");
    CHECK_FAILS(sherd_stat(engine, "luck", &number), SHERD_ERR_ARGUMENT, "\"luck\"");
    CHECK_OK(toy_step(&toy));
    toy_check_weights(&toy, 1);
    CHECK_OK(toy_free(&toy));
}

static void bad_declarations_change_nothing(void)
{
    struct toy toy;
    const int64_t huge[] = {INT64_C(1) << 40, INT64_C(1) << 40}, negative = -1;
    int id = -1;
    REQUIRE_OK(toy_create(&toy, MPI_COMM_WORLD, ""));
    sherd_engine *engine = toy.engine;
    CHECK_FAILS(sherd_step(engine), SHERD_ERR_STATE, "after sherd_commit");
    CHECK_FAILS(sherd_add_unit(engine, NULL, NULL), SHERD_ERR_ARGUMENT, "needs a name");
    CHECK_OK(sherd_add_unit(engine, "u", NULL));
    CHECK_FAILS(sherd_add_unit(engine, "u", NULL), SHERD_ERR_ARGUMENT, "named \"u\" already");
    CHECK_FAILS(sherd_add_tensor(engine, 1, "t", SHERD_F32, 0, NULL, 0, &id), SHERD_ERR_ARGUMENT,
                "no unit 1");
    CHECK_FAILS(sherd_add_tensor(engine, 0, "t", SHERD_F32, 2, huge, 0, &id), SHERD_ERR_ARGUMENT,
                "too large");
    CHECK_FAILS(sherd_add_tensor(engine, 0, "t", SHERD_F32, 1, &negative, 0, &id), SHERD_ERR_ARGUMENT,
                "negative");
    CHECK_FAILS(sherd_add_tensor(engine, 0, "t", SHERD_F32, 9, huge, 0, &id), SHERD_ERR_ARGUMENT,
                "9 dimensions");
    CHECK_FAILS(sherd_add_tensor(engine, 0, "t", SHERD_I32, 0, NULL, 0, &id), SHERD_ERR_ARGUMENT,
                "SHERD_FROZEN");
    CHECK_FAILS(sherd_add_state(engine, "s", NULL), SHERD_ERR_STATE, "sherd_set_update_rule");
    CHECK_OK(sherd_add_tensor(engine, 0, "t", SHERD_F32, 0, NULL, 0, &id));
    CHECK_EQUAL(id, 0);
    CHECK_OK(sherd_commit(engine));
    CHECK_OK(toy_free(&toy));
}

static void a_null_engine_or_communicator_is_refused(void)
{
    sherd_engine *engine;
    double number;
    CHECK_FAILS(sherd_create(MPI_COMM_NULL, NULL, &engine), SHERD_ERR_ARGUMENT, "MPI_COMM_NULL");
    CHECK_FAILS(sherd_create(MPI_COMM_WORLD, NULL, NULL), SHERD_ERR_ARGUMENT, "\"engine\" is NULL");
    CHECK_FAILS(sherd_commit(NULL), SHERD_ERR_ARGUMENT, "\"engine\" is NULL");
    CHECK_FAILS(sherd_acquire(NULL, 0, SHERD_FORWARD), SHERD_ERR_ARGUMENT, "\"engine\" is NULL");
    CHECK_FAILS(sherd_step(NULL), SHERD_ERR_ARGUMENT, "\"engine\" is NULL");
    CHECK_FAILS(sherd_read(NULL, 0, "weights", 0, 1, SHERD_F64, &number), SHERD_ERR_ARGUMENT,
                "\"engine\" is NULL");
    CHECK_OK(sherd_free(NULL));
}

static void a_model_too_large_for_the_node_is_refused(void)
{
    struct toy toy;
    REQUIRE_OK(toy_create(&toy, MPI_COMM_WORLD, ""));
    CHECK_OK(sherd_add_unit(toy.engine, "u", NULL));
    CHECK_OK(sherd_add_tensor(toy.engine, 0, "t", SHERD_F32, 1, &(int64_t){INT64_C(1) << 42}, 0, NULL));
    CHECK_FAILS(sherd_commit(toy.engine), SHERD_ERR_MEMORY, "but the node has");
    CHECK_OK(toy_free(&toy));
}

/* As a Fortran program passes it: an integer. The last rank of several never calls the library. */
static void a_part_of_the_job_trains_and_the_hosts_messages_are_left_alone(void)
{
    struct toy toy;
    MPI_Comm part;
    MPI_Request request;
    int rank, ranks, received = 0, done = 0, finalized = 1;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0 && rank == ranks - 1 ? MPI_UNDEFINED : 0, -rank, &part);
    if (part == MPI_COMM_NULL)
        return;
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, part, &request);
    MPI_Fint handle = MPI_Comm_c2f(part);
    for (int fails = 0; fails <= 1; fails++) {
        REQUIRE_OK(toy_create(&toy, MPI_Comm_f2c(handle), ""));
        REQUIRE_OK(toy_commit(&toy));
        CHECK_OK(toy_step(&toy));
        toy_check_weights(&toy, 1);
        if (fails && toy.ranks > 1)
            CHECK_FAILS(toy.rank ? toy_step(&toy) : sherd_agree(toy.engine, 0), SHERD_ERR_MISMATCH,
                        "sherd_agree");
        CHECK_OK(sherd_free(toy.engine));
    }
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    MPI_Finalized(&finalized);
    CHECK(!done && !finalized);
    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(part, &handler);
    CHECK(handler == MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
    MPI_Barrier(part);
    MPI_Send(&(int){42}, 1, MPI_INT, (toy.rank + 1) % toy.ranks, 0, part);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQUAL(received, 42);
    MPI_Comm_free(&part);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(calls_out_of_order_change_nothing),
        TEST_CASE(bad_arguments_change_nothing),
        TEST_CASE(bad_declarations_change_nothing),
        TEST_CASE(a_null_engine_or_communicator_is_refused),
        TEST_CASE(a_model_too_large_for_the_node_is_refused),

        TEST_CASE(a_part_of_the_job_trains_and_the_hosts_messages_are_left_alone),
        {0}};
    return test_main(argc, argv, &(struct test_program){.ranks = "1 3", .cases = cases});
}
