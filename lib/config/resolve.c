#include "lib/config/resolve.h"

#include <inttypes.h>
#include <string.h>

#include "base/arith.h"
#include "lib/config/checks.h"
#include "lib/config/handle.h"

static int read_defaults(struct sherd_value *defaults, struct sherd_arena *arena)
{
    for (int id = 0; id < SHERD_KEY_COUNT; id++) {
        const struct sherd_key *key = &sherd_keys[id];
        if (!key->fallback)
            continue;
        struct sherd_json_node node;
        SHERD_TRY(sherd_value_parse(key, key->name, key->fallback, arena, &node));
        SHERD_TRY(sherd_value_convert(key, &node, arena, &defaults[id]));
        defaults[id].origin = SHERD_FROM_DEFAULT;
        defaults[id].source = "default";
    }
    return 0;
}

static void log_warnings(const struct sherd_layer *layer, const struct sherd_logger *logger)
{
    for (int64_t i = 0; i < sherd_min(layer->warning_count, SHERD_MAX_WARNINGS); i++)
        sherd_logf(logger, SHERD_LOG_WARNING, "%s", layer->warnings[i]);
    if (layer->warning_count > SHERD_MAX_WARNINGS)
        sherd_logf(logger, SHERD_LOG_WARNING, "%" PRId64 " more warnings about the config are not shown",
                   layer->warning_count - SHERD_MAX_WARNINGS);
}

/* ---- Choosing among the layers ---- */

/* The optimizer or scheduler whose parameter this is not, or NULL if the key applies. The table has both
   types before their parameters. */
static const struct sherd_value *foreign_to(const struct sherd_resolution *resolution,
                                            const struct sherd_key *key)
{
    unsigned owners = sherd_key_optimizers(key) | key->schedulers;
    const struct sherd_value *type =
        &resolution->values[key->schedulers ? SHERD_KEY_SCHEDULER_TYPE : SHERD_KEY_OPTIMIZER_TYPE];
    bool applies = !owners || (type->integer != SHERD_OTHER_CHOICE && owners >> type->integer & 1);
    return applies ? NULL : type;
}

static void warn_of_foreign_parameter(const struct sherd_resolution *resolution, const struct sherd_key *key,
                                      const struct sherd_value *value, const struct sherd_value *type)
{
    if (value->state != SHERD_VALUE_GIVEN || type->integer == SHERD_OTHER_CHOICE)
        return;
    sherd_logf(resolution->logger, SHERD_LOG_WARNING, "%s: ignoring %s, %s %s", sherd_value_place(value).text,
               key->name, type->text ? "which is no parameter of" : "since there is no",
               type->text ? type->text : sherd_keys[SHERD_KEY_SCHEDULER_TYPE].name);
}

static const struct sherd_value *stated_value(const sherd_config *config, int id)
{
    const struct sherd_value *override = &config->overrides.values[id];
    return override->state == SHERD_VALUE_ABSENT ? &config->files.values[id] : override;
}

/* Leaves the value of the strongest layer, which may be "auto" or nothing. */
static void choose(struct sherd_resolution *resolution, const sherd_config *config, int id)
{
    const struct sherd_key *key = &sherd_keys[id];
    const struct sherd_value *stated = stated_value(config, id);
    const struct sherd_value *expected = &config->expectations.values[id];
    const struct sherd_value *type = foreign_to(resolution, key);
    if (type) {
        warn_of_foreign_parameter(resolution, key, stated, type);
        return;
    }
    bool is_expected = expected->state == SHERD_VALUE_GIVEN;
    resolution->values[id] = is_expected && stated->state != SHERD_VALUE_GIVEN ? *expected : *stated;
    if (is_expected && !sherd_values_equal(key, &resolution->values[id], expected))
        sherd_add_problem(&resolution->problems, SHERD_ERR_CONFIG, "%s: %s is %s, but the caller expects %s",
                          sherd_value_place(stated).text, key->name,
                          sherd_excerpt(sherd_value_text(key, stated).text).text,
                          sherd_excerpt(sherd_value_text(key, expected).text).text);
}

static struct sherd_value left_to_caller(const char *reason)
{
    return (struct sherd_value){.origin = SHERD_FROM_NOWHERE, .source = reason};
}

