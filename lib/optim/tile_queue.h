/* The tiles of one pass of the update, in the order in which their units are next used. Whichever processor
   is free takes the next that it can reach. Any thread may take tiles. */
#ifndef SHERD_LIB_OPTIM_TILE_QUEUE_H
#define SHERD_LIB_OPTIM_TILE_QUEUE_H

#include <pthread.h>

#include "lib/runtime/storage.h"

struct sherd_queued_unit {
    int id;
    unsigned reads;     /* arrays */
    double term_weight; /* as for a tile */
};

struct sherd_queued_tile {
    const struct sherd_queued_unit *unit;
    struct sherd_range blocks;
};

struct sherd_tile_queue {
    struct sherd_storage *storage;
    struct sherd_queued_unit *units; /* the owner fills these in between passes */
    int unit_count;

    /* By the set of processors that may update a unit, so that none waits behind another's tiles. */
    struct sherd_tile_cursor {
        int position;
        int64_t block;
    } cursors[SHERD_EITHER_SIDE + 1];
    pthread_mutex_t lock;               /* of those */
    _Atomic int64_t taken[SHERD_SIDES]; /* blocks, in all passes so far */
};

/* Destroy the queue even if this fails. */
int sherd_tile_queue_init(struct sherd_tile_queue *queue, struct sherd_storage *storage);
void sherd_tile_queue_destroy(struct sherd_tile_queue *queue);

/* Queues all tiles of the units, and counts them in the units' guards. */
void sherd_tile_queue_fill(struct sherd_tile_queue *queue);

/* Returns false if no tile is left for the processor, or if a save still needs the next one. */
bool sherd_tile_queue_take(struct sherd_tile_queue *queue, enum sherd_side side,
                           struct sherd_queued_tile *tile);

bool sherd_tile_queue_has_any(struct sherd_tile_queue *queue, enum sherd_side side);

#endif
