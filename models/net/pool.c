/* The pool has one array for each role, in which the ranks' samples follow each other. Its type is the widest
   of theirs. */
#include "models/net/pool.h"

#include <string.h>

#include "models/net/batch.h"

/* Trainers are spread over the node's ranks, and so over its sockets. */
void sherd_pool_assign_trainers(struct sherd_net_pool *pool, int64_t trainers_per_node)
{
    pool->trainers = (int)sherd_min(trainers_per_node, pool->sharers);
    pool->trainer = -1;
    for (int trainer = 0; trainer < pool->trainers; trainer++)
        if ((int64_t)trainer * pool->sharers / pool->trainers == pool->place)
            pool->trainer = trainer;
}

struct contents {
    int type;
    int64_t samples, bytes;
    int64_t offsets[SHERD_ROLES]; /* -1 if no rank has the array */
};

static struct contents survey(const struct sherd_net_pool *pool)
{
    const struct sherd_net_batch *end = pool->batches + pool->sharers;
    struct contents contents = {.type = SHERD_F32};
    for (const struct sherd_net_batch *batch = pool->batches; batch < end; batch++) {
        contents.samples += batch->samples;
        contents.type = batch->samples > 0 && batch->type == SHERD_F64 ? SHERD_F64 : contents.type;
    }
    for (int role = 0; role < SHERD_ROLES; role++) {
        int64_t elements = 0;
        bool is_used = false;
        for (const struct sherd_net_batch *batch = pool->batches; batch < end; batch++) {
            elements += batch->samples * sherd_sample_size(batch, role);
            is_used |= batch->arrays[role] != NULL;
        }
        contents.offsets[role] = is_used ? contents.bytes : -1;
        contents.bytes += is_used ? elements * sherd_type_size(contents.type) : 0;
    }
    return contents;
}

/* (C) Mapping takes all nodes, so all do it when one must. */
static int make_room(sherd_net *net, const struct contents *contents)
{
    struct sherd_net_pool *pool = &net->pool;
    double crowded_ranks;
    TRY(sherd_sum(net->forum, &(double){contents->bytes > pool->bytes}, 1, &crowded_ranks));
    if (crowded_ranks == 0)
        return 0;
    int64_t bytes = sherd_max(contents->bytes + contents->bytes / 4, pool->bytes);
    TRY(sherd_unmap_shared(net->forum, pool->memory));
    pool->memory = NULL;
    pool->bytes = 0;
    void *memory;
    int place, sharers;
    TRY(sherd_map_shared(net->forum, bytes, &memory, &place, &sharers));
    pool->memory = memory;
    TRY(sherd_agree(net->forum, sharers == pool->sharers
                                    ? 0
                                    : FAIL(SHERD_ERR_MEMORY, "/dev/shm has no room to pool %lld samples",
                                           (long long)contents->samples)));
    pool->bytes = bytes;
    return 0;
}

/* Without `from`, the elements become 1. */
static void copy_array(const struct sherd_net_batch *to, const struct sherd_net_batch *from, int role)
{
    int64_t count = to->samples * sherd_sample_size(to, role);
    const char *values = from->arrays[role];
    if (!to->arrays[role])
        return;
    if (values && to->type == from->type) {
        memcpy(to->arrays[role], values, (size_t)(count * sherd_type_size(to->type)));
        return;
    }
    for (int64_t i = 0; i < count; i++)
        sherd_set_element(to->type, to->arrays[role], i, values ? sherd_element(from->type, values, i) : 1);
}

/* Neighbours on one grid make one part. */
static void add_part(struct sherd_net_batch *parts, int *count, struct sherd_net_batch part)
{
    if (*count > 0 && memcmp(&parts[*count - 1].grid, &part.grid, sizeof part.grid) == 0)
        parts[*count - 1].samples += part.samples;
    else
        parts[(*count)++] = part;
}

int sherd_pool_gather(sherd_net *net, const struct sherd_net_batch *own, struct sherd_net_batch *copy,
                      int *count)
{
    struct sherd_net_pool *pool = &net->pool;
    struct contents contents = survey(pool);
    TRY(make_room(net, &contents));
    struct sherd_range share = {contents.samples * pool->trainer / pool->trainers,
                                contents.samples * (pool->trainer + 1) / pool->trainers};
    int64_t before = 0;
    *count = 0;
    for (int place = 0; place < pool->sharers; place++) {
        struct sherd_net_batch batch = pool->batches[place];
        batch.type = contents.type;
        for (int role = 0; role < SHERD_ROLES; role++) {
            int64_t *offset = &contents.offsets[role];
            batch.arrays[role] = *offset >= 0 ? pool->memory + *offset : NULL;
            *offset += *offset >= 0
                           ? batch.samples * sherd_sample_size(&batch, role) * sherd_type_size(batch.type)
                           : 0;
        }
        if (place == pool->place)
            *copy = batch;
        struct sherd_range common =
            sherd_intersect(share, (struct sherd_range){before, before + batch.samples});
        if (sherd_range_size(common) > 0)
            add_part(pool->parts, count,
                     sherd_part_of_batch(batch, common.first - before, sherd_range_size(common)));
        before += batch.samples;
    }
    for (int role = 0; role < SHERD_ROLE_OUTPUTS; role++)
        copy_array(copy, own, role);
    return sherd_agree(net->forum, 0);
}

void sherd_pool_take_results(const struct sherd_net_batch *own, const struct sherd_net_batch *copy)
{
    for (int role = SHERD_ROLE_OUTPUTS; role < SHERD_ROLES; role++)
        copy_array(own, copy, role);
}