static void fill_gap(struct sherd_resolution *resolution, int id, const struct sherd_value *fallback)
{
    const struct sherd_key *key = &sherd_keys[id];
    struct sherd_value *value = &resolution->values[id];
    bool is_auto = value->state == SHERD_VALUE_AUTO;
    if (value->state == SHERD_VALUE_GIVEN || foreign_to(resolution, key))
        return;
    if (key->flags & SHERD_REQUIRED || (is_auto && key->flags & SHERD_AUTO_IS_OPEN)) {
        *value = left_to_caller(is_auto ? "\"auto\"" : "the scheduler needs it");
        return;
    }
    *value = *fallback;
    if (is_auto && value->state == SHERD_VALUE_GIVEN)
        value->source = sherd_auto_source;
}

/* ---- Values that follow from others ---- */

static struct sherd_value derived(struct sherd_value value, const char *reason)
{
    value.state = SHERD_VALUE_GIVEN;
    value.origin = SHERD_FROM_OTHER_KEYS;
    value.source = reason;
    value.line = 0;
    return value;
}

static struct sherd_value derived_integer(int64_t integer, const char *reason)
{
    return derived((struct sherd_value){.integer = integer}, reason);
}

static void default_to_real(struct sherd_value *value, double real, const char *reason)
{
    if (value->origin == SHERD_FROM_DEFAULT) {
        value->real = real;
        value->source = reason;
    }
}

static void default_to_key(struct sherd_value *values, int id, int other)
{
    if (!sherd_is_chosen(&values[id]) && values[other].state == SHERD_VALUE_GIVEN)
        values[id] = derived(values[other], sherd_keys[other].name);
}

static void report_batch(struct sherd_resolution *resolution, const char *complaint)
{
    char terms[SHERD_MESSAGE_SIZE] = "";
    for (int id = SHERD_KEY_BATCH; id <= SHERD_KEY_ACCUMULATION; id++) {
        const struct sherd_value *value = &resolution->values[id];
        if (sherd_is_chosen(value))
            sherd_append(terms, sizeof terms, "%s %" PRId64 " (%s), ", sherd_keys[id].name, value->integer,
                         sherd_value_place(value).text);
    }
    sherd_add_problem(&resolution->problems, SHERD_ERR_CONFIG, "%son %d rank%s: %s", terms, resolution->ranks,
                      resolution->ranks == 1 ? "" : "s", complaint);
}

/* The engine needs only the accumulation steps, so the two sizes may stay unknown. */
static void derive_batch(struct sherd_resolution *resolution)
{
    struct sherd_value *batch = &resolution->values[SHERD_KEY_BATCH];
    struct sherd_value *micro = &resolution->values[SHERD_KEY_MICRO_BATCH];
    struct sherd_value *steps = &resolution->values[SHERD_KEY_ACCUMULATION];
    if (!sherd_is_chosen(batch) && !sherd_is_chosen(micro))
        return;
    int64_t per_rank = batch->integer / resolution->ranks;
    if (!sherd_is_chosen(micro))
        *micro = derived_integer(per_rank / steps->integer, "batch / accumulation steps / ranks");
    else if (sherd_is_chosen(batch) && !sherd_is_chosen(steps))
        *steps = derived_integer(per_rank / micro->integer, "batch / micro-batch / ranks");

    int64_t product;
    if (!sherd_checked_multiply(micro->integer, steps->integer, &product) ||
        !sherd_checked_multiply(product, resolution->ranks, &product))
        report_batch(resolution, "the batch is too large");
    else if (!sherd_is_chosen(batch))
        *batch = derived_integer(product, "micro-batch x accumulation steps x ranks");
    else if (product != batch->integer)
        report_batch(resolution, "train_batch_size must be train_micro_batch_size_per_gpu x "
                                 "gradient_accumulation_steps x ranks, in whole numbers");
}

static void derive_optimizer(struct sherd_value *values)
{
    int64_t type = values[SHERD_KEY_OPTIMIZER_TYPE].integer;
    if (type == SHERD_OTHER_CHOICE)
        return;
    const struct sherd_optimizer_kind *kind = &sherd_optimizer_kinds[type];
    for (const struct sherd_own_default *own = kind->defaults; own->key; own++)
        default_to_real(&values[sherd_find_key(own->key)], own->value, own->reason);
    if (strcmp(kind->name, "AdamW") == 0 && !values[SHERD_KEY_DECOUPLED].integer)
        values[SHERD_KEY_DECOUPLED] = derived_integer(true, "always, for AdamW");
    /* Hugging Face fills an "auto" decay with 0, whichever Adam it is. */
    if (values[SHERD_KEY_TORCH_ADAM].integer && values[SHERD_KEY_DECOUPLED].integer &&
        values[SHERD_KEY_WEIGHT_DECAY].source != sherd_auto_source)
        default_to_real(&values[SHERD_KEY_WEIGHT_DECAY], 1e-2, "default for torch_adam");
}

