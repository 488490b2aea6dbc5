#include "lib/optim/tile.h"

#include "base/hash.h"
#include "base/parallel.h"
#include "lib/runtime/gpu/batch.h"

static int state_count(const struct sherd_tile *tile)
{
    return tile->storage->plan->array_count - SHERD_ARRAY_STATE;
}

static void *state_at(const struct sherd_tile *tile, int state, const struct sherd_block *at)
{
    return sherd_operand_at(tile->views[SHERD_ARRAY_STATE + state], at).data;
}

/* Nothing in the seed depends on where the tensor is kept. */
static struct sherd_strip strip_at(const struct sherd_tile *tile, const struct sherd_block *at)
{
    const struct sherd_tensor *tensor = &tile->storage->context->model->tensors[at->member->tensor];
    const struct sherd_tensor_update *update = &tile->tensors[at->member->tensor];
    struct sherd_strip strip = {.first = at->first,
                                .count = at->count,
                                .target = sherd_operand_at(tile->views[SHERD_ARRAY_WEIGHTS], at),
                                .source = sherd_operand_at(tile->views[SHERD_ARRAY_SUM], at),
                                .master = sherd_operand_at(tile->views[SHERD_ARRAY_MASTER], at).data,
                                .master_type = at->member->types[SHERD_LAYOUT_MASTER],
                                .state_type = at->member->types[SHERD_LAYOUT_STATE],
                                .update = update->coefficients,
                                .term_weight = tile->term_weight};
    strip.update.seed = (uint32_t)sherd_hash_int(tensor->name_hash, update->number);
    for (int state = 0; state < state_count(tile) && state < SHERD_RULE_STATES; state++)
        strip.states[state] = state_at(tile, state, at);
    return strip;
}

/* ---- On the host ---- */

/* With a master this large, an update passes far more through the caches than they hold. */
enum { LARGE_MASTER_BYTES = 64 << 20 };

static void update_strips(void *context, struct sherd_range blocks)
{
    const struct sherd_tile *tile = context;
    for (struct sherd_block at = sherd_blocks(&tile->unit->layout, blocks); sherd_next_strip(&at);) {
        if (!tile->tensors[at.member->tensor].is_updated)
            continue;
        struct sherd_strip strip = strip_at(tile, &at);
        const struct sherd_arithmetic *arithmetic =
            sherd_arithmetic(tile->storage->context->kernels, strip.target.type);
        strip.update.bypasses_cache =
            tile->storage->plan->array_bytes[SHERD_ARRAY_MASTER] >= LARGE_MASTER_BYTES;
        if (tile->norms)
            strip.squares = &tile->norms[2 * sherd_own_block(tile->unit, at.index)];
        (tile->norms ? arithmetic->measure : arithmetic->update)(&strip);
    }
}

/* The caller's rule sees a field that is kept in bf16 as a copy in fp32. */
static int call_rule(const struct sherd_tile *tile, const struct sherd_block *block)
{
    const struct sherd_model *model = tile->storage->context->model;
    const struct sherd_kernels *kernels = tile->storage->context->kernels;
    const struct sherd_strip strip = strip_at(tile, block);
    int tensor = block->member->tensor, type = strip.target.type == SHERD_F64 ? SHERD_F64 : SHERD_F32;
    const struct sherd_arithmetic *arithmetic = sherd_arithmetic(kernels, type);

    struct sherd_operand kept[1 + SHERD_MAX_STATES] = {sherd_strip_weights(&strip)};
    float copies[1 + SHERD_MAX_STATES][SHERD_BLOCK];
    void *fields[1 + SHERD_MAX_STATES] = {0};
    for (int field = 0; field <= state_count(tile); field++) {
        if (field > 0)
            kept[field] = (struct sherd_operand){state_at(tile, field - 1, block), strip.state_type};
        fields[field] = kept[field].type == type ? kept[field].data : copies[field];
        if (kept[field].type != type)
            kernels->to_f32(copies[field], kept[field].data, kept[field].type, strip.count);
    }
    struct sherd_block_buffer gradient;
    const void *sum =
        sherd_block_as(kernels, type, strip.source.data, strip.source.type, strip.count, &gradient);
    if (strip.term_weight != 0) {
        sherd_block_add(kernels, &gradient, type, true, strip.source.data, strip.source.type,
                        strip.term_weight, strip.count);
        sum = &gradient;
    }
    arithmetic->divide(&gradient, sum, strip.update.divisor, strip.count);

    int status =
        model->rule(model->rule_context, tensor, strip.first, strip.count, type, fields[0], &gradient,
                    fields + 1, strip.update.step, strip.update.coupled_decay, tile->tensors[tensor].number);

    if (strip.update.is_bounded)
        arithmetic->bound(&strip.update, fields[0], strip.count);
    for (int field = 0; field <= state_count(tile); field++)
        if (kept[field].type != type)
            kernels->to_bf16_at_random(kept[field].data, copies[field], sherd_strip_counter(&strip), field,
                                       strip.count);
    if (strip.master)
        sherd_convert(kernels, strip.target.data, strip.target.type, strip.master, strip.master_type,
                      strip.count);
    return status;
}

static int apply_callers_rule(const struct sherd_tile *tile)
{
    for (struct sherd_block block = sherd_blocks(&tile->unit->layout, tile->blocks);
         sherd_next_block(&block);) {
        int tensor = block.member->tensor,
            status = tile->tensors[tensor].is_updated ? call_rule(tile, &block) : 0;
        if (status)
            return SHERD_FAIL(SHERD_ERR_CALLBACK, "the update rule returned %d for tensor \"%s\"", status,
                              tile->storage->context->model->tensors[tensor].name);
    }
    return 0;
}

int sherd_update_on_host(const struct sherd_tile *tile)
{
    const struct sherd_context *context = tile->storage->context;
    double started = sherd_timeline_now(context->timeline);
    if (context->model->rule)
        SHERD_TRY(apply_callers_rule(tile));
    else
        sherd_parallel_for(context->threads, tile->blocks, update_strips, (void *)tile);
    sherd_timeline_end(context->timeline, SHERD_TRACK_HOST, tile->norms ? "measure" : "update",
                       context->model->units[tile->unit->layout.members->unit].name, started);
    return 0;
}

/* ---- On a GPU ---- */

static double *norms_on_gpu(const struct sherd_storage *storage, int64_t own_block)
{
    return (double *)sherd_gpu_table(storage, SHERD_GPU_LAMB_NORMS) + 2 * own_block;
}

void sherd_update_on_gpu(const struct sherd_tile *tile)
{
    const struct sherd_storage *storage = tile->storage;
    struct sherd_batch batch = {storage->context->device, SHERD_QUEUE_COMPUTE,
                                .launch.pass = tile->norms ? SHERD_PASS_MEASURE : SHERD_PASS_UPDATE};
    for (struct sherd_block at = sherd_blocks(&tile->unit->layout, tile->blocks); sherd_next_strip(&at);) {
        if (!tile->tensors[at.member->tensor].is_updated)
            continue;
        struct sherd_strip strip = strip_at(tile, &at);
        if (tile->norms)
            strip.squares = norms_on_gpu(storage, sherd_own_block(tile->unit, at.index));
        sherd_batch_append(&batch, strip);
    }
    sherd_batch_flush(&batch);
}
