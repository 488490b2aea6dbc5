#include "lib/gpu/passes.h"

#include <math.h>

#include "kernels/launch.h"

/* ---- Strips, and launches of as many as fit ---- */

struct batch {
    struct sherd_device *device;
    enum sherd_queue queue;
    struct sherd_launch launch;
};

static void flush(struct batch *batch)
{
    if (batch->launch.strip_count > 0)
        sherd_device_launch(batch->device, batch->queue, &batch->launch);
    batch->launch.strip_count = 0;
}

static void append(struct batch *batch, struct sherd_strip strip)
{
    int real = strip.target.type == SHERD_F64 || strip.source.type == SHERD_F64 ? SHERD_F64 : SHERD_F32;
    if (batch->launch.pass == SHERD_PASS_UPDATE || batch->launch.pass == SHERD_PASS_MEASURE)
        real = strip.target.type == SHERD_F64 ? SHERD_F64 : SHERD_F32;
    if (batch->launch.real != real || batch->launch.strip_count == SHERD_LAUNCH_STRIPS)
        flush(batch);
    batch->launch.real = real;
    batch->launch.strips[batch->launch.strip_count++] = strip;
}

/* As sherd_next_block, but takes all the tensor's blocks in the range at once. */
static bool next_strip(struct sherd_block *strip)
{
    strip->index += sherd_max(sherd_ceil_div(strip->count, SHERD_BLOCK) - 1, 0);
    if (!sherd_next_block(strip))
        return false;
    strip->count = sherd_min((strip->end - strip->index) * SHERD_BLOCK,
                             strip->member->origin + strip->member->count - strip->first);
    return true;
}

static struct sherd_operand operand(struct sherd_view view, const struct sherd_block *at)
{
    return (struct sherd_operand){sherd_view_at(view, at->member, at->first),
                                  sherd_view_type(view, at->member)};
}

static void *table(const sherd_engine *engine, enum sherd_gpu_table name)
{
    return engine->storage.regions[SHERD_STORE_DEVICE].data + engine->plan.gpu.table_offsets[name];
}

/* ---- Gradients ---- */

void sherd_gpu_add(const struct sherd_addition *addition, struct sherd_range blocks)
{
    const sherd_engine *engine = addition->engine;
    bool reduces = addition->source >= 0;
    struct batch batch = {engine->gpu.device, reduces ? SHERD_QUEUE_COMPUTE : SHERD_QUEUE_CALLER,
                          .launch = {.pass = SHERD_PASS_ADD,
                                     .weight = addition->weight,
                                     .fresh = addition->fresh,
                                     .suspect = addition->source + 1}};
    for (struct sherd_block at = sherd_blocks(&addition->unit->layout, blocks); next_strip(&at);) {
        struct sherd_strip strip = {
            .count = at.count, .target = operand(addition->sum, &at), .source = operand(addition->term, &at)};
        if (reduces) {
            strip.squares =
                (double *)table(engine, SHERD_GPU_SQUARES) + sherd_own_block(addition->unit, at.index);
            strip.culprit = (int *)table(engine, SHERD_GPU_CULPRITS) + at.member->tensor;
        }
        if (strip.target.data)
            append(&batch, strip);
    }
    flush(&batch);
}

void sherd_gpu_convert(sherd_engine *engine, const struct sherd_unit_layout *unit, struct sherd_view to,
                       struct sherd_view from)
{
    struct batch batch = {engine->gpu.device, SHERD_QUEUE_CALLER, .launch.pass = SHERD_PASS_CONVERT};
    for (struct sherd_block at = sherd_blocks(unit, (struct sherd_range){0, unit->blocks});
         next_strip(&at);) {
        struct sherd_strip strip = {
            .count = at.count, .target = operand(to, &at), .source = operand(from, &at)};
        if (strip.target.data)
            append(&batch, strip);
    }
    flush(&batch);
}