static void derive_warmup_peak(struct sherd_resolution *resolution, bool is_auto)
{
    struct sherd_value *lr = &resolution->values[SHERD_KEY_LR];
    struct sherd_value *peak = &resolution->values[SHERD_KEY_WARMUP_MAX_LR];
    if (peak->origin != SHERD_FROM_DEFAULT)
        return;
    if (!is_auto && resolution->values[SHERD_KEY_SCHEDULER_TYPE].integer == SHERD_WARMUP_DECAY) {
        if (sherd_is_chosen(lr) && lr->real != peak->real)
            sherd_logf(resolution->logger, SHERD_LOG_WARNING,
                       "%s: optimizer.params.lr is %s, but WarmupDecayLR replaces it and peaks at %s, its "
                       "default for scheduler.params.warmup_max_lr; set that too, or make it \"auto\"",
                       sherd_value_place(lr).text, sherd_real_text(lr->real).text,
                       sherd_real_text(peak->real).text);
        return;
    }
    if (is_auto && lr->origin == SHERD_FROM_DEFAULT)
        *lr = left_to_caller("warmup_max_lr is \"auto\"");
    *peak = lr->origin == SHERD_FROM_NOWHERE ? left_to_caller("follows optimizer.params.lr")
                                             : derived(*lr, sherd_keys[SHERD_KEY_LR].name);
}

/* A warning is enough only if the config has another rate, which must then be the one that is meant. */
static void refuse_stray_rate(struct sherd_resolution *resolution, const sherd_config *config)
{
    static const int rates[] = {SHERD_KEY_LR, SHERD_KEY_WARMUP_MAX_LR, SHERD_KEY_CYCLE_MAX_LR,
                                SHERD_KEY_RANGE_MIN_LR};
    char stray[SHERD_MESSAGE_SIZE / 2] = "";
    sherd_append(stray, sizeof stray, "%s", config->files.stray_rate ? config->files.stray_rate : "");
    for (int i = 0; i < SHERD_COUNT_OF(rates); i++) {
        const struct sherd_key *key = &sherd_keys[rates[i]];
        const struct sherd_value *stated = stated_value(config, rates[i]),
                                 *type = foreign_to(resolution, key);
        if (sherd_is_chosen(&resolution->values[rates[i]]))
            return;
        if (!*stray && type && type->integer != SHERD_OTHER_CHOICE && stated->state == SHERD_VALUE_GIVEN)
            sherd_append(stray, sizeof stray, "%s: %s", sherd_value_place(stated).text, key->name);
    }
    if (*stray)
        sherd_add_problem(
            &resolution->problems, SHERD_ERR_CONFIG,
            "%s would be ignored, and no other key sets a learning rate; the rate belongs in %s", stray,
            sherd_keys[SHERD_KEY_LR].name);
}

static void derive_cycle(struct sherd_value *values)
{
    default_to_key(values, SHERD_KEY_SECOND_STEP_SIZE, SHERD_KEY_FIRST_STEP_SIZE);
    default_to_key(values, SHERD_KEY_SECOND_STAIR_COUNT, SHERD_KEY_FIRST_STAIR_COUNT);
    if (values[SHERD_KEY_CYCLE_MOMENTUM].integer && values[SHERD_KEY_BETAS].state != SHERD_VALUE_GIVEN)
        values[SHERD_KEY_CYCLE_MOMENTUM] = derived_integer(false, "the optimizer has no betas");
}

