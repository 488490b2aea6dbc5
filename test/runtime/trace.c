/* The file that sherd.trace names, as Jansson reads it. */
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/timeline.h"
#include "test/device/caller.h"
#include "test/engine/twin.h"

enum { RANKS = 3, STEPS = 4, MOST_ROWS = 1000 };

static const char *trace_path(void)
{
    static char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/trace.json", test_scratch_dir());
    return path;
}

static const char *traced(const char *settings)
{
    static char text[2 * PATH_SIZE];
    snprintf(text, sizeof text, "sherd: {trace: '%s', %s}", trace_path(), settings);
    return text;
}

/* ---- Reading ---- */

static const char *text_of(const json_t *event, const char *key, const char *inner)
{
    const json_t *value = json_object_get(event, key);
    const char *text = json_string_value(inner ? json_object_get(value, inner) : value);
    return text ? text : "";
}

static double number_of(const json_t *event, const char *key)
{
    return json_number_value(json_object_get(event, key));
}

/* One rank's intervals, each with its row's name under "track". No row's may overlap. */
static json_t *read_rank(int rank)
{
    json_error_t error;
    json_t *trace = json_load_file(trace_path(), JSON_REJECT_DUPLICATES, &error), *own = json_array(), *event;
    test_context("%s", trace ? "reading the trace" : error.text);
    REQUIRE(trace);
    const char *tracks[MOST_ROWS] = {0};
    double ends[MOST_ROWS] = {0};
    int flaws = 0;
    size_t i;
    json_array_foreach(json_object_get(trace, "traceEvents"), i, event)
    {
        int row = (int)number_of(event, "tid") % MOST_ROWS;
        if (number_of(event, "pid") != rank + 1)
            continue;
        if (strcmp(text_of(event, "name", NULL), "thread_name") == 0)
            tracks[row] = text_of(event, "args", "name");
        if (strcmp(text_of(event, "ph", NULL), "X") != 0)
            continue;
        flaws += !tracks[row] || number_of(event, "dur") < 0 || number_of(event, "ts") < ends[row] - 1e-4;
        ends[row] = number_of(event, "ts") + number_of(event, "dur");
        json_object_set_new(event, "track", json_string(tracks[row]));
        json_array_append(own, event);
    }
    CHECK_EQUAL(flaws, 0);
    json_decref(trace);
    return own;
}

struct total {
    double count, bytes;
};

/* Of the intervals whose track begins so, with that name and subject unless they are NULL. */
static struct total total_of(const json_t *intervals, const char *track, const char *name, const char *of)
{
    struct total total = {0};
    const json_t *event;
    size_t i;
    json_array_foreach(intervals, i, event)
    {
        if (strncmp(text_of(event, "track", NULL), track, strlen(track)) != 0 ||
            (name && strcmp(text_of(event, "name", NULL), name) != 0) ||
            (of && strcmp(text_of(event, "args", "of"), of) != 0))
            continue;
        total.count++;
        total.bytes += number_of(json_object_get(event, "args"), "bytes");
    }
    return total;
}

/* ---- Cases ---- */

