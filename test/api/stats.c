/* What an engine tells about itself: memory, traffic, progress lines and CSV files. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "test/device/caller.h"
#include "test/engine/twin.h"

enum { RANKS = 2, LAYERS = 4, LAYER_SIZE = 8192, FP32_BYTES = 4 * LAYERS * LAYER_SIZE };

/* Everything divides evenly, so that byte counts follow from ZeRO's formulas. Layer 0 has two tensors. */
static const struct model_spec even_model = {.units = LAYERS,
                                             .tensors = LAYERS + 1,
                                             .specs = {{0, LAYER_SIZE - 1024, SHERD_WORKING, 0},
                                                       {0, 1024, SHERD_WORKING, 0},
                                                       {1, LAYER_SIZE, SHERD_WORKING, 0},
                                                       {2, LAYER_SIZE, SHERD_WORKING, 0},
                                                       {3, LAYER_SIZE, SHERD_WORKING, 0}}};

/* Ranks share no memory, and nothing is gathered early or kept for later. */
static const char textbook_zero[] =
    "sherd: {ranks_per_node: 1},"
    "zero_optimization: {stage3_max_reuse_distance: 0, stage3_prefetch_bucket_size: 0}";

static double share(const struct job *job, int sharded_from_stage)
{
    return job->stage >= sharded_from_stage ? 1.0 / job->ranks : 1;
}

static void each_stage_shards_one_more_kind_of_state(void)
{
    for (int type = SHERD_F32; type <= SHERD_BF16; type++) {
        double host_bytes_before = 1e18;
        for (struct job job = job_in(type, RANKS); next_stage(&job);) {
            struct twin twin = twin_open(&job, &even_model, adamw_recipe, 1, textbook_zero);
            double weights = type == SHERD_F32 ? 1 : 0.5, states = type == SHERD_F32 ? 2 : 3;
            CHECK_EQUAL(statistic(twin.engine, "optimizer_bytes"), states * FP32_BYTES * share(&job, 1));
            CHECK_EQUAL(statistic(twin.engine, "gradient_bytes"), FP32_BYTES * share(&job, 2));
            CHECK_EQUAL(statistic(twin.engine, "weight_bytes"), weights * FP32_BYTES * share(&job, 3));
            CHECK(statistic(twin.engine, "host_bytes") <= host_bytes_before);
            host_bytes_before = statistic(twin.engine, "host_bytes");
            twin_close(&twin);
        }
    }
}

static void offloaded_state_is_counted_on_its_tier(void)
{
    for (struct job job = job_on(RANKS); next_placement(&job);) {
        struct twin twin = twin_open(&job, &even_model, adamw_recipe, 1, textbook_zero);
        double states = 2 * FP32_BYTES * share(&job, 1), weights = FP32_BYTES * share(&job, 3);
        double on_nvme = (strcmp(job.optimizer_tier, "nvme") == 0 ? states : 0) +
                         (strcmp(job.weight_tier, "nvme") == 0 ? weights : 0);
        twin_train(&twin, 1);
        twin_check_weights(&twin); /* waits for the update */
        double read = statistic(twin.engine, "bytes_read"), written = statistic(twin.engine, "bytes_written");
        twin_train(&twin, 2);
        twin_check_weights(&twin);

        const double amounts[] = {
            statistic(twin.engine, "nvme_bytes"), statistic(twin.engine, "nvme_bytes_peak"),
            statistic(twin.engine, "bytes_read") - read, statistic(twin.engine, "bytes_written") - written};
        for (int i = 0; i < COUNT_OF(amounts); i++)
            CHECK(on_nvme > 0 ? amounts[i] >= on_nvme : amounts[i] == 0);
        if (strcmp(job.optimizer_tier, "cpu") == 0 && !logged("cannot be pinned"))
            CHECK(statistic(twin.engine, "pinned_bytes") >= states);
        CHECK(statistic(twin.engine, "pinned_bytes_peak") <= statistic(twin.engine, "host_bytes_peak"));
        twin_close(&twin);
    }
}

