/* What the values mean together: layers, "auto", derived values, refusals and messages. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/text.h"
#include "base/types.h"
#include "lib/optim/optimizers.h"
#include "test/config/support.h"

static bool is_kind(struct sherd_optimizer_settings optimizer, const char *name)
{
    return strcmp(sherd_optimizer_kinds[optimizer.kind].name, name) == 0;
}

static const char hugging_face_style[] =
    "train_batch_size: auto\n train_micro_batch_size_per_gpu: auto\n gradient_accumulation_steps: auto\n"
    "gradient_clipping: auto\n fp16: {enabled: 'auto'}\n"
    "optimizer: {type: 'AdamW', params: {lr: 'auto', betas: 'auto'}}\n"
    "scheduler: {type: 'WarmupDecayLR', params: {warmup_max_lr: 'auto', total_num_steps: 'auto'}}";

static int try_text(const char *text, int ranks, struct transcript *messages)
{
    sherd_config *config = config_from(text);
    int status = try_resolve(config, ranks, messages, NULL);
    sherd_config_free(config);
    return status;
}

static const char *messages_of(const char *text)
{
    static struct transcript messages;
    CHECK_OK(try_text(text, 1, &messages));
    return messages.text;
}

static void list_key(void *context, const char *key, const char *json, int origin, const char *source)
{
    struct transcript *listing = context;
    sherd_append(listing->text, sizeof listing->text, "%s|%s|%d|%s\n", key, json, origin, source);
}

static const char *listing_of(const sherd_config *config)
{
    static struct transcript listing;
    listing.text[0] = '\0';
    CHECK_OK(sherd_config_describe(config, 1, list_key, &listing));
    return listing.text;
}

static void no_config_is_adamw_in_fp32(void)
{
    struct sherd_settings settings;
    struct transcript messages;
    REQUIRE_OK(try_resolve(NULL, 3, &messages, &settings));
    CHECK_TEXT(messages.text, "");
    CHECK(settings.stage == 0 && settings.working_type == SHERD_F32 && settings.clipping == 1);
    CHECK(settings.accumulation_steps == 1 && settings.micro_batch_size == 0 &&
          settings.managed_accumulation);
    CHECK(settings.accumulation_type == SHERD_ABSENT && settings.communication_type == SHERD_ABSENT);
    CHECK(is_kind(settings.optimizer, "AdamW") && settings.optimizer.parameters[SHERD_PARAMETER_DECOUPLED]);
    CHECK(settings.optimizer.lr == 1e-3 && settings.optimizer.beta2 == 0.999 &&
          settings.optimizer.parameters[SHERD_PARAMETER_EPS] == 1e-8);
    CHECK(settings.timeout == 1800 && settings.aio_block_size == 0 && settings.host_memory == 0);
}

static void each_key_reaches_its_setting(void)
{
    struct sherd_settings s = settings_from(
        "train_micro_batch_size_per_gpu: 2, gradient_accumulation_steps: 3, gradient_clipping: 4\n"
        "managed_gradient_accumulation: false, gradient_allreduce_op: 'SUM', bf16: {enabled: true}\n"
        "communication_data_type: 'fp16', data_types: {grad_accum_dtype: 'float', param_dtype: 'bf16'}\n"
        "zero_optimization: {stage: 3, reduce_bucket_size: 5, allgather_bucket_size: 6, sub_group_size: 7\n"
        "  stage3_param_persistence_threshold: 8, model_persistence_threshold: 9\n"
        "  offload_optimizer: {device: 'nvme', buffer_count: 10, pin_memory: false}\n"
        "  offload_param: {device: 'cpu', nvme_path: '/disk', buffer_count: 11, buffer_size: 12}}\n"
        "aio: {block_size: 13, queue_depth: 14}\n"
        "sherd: {reproducible: true, host_memory: 15, threads: 16, ranks_per_node: 17, timeout: 0.5}");
    CHECK(s.micro_batch_size == 2 && s.accumulation_steps == 3 && s.clipping == 4);
    CHECK(!s.managed_accumulation && s.sum_over_ranks && s.stage == 3 && s.reproducible);
    CHECK(s.working_type == SHERD_BF16 && s.communication_type == SHERD_F16 &&
          s.accumulation_type == SHERD_F32);
    CHECK(s.reduce_bucket_size == 5 && s.allgather_bucket_size == 6 && s.sub_group_size == 7);
    CHECK(s.param_persistence_threshold == 8 && s.model_persistence_threshold == 9);
    CHECK(s.offload_optimizer.device == SHERD_OFFLOAD_NVME && s.offload_param.device == SHERD_OFFLOAD_CPU);
    CHECK(!s.offload_optimizer.pin_memory && s.offload_param.pin_memory);
    CHECK(s.offload_optimizer.buffer_count == 10 && s.offload_param.buffer_count == 11);
    CHECK(s.offload_param.buffer_size == 12 && s.aio_block_size == 13 && s.aio_queue_depth == 14);
    CHECK(s.host_memory == 15 && s.threads == 16 && s.ranks_per_node == 17 && s.timeout == 0.5);
    CHECK_TEXT(s.offload_optimizer.nvme_path, "/disk");
    CHECK_EQUAL(settings_from("sherd: {fp64: true}").working_type, SHERD_F64);
}

static struct sherd_optimizer_settings optimizer(const char *type, const char *parameters)
{
    char text[256];
    snprintf(text, sizeof text, "optimizer: {type: '%s', params: {%s}}", type, parameters);
    return settings_from(text).optimizer;
}

static void each_optimizer_has_its_defaults(void)
{
    CHECK(optimizer("Adam", "").parameters[SHERD_PARAMETER_DECOUPLED] &&
          !optimizer("Adam", "adam_w_mode: false").parameters[SHERD_PARAMETER_DECOUPLED]);
    CHECK(optimizer("AdamW", "adam_w_mode: false").parameters[SHERD_PARAMETER_DECOUPLED]);
    CHECK_EQUAL(optimizer("Adam", "torch_adam: true").weight_decay, 0.01);
    CHECK_EQUAL(optimizer("Adam", "torch_adam: true, weight_decay: 0").weight_decay, 0);
    CHECK_EQUAL(optimizer("Adam", "torch_adam: true, adam_w_mode: false").weight_decay, 0);
    struct sherd_optimizer_settings o = optimizer("Adam", "amsgrad: true, bias_correction: false");
    CHECK(o.parameters[SHERD_PARAMETER_AMSGRAD] && !o.parameters[SHERD_PARAMETER_BIAS_CORRECTION]);
    o = optimizer("Adagrad", "lr_decay: 2, initial_accumulator_value: 3");
    CHECK(is_kind(o, "Adagrad") && o.lr == 0.01 && o.parameters[SHERD_PARAMETER_EPS] == 1e-10);
    CHECK(o.parameters[SHERD_PARAMETER_LR_DECAY] == 2 &&
          o.parameters[SHERD_PARAMETER_INITIAL_ACCUMULATOR] == 3);
    o = optimizer("sgd", "momentum: 0.5, nesterov: true");
    CHECK(is_kind(o, "SGD") && o.parameters[SHERD_PARAMETER_MOMENTUM] == 0.5 &&
          o.parameters[SHERD_PARAMETER_NESTEROV] && !o.parameters[SHERD_PARAMETER_DECOUPLED]);
    CHECK_EQUAL(optimizer("SGD", "dampening: 0.25").parameters[SHERD_PARAMETER_DAMPENING], 0.25);
    o = optimizer("Lamb", "eps_inside_sqrt: true");
    CHECK(is_kind(o, "Lamb") && o.parameters[SHERD_PARAMETER_EPS_INSIDE_SQRT] &&
          o.parameters[SHERD_PARAMETER_MIN_COEFF] == 0.01 && o.parameters[SHERD_PARAMETER_MAX_COEFF] == 10);
    o = optimizer("Lion", "");
    CHECK(is_kind(o, "Lion") && o.beta1 == 0.9 && o.beta2 == 0.999);
}

static void the_batch_triple_is_completed(void)
{
    static const char *const keys[] = {"train_batch_size", "train_micro_batch_size_per_gpu",
                                       "gradient_accumulation_steps"};
    static const char *const cases[][6] = {
        {"24", "3", "4", "24", "3", "4"},
        {"24", "3", "auto", "24", "3", "4"},
        {"24", "null", "4", "24", "3", "4"},
        {"auto", "3", "4", "24", "3", "4"},
        {"24", "auto", "auto", "24", "12", "1"},
        {"null", "3", "null", "6", "3", "1"},
        {"auto", "auto", "4", "", "", "4"},
        {"auto", "auto", "auto", "", "", "1"},
        {"24", "3", "5"},
        {"25", "auto", "auto"},
        {"24", "5", "auto"},
        {"2", "3", "auto"},
        {"2", "auto", "3"},
        {"auto", "1e15", "1e15"},
    };
    for (int i = 0; i < SHERD_COUNT_OF(cases); i++) {
        char text[256] = "";
        for (int k = 0; k < 3; k++)
            sherd_append(text, sizeof text, "%s: %s\n", keys[k], cases[i][k]);
        sherd_config *config = config_from(text);
        if (cases[i][3])
            for (int k = 0; k < 3; k++)
                CHECK_TEXT(value_in(config, 2, keys[k]), cases[i][3 + k]);
        else
            CHECK_FAILS(try_resolve(config, 2, NULL, NULL), SHERD_ERR_CONFIG, "on 2 ranks");
        sherd_config_free(config);
    }
}

static void layers_rank_the_same_in_any_order(void)
{
    sherd_config *config = config_from("");
    CHECK_OK(sherd_config_set(config, "zero_optimization.stage", "3"));
    CHECK_OK(sherd_config_expect(config, "gradient_clipping", "0.5"));
    CHECK_OK(sherd_config_read_string(config, "zero_optimization: {stage: 1}\nsteps_per_print: 5\n"
                                              "gradient_clipping: auto\ntrain_batch_size: 8"));
    CHECK_OK(sherd_config_read_string(config, "\n\nsteps_per_print: 6"));
    const char *listing = listing_of(config);
    CHECK_HOLDS(listing, "zero_optimization.stage|3|5|override\n");
    CHECK_HOLDS(listing, "steps_per_print|6|4|<string>:3\n");
    CHECK_HOLDS(listing, "gradient_clipping|0.5|3|the caller\n");
    CHECK_HOLDS(listing, "train_micro_batch_size_per_gpu|8|2|batch /");
    CHECK_HOLDS(listing, "optimizer.type|\"AdamW\"|1|default\n");
    CHECK_HOLDS(listing, "overlap_comm|true|1|default; no effect\n");
    CHECK_OK(sherd_config_set(config, "steps_per_print", "null"));
    CHECK_TEXT(value_in(config, 1, "steps_per_print"), "0");
    sherd_config_free(config);
}

static void overrides_are_typed_by_their_key(void)
{
    static const char *const paths[] = {"007", "1e3", "true", "null", "[x]", "/a b/#c, \"d\"\\n", " {x"};
    const char *path_key = "zero_optimization.offload_param.nvme_path";
    sherd_config *config = config_from("scheduler: {type: 'Mine', params: {warmup_num_steps: 3}}\namp: 1");
    CHECK_OK(sherd_config_set(config, "scheduler", "null"));
    CHECK_OK(sherd_config_set(config, "amp.enabled", "false"));
    CHECK_OK(sherd_config_set(config, "optimizer", "{type: 'Lion', params: {betas: [0.5, 0.6]}}"));
    CHECK_OK(sherd_config_set(config, "zero_optimization.cpu_offload", "true"));
    CHECK_OK(sherd_config_set(config, "bfloat16.enabled", "true"));
    CHECK_TEXT(value_in(config, 1, "optimizer.params.betas"), "[0.5, 0.6]");
    CHECK_TEXT(value_in(config, 1, "zero_optimization.offload_optimizer.device"), "cpu");
    CHECK_TEXT(value_in(config, 1, "bf16.enabled"), "true");
    for (int i = 0; i < SHERD_COUNT_OF(paths); i++) {
        CHECK_OK(sherd_config_set(config, path_key, paths[i]));
        CHECK_TEXT(value_in(config, 1, path_key), paths[i]);
    }
    CHECK_FAILS(sherd_config_set(config, "optimizer.params.lr", "0,1"), SHERD_ERR_CONFIG, "must be a number");
    CHECK_FAILS(sherd_config_set(config, "optimizer.params.lr", ""), SHERD_ERR_CONFIG, "must be a number");
    CHECK_FAILS(sherd_config_set(config, "stage", "1"), SHERD_ERR_CONFIG, "mean zero_optimization.stage?");
    CHECK_FAILS(sherd_config_expect(config, "lr", "1"), SHERD_ERR_CONFIG, "mean optimizer.params.lr?");
    CHECK_FAILS(sherd_config_set(config, "fp16", "{enabeld: true}"), SHERD_ERR_CONFIG, "fp16.enabled?");
    char text[5];
    CHECK_OK(sherd_config_get(config, 1, "optimizer.type", text, sizeof text));
    CHECK_FAILS(sherd_config_get(config, 1, "optimizer.type", text, 4), SHERD_ERR_ARGUMENT, "needs 5 bytes");
    CHECK_FAILS(sherd_config_get(config, 1, "optimizer", text, 5), SHERD_ERR_ARGUMENT, "a section");
    CHECK_FAILS(sherd_config_get(config, 0, "optimizer.type", text, 5), SHERD_ERR_ARGUMENT, "ranks");
    sherd_config_free(config);
}

static void auto_is_resolved_or_listed_in_one_error(void)
{
    sherd_config *config = config_from(hugging_face_style);
    CHECK_FAILS(try_resolve(config, 2, NULL, NULL), SHERD_ERR_CONFIG, "optimizer.params.lr");
    CHECK_HOLDS(sherd_last_error(), "scheduler.params.total_num_steps");
    CHECK_HOLDS(listing_of(config), "optimizer.params.lr|null|6|");
    CHECK_HOLDS(listing_of(config), "optimizer.params.betas|[0.9, 0.999]|1|default, for \"auto\"");
    CHECK_TEXT(value_in(config, 2, "optimizer.params.lr"), "");

    CHECK_OK(sherd_config_expect(config, "optimizer.params.lr", "5e-5"));
    CHECK_OK(sherd_config_expect(config, "scheduler.params.total_num_steps", "2000"));
    CHECK_OK(sherd_config_expect(config, "train_micro_batch_size_per_gpu", "4"));
    CHECK_OK(sherd_config_expect(config, "scheduler.params.cycle_max_lr", "1"));
    struct transcript messages;
    CHECK_OK(try_resolve(config, 2, &messages, NULL));
    CHECK_HOLDS(messages.text, "default here: gradient_accumulation_steps = 1, gradient_clipping = 1, ");
    CHECK_TEXT(value_in(config, 2, "scheduler.params.warmup_max_lr"), "5e-05");
    CHECK_TEXT(value_in(config, 2, "train_batch_size"), "8");
    sherd_config_free(config);
}

static void all_conflicts_come_in_one_message(void)
{
    sherd_config *config =
        config_from("train_micro_batch_size_per_gpu: 2\ngradient_clipping: 1.0\n"
                    "optimizer: {params: {betas: [0.8, 0.9], lr: 1e-3}}\nfp16: {enabled: 1}");
    static const char *const expectations[][2] = {{"train_micro_batch_size_per_gpu", "4"},
                                                  {"gradient_clipping", "0.5"},
                                                  {"optimizer.params.betas", "[0.8, 0.99]"},
                                                  {"fp16.enabled", "false"}};
    for (int i = 0; i < SHERD_COUNT_OF(expectations); i++)
        CHECK_OK(sherd_config_expect(config, expectations[i][0], expectations[i][1]));
    CHECK_OK(sherd_config_expect(config, "optimizer.params.lr", "0.001"));
    CHECK_FAILS(try_resolve(config, 1, NULL, NULL), SHERD_ERR_CONFIG, "4 problems");
    for (int i = 0; i < SHERD_COUNT_OF(expectations); i++)
        CHECK_HOLDS(sherd_last_error(), expectations[i][0]);
    CHECK_HOLDS(sherd_last_error(), "<string>:2: gradient_clipping is 1, but the caller expects 0.5");
    sherd_config_free(config);
}

static void the_rate_that_counts_is_shown(void)
{
    sherd_config *config = config_from("optimizer: {params: {lr: 5e-7}}, scheduler: {type: 'WarmupLR'}");
    CHECK_HOLDS(listing_of(config), "warmup_max_lr|5e-07|2|optimizer.params.lr\n");
    CHECK_HOLDS(listing_of(config), "optimizer.params.lr|5e-07|4|<string>:1\n");
    CHECK_OK(
        sherd_config_set(config, "scheduler", "{type: 'WarmupDecayLR', params: {total_num_steps: 1e4}}"));
    struct transcript messages;
    struct sherd_logger logger = transcript_logger(&messages);
    CHECK_OK(sherd_config_set_log(config, logger.function, logger.context));
    CHECK_HOLDS(listing_of(config), "optimizer.params.lr|5e-07|4|<string>:1; no effect\n");
    CHECK_HOLDS(messages.text, "lr is 5e-07, but WarmupDecayLR replaces it and peaks at 0.001");
    sherd_config_free(config);
}

static void doubtful_keys_are_named(void)
{
    static const char *const cases[][2] = {
        {"zero_optimization: {\naio: {block_size: 1}}",
         "W <string>:2: ignoring unknown key zero_optimization.aio; did you mean aio, at the top level?\n"},
        {"zero_optimisation: {stage: 3}", "did you mean zero_optimization?"},
        {"zero_optimization: {satge: 3}", "did you mean zero_optimization.stage?"},
        {"zero_optimization: {stages: 3}", "did you mean zero_optimization.stage?"},
        {"offload_param: {}", "did you mean zero_optimization.offload_param?"},
        {"bf16: {Enabled: true}", "did you mean bf16.enabled?"},
        {"optimizer: {eps: 1}", "did you mean optimizer.params.eps?"},
        {"optimizer: {params: {max_grad_norm: 1}}", "did you mean gradient_clipping,"},
        {"hidden_size: 1", "unknown key hidden_size\n"},
        {"'zero_optimization.stage': 3", "braces, not dots"},
        {"optimizer: {type: 'SGD', params: {eps: 1}}", "eps, which is no parameter of SGD"},
        {"scheduler: {params: {warmup_num_steps: 1}}", "since there is no scheduler.type"},
        {"scheduler: {type: 'WarmupLR', params: {warmup_type: 'cosine'}}", "\"cosine\" is taken as log"},
        {"scheduler: {type: 'WarmupCosineLR', params: {total_num_steps: 5}}", "ends inside the warm-up"},
        {"csv_monitor: {job_name: run,\n}", "is \"run,\""},
        {"zero_optimization: {stage: 2, offload_param: {device: 'nvme'}}", "N <string>:1: ignoring zero_opt"},
        {"zero_optimization: {stage: 2, offload_optimizer: {device: 'nvme'}}", "state goes to the cpu"},
        {"zero_optimization: {offload_optimizer: {device: 'nvme', nvme_path: '~/swap'}}", "taken literally"},
        {"scheduler: {type: 'WarmupLR', params: {warmup_num_steps: 'auto'}}",
         "default here: scheduler.params.warmup_num_steps = 1000\n"},
        {"optimizer: {params: {torch_adam: true, weight_decay: 'auto'}}", "weight_decay = 0\n"},
        {"bf16: {bf16_optimizer_states: true}", "has no effect without bf16.enabled"},
        {"zero_optimization: {zero_quantized_weights: true}", "N Sherd keeps full precision"},
    };
    for (int i = 0; i < SHERD_COUNT_OF(cases); i++)
        CHECK_HOLDS(messages_of(cases[i][0]), cases[i][1]);
}

static void a_rate_that_the_scheduler_replaces_is_not_set_in_silence(void)
{
    static struct transcript messages;
    sherd_config *config = config_from("scheduler: {type: 'WarmupLR', params: {warmup_max_lr: 1e-5}}");
    CHECK_OK(sherd_config_set(config, "optimizer.params.lr", "0.1"));
    CHECK_OK(try_resolve(config, 1, &messages, NULL));
    CHECK_HOLDS(messages.text, "optimizer.params.lr has no effect");
    sherd_config_free(config);
}

static void a_stray_rate_is_an_error_unless_another_is_set(void)
{
    static const char *const cases[][2] = {
        {"optimizer: {\nlr: 2e-5}", "<string>:2: optimizer.lr would be ignored"},
        {"optimizer: {params: {learning_rate: 2e-5}}", "optimizer.params.learning_rate would"},
        {"optimizer: {params: {LR: 2e-5}}", "optimizer.params.LR would"},
        {"optimizer: {params: {lrr: 2e-5}}", "optimizer.params.lrr would"},
        {"optimizer: {param: {lr: 2e-5}}", "optimizer.param.lr would"},
        {"optimiser: {params: {lr: '2e-5'}}", "optimiser.params.lr would"},
        {"'optimizer.params.lr': 2e-5", "optimizer.params.lr would"},
        {"learningRate: 2e-5, optimizer: {params: {lr: 'auto'}}", "learningRate would"},
        {"scheduler: {type: 'WarmupLR', params: {max_lr: 2e-5}}", "scheduler.params.max_lr would"},
        {"scheduler: {type: 'WarmupLR', params: {warmup_max_rl: 2e-5}}", "warmup_max_rl would"},
        {"scheduler: {type: 'WarmupLR', params: {warmup_maxlr: 2e-5}}", "warmup_maxlr would"},
        {"scheduler: {type: 'LRRangeTest', params: {lr_range_test_minlr: 2e-5}}", "test_minlr would"},
        {"scheduler: {params: {warmup_max_lr: 2e-5}}", "warmup_max_lr would"},
        {"scheduler: {type: 'WarmupCosineLR', params: {warmup_max_lr: 2e-5, total_num_steps: 2000}}",
         "warmup_max_lr would"},
    };
    for (int i = 0; i < SHERD_COUNT_OF(cases); i++) {
        sherd_config *config = config_from(cases[i][0]), *copy;
        REQUIRE_OK(sherd_config_copy(config, &copy));
        CHECK_OK(sherd_config_expect(config, "optimizer.params.lr", "1e-4"));
        CHECK_OK(try_resolve(config, 1, NULL, NULL));
        sherd_config_free(config);
        CHECK_FAILS(try_resolve(copy, 1, NULL, NULL), SHERD_ERR_CONFIG, cases[i][1]);
        sherd_config_free(copy);
    }
    CHECK_HOLDS(messages_of("lr: 1, scheduler: {type: 'WarmupLR', params: {warmup_max_lr: 1e-5}}"), "key lr");
    CHECK_HOLDS(messages_of("lr_scheduler_type: 'linear', solr: 1, lr: null, _lr: 1"), "key solr");
}

static void another_programs_file_is_refused(void)
{
    static const char *const cases[][2] = {
        {"{\"model_type\": \"gpt2\", \"n_layer\": 2}", "describes a model"},
        {"{\"model_type\": \"gpt2\", \"n_layer\": 2, \"fp16\": {}}", "describes a model"},
        {"# {\"train_batch_size\": 8}\n", "is empty"},
        {"{\"_comment\": 1, \"deepspeed\": {\"train_batch_size\": 8}}", "none of its keys is known"},
        {"compute_environment: LOCAL_MACHINE\ndeepspeed_config:\n  zero_stage: 2\n  gradient_clipping: 1.0\n",
         "a config of accelerate"},
        {"{\"hidden_size\": 8, \"fp16\": {}}", NULL},
        {"{\"_comment\": 1}", NULL},
    };
    for (int i = 0; i < SHERD_COUNT_OF(cases); i++) {
        sherd_config *config = config_from("");
        write_file(scratch_path("other"), cases[i][0], strlen(cases[i][0]));
        CHECK_FAILS(sherd_config_read_file(config, scratch_path("other")), cases[i][1] ? SHERD_ERR_CONFIG : 0,
                    cases[i][1] ? cases[i][1] : "");
        sherd_config_free(config);
    }
}

static void what_deepspeed_lets_pass_is_accepted(void)
{
    CHECK_EQUAL(settings_from("scheduler: {type: 'WarmupCosineLR', params: {total_num_steps: 1937.5}}")
                    .schedule.total_steps,
                1937.5);
    CHECK_EQUAL(settings_from("fp16: {hysteresis: -1}").loss_scale.hysteresis, -1);
    CHECK_TEXT(messages_of("torch_autocast: {dtype: 'bfloat16'}, amp: {opt_level: 'O1'}"), "");
}

static void groups_of_ranks_must_fit_the_job(void)
{
    static struct transcript messages;
    CHECK_FAILS(try_text("zero_optimization: {stage: 3, mics_shard_size: 4}", 6, NULL), SHERD_ERR_CONFIG,
                "does not divide the number of ranks, 6");
    CHECK_OK(try_text("zero_optimization: {stage: 3, mics_shard_size: 8, zero_hpz_partition_size: 4}", 6,
                      &messages));
    CHECK_HOLDS(messages.text, "ignoring zero_hpz_partition_size");
}

static void ignored_settings_share_one_notice(void)
{
    CHECK_TEXT(messages_of("deterministic_mode: true, optimizer: {params: {per_head_muon: true}}\n"
                           "zero_optimization: {stage: 3, reflow: {}, mics_shard_size: 1}"),
               "N these settings have no effect in Sherd: optimizer.params.per_head_muon, "
               "zero_optimization.reflow\n");
    CHECK_TEXT(messages_of("zero_optimization: {overlap_comm: true}, wandb: {enabled: true, team: 'x'}"),
               "N these settings have no effect in Sherd: zero_optimization.overlap_comm, wandb\n");
    CHECK_TEXT(
        messages_of("zero_optimization: {stage: 3, overlap_comm: true, reduce_scatter: false}\n"
                    "_comment: 1, zero_allow_untested_optimizer: true, wandb: {enabled: 0, team: 'x'}\n"
                    "amp: {enabled: 'auto', opt_level: 'O1'}, tensor_parallel: {enabled: 0, tp_size: 1}\n"
                    "activation_checkpointing: {profile: false, number_checkpoints: null}\n"
                    "compression_training: {a: {shared: {enabled: false}, groups: {bits: 8}}}"),
        "");
}

static void what_sherd_lacks_is_refused_by_name(void)
{
    static const char *const cases[][2] = {
        {"optimizer: {type: 'Muon'}", "optimizer.type is \"Muon\""},
        {"scheduler: {type: 'StepLR'}", "scheduler.type is \"StepLR\""},
        {"torch_autocast: {enabled: true}", "torch_autocast is switched on"},
        {"compression_training: {a: {b: {enabled: false}}, c: {b: {enabled: true}}}", "compression_training"},
        {"zero_optimization: {zenflow: {}}", "zenflow"},
        {"pipeline: {stages: 2, partition: 'best'}", "pipeline.stages is 2"},
        {"tensor_parallel: {tp: {tp_size: 4}}", "tp_size is 4"},
        {"data_parallel_size: 1", "number of ranks, 2"},
    };
    for (int i = 0; i < SHERD_COUNT_OF(cases); i++)
        CHECK_FAILS(try_text(cases[i][0], 2, NULL), SHERD_ERR_UNSUPPORTED, cases[i][1]);
}

static void contradictions_are_errors(void)
{
    static const char *const cases[][2] = {
        {"fp16: {enabled: true}\nbf16: {enabled: true}", ":2: bf16.enabled is true, but so is fp16.enabled"},
        {"bf16: {enabled: true}, sherd: {fp64: true}", "sherd.fp64 is true, but so is bf16.enabled"},
        {"data_types: {param_dtype: 'fp16'}", "enabled is fp32"},
        {"optimizer: {type: 'SGD', params: {nesterov: true}}", "needs a momentum"},
        {"optimizer: {type: 'Lamb', params: {max_coeff: 0.001}}", "max_coeff is 0.001"},
        {"zero_optimization: {stage: 3, offload_optimizer: {device: 'nvme', nvme_path: ''}}",
         "needs a folder"},
        {"scheduler: {type: 'OneCycle'}", "scheduler.params.cycle_max_lr"},
        {"scheduler: {type: 'WarmupCosineLR', params: {total_num_steps: -1}}", "total_num_steps (\"auto\")"},
        {"scheduler: {type: 'WarmupLR', params: {warmup_max_lr: 'auto'}}", "optimizer.params.lr ("},
    };
    for (int i = 0; i < SHERD_COUNT_OF(cases); i++)
        CHECK_FAILS(try_text(cases[i][0], 1, NULL), SHERD_ERR_CONFIG, cases[i][1]);
}

static bool ranks_would_agree(const char *first, const char *second)
{
    char *texts[2];
    for (int i = 0; i < 2; i++) {
        sherd_config *config = config_from(i ? second : first);
        struct sherd_settings settings;
        REQUIRE_OK(
            sherd_settings_resolve(config, 2, &(struct sherd_logger){.muted = true}, &settings, &texts[i]));
        sherd_config_free(config);
    }
    bool same = strcmp(texts[0], texts[1]) == 0;
    free(texts[0]);
    free(texts[1]);
    return same;
}

static void ranks_may_differ_only_in_local_settings(void)
{
    CHECK(ranks_would_agree("", "gradient_clipping: 1e0, sherd: {threads: 3}, aio: {queue_depth: 2}\n"
                                "zero_optimization: {offload_param: {nvme_path: '/a', pin_memory: false}}\n"
                                "csv_monitor: {enabled: true, output_path: 'b'}"));
    CHECK(!ranks_would_agree("", "gradient_clipping: 1.0000000000000002"));
    CHECK(!ranks_would_agree("", "zero_optimization: {stage: 1}"));
    CHECK(!ranks_would_agree("", "scheduler: {type: 'WarmupLR'}"));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(no_config_is_adamw_in_fp32),
        TEST_CASE(each_key_reaches_its_setting),
        TEST_CASE(each_optimizer_has_its_defaults),
        TEST_CASE(the_batch_triple_is_completed),
        TEST_CASE(layers_rank_the_same_in_any_order),
        TEST_CASE(overrides_are_typed_by_their_key),
        TEST_CASE(auto_is_resolved_or_listed_in_one_error),
        TEST_CASE(all_conflicts_come_in_one_message),
        TEST_CASE(the_rate_that_counts_is_shown),
        TEST_CASE(doubtful_keys_are_named),
        TEST_CASE(a_rate_that_the_scheduler_replaces_is_not_set_in_silence),
        TEST_CASE(a_stray_rate_is_an_error_unless_another_is_set),
        TEST_CASE(another_programs_file_is_refused),
        TEST_CASE(what_deepspeed_lets_pass_is_accepted),
        TEST_CASE(groups_of_ranks_must_fit_the_job),
        TEST_CASE(ignored_settings_share_one_notice),
        TEST_CASE(what_sherd_lacks_is_refused_by_name),
        TEST_CASE(contradictions_are_errors),
        TEST_CASE(ranks_may_differ_only_in_local_settings),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
