/* All ranks walk the tensor's chunks in the same order, and take part in those that they hold or want. That
   order makes waiting for one message at a time free of deadlock. */
#include "lib/runtime/access.h"

#include "lib/runtime/access/pairs.h"
#include "lib/runtime/access/route.h"
#include "lib/runtime/access/trees.h"

static int walk_piece(struct sherd_walk *walk)
{
    if (walk->route == SHERD_ROUTE_IN_PAIRS)
        return sherd_walk_in_pairs(walk);
    SHERD_TRY(walk->route == SHERD_ROUTE_ALONE ? sherd_walk_own_shard(walk) : sherd_walk_by_trees(walk));
    return sherd_walk_end_piece(walk);
}

static int walk_tensor(struct sherd_walk *walk)
{
    SHERD_TRY(sherd_walk_quiesce(walk));
    bool changes_squares = walk->writing && walk->array == SHERD_ARRAY_SUM;
    SHERD_TRY(changes_squares ? sherd_adder_download(walk->accessor->gradients->adder) : 0);
    SHERD_TRY(sherd_choose_route(walk));

    for (int piece = 0; piece < sherd_walk_tensor(walk)->piece_count; piece++)
        if (sherd_walk_turn_to_piece(walk, piece))
            SHERD_TRY(walk_piece(walk));
    return changes_squares ? sherd_adder_upload(walk->accessor->gradients->adder) : 0;
}

int sherd_access_read(const struct sherd_accessor *accessor, const struct sherd_access *access, void *values)
{
    struct sherd_walk walk = sherd_walk_begin(accessor, access, false);
    walk.values = values;
    return walk_tensor(&walk);
}

int sherd_access_write(const struct sherd_accessor *accessor, const struct sherd_access *access,
                       const void *values)
{
    struct sherd_walk walk = sherd_walk_begin(accessor, access, true);
    walk.values = (char *)values;
    return walk_tensor(&walk);
}
