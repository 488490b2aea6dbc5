#include "lib/addition.h"

#include <math.h>

#include "base/parallel.h"
#include "lib/gpu/passes.h"

void sherd_reduce_record(sherd_engine *engine, const struct sherd_unit_plan *unit,
                         const struct sherd_block *block, double squares, int source)
{
    struct sherd_tensor_state *tensor = &engine->tensors[block->member->tensor];
    engine->reducer.squares[sherd_own_block(unit, block->index)] = squares;
    if (!isfinite(squares) && tensor->nonfinite_rank < 0)
        tensor->nonfinite_rank = source;
}

static void add_on_host(void *context, struct sherd_range blocks)
{
    const struct sherd_addition *a = context;
    sherd_engine *engine = a->engine;
    for (struct sherd_block block = sherd_blocks(&a->unit->layout, blocks); sherd_next_block(&block);) {
        const struct sherd_member *member = block.member;
        void *sum = sherd_view_at(a->sum, member, block.first);
        if (!sum)
            continue;
        double squares = sherd_block_add(engine->kernels, sum, sherd_view_type(a->sum, member), a->fresh,
                                         sherd_view_at(a->term, member, block.first),
                                         sherd_view_type(a->term, member), a->weight, block.count);
        if (a->source != SHERD_UNRECORDED)
            sherd_reduce_record(engine, a->unit, &block, squares, a->source);
    }
}

void sherd_add_blocks_on_host(struct sherd_addition *addition, struct sherd_range blocks)
{
    sherd_parallel_for(addition->engine->threads, blocks, add_on_host, addition);
}

void sherd_add_blocks(struct sherd_addition *addition, struct sherd_range blocks)
{
    if (blocks.first >= blocks.end)
        return;
    if (addition->engine->plan.gpu.used)
        sherd_gpu_add(addition, blocks);
    else
        sherd_add_blocks_on_host(addition, blocks);
}

struct conversion {
    const struct sherd_kernels *kernels;
    const struct sherd_unit_layout *unit;
    struct sherd_view to, from;
};

static void convert_on_host(void *context, struct sherd_range blocks)
{
    const struct conversion *c = context;
    for (struct sherd_block block = sherd_blocks(c->unit, blocks); sherd_next_block(&block);) {
        void *to = sherd_view_at(c->to, block.member, block.first);
        if (to)
            sherd_convert(c->kernels, to, sherd_view_type(c->to, block.member),
                          sherd_view_at(c->from, block.member, block.first),
                          sherd_view_type(c->from, block.member), block.count);
    }
}

void sherd_convert_unit(sherd_engine *engine, const struct sherd_unit_layout *unit, struct sherd_view to,
                        struct sherd_view from)
{
    if (engine->plan.gpu.used)
        sherd_gpu_convert(engine, unit, to, from);
    else
        sherd_parallel_for(engine->threads, (struct sherd_range){0, unit->blocks}, convert_on_host,
                           &(struct conversion){engine->kernels, unit, to, from});
}

double sherd_magnitude(double weight)
{
    return weight > 0 ? ldexp(1, ilogb(weight)) : 0;
}
