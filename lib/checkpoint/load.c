#include "lib/checkpoint/load.h"

#include <stdlib.h>
#include <string.h>

#include "lib/checkpoint/catalog.h"
#include "lib/checkpoint/locate.h"
#include "lib/checkpoint/presence.h"
#include "lib/checkpoint/share_reader.h"
#include "lib/checkpoint/slice_writer.h"
#include "lib/checkpoint/verify.h"

struct load {
    const struct sherd_contents *contents;
    bool weights_only;
    int64_t user_room;
    struct sherd_manifest manifest;
    struct sherd_match match;
    struct sherd_extents extents;
    struct sherd_share_reader reader;
};

static const struct sherd_saved_tensor *saved_tensor(const struct load *load, int tensor)
{
    return &load->manifest.tensors[load->match.tensors[tensor]];
}

static bool has_saved_state(const struct load *load, int tensor)
{
    return sherd_has_saved_state(&load->match, load->contents->context->model, &load->manifest, tensor);
}

static bool takes_value(const struct load *load, int value)
{
    return !load->weights_only || (load->contents->user_data->keeps_config_with_weights &&
                                   strcmp(load->manifest.user_data[value].name, SHERD_MODEL_CONFIG) == 0);
}

/* ---- Checking ---- */

static int check_room_for_user_data(const struct load *load)
{
    const struct sherd_manifest *manifest = &load->manifest;
    int64_t memory = 0;
    for (int i = 0; i < manifest->value_count; i++)
        if (takes_value(load, i))
            memory += sherd_user_value_memory(manifest->user_data[i].name, manifest->user_data[i].size);
    return sherd_check_user_memory(memory, load->user_room);
}

static int match(struct load *load)
{
    SHERD_TRY(sherd_match_checkpoint(&load->match, load->contents, &load->manifest, load->weights_only));
    return check_room_for_user_data(load);
}

static int check_together(struct load *load, const char *dir, const char *tag)
{
    struct sherd_group *group = load->contents->context->group;
    struct sherd_name found = {{0}};
    SHERD_TRY(sherd_agreed(group, group->rank == 0 ? sherd_folder_find(dir, tag, group, &found) : 0));
    SHERD_TRY(sherd_group_share(group, &found, sizeof found));
    SHERD_TRY(sherd_agreed(group, sherd_manifest_read(&load->manifest, dir, found.text)));
    uint64_t id = group->rank == 0 ? load->manifest.id : 0;
    SHERD_TRY(sherd_group_share(group, &id, sizeof id));
    int same = load->manifest.id == id
                   ? 0
                   : SHERD_FAIL(SHERD_ERR_IO,
                                "all ranks must see the same folder, but %s is another checkpoint on rank 0",
                                load->manifest.folder);
    SHERD_TRY(sherd_agreed(group, same));
    SHERD_TRY(sherd_agreed(group, match(load)));
    SHERD_TRY(sherd_agreed(group, sherd_verify_shards(&load->manifest, load->contents->storage)));
    SHERD_TRY(sherd_locate_slices(load->contents->context, &load->manifest, &load->match, &load->extents));
    return sherd_agreed(group, sherd_share_reader_open(&load->reader, &load->manifest, load->extents,
                                                       load->contents->storage));
}

/* ---- Changing the contents ---- */

/* For a tensor that was frozen when it was saved. */
static void start_state(const struct sherd_contents *contents, int type, void *values, int64_t count)
{
    struct sherd_block_buffer initial;
    for (int64_t i = 0; i < count; i++)
        initial.f64[i] = contents->optimizer->initial_state;
    sherd_convert(contents->context->kernels, values, type, &initial, SHERD_F64, count);
}

static int supply(void *context, const struct sherd_member *member, int field, int type, void *values,
                  int64_t count)
{
    struct load *load = context;
    int saved_type = saved_tensor(load, member->tensor)->type;
    if (field > 0 && !has_saved_state(load, member->tensor)) {
        start_state(load->contents, type, values, count);
        return 0;
    }
    if (saved_type == type)
        return sherd_share_reader_copy(&load->reader, values, count * sherd_type_size(type));
    struct sherd_block_buffer saved;
    SHERD_TRY(sherd_share_reader_copy(&load->reader, &saved, count * sherd_type_size(saved_type)));
    sherd_convert(load->contents->context->kernels, values, type, &saved, saved_type, count);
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
    const struct sherd_contents *contents = load->contents;
    const struct sherd_manifest *manifest = &load->manifest;
    contents->state->counters = manifest->counters;
    restore_loss_scale(&contents->state->scaler, &manifest->scaler);
    for (int tensor = 0; tensor < contents->context->model->tensor_count; tensor++) {
        bool carries_on = has_saved_state(load, tensor);
        contents->state->updates[tensor] = carries_on ? saved_tensor(load, tensor)->updates : 0;
        if (carries_on)
            contents->state->trainable[tensor] = saved_tensor(load, tensor)->trainable;
    }
    for (int group = 0; group < contents->context->model->group_count; group++)
        contents->state->callers_rates[group] = group < manifest->rate_count ? manifest->rates[group] : -1;
}

static int restore(struct load *load)
{
    const struct sherd_contents *contents = load->contents;
    const struct sherd_manifest *manifest = &load->manifest;
    struct sherd_range units = {0, contents->storage->plan->unit_count};
    if (!load->weights_only)
        sherd_user_data_clear(contents->user_data); /* first, so that there need be no room for old and new */
    for (int i = 0; i < manifest->value_count; i++)
        if (takes_value(load, i))
            SHERD_TRY(sherd_manifest_load_value(manifest, &manifest->user_data[i], contents->user_data));
    SHERD_TRY(sherd_overwrite_slices(contents->storage, units, load->match.field_count, supply, load));
    SHERD_TRY(sherd_share_reader_finish(&load->reader));
    if (!load->weights_only)
        restore_progress(load);
    return 0;
}

int sherd_load_checkpoint(const struct sherd_contents *contents, const char *dir, const char *tag,
                          bool weights_only, int64_t user_room, int *verdict)
{
    struct load load = {contents, weights_only, .user_room = user_room};
    *verdict = check_together(&load, dir, tag);
    int status = *verdict ? sherd_group_status(contents->context->group) : restore(&load);
    sherd_share_reader_close(&load.reader);
    free(load.extents.items);
    free(load.match.tensors);
    sherd_manifest_free(&load.manifest);
    return status;
}
