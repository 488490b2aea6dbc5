/* A load first does everything that can fail without changing the engine: it matches the model, locates this
   rank's ranges, and verifies every shard on one rank or another. Only then does it read. */
#include <string.h>

#include "base/alloc.h"
#include "base/hash.h"
#include "lib/call.h"
#include "lib/checkpoint/catalog.h"
#include "lib/checkpoint/extent_reader.h"
#include "lib/checkpoint/match.h"
#include "lib/checkpoint/slice_writer.h"
#include "lib/checkpoint/user_data.h"
#include "lib/checkpoint/verify.h"
#include "mpi/collective.h"

struct load {
    sherd_engine *engine;
    bool weights_only;
    struct sherd_checkpoint checkpoint;
    struct sherd_match match;
    struct sherd_extents extents;
    struct sherd_extent_reader reader;
};

static const struct sherd_saved_tensor *saved_tensor(const struct load *load, int tensor)
{
    return &load->checkpoint.manifest.tensors[load->match.tensors[tensor]];
}

static bool has_saved_state(const struct load *load, int tensor)
{
    return !saved_tensor(load, tensor)->frozen && !(load->engine->model.tensors[tensor].flags & SHERD_FROZEN);
}

/* ---- Checking ---- */

static int check_same_save(const struct sherd_checkpoint *checkpoint, uint64_t on_first_rank)
{
    if (checkpoint->manifest.id == on_first_rank)
        return 0;
    return SHERD_FAIL(SHERD_ERR_IO,
                      "all ranks must see the same folder, but %s is another checkpoint on rank 0",
                      checkpoint->folder);
}

static int open_together(struct load *load, const char *dir, const char *tag, int *verdict)
{
    struct sherd_group *group = load->engine->group;
    struct sherd_name found = {{0}};
    SHERD_TRY(
        sherd_group_agree(group, group->rank == 0 ? sherd_folder_find(dir, tag, group, &found) : 0, verdict));
    if (*verdict)
        return 0;
    SHERD_TRY(sherd_group_share(group, &found, sizeof found));
    SHERD_TRY(sherd_group_agree(group, sherd_checkpoint_read(&load->checkpoint, dir, found.text), verdict));
    if (*verdict)
        return 0;
    uint64_t id = group->rank == 0 ? load->checkpoint.manifest.id : 0;
    SHERD_TRY(sherd_group_share(group, &id, sizeof id));
    return sherd_group_agree(group, check_same_save(&load->checkpoint, id), verdict);
}

static int check_room_for_user_data(const struct load *load)
{
    const struct sherd_manifest *manifest = &load->checkpoint.manifest;
    int64_t memory = 0;
    for (int i = 0; i < manifest->value_count && !load->weights_only; i++)
        memory += sherd_user_value_memory(manifest->user_data[i].name, manifest->user_data[i].size);
    return sherd_user_data_check_room(load->engine, memory);
}

static int locate(struct load *load)
{
    const sherd_engine *engine = load->engine;
    const struct sherd_plan *plan = &engine->plan;
    SHERD_TRY(sherd_match_checkpoint(&load->match, engine, &load->checkpoint, load->weights_only));
    SHERD_TRY(check_room_for_user_data(load));
    struct sherd_demands demands = {.count = plan->member_count};
    SHERD_TRY(SHERD_ALLOCATE(demands.items, demands.count));
    for (int i = 0; i < demands.count; i++) {
        const struct sherd_member *member = &plan->members[i];
        demands.items[i] =
            (struct sherd_demand){load->match.tensors[member->tensor], has_saved_state(load, member->tensor),
                                  sherd_plan_owned(plan, member), sherd_slice_turn(plan, member)};
    }
    for (int field = 1; field < load->match.field_count; field++)
        demands.delays[load->match.fields[field]] = (int64_t)field * plan->member_count;
    int status = sherd_find_extents(&load->checkpoint, &demands, engine->group, &load->extents);
    free(demands.items);
    return status;
}

static int verify(struct load *load)
{
    SHERD_TRY(sherd_verify_shards(&load->checkpoint, load->engine));
    return sherd_extent_reader_open(&load->reader, &load->checkpoint, load->extents, load->engine);
}

/* ---- Changing the engine ---- */

/* For a tensor that was frozen when it was saved. */
static void start_state(const sherd_engine *engine, int type, void *values, int64_t count)
{
    const struct sherd_optimizer_settings *optimizer = &engine->settings.optimizer;
    bool adagrad = !engine->model.rule && optimizer->kind == SHERD_ADAGRAD;
    struct sherd_block_buffer initial;
    for (int64_t i = 0; i < count; i++)
        initial.f64[i] = adagrad ? optimizer->initial_accumulator : 0;
    sherd_convert(engine->kernels, values, type, &initial, SHERD_F64, count);
}

