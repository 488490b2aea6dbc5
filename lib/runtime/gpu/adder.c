#include "lib/runtime/gpu/adder.h"

#include <math.h>

#include "lib/runtime/gpu/batch.h"

static void add(const struct sherd_adder *adder, const struct sherd_addition *addition,
                struct sherd_range blocks)
{
    bool reduces = addition->source >= 0;
    struct sherd_batch batch = {adder->context->device, reduces ? SHERD_QUEUE_COMPUTE : SHERD_QUEUE_CALLER,
                                .launch = {.pass = SHERD_PASS_ADD,
                                           .weight = addition->weight,
                                           .fresh = addition->fresh,
                                           .suspect = addition->source + 1}};
    for (struct sherd_block at = sherd_blocks(&addition->unit->layout, blocks); sherd_next_strip(&at);) {
        struct sherd_strip strip = {.count = at.count,
                                    .target = sherd_operand_at(addition->sum, &at),
                                    .source = sherd_operand_at(addition->term, &at)};
        if (reduces) {
            strip.squares = (double *)sherd_gpu_table(adder->storage, SHERD_GPU_SQUARES) +
                            sherd_own_block(addition->unit, at.index);
            strip.culprit = (int *)sherd_gpu_table(adder->storage, SHERD_GPU_CULPRITS) + at.member->tensor;
        }
        if (strip.target.type != SHERD_ABSENT)
            sherd_batch_append(&batch, strip);
    }
    sherd_batch_flush(&batch);
}

static void convert(const struct sherd_adder *adder, const struct sherd_unit_layout *unit,
                    struct sherd_view to, struct sherd_view from)
{
    struct sherd_batch batch = {adder->context->device, SHERD_QUEUE_CALLER,
                                .launch.pass = SHERD_PASS_CONVERT};
    for (struct sherd_block at = sherd_blocks(unit, (struct sherd_range){0, unit->blocks});
         sherd_next_strip(&at);) {
        struct sherd_strip strip = {
            .count = at.count, .target = sherd_operand_at(to, &at), .source = sherd_operand_at(from, &at)};
        if (strip.target.data)
            sherd_batch_append(&batch, strip);
    }
    sherd_batch_flush(&batch);
}

static void zero(const struct sherd_adder *adder, char *data, int64_t bytes)
{
    sherd_device_zero(adder->context->device, SHERD_QUEUE_CALLER, data, bytes);
}

/* The values pass through scratch memory, which is aligned whether or not they are. */
static int add_values(const struct sherd_adder *adder, const struct sherd_member *member, char *gradient,
                      int type, const char *values)
{
    struct sherd_device *device = adder->context->device;
    const struct sherd_region *scratch = &adder->storage->gpu_buffers[SHERD_GPU_SCRATCH];
    struct sherd_batch batch = {device, SHERD_QUEUE_CALLER, .launch = {.pass = SHERD_PASS_ADD, .weight = 1}};
    int64_t size = sherd_type_size(type), most = scratch->bytes / size, total = member->count;
    int own_type = member->types[SHERD_LAYOUT_GRADIENT];
    for (int64_t first = 0; first < total; first += most) {
        int64_t count = sherd_min(most, total - first);
        sherd_device_copy(device, batch.queue, scratch->data, values + first * size, count * size);
        sherd_batch_append(
            &batch, (struct sherd_strip){.count = count,
                                         .target = {gradient + first * sherd_type_size(own_type), own_type},
                                         .source = {scratch->data, type}});
        sherd_batch_flush(&batch);
    }
    if (total > 0 && !sherd_device_holds(device, values))
        sherd_device_await(device, sherd_device_record(device, batch.queue));
    return sherd_device_status(device);
}

/* ---- Squares and culprits ---- */

static int64_t culprit_bytes(const struct sherd_adder *adder)
{
    return adder->context->model->tensor_count * (int64_t)sizeof(int);
}

static int64_t square_bytes(const struct sherd_adder *adder)
{
    return adder->context->plan->own_blocks * (int64_t)sizeof(double);
}