static void derive_sharding(struct sherd_resolution *resolution, struct sherd_value *defaults)
{
    struct sherd_value *values = resolution->values;
    int64_t stage = values[SHERD_KEY_STAGE].integer;
    default_to_key(values, SHERD_KEY_ALLGATHER_BUCKET, SHERD_KEY_ALLGATHER_SIZE);
    default_to_key(values, SHERD_KEY_AIO_PARALLELISM, SHERD_KEY_AIO_THREADS);
    defaults[SHERD_KEY_OVERLAP_COMM].integer = stage == 3;
    if (!sherd_is_chosen(&values[SHERD_KEY_OVERLAP_COMM]))
        values[SHERD_KEY_OVERLAP_COMM].integer = stage == 3;

    struct sherd_value *weights_device = &values[SHERD_KEY_PARAM_DEVICE];
    if (stage < 3 && weights_device->integer != SHERD_OFFLOAD_NONE) {
        sherd_logf(resolution->logger, SHERD_LOG_NOTICE,
                   "%s: ignoring zero_optimization.offload_param, which needs stage 3",
                   sherd_value_place(weights_device).text);
        *weights_device = derived(defaults[SHERD_KEY_PARAM_DEVICE], "the stage is below 3");
    }
    default_to_key(values, SHERD_KEY_STATE_PATH, SHERD_KEY_PARAM_PATH);
    if (stage == 3)
        default_to_key(values, SHERD_KEY_PARAM_PATH, SHERD_KEY_STATE_PATH);

    struct sherd_value *state_device = &values[SHERD_KEY_STATE_DEVICE];
    if (stage < 3 && state_device->integer == SHERD_OFFLOAD_NVME && !values[SHERD_KEY_STATE_PATH].text) {
        sherd_logf(resolution->logger, SHERD_LOG_NOTICE,
                   "%s: without an nvme_path, optimizer state goes to the cpu, as in DeepSpeed below stage 3",
                   sherd_value_place(state_device).text);
        *state_device = derived((struct sherd_value){.integer = SHERD_OFFLOAD_CPU, .text = "cpu"},
                                "there is no nvme_path");
    }
}

/* A file that was written for a larger job still runs. */
static void derive_groups(struct sherd_resolution *resolution, const struct sherd_value *defaults)
{
    struct sherd_value *shards = &resolution->values[SHERD_KEY_MICS],
                       *secondary = &resolution->values[SHERD_KEY_HPZ];
    bool sharded = resolution->values[SHERD_KEY_STAGE].integer == 3;
    if (shards->integer > 0 && (!sharded || shards->integer > resolution->ranks))
        *shards =
            derived(defaults[SHERD_KEY_MICS], sharded ? "there are fewer ranks" : "the stage is below 3");
    int64_t group = shards->integer > 0 ? shards->integer : resolution->ranks;
    if (secondary->integer <= 1 ||
        (sharded && (secondary->integer >= group || group % secondary->integer == 0)))
        return;
    sherd_logf(
        resolution->logger, SHERD_LOG_NOTICE,
        "%s: ignoring zero_hpz_partition_size, which needs stage 3 and must divide the shard group's %" PRId64
        " ranks",
        sherd_value_place(secondary).text, group);
    *secondary = derived(defaults[SHERD_KEY_HPZ], "it cannot be used");
}

int sherd_resolve(struct sherd_resolution *resolution, const sherd_config *config, int ranks,
                  const struct sherd_logger *logger)
{
    *resolution = (struct sherd_resolution){.ranks = ranks, .logger = logger};
    if (ranks < 1)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "the number of ranks must be at least 1, not %d", ranks);
    struct sherd_value defaults[SHERD_KEY_COUNT] = {0};
    SHERD_TRY(read_defaults(defaults, &resolution->arena));
    static sherd_config empty;
    config = config ? config : &empty;
    log_warnings(&config->files, logger);
    log_warnings(&config->overrides, logger);
    log_warnings(&config->expectations, logger);

    bool peak_is_auto = false;
    for (int id = 0; id < SHERD_KEY_COUNT; id++) {
        choose(resolution, config, id);
        if (id == SHERD_KEY_WARMUP_MAX_LR)
            peak_is_auto = resolution->values[id].state == SHERD_VALUE_AUTO;
        fill_gap(resolution, id, &defaults[id]);
    }
    refuse_stray_rate(resolution, config);
    derive_batch(resolution);
    derive_optimizer(resolution->values);
    derive_warmup_peak(resolution, peak_is_auto);
    derive_cycle(resolution->values);
    derive_sharding(resolution, defaults);
    derive_groups(resolution, defaults);
    sherd_check_resolution(resolution, defaults);
    return sherd_report_problems(&resolution->problems);
}