static int supply(void *context, const struct sherd_member *member, int field, int type, void *values,
                  int64_t count)
{
    struct load *load = context;
    int saved_type = saved_tensor(load, member->tensor)->type;
    if (field > 0 && !has_saved_state(load, member->tensor)) {
        start_state(load->engine, type, values, count);
        return 0;
    }
    if (saved_type == type)
        return sherd_extent_reader_copy(&load->reader, values, count * sherd_type_size(type));
    struct sherd_block_buffer saved;
    SHERD_TRY(sherd_extent_reader_copy(&load->reader, &saved, count * sherd_type_size(saved_type)));
    sherd_convert(load->engine->kernels, values, type, &saved, saved_type, count);
    return 0;
}

static void restore_loss_scale(struct sherd_loss_scaler *scaler, const struct sherd_loss_scaler *saved)
{
    if (!scaler->dynamic || !saved->dynamic)
        return;
    scaler->scale = saved->scale;
    scaler->patience = sherd_min(saved->patience, scaler->rule.hysteresis);
    scaler->clean_steps = saved->clean_steps;
}

static void restore_progress(const struct load *load)
{
    sherd_engine *engine = load->engine;
    const struct sherd_manifest *manifest = &load->checkpoint.manifest;
    engine->counters = manifest->counters;
    restore_loss_scale(&engine->scaler, &manifest->scaler);
    engine->accumulation.scale_fetched = false;
    for (int tensor = 0; tensor < engine->model.tensor_count; tensor++) {
        bool carries_on = has_saved_state(load, tensor);
        engine->tensors[tensor].updates = carries_on ? saved_tensor(load, tensor)->updates : 0;
        if (carries_on)
            engine->tensors[tensor].trainable = saved_tensor(load, tensor)->trainable;
    }
    for (int group = 0; group < engine->model.group_count; group++) {
        double rate = group < manifest->rate_count ? manifest->rates[group] : -1;
        engine->model.groups[group].rate_is_callers = rate >= 0;
        engine->model.groups[group].callers_rate = rate >= 0 ? rate : 0;
    }
}

/* The old data go first, so that there need be no room for both. */
static int restore_user_data(const struct load *load)
{
    const struct sherd_manifest *manifest = &load->checkpoint.manifest;
    sherd_user_data_clear(load->engine);
    for (int i = 0; i < manifest->value_count; i++) {
        const struct sherd_saved_value *value = &manifest->user_data[i];
        char *bytes;
        SHERD_TRY(sherd_user_data_make(load->engine, value->name, value->size, &bytes));
        SHERD_TRY(sherd_manifest_read_value(manifest, value, bytes, value->size));
    }
    return 0;
}

static int load_checkpoint(struct load *load, const char *dir, const char *tag, int *verdict)
{
    sherd_engine *engine = load->engine;
    SHERD_TRY(sherd_save_conclude(engine));
    SHERD_TRY(open_together(load, dir, tag, verdict));
    if (!*verdict)
        SHERD_TRY(sherd_group_agree(engine->group, locate(load), verdict));
    if (!*verdict)
        SHERD_TRY(sherd_group_agree(engine->group, verify(load), verdict));
    if (*verdict)
        return 0;
    SHERD_TRY(load->weights_only ? 0 : restore_user_data(load));
    SHERD_TRY(sherd_overwrite_slices(engine, load->match.field_count, supply, load));
    if (!load->weights_only)
        restore_progress(load);
    return 0;
}

/* ---- The public call ---- */

static int check_load(const sherd_engine *engine, const char *dir, const char *tag, int flags)
{
    SHERD_TRY(sherd_check_checkpoint_call(engine, "sherd_load", dir, tag));
    if (flags & ~SHERD_LOAD_WEIGHTS_ONLY)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "%d is not a set of SHERD_LOAD flags", flags);
    return 0;
}

int sherd_load(sherd_engine *engine, const char *dir, const char *tag, int flags)
{
    SHERD_TRY(sherd_call_begin(engine, SHERD_OP_LOAD, 0, sherd_hash_text((uint64_t)flags, tag),
                               check_load(engine, dir, tag, flags)));
    struct load load = {.engine = engine, .weights_only = flags & SHERD_LOAD_WEIGHTS_ONLY};
    int verdict = 0, status = load_checkpoint(&load, dir, tag, &verdict);
    sherd_extent_reader_close(&load.reader);
    free(load.extents.items);
    free(load.match.tensors);
    sherd_manifest_free(&load.checkpoint.manifest);
    SHERD_TRY(sherd_call_end(engine, status));
    return verdict;
}