static void offload_adds_no_second_accumulator(void)
{
    for (struct job job = job_on(1); next_stage(&job);) {
        double peaks[2];
        for (int offloaded = 0; offloaded < 2; offloaded++) {
            job.optimizer_tier = offloaded ? "cpu" : "none";
            struct twin twin = twin_open(&job, &even_model, adamw_recipe, 1, textbook_zero);
            twin_train(&twin, 2);
            CHECK_EQUAL(statistic(twin.engine, "gradient_bytes"), FP32_BYTES);
            peaks[offloaded] = statistic(twin.engine, "host_bytes_peak");
            twin_close(&twin);
        }
        if (!device_is_imposed()) /* where offload does move state to the host */
            CHECK_EQUAL(peaks[1], peaks[0]);
    }
}

static void memory_returns_to_the_shards_after_every_phase(void)
{
    if (skips_below(2))
        return;
    struct job job = job_on(RANKS);
    job.stage = 3;
    struct twin twin = twin_open(&job, &even_model, adamw_recipe, 1, textbook_zero);
    double steady_peak = 0;
    for (int iteration = 0; iteration < 4; iteration++) {
        twin_acquire(&twin, 1, SHERD_FORWARD);
        CHECK_EQUAL(statistic(twin.engine, "buffer_bytes"), 4 * LAYER_SIZE);
        twin_release(&twin, 1);
        twin_forward(&twin);
        CHECK_EQUAL(statistic(twin.engine, "buffer_bytes"), 0);
        twin_recomputing_pass(&twin);
        twin_step(&twin);
        CHECK_EQUAL(statistic(twin.engine, "buffer_bytes"), 0);
        if (iteration > 0)
            CHECK_EQUAL(statistic(twin.engine, "host_bytes_peak"), steady_peak);
        steady_peak = statistic(twin.engine, "host_bytes_peak");
    }
    twin_close(&twin);
}

static void a_unit_is_gathered_once_for_forward_and_once_for_backward(void)
{
    if (skips_below(2))
        return;
    struct job job = job_on(RANKS);
    job.stage = 3;
    struct twin twin = twin_open(&job, &even_model, sgd_recipe, 1, textbook_zero);
    for (int gathers = 0; gathers < 3 * 2 * LAYERS;) {
        for (int unit = 0; unit < LAYERS; unit++) {
            twin_acquire(&twin, unit, SHERD_FORWARD);
            CHECK_EQUAL(statistic(twin.engine, "gathers"), ++gathers);
            twin_release(&twin, unit);
        }
        for (int unit = LAYERS - 1; unit >= 0; unit--) {
            twin_backward(&twin, unit);
            CHECK_EQUAL(statistic(twin.engine, "gathers"), ++gathers);
        }
        twin_step(&twin);
        CHECK_EQUAL(statistic(twin.engine, "bytes_gathered"), 4.0 * LAYER_SIZE * gathers);
    }
    twin_close(&twin);
}

/* ZeRO's volumes: twice the model for stages 0 to 2 and three times for stage 3, less a rank's own part.
   Only stages 2 and 3 send gradients in every micro-step. */
static void traffic_stays_within_zeros_volumes(void)
{
    if (skips_below(2))
        return;
    enum { MICRO_STEPS = 3, DESCRIPTORS = 8192 };
    static const int models_sent[] = {2, 2, MICRO_STEPS + 1, 3 * MICRO_STEPS};
    for (struct job job = job_on(RANKS); next_stage(&job);) {
        struct twin twin = twin_open(&job, &even_model, sgd_recipe, MICRO_STEPS, textbook_zero);
        twin_train(&twin, MICRO_STEPS);
        double sent = statistic(twin.engine, "bytes_sent");
        twin_train(&twin, MICRO_STEPS);
        sent = statistic(twin.engine, "bytes_sent") - sent;
        CHECK(sent > 0 && sent <= models_sent[job.stage] * FP32_BYTES * (1 - 1.0 / RANKS) + DESCRIPTORS);
        twin_close(&twin);
    }
}