/* The values pass through scratch memory, which is aligned whether or not they are. */
int sherd_gpu_add_values(sherd_engine *engine, const struct sherd_member *member, void *gradient, int type,
                         const void *values)
{
    struct sherd_device *device = engine->gpu.device;
    const struct sherd_region *scratch = &engine->storage.gpu_buffers[SHERD_GPU_SCRATCH];
    struct batch batch = {device, SHERD_QUEUE_CALLER, .launch = {.pass = SHERD_PASS_ADD, .weight = 1}};
    int64_t size = sherd_type_size(type), most = scratch->bytes / size, total = member->count;
    int own_type = member->types[SHERD_LAYOUT_GRADIENT];
    sherd_gpu_enter(&engine->gpu);
    for (int64_t first = 0; first < total; first += most) {
        int64_t count = sherd_min(most, total - first);
        sherd_device_copy(device, batch.queue, scratch->data, (const char *)values + first * size,
                          count * size);
        append(&batch, (struct sherd_strip){
                           .count = count,
                           .target = {(char *)gradient + first * sherd_type_size(own_type), own_type},
                           .source = {scratch->data, type}});
        flush(&batch);
    }
    if (total > 0 && !sherd_device_holds(device, values))
        sherd_device_await(device, sherd_device_mark(device, batch.queue));
    sherd_gpu_leave(&engine->gpu);
    return sherd_device_status(device);
}

/* ---- The update ---- */

void sherd_gpu_update(sherd_engine *engine, int unit, const struct sherd_view views[SHERD_ARRAYS],
                      struct sherd_range blocks)
{
    const struct sherd_unit_plan *plan = &engine->plan.units[unit];
    bool measuring = engine->updater.measuring;
    struct batch batch = {engine->gpu.device, SHERD_QUEUE_COMPUTE,
                          .launch.pass = measuring ? SHERD_PASS_MEASURE : SHERD_PASS_UPDATE};
    for (struct sherd_block at = sherd_blocks(&plan->layout, blocks); next_strip(&at);) {
        const struct sherd_tensor_state *tensor = &engine->tensors[at.member->tensor];
        if (!tensor->updating)
            continue;
        struct sherd_strip strip = {.count = at.count,
                                    .target = operand(views[SHERD_ARRAY_WEIGHTS], &at),
                                    .source = operand(views[SHERD_ARRAY_SUM], &at),
                                    .master = operand(views[SHERD_ARRAY_MASTER], &at).data,
                                    .update = tensor->update};
        for (int array = SHERD_ARRAY_STATE; array < engine->plan.array_count; array++)
            strip.states[array - SHERD_ARRAY_STATE] = operand(views[array], &at).data;
        if (measuring)
            strip.squares =
                (double *)table(engine, SHERD_GPU_LAMB_NORMS) + 2 * sherd_own_block(plan, at.index);
        append(&batch, strip);
    }
    flush(&batch);
    engine->units[unit].updated = sherd_device_mark(batch.device, batch.queue);
}

int sherd_gpu_pull_lamb_norms(sherd_engine *engine)
{
    const struct sherd_plan *plan = &engine->plan;
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++)
        if (unit->updated_on_gpu && sherd_has_gradient(unit))
            sherd_device_copy(engine->gpu.device, SHERD_QUEUE_COMPUTE,
                              engine->updater.block_norms + 2 * unit->first_own_block,
                              (double *)table(engine, SHERD_GPU_LAMB_NORMS) + 2 * unit->first_own_block,
                              2 * sherd_range_size(unit->shard) * (int64_t)sizeof(double));
    return sherd_gpu_settle(engine);
}

/* ---- The norm ---- */

static int64_t culprit_bytes(const sherd_engine *engine)
{
    return engine->model.tensor_count * (int64_t)sizeof(int);
}

static int64_t square_bytes(const sherd_engine *engine)
{
    return engine->plan.own_blocks * (int64_t)sizeof(double);
}

int sherd_gpu_pull_squares(sherd_engine *engine)
{
    struct sherd_device *device = engine->gpu.device;
    if (!device)
        return 0;
    int *culprits = (void *)engine->storage.gpu_buffers[SHERD_GPU_REPORT].data;
    sherd_device_copy(device, SHERD_QUEUE_COMPUTE, culprits, table(engine, SHERD_GPU_CULPRITS),
                      culprit_bytes(engine));
    sherd_device_copy(device, SHERD_QUEUE_COMPUTE, engine->reducer.squares, table(engine, SHERD_GPU_SQUARES),
                      square_bytes(engine));
    SHERD_TRY(sherd_gpu_settle(engine));
    for (int i = 0; i < engine->model.tensor_count; i++)
        if (engine->tensors[i].nonfinite_rank < 0)
            engine->tensors[i].nonfinite_rank = culprits[i] - 1;
    return 0;
}