static void every_rank_has_its_calls_updates_messages_and_drive(void)
{
    struct job job = job_on(RANKS);
    job.stage = 3;
    job.optimizer_tier = job.weight_tier = "nvme";
    for (int shares = 0; shares < 2; shares++) {
        struct twin twin =
            twin_open(&job, &layered_model, adamw_recipe, 1, traced(shares ? "" : "shared_memory: false"));
        twin_train(&twin, 10 * STEPS); /* enough for several pieces */
        twin_check_weights(&twin);
        double before = statistic(twin.engine, "bytes_read"),
               written = statistic(twin.engine, "bytes_written");
        twin_check_weights(&twin);
        double read = 2 * statistic(twin.engine, "bytes_read") - before; /* closing checks once more */
        double gathers = statistic(twin.engine, "gathers");
        twin_close(&twin);

        json_t *own = read_rank(job.rank);
        CHECK_EQUAL(total_of(own, "caller", "sherd_step", NULL).count, 10 * STEPS);
        CHECK_EQUAL(total_of(own, "caller", "sherd_release", NULL).count, 20 * STEPS * layered_model.units);
        CHECK_EQUAL(total_of(own, "drive: reads", "read", NULL).bytes, read);
        CHECK_EQUAL(total_of(own, "drive: writes", "write", NULL).bytes, written);
        CHECK(read > 0 && written > 0);
        CHECK(total_of(own, "host threads", "update", NULL).count >= 10 * STEPS);
        CHECK_EQUAL(total_of(own, "messages", "all-gather", NULL).count, job.ranks > 1 ? gathers : 0);
        CHECK(job.ranks == 1 || total_of(own, "messages", "reduce-scatter", NULL).count >= 10 * STEPS);
        json_decref(own);
        MPI_Barrier(job.comm);
    }
}

static void the_gpus_copies_and_kernels_are_all_there(void)
{
    enum { WEIGHT_BYTES = 4 * VECTOR_SIZE, PADDING = 64 };
    struct job job = job_on(1);
    if (job.comm == MPI_COMM_NULL)
        return;
    job.stage = 3;
    job.optimizer_tier = job.weight_tier = "cpu";
    sherd_engine *engine = make_pair(&job, traced("device: 'cuda'"));
    for (int step = 0; step < STEPS; step++)
        step_with(engine, 1);
    CHECK(field_is(engine, A, "weights", -STEPS, 0));
    CHECK_OK(sherd_free(engine));

    json_t *own = read_rank(0);
    CHECK_EQUAL(total_of(own, "GPU: the caller's", "backward", "A").count, STEPS);
    CHECK_EQUAL(total_of(own, "GPU: Sherd's", "norm", NULL).count, STEPS);
    CHECK(total_of(own, "copies", "copy", NULL).bytes >= WEIGHT_BYTES * STEPS);
    CHECK_NEAR(fmod(total_of(own, "copies: weights", "copy", NULL).bytes / STEPS, WEIGHT_BYTES), 0, PADDING);
    json_decref(own);
}

static void names_stay_text(void)
{
    static const char *const names[][2] = {
        {"\"}},{\"ph\":\"X\",\"name\":\"sherd_step\\", NULL},
        {"tab\t line\n bell\a %s%n </script>", NULL},
        {"\xce\xb8 \xf0\x9f\x8f\xba", NULL},
        {"caf\xe9 \xff", "caf\xc3\xa9 \xc3\xbf"},
    };
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_engine(&job, make_config(&job, "%s", traced("")));
    char longest[1001] = "";
    memset(longest, '"', sizeof longest - 1);
    for (int i = 0; i < COUNT_OF(names); i++)
        add_vector(engine, names[i][0], SHERD_F32, 10, 0);
    add_vector(engine, longest, SHERD_F32, 10, 0);
    REQUIRE_OK(sherd_commit(engine));
    for (int i = 0; i <= COUNT_OF(names); i++)
        CHECK_OK(sherd_init_random(engine, i, SHERD_NORMAL, 1, 1));
    CHECK_OK(sherd_free(engine));

    json_t *own = read_rank(job.rank);
    for (int i = 0; i < COUNT_OF(names); i++)
        CHECK_EQUAL(total_of(own, "caller", "sherd_init_random", names[i][names[i][1] != NULL]).count, 1);
    CHECK_EQUAL(total_of(own, "caller", "sherd_init_random", longest).count, 1);
    CHECK_EQUAL(total_of(own, "", "sherd_step", NULL).count, 0);
    json_decref(own);
}

