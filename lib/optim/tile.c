#include "lib/optim/tile.h"

#include "base/parallel.h"
#include "lib/runtime/gpu/batch.h"

/* ---- On the host ---- */

struct pass {
    const struct sherd_tile *tile;
    int status, failed_tensor; /* what the caller's rule returned */
};

/* One block of a tensor, all in the type of its optimizer state. */
struct operands {
    int type;
    const struct sherd_arithmetic *arithmetic;
    void *weights, *states[SHERD_MAX_STATES];
    const void *sum;
};

static void measure_block(const struct sherd_tile *tile, const struct sherd_block *block,
                          const struct operands *x)
{
    double *norms = &tile->norms[2 * sherd_own_block(tile->unit, block->index)];
    struct sherd_block_buffer direction;
    x->arithmetic->lamb_measure(&tile->tensors[block->member->tensor].coefficients, x->weights, x->sum,
                                x->states, &direction, block->count);
    norms[0] = x->arithmetic->squares(x->weights, block->count);
    norms[1] = x->arithmetic->squares(&direction, block->count);
}

static void call_rule(struct pass *pass, const struct sherd_block *block, const struct operands *x)
{
    const struct sherd_model *model = pass->tile->storage->context->model;
    const struct sherd_tensor_update *update = &pass->tile->tensors[block->member->tensor];
    struct sherd_block_buffer gradient;
    x->arithmetic->divide(&gradient, x->sum, update->coefficients.divisor, block->count);
    pass->failed_tensor = block->member->tensor;
    pass->status = model->rule(model->rule_context, block->member->tensor, block->first, block->count,
                               x->type, x->weights, &gradient, x->states, update->coefficients.step,
                               update->coefficients.coupled_decay, update->number);
}

static void update_block(struct pass *pass, const struct sherd_block *block)
{
    const struct sherd_tile *tile = pass->tile;
    const struct sherd_context *context = tile->storage->context;
    const struct sherd_member *member = block->member;
    const struct sherd_update *update = &tile->tensors[member->tensor].coefficients;
    void *working = sherd_view_at(tile->views[SHERD_ARRAY_WEIGHTS], member, block->first);
    void *master = sherd_view_at(tile->views[SHERD_ARRAY_MASTER], member, block->first);

    struct sherd_block_buffer widened;
    int type = member->types[SHERD_LAYOUT_STATE];
    struct operands x = {type, sherd_arithmetic(context->kernels, type),
                         .weights = master ? master : working};
    x.sum = sherd_block_as(context->kernels, type,
                           sherd_view_at(tile->views[SHERD_ARRAY_SUM], member, block->first),
                           member->types[SHERD_LAYOUT_SUM], block->count, &widened);
    for (int array = SHERD_ARRAY_STATE; array < context->plan->array_count; array++)
        x.states[array - SHERD_ARRAY_STATE] = sherd_view_at(tile->views[array], member, block->first);

    if (tile->norms) {
        measure_block(tile, block, &x);
        return;
    }
    if (context->model->rule)
        call_rule(pass, block, &x);
    else
        x.arithmetic->update(update, x.weights, x.sum, x.states, block->count);
    if (update->is_bounded)
        x.arithmetic->bound(update, x.weights, block->count);
    if (master)
        sherd_convert(context->kernels, working, member->types[SHERD_LAYOUT_WEIGHTS], master, type,
                      block->count);
}

static void update_blocks(void *context, struct sherd_range blocks)
{
    struct pass *pass = context;
    for (struct sherd_block block = sherd_blocks(&pass->tile->unit->layout, blocks);
         !pass->status && sherd_next_block(&block);)
        if (pass->tile->tensors[block.member->tensor].is_updated)
            update_block(pass, &block);
}

int sherd_update_on_host(const struct sherd_tile *tile)
{
    const struct sherd_context *context = tile->storage->context;
    struct pass pass = {.tile = tile};
    sherd_parallel_for(context->model->rule ? 1 : context->threads, tile->blocks, update_blocks, &pass);
    if (!pass.status)
        return 0;
    return SHERD_FAIL(SHERD_ERR_CALLBACK, "the update rule returned %d for tensor \"%s\"", pass.status,
                      context->model->tensors[pass.failed_tensor].name);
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
        const struct sherd_tensor_update *tensor = &tile->tensors[at.member->tensor];
        if (!tensor->is_updated)
            continue;
        struct sherd_strip strip = {.count = at.count,
                                    .target = sherd_operand_at(tile->views[SHERD_ARRAY_WEIGHTS], &at),
                                    .source = sherd_operand_at(tile->views[SHERD_ARRAY_SUM], &at),
                                    .master = sherd_operand_at(tile->views[SHERD_ARRAY_MASTER], &at).data,
                                    .update = tensor->coefficients};
        for (int array = SHERD_ARRAY_STATE; array < storage->plan->array_count; array++)
            strip.states[array - SHERD_ARRAY_STATE] = sherd_operand_at(tile->views[array], &at).data;
        if (tile->norms)
            strip.squares = norms_on_gpu(storage, sherd_own_block(tile->unit, at.index));
        sherd_batch_append(&batch, strip);
    }
    sherd_batch_flush(&batch);
}

int sherd_download_norms(const struct sherd_storage *storage, double *norms)
{
    const struct sherd_plan *plan = storage->plan;
    for (const struct sherd_unit_plan *unit = plan->units; unit < plan->units + plan->unit_count; unit++)
        if (unit->updated_on_gpu && sherd_has_gradient(unit))
            sherd_device_copy(storage->context->device, SHERD_QUEUE_COMPUTE,
                              norms + 2 * unit->first_own_block, norms_on_gpu(storage, unit->first_own_block),
                              2 * sherd_range_size(unit->shard) * (int64_t)sizeof(double));
    return sherd_storage_await_device(storage);
}