int sherd_gpu_push_squares(sherd_engine *engine)
{
    if (engine->gpu.device)
        sherd_device_copy(engine->gpu.device, SHERD_QUEUE_COMPUTE, table(engine, SHERD_GPU_SQUARES),
                          engine->reducer.squares, square_bytes(engine));
    return sherd_gpu_settle(engine);
}

void sherd_gpu_forget_culprits(sherd_engine *engine)
{
    if (engine->gpu.device)
        sherd_device_zero(engine->gpu.device, SHERD_QUEUE_COMPUTE, table(engine, SHERD_GPU_CULPRITS),
                          culprit_bytes(engine));
}

/* Neighbouring tensors' squares are neighbours too, so most models need one strip. */
static void append_squares(struct batch *batch, const sherd_engine *engine, int64_t first, int64_t count)
{
    double *squares = (double *)table(engine, SHERD_GPU_SQUARES) + first;
    struct sherd_strip *last = &batch->launch.strips[sherd_max(batch->launch.strip_count - 1, 0)];
    if (batch->launch.strip_count > 0 && (double *)last->source.data + last->count == squares)
        last->count += count;
    else
        append(batch, (struct sherd_strip){.count = count,
                                           .target.data = table(engine, SHERD_GPU_TALLY),
                                           .source = {squares, SHERD_F64}});
}

static void queue_tally(sherd_engine *engine, struct sherd_tally *result)
{
    struct batch batch = {engine->gpu.device, SHERD_QUEUE_COMPUTE, .launch.pass = SHERD_PASS_TALLY};
    sherd_device_zero(batch.device, batch.queue, table(engine, SHERD_GPU_TALLY), sizeof *result);
    for (int id = 0; id < engine->plan.unit_count; id++) {
        const struct sherd_unit_plan *unit = &engine->plan.units[id];
        for (struct sherd_block at = sherd_blocks(&unit->layout, unit->slice); next_strip(&at);)
            if (engine->units[id].has_sum && engine->tensors[at.member->tensor].trainable)
                append_squares(&batch, engine, sherd_own_block(unit, at.index),
                               sherd_ceil_div(at.count, SHERD_BLOCK));
    }
    flush(&batch);
    sherd_device_copy(batch.device, batch.queue, result, table(engine, SHERD_GPU_TALLY), sizeof *result);
}

/* A limb's sum is below 2^53 for up to 2^35 blocks, so each term is exact. */
static void add_tally(struct sherd_exact_sum *sum, const struct sherd_tally *tally)
{
    enum { LOWEST_BIT = -1075 }; /* of a significand, less its exponent field */
    for (int exponent = 0; exponent < SHERD_TALLY_EXPONENTS; exponent++)
        for (int limb = 0; limb < SHERD_TALLY_LIMBS; limb++)
            if (tally->sums[exponent][limb])
                sherd_exact_add(
                    sum, ldexp((double)tally->sums[exponent][limb],
                               LOWEST_BIT + (int)sherd_max(exponent, 1) + limb * SHERD_TALLY_LIMB_BITS));
}

int sherd_gpu_add_squares(sherd_engine *engine, struct sherd_exact_sum *sum, bool *added)
{
    struct sherd_device *device = engine->gpu.device;
    *added = false;
    if (!device || engine->model.has_local_tensors)
        return sherd_gpu_pull_squares(engine);
    struct sherd_tally *tally = (void *)engine->storage.gpu_buffers[SHERD_GPU_REPORT].data;
    queue_tally(engine, tally);
    struct sherd_mark copied = sherd_device_mark(device, SHERD_QUEUE_COMPUTE);
    SHERD_WAIT_UNTIL(engine->group, sherd_device_reached(device, copied));
    SHERD_TRY(sherd_device_status(device));

    struct sherd_exact_sum total = *sum;
    add_tally(&total, tally);
    *added = isfinite(sherd_exact_value(&total));
    if (!*added)
        return sherd_gpu_pull_squares(engine);
    *sum = total;
    return 0;
}
