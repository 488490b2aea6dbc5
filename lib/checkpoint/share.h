/* A rank's share of a checkpoint's shards. A writer with W ranks gives each a shard in every run of W, in the
   order of their slices. So if the model was laid out as it is now, a slice lies in the same part of each
   run, on any number of ranks. Nothing but the cost of a load depends on that guess. */
#ifndef SHERD_LIB_CHECKPOINT_SHARE_H
#define SHERD_LIB_CHECKPOINT_SHARE_H

#include "lib/checkpoint/manifest.h"

struct sherd_shard_share {
    int run;        /* its length */
    int first, end; /* within each run; the shares of all ranks cover it once */
    int reach;      /* beyond `first`: the end, or one more if the slice extends into that shard */
};

/* Without an engine's context, the share is all. */
static inline struct sherd_shard_share sherd_share_of(const struct sherd_manifest *manifest,
                                                      const struct sherd_context *context)
{
    int count = manifest->shard_count;
    if (!context)
        return (struct sherd_shard_share){count, 0, count, count};
    int pieces = context->model->most_pieces, ranks = context->plan->ranks;
    /* A manifest that does not count its ranks is taken to have the engine's pieces. */
    int run = manifest->ranks > 0 && count % manifest->ranks == 0 ? (int)manifest->ranks
              : pieces > 0 && count % pieces == 0                 ? count / pieces
                                                                  : count;
    int64_t slice = sherd_slice_number(context->plan->partition, context->plan->rank);
    return (struct sherd_shard_share){run, (int)(slice * run / ranks), (int)((slice + 1) * run / ranks),
                                      (int)sherd_ceil_div((slice + 1) * run, ranks)};
}

static inline bool sherd_share_reaches(struct sherd_shard_share share, int shard)
{
    return shard % share.run >= share.first && shard % share.run < share.reach;
}

/* The slices of the ranks whose shares reach the shard. */
static inline struct sherd_range sherd_slices_reaching(struct sherd_shard_share share, int64_t ranks,
                                                       int shard)
{
    int64_t place = shard % share.run;
    return (struct sherd_range){place * ranks / share.run, sherd_ceil_div((place + 1) * ranks, share.run)};
}

/* A rank whose share reaches the shard. If there are several, the ranks that ask are spread over them. */
static inline int sherd_reader_of(struct sherd_shard_share share, const struct sherd_context *context,
                                  int shard)
{
    const struct sherd_plan *plan = context->plan;
    struct sherd_range slices = sherd_slices_reaching(share, plan->ranks, shard);
    return sherd_slice_rank(plan->partition, (int)(slices.first + plan->rank % (slices.end - slices.first)));
}

#endif
