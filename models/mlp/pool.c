#include "models/mlp/pool.h"

#include <stdlib.h>

#include "models/mlp/collectives.h"

/* Trainers are spread over the node's ranks, and so over its sockets. */
void sherd_mlp_assign_trainers(struct sherd_mlp_pool *pool, int64_t trainers_per_node)
{
    pool->trainers = (int)sherd_min(trainers_per_node, pool->sharers);
    pool->trainer = -1;
    for (int trainer = 0; trainer < pool->trainers; trainer++)
        if ((int64_t)trainer * pool->sharers / pool->trainers == pool->place)
            pool->trainer = trainer;
}

static int64_t bytes_for(const sherd_mlp *model, int64_t rows)
{
    return rows * sherd_mlp_scale_count(&model->spec) / 2 * (int64_t)sizeof(float);
}

/* The buffer has the inputs of all the rows that it has room for, and then their targets. */
static struct sherd_mlp_batch rows_from(const sherd_mlp *model, int64_t first, int64_t end)
{
    const struct sherd_mlp_spec *spec = &model->spec;
    if (first == end)
        return (struct sherd_mlp_batch){0};
    float *targets = model->samples + model->sample_room * spec->widths[0];
    return (struct sherd_mlp_batch){end - first, model->samples + first * spec->widths[0],
                                    targets + first * spec->widths[spec->layers]};
}

static int make_own_room(sherd_mlp *model, int64_t samples)
{
    if (samples <= model->sample_room)
        return 0;
    free(model->samples);
    model->samples = malloc((size_t)bytes_for(model, samples));
    model->sample_room = model->samples ? samples : 0;
    return model->samples ? 0 : OUT_OF_MEMORY();
}

/* (C) Mapping takes all nodes, so all do it when one must. */
static int make_shared_room(sherd_mlp *model, int64_t samples)
{
    double crowded_ranks;
    TRY(sherd_sum(model->forum, &(double){samples > model->sample_room}, 1, &crowded_ranks));
    if (crowded_ranks == 0)
        return 0;
    int64_t rows = sherd_max(samples + samples / 4, model->sample_room);
    TRY(sherd_unmap_shared(model->forum, model->samples));
    model->samples = NULL;
    model->sample_room = 0;
    void *memory;
    int place, sharers;
    TRY(sherd_map_shared(model->forum, bytes_for(model, rows), &memory, &place, &sharers));
    model->samples = memory;
    TRY(sherd_agree(model->forum, sharers == model->pool.sharers
                                      ? 0
                                      : FAIL(SHERD_ERR_MEMORY, "/dev/shm has no room to pool %lld samples",
                                             (long long)samples)));
    model->sample_room = rows;
    return 0;
}

int sherd_mlp_place_samples(sherd_mlp *model, const char *call, int checked, int64_t samples,
                            struct sherd_mlp_batch *own, struct sherd_mlp_batch *share)
{
    if (checked)
        return sherd_mlp_begin_collective(model, call, NULL, 0, checked);
    const struct sherd_mlp_pool *pool = &model->pool;
    if (!pool->counts) {
        TRY(sherd_mlp_begin_collective(model, call, NULL, 0, make_own_room(model, samples)));
        *own = *share = rows_from(model, 0, samples);
        return 0;
    }
    pool->counts[pool->place] = samples;
    TRY(sherd_mlp_begin_collective(model, call, NULL, 0, 0));
    int64_t before = 0, total = 0;
    for (int place = 0; place < pool->sharers; place++) {
        before += place < pool->place ? pool->counts[place] : 0;
        total += pool->counts[place];
    }
    TRY(make_shared_room(model, total));
    *own = rows_from(model, before, before + samples);
    if (pool->trainer >= 0)
        *share = rows_from(model, total * pool->trainer / pool->trainers,
                           total * (pool->trainer + 1) / pool->trainers);
    return 0;
}
