/* Times an offloaded training step on one GPU, in bf16 with AdamW and clipping; offload.py runs it beside its
   peers. Linked as test/clock/offload, it runs in simulated time. */
#include "bench/offload.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "bench/common.h"
#include "sherd_models.h"

static const char usage[] =
    "usage: offload MODEL WHAT [KEY=VALUE]...\n"
    "  MODEL  mlp-LAYERS-WIDTH at 8,192 samples, or qwen2.5-1.5b at 4 x 2,048 tokens\n"
    "  WHAT   goes to the host: all, optimizer or nothing\n";

enum { WARM_UP_STEPS = 3, STEPS = 8 };
enum { MLP_SAMPLES = 8192, MLP_FEATURES = 64, MOST_LAYERS = 250 };
enum { SAMPLES = 4, LENGTH = 2048, VOCABULARY = 151936 };

/* One of the two models, with its batch. */
struct trainee {
    sherd_engine *engine;
    sherd_mlp *mlp;
    float *features;
    sherd_gpt2 *lm;
    int32_t *tokens;
};

static void create_mlp(struct trainee *trainee, const sherd_config *config, int layers, int width)
{
    int64_t widths[MOST_LAYERS + 3], count = (int64_t)2 * MLP_SAMPLES * MLP_FEATURES;
    for (int i = 0; i < layers + 3; i++)
        widths[i] = i == 0 || i == layers + 2 ? MLP_FEATURES : width;
    bench_check(sherd_mlp_create(MPI_COMM_SELF, config, layers + 3, widths, &trainee->mlp));
    bench_check(sherd_mlp_engine(trainee->mlp, &trainee->engine));
    trainee->features = bench_array(count, 0);
    for (int64_t i = 0; i < count; i++)
        trainee->features[i] = (float)(2 * drand48() - 1);
}

static void write_qwen_config(const char *path)
{
    FILE *file = fopen(path, "w");
    if (!file) {
        bench_check(sherd_set_error(SHERD_ERR_IO, "cannot write the model's config in /tmp"));
        return;
    }
    fprintf(file,
            "{\"model_type\": \"qwen2\", \"num_hidden_layers\": 28, \"hidden_size\": 1536, "
            "\"intermediate_size\": 8960, \"num_attention_heads\": 12, \"num_key_value_heads\": 2, "
            "\"vocab_size\": %d, \"tie_word_embeddings\": true}",
            VOCABULARY);
    fclose(file);
}

static int start_lm(struct trainee *trainee, const char *folder)
{
    int status = sherd_gpt2_create(folder, &trainee->lm);
    if (!status)
        status = sherd_gpt2_attach(trainee->lm, trainee->engine, SAMPLES, LENGTH, 0);
    return status ? status : sherd_gpt2_init_weights(trainee->lm, 1);
}

static void create_qwen(struct trainee *trainee, const sherd_config *config)
{
    static int32_t tokens[SAMPLES * (LENGTH + 1)];
    char folder[] = "/tmp/sherd-offload-XXXXXX", path[sizeof folder + 16];
    bench_check(sherd_create(MPI_COMM_SELF, config, &trainee->engine));
    bench_check(mkdtemp(folder) ? 0 : sherd_set_error(SHERD_ERR_IO, "cannot make a folder in /tmp"));
    snprintf(path, sizeof path, "%s/config.json", folder);
    write_qwen_config(path);
    int status = start_lm(trainee, folder);
    unlink(path);
    rmdir(folder);
    bench_check(status);
    for (size_t i = 0; i < sizeof tokens / sizeof *tokens; i++)
        tokens[i] = (int32_t)(lrand48() % VOCABULARY);
    trainee->tokens = tokens;
}

/* Like the peers' steps, each waits for its loss. */
static void pass(const struct trainee *trainee, bool trains)
{
    double losses[SAMPLES];
    if (trainee->lm)
        bench_check(
            (trains ? sherd_gpt2_train : sherd_gpt2_evaluate)(trainee->lm, SAMPLES, trainee->tokens, losses));
    else
        bench_check((trains ? sherd_mlp_train : sherd_mlp_evaluate)(
            trainee->mlp, MLP_SAMPLES, SHERD_F32, trainee->features,
            trainee->features + (int64_t)MLP_SAMPLES * MLP_FEATURES, losses));
}