static void a_timeline_keeps_the_latest(void)
{
    struct sherd_timeline *timeline;
    REQUIRE_OK(sherd_timeline_create(&timeline));
    for (int64_t i = 0; i < 2 * SHERD_TIMELINE_INTERVALS + 5; i++)
        sherd_timeline_add(timeline, &(struct sherd_interval){.bytes = i});
    int64_t lost, count = sherd_timeline_stop(timeline, &lost);
    sherd_timeline_add(timeline, &(struct sherd_interval){0});
    CHECK_EQUAL(count, SHERD_TIMELINE_INTERVALS);
    CHECK_EQUAL(lost, SHERD_TIMELINE_INTERVALS + 5);
    CHECK_EQUAL(sherd_timeline_at(timeline, 0)->bytes, lost);
    CHECK_EQUAL(sherd_timeline_at(timeline, count - 1)->bytes, lost + count - 1);
    sherd_timeline_free(timeline);
}

static void its_memory_counts_against_the_budget(void)
{
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_pair(&job, "");
    double without = statistic(engine, "planned_host_bytes");
    CHECK_OK(sherd_free(engine));
    engine = make_pair(&job, traced(""));
    CHECK_NEAR(statistic(engine, "planned_host_bytes") - without, 10 << 20, 0);
    CHECK_OK(sherd_free(engine));
}

static void a_file_that_cannot_be_written_fails_the_commit_on_every_rank(void)
{
    char missing[PATH_SIZE + 32];
    snprintf(missing, sizeof missing, "%s/missing/trace.json", test_scratch_dir());
    const char *const paths[][2] = {{missing, "No such file"}, {test_scratch_dir(), "Is a directory"}};
    struct job job = job_on(RANKS);
    for (int i = 0; i < COUNT_OF(paths); i++) {
        sherd_engine *engine = make_engine(&job, make_config(&job, "sherd: {trace: '%s'}", paths[i][0]));
        add_vector(engine, "a", SHERD_F32, 10, 0);
        CHECK_FAILS(sherd_commit(engine), SHERD_ERR_IO, "sherd.trace: cannot write");
        CHECK(strstr(sherd_last_error(), paths[i][1]));
        CHECK_OK(sherd_free(engine));
    }
}

static void a_file_that_grows_too_large_fails_the_end_on_every_rank(void)
{
    struct job job = job_on(RANKS);
    sherd_engine *engine = make_pair(&job, traced(""));
    for (int step = 0; step < 200; step++)
        step_with(engine, 1);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){50000, usual.rlim_max});
    int status = sherd_free(engine);
    setrlimit(RLIMIT_FSIZE, &usual);
    CHECK_FAILS(status, SHERD_ERR_IO, "File too large");
}

static void an_engine_that_has_stopped_leaves_the_first_ranks_timeline(void)
{
    struct job job = job_on(RANKS);
    if (skips_below(2))
        return;
    sherd_engine *engine = make_pair(&job, traced(""));
    step_with(engine, 1);
    double sum;
    CHECK_FAILS(job.rank == 1 ? sherd_agree(engine, 0) : sherd_sum(engine, NULL, 0, &sum), SHERD_ERR_MISMATCH,
                "sherd_agree");
    CHECK_OK(sherd_free(engine));
    MPI_Barrier(job.comm);

    json_t *own = read_rank(job.rank);
    CHECK_EQUAL(total_of(own, "caller", "sherd_sum", NULL).count, job.rank == 0);
    json_decref(own);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(every_rank_has_its_calls_updates_messages_and_drive),
        TEST_CASE(the_gpus_copies_and_kernels_are_all_there),
        TEST_CASE(names_stay_text),
        TEST_CASE(a_timeline_keeps_the_latest),
        TEST_CASE(its_memory_counts_against_the_budget),
        TEST_CASE(a_file_that_cannot_be_written_fails_the_commit_on_every_rank),
        TEST_CASE(a_file_that_grows_too_large_fails_the_end_on_every_rank),
        TEST_CASE(an_engine_that_has_stopped_leaves_the_first_ranks_timeline),
        {0}};
    stop_imposing_the_device();
    return test_main(argc, argv, &(struct test_program){.ranks = "3", .cases = cases});
}