static void waiting_for_a_late_rank_is_part_of_the_engines_time(void)
{
    struct job job = job_on(RANKS);
    if (job.rank == 1)
        nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
    sherd_engine *engine = make_pair(&job, "");
    step_with(engine, 1);
    CHECK(statistic(engine, "engine_seconds") > 0);
    CHECK(statistic(engine, "wait_seconds") <= statistic(engine, "engine_seconds"));
    CHECK_OK(sherd_free(engine));
}

static void progress_and_times_are_logged_as_often_as_asked(void)
{
    static const struct {
        const char *config;
        int progress_lines, time_lines;
    } choices[] = {{"", 0, 0},
                   {"steps_per_print: 2", 2, 0},
                   {"wall_clock_breakdown: true", 0, 5},
                   {"steps_per_print: 2, wall_clock_breakdown: true", 2, 2}};
    struct job job = job_on(RANKS);
    for (int i = 0; i < COUNT_OF(choices); i++) {
        sherd_engine *engine = make_pair(&job, choices[i].config);
        for (int step = 1; step <= 5; step++)
            step_with(engine, 1);
        int speaks = job.rank == 0;
        CHECK_EQUAL(logged(": skipped 0, lr 1,"), speaks * choices[i].progress_lines);
        CHECK_EQUAL(logged("step 4: skipped"), speaks && choices[i].progress_lines);
        CHECK_EQUAL(logged("ms per step: forward"), speaks * choices[i].time_lines);
        CHECK_OK(sherd_free(engine));
    }
}

static bool series_is(const char *series, const char *expected)
{
    char path[PATH_SIZE], text[256] = "";
    snprintf(path, sizeof path, "%s/run/Train_Samples_%s.csv", test_scratch_dir(), series);
    FILE *file = fopen(path, "r");
    if (!file)
        return false;
    size_t length = fread(text, 1, sizeof text - 1, file);
    fclose(file);
    remove(path);
    test_context("%s holds %s", path, text);
    return length > 0 && strcmp(text, expected) == 0;
}

static void csv_files_record_the_next_rate_against_samples_seen(void)
{
    struct job job = job_in(SHERD_F16, RANKS);
    char config[2 * PATH_SIZE];
    snprintf(config, sizeof config,
             "csv_monitor: {enabled: true, output_path: '%s', job_name: 'run'}, train_batch_size: 12,"
             "gradient_accumulation_steps: 2, fp16: {hysteresis: 1},"
             "scheduler: {type: 'WarmupLR', params: {warmup_num_steps: 4, warmup_type: 'linear'}}",
             test_scratch_dir());
    sherd_engine *engine = make_pair(&job, config);
    for (int micro_step = 0; micro_step < 8; micro_step++) {
        step_with(engine, micro_step == 4 ? 1e6 : 1);
        CHECK_OK(sherd_log_loss(engine, micro_step + job.rank, micro_step % 2 ? 3 : 1));
    }
    CHECK_FAILS(sherd_log_loss(engine, 1, -1), SHERD_ERR_ARGUMENT, "weight of the loss");
    CHECK_OK(sherd_free(engine));
    if (job.rank == 0) {
        CHECK(series_is("lr", "step,lr\n12,0\n24,0.25\n36,0.25\n48,0.5\n"));
        CHECK(series_is("train_loss", "step,train_loss\n12,0.75\n24,2.75\n36,4.75\n48,6.75\n"));
        CHECK(series_is("loss_scale", "step,loss_scale\n12,64\n24,64\n36,32\n48,32\n"));
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(each_stage_shards_one_more_kind_of_state),
        TEST_CASE(offloaded_state_is_counted_on_its_tier),
        TEST_CASE(offload_adds_no_second_accumulator),
        TEST_CASE(memory_returns_to_the_shards_after_every_phase),
        TEST_CASE(a_unit_is_gathered_once_for_forward_and_once_for_backward),
        TEST_CASE(traffic_stays_within_zeros_volumes),
        TEST_CASE(waiting_for_a_late_rank_is_part_of_the_engines_time),
        TEST_CASE(progress_and_times_are_logged_as_often_as_asked),
        TEST_CASE(csv_files_record_the_next_rate_against_samples_seen),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