static double statistic(const struct trainee *trainee, const char *name)
{
    double value;
    bench_check(sherd_stat(trainee->engine, name, &value));
    return value;
}

/* An update that runs behind the caller is counted in the next step. */
static void measure(const struct trainee *trainee, struct offload_run *run)
{
    for (int step = 0; step < WARM_UP_STEPS; step++)
        pass(trainee, true);
    meter_start();
    double started = sherd_now();
    for (int step = 0; step < STEPS; step++)
        pass(trainee, true);
    run->seconds = (sherd_now() - started) / STEPS;
    meter_stop();
    pass(trainee, false);

    if (statistic(trainee, "skipped") > 0)
        bench_check(sherd_set_error(SHERD_ERR_NONFINITE, "an update was skipped"));
    run->steps = STEPS;
    run->parameters = statistic(trainee, "parameters");
    run->state_bytes = statistic(trainee, "optimizer_bytes");
    bench_check(trainee->lm ? sherd_gpt2_stat(trainee->lm, "activation_bytes", &run->activation_bytes)
                            : sherd_mlp_stat(trainee->mlp, "activation_bytes", &run->activation_bytes));
}

static sherd_config *make_config(const struct offload_run *run, bool is_mlp, char **settings)
{
    sherd_config *config;
    bench_check(sherd_config_create(&config));
    bench_check(sherd_config_read_string(
        config, "sherd: {device: 'cuda'}, bf16: {enabled: true}, gradient_clipping: 1, zero_optimization: "
                "{stage: 3}, optimizer: {type: 'AdamW', params: {lr: 1e-5, weight_decay: 0.1}}"));
    if (is_mlp)
        bench_check(sherd_config_read_string(
            config, "train_micro_batch_size_per_gpu: 8192, sherd: {mlp: {activation: 'relu'}}"));
    if (run->offloads_optimizer)
        bench_check(sherd_config_set(config, "zero_optimization.offload_optimizer.device", "cpu"));
    if (run->offloads_weights)
        bench_check(sherd_config_set(config, "zero_optimization.offload_param.device", "cpu"));
    bench_apply_settings(config, settings);
    return config;
}

static bool parse_mlp(const char *name, int *layers, int *width)
{
    char *end;
    if (strncmp(name, "mlp-", 4) != 0)
        return false;
    long count = strtol(name + 4, &end, 10), size = *end == '-' ? strtol(end + 1, &end, 10) : 0;
    *layers = (int)count;
    *width = (int)size;
    return !*end && count >= 0 && count <= MOST_LAYERS && size > 0 && size <= INT32_MAX;
}

int main(int argc, char **argv)
{
    int provided, layers = 0, width = 0;
    const char *model = argc > 2 ? argv[1] : "", *what = argc > 2 ? argv[2] : "";
    struct offload_run run = {.offloads_weights = strcmp(what, "all") == 0};
    run.offloads_optimizer = run.offloads_weights || strcmp(what, "optimizer") == 0;
    bool is_mlp = parse_mlp(model, &layers, &width);
    if ((!is_mlp && strcmp(model, "qwen2.5-1.5b") != 0) ||
        (!run.offloads_optimizer && strcmp(what, "nothing") != 0)) {
        fputs(usage, stderr);
        return 2;
    }
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    meter_open();
    sherd_config *config = make_config(&run, is_mlp, argv + 3);
    struct trainee trainee = {0};
    if (is_mlp)
        create_mlp(&trainee, config, layers, width);
    else
        create_qwen(&trainee, config);
    measure(&trainee, &run);
    printf("%.6f seconds a step with %.3f GiB on the GPU, for %s with %s on the host\n", run.seconds,
           (statistic(&trainee, "device_bytes_peak") + run.activation_bytes) / 0x1p30, model, what);
    meter_report(&run);

    bench_check(is_mlp ? sherd_mlp_free(trainee.mlp) : sherd_free(trainee.engine));
    sherd_gpt2_free(trainee.lm);
    free(trainee.features);
    sherd_config_free(config);
    MPI_Finalize();
    return 0;
}
