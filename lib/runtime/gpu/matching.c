#include "lib/runtime/gpu/matching.h"

#include <stdbool.h>
#include <stddef.h>

/* A rank with few choices goes early, before another takes what it needs. */
static bool comes_before(const struct sherd_gpu_offer *a, const struct sherd_gpu_offer *b)
{
    if ((a->choices == 1) != (b->choices == 1))
        return a->choices == 1;
    if (a->users != b->users)
        return a->users < b->users;
    if (a->choices != b->choices)
        return a->choices < b->choices;
    return a->nearness != b->nearness ? a->nearness > b->nearness : a->rank < b->rank;
}

int sherd_match_gpus(struct sherd_gpu_offer *offers, int count, int rank)
{
    struct sherd_gpu_offer *end = offers + count;
    for (struct sherd_gpu_offer *offer = offers; offer < end; offer++) {
        offer->users = offer->choices = 0;
        for (const struct sherd_gpu_offer *other = offers; other < end; other++)
            offer->choices += other->rank == offer->rank;
    }
    for (;;) {
        const struct sherd_gpu_offer *best = NULL;
        for (const struct sherd_gpu_offer *offer = offers; offer < end; offer++)
            if (offer->choices > 0 && (!best || comes_before(offer, best)))
                best = offer;
        if (!best || best->rank == rank)
            return best ? (int)(best - offers) : 0;
        for (struct sherd_gpu_offer *offer = offers; offer < end; offer++) {
            offer->users += offer->identity == best->identity;
            offer->choices = offer->rank == best->rank ? 0 : offer->choices;
        }
    }
}
