/* Rows of a table, by their ids. */
#include <stdlib.h>

#include "models/ops/cpu/cpu.h"

/* The row's place in the table, or -1 if it is not in this part. */
static int64_t entry_of(const struct sherd_embedding *embedding, int64_t row)
{
    int64_t entry = embedding->ids[row] - embedding->first;
    return entry >= 0 && entry < embedding->count ? entry : -1;
}

int sherd_cpu_embed(const struct sherd_processor *cpu, const struct sherd_embedding *embedding)
{
    int64_t width = embedding->width;
    AMONG(threads_for(cpu, embedding->rows * width))
    for (int64_t row = 0; row < embedding->rows; row++) {
        int64_t entry = entry_of(embedding, row);
        if (entry < 0)
            continue;
        float *y = (float *)embedding->y.data + row * width;
        const float *found = read_reals(cpu, embedding->table, entry * width, width, y);
        if (embedding->base.data)
            cpu->kernels->add(width, found, (const float *)embedding->base.data + row * width, y);
        else
            write_reals(cpu, embedding->y, row * width, width, found);
    }
    return 0;
}

struct use {
    int32_t entry, row;
};

static int compare_uses(const void *one, const void *other)
{
    const struct use *a = one, *b = other;
    return a->entry != b->entry ? a->entry - b->entry : a->row - b->row;
}

/* Sorting brings an entry's terms together, so that a 16-bit gradient is rounded once. */
int sherd_cpu_embed_backward(const struct sherd_processor *cpu, const struct sherd_embedding *embedding)
{
    int64_t width = embedding->width;
    float *room = cpu->workspace;
    struct use *uses = (struct use *)(room + width), *end = uses;
    for (int32_t row = 0; row < embedding->rows; row++)
        if (entry_of(embedding, row) >= 0)
            *end++ = (struct use){(int32_t)entry_of(embedding, row), row};
    qsort(uses, (size_t)(end - uses), sizeof *uses, compare_uses);

    if (!embedding->add)
        TRY(sherd_cpu_sum(cpu,
                          &(struct sherd_sum){.count = embedding->count * width, .y = embedding->dtable}));
    for (const struct use *use = uses; use < end;) {
        int64_t entry = use->entry;
        float *sum = start_sum(cpu, embedding->dtable, entry * width, width, true, room);
        for (; use < end && use->entry == entry; use++)
            cpu->kernels->add(width, sum, (const float *)embedding->dy.data + use->row * width, sum);
        write_reals(cpu, embedding->dtable, entry * width, width, sum);
    }
    return 0;
}
