#include "lib/runtime/access/fill.h"

#include "base/parallel.h"
#include "lib/runtime/access/walk.h"
#include "lib/runtime/gpu/batch.h"
#include "mpi/collective.h"

struct filling {
    const struct sherd_walk *walk;
    struct sherd_distribution from;
};

static void fill_blocks(void *context, struct sherd_range blocks)
{
    const struct filling *f = context;
    const struct sherd_kernels *kernels = f->walk->context->kernels;
    struct sherd_block_buffer values;
    for (struct sherd_block block = sherd_blocks(&f->walk->unit->layout, blocks); sherd_next_block(&block);) {
        sherd_block_draw(kernels, values.f64, f->from, block.first, block.count);
        for (int array = 0; array < f->walk->context->plan->array_count; array++) {
            struct sherd_operand to = sherd_operand_at(f->walk->views[array], &block);
            if (to.data)
                sherd_convert(kernels, to.data, to.type, &values, SHERD_F64, block.count);
        }
    }
}

static int fill_on_host(struct sherd_walk *walk, struct filling *filling, unsigned arrays,
                        struct sherd_range blocks)
{
    for (int64_t block = blocks.first; arrays && block < blocks.end;) {
        struct sherd_range tile = sherd_grid_cell(walk->context->plan->tile_blocks, block, blocks);
        SHERD_TRY(sherd_storage_open_tile(walk->accessor->storage, sherd_walk_stream(walk), walk->unit, tile,
                                          arrays, arrays, walk->views));
        sherd_parallel_for(walk->context->threads, tile, fill_blocks, filling);
        sherd_stream_pop(sherd_walk_stream(walk));
        block = tile.end;
    }
    return 0;
}

static void fill_on_gpu(const struct filling *filling, int array, struct sherd_range blocks)
{
    const struct sherd_walk *walk = filling->walk;
    struct sherd_view view = sherd_storage_view(walk->accessor->storage, walk->unit, array);
    struct sherd_batch batch = {walk->context->device, SHERD_QUEUE_COMPUTE,
                                .launch = {.pass = SHERD_PASS_FILL, .distribution = filling->from}};
    for (struct sherd_block at = sherd_blocks(&walk->unit->layout, blocks); sherd_next_strip(&at);)
        sherd_batch_append(&batch,
                           (struct sherd_strip){at.first, at.count, .target = sherd_operand_at(view, &at)});
    sherd_batch_flush(&batch);
}

/* Working weights are drawn where they are, rather than sent from their master: fp64 reaches them by way of
   fp32, so the bits are the same. */
static int fill_piece(struct sherd_walk *walk, struct filling *filling)
{
    struct sherd_range blocks =
        sherd_intersect(sherd_member_blocks(walk->member, walk->hull), walk->unit->shard);
    unsigned arrays = SHERD_BIT(walk->array) | SHERD_BIT(walk->access->array), on_gpu = 0;
    SHERD_TRY(sherd_storage_await_save(walk->accessor->storage, walk->member->unit));
    for (int array = 0; array < walk->context->plan->array_count; array++) {
        if (arrays & SHERD_BIT(array) && walk->unit->homes[array].store == SHERD_STORE_DEVICE) {
            fill_on_gpu(filling, array, blocks);
            on_gpu |= SHERD_BIT(array);
        }
    }
    SHERD_TRY(fill_on_host(walk, filling, arrays & ~on_gpu, blocks));
    SHERD_TRY(on_gpu ? sherd_storage_await_device(walk->accessor->storage) : 0);
    return sherd_walk_end_piece(walk);
}

int sherd_fill(const struct sherd_accessor *accessor, int tensor, int array,
               struct sherd_distribution distribution)
{
    struct sherd_access access = {.tensor = tensor, .array = array};
    struct sherd_walk walk = sherd_walk_begin(accessor, &access, true);
    struct filling filling = {&walk, distribution};
    walk.hull = (struct sherd_range){0, sherd_walk_tensor(&walk)->count};
    SHERD_TRY(sherd_walk_quiesce(&walk));
    /* This also waits for neighbours that are still reading shared weights. */
    SHERD_TRY(sherd_group_share(walk.context->group, &filling.from, sizeof filling.from));
    for (int piece = 0; piece < sherd_walk_tensor(&walk)->piece_count; piece++)
        if (sherd_walk_turn_to_piece(&walk, piece))
            SHERD_TRY(fill_piece(&walk, &filling));
    return 0;
}