static int download(const struct sherd_adder *adder)
{
    const struct sherd_storage *storage = adder->storage;
    struct sherd_device *device = adder->context->device;
    int *culprits = (void *)storage->gpu_buffers[SHERD_GPU_REPORT].data;
    sherd_device_copy(device, SHERD_QUEUE_COMPUTE, culprits, sherd_gpu_table(storage, SHERD_GPU_CULPRITS),
                      culprit_bytes(adder));
    sherd_device_copy(device, SHERD_QUEUE_COMPUTE, adder->squares,
                      sherd_gpu_table(storage, SHERD_GPU_SQUARES), square_bytes(adder));
    SHERD_TRY(sherd_storage_await_device(storage));
    for (int i = 0; i < adder->context->model->tensor_count; i++)
        if (adder->culprits[i] < 0)
            adder->culprits[i] = culprits[i] - 1;
    return 0;
}

static int upload(const struct sherd_adder *adder)
{
    sherd_device_copy(adder->context->device, SHERD_QUEUE_COMPUTE,
                      sherd_gpu_table(adder->storage, SHERD_GPU_SQUARES), adder->squares,
                      square_bytes(adder));
    return sherd_storage_await_device(adder->storage);
}

static void forget_culprits(const struct sherd_adder *adder)
{
    sherd_device_zero(adder->context->device, SHERD_QUEUE_COMPUTE,
                      sherd_gpu_table(adder->storage, SHERD_GPU_CULPRITS), culprit_bytes(adder));
}

/* Neighbouring tensors' squares are neighbours too, so most models need one strip. */
static void append_squares(struct sherd_batch *batch, const struct sherd_storage *storage, int64_t first,
                           int64_t count)
{
    double *squares = (double *)sherd_gpu_table(storage, SHERD_GPU_SQUARES) + first;
    struct sherd_strip *last = &batch->launch.strips[sherd_max(batch->launch.strip_count - 1, 0)];
    if (batch->launch.strip_count > 0 && (double *)last->source.data + last->count == squares)
        last->count += count;
    else
        sherd_batch_append(batch,
                           (struct sherd_strip){.count = count,
                                                .target.data = sherd_gpu_table(storage, SHERD_GPU_TALLY),
                                                .source = {squares, SHERD_F64}});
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

static int tally_squares(const struct sherd_adder *adder, const bool *units, const bool *tensors,
                         struct sherd_exact_sum *sum)
{
    const struct sherd_storage *storage = adder->storage;
    struct sherd_tally *tally = (void *)storage->gpu_buffers[SHERD_GPU_REPORT].data;
    struct sherd_batch batch = {adder->context->device, SHERD_QUEUE_COMPUTE, .launch.pass = SHERD_PASS_TALLY};
    sherd_device_zero(batch.device, batch.queue, sherd_gpu_table(storage, SHERD_GPU_TALLY), sizeof *tally);
    for (int id = 0; id < storage->plan->unit_count; id++) {
        const struct sherd_unit_plan *unit = &storage->plan->units[id];
        for (struct sherd_block at = sherd_blocks(&unit->layout, unit->slice); sherd_next_strip(&at);)
            if (units[id] && tensors[at.member->tensor])
                append_squares(&batch, storage, sherd_own_block(unit, at.index),
                               sherd_ceil_div(at.count, SHERD_BLOCK));
    }
    sherd_batch_flush(&batch);
    sherd_device_copy(batch.device, batch.queue, tally, sherd_gpu_table(storage, SHERD_GPU_TALLY),
                      sizeof *tally);
    struct sherd_event copied = sherd_device_record(batch.device, batch.queue);
    SHERD_WAIT_UNTIL(adder->context->group, sherd_device_reached(batch.device, copied));
    add_tally(sum, tally);
    return sherd_device_status(batch.device);
}

const struct sherd_adder_ops sherd_gpu_adder = {add,    convert,         zero,         add_values, download,
                                                upload, forget_culprits, tally_squares};
