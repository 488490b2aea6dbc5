/* One processor's part in a pass of the update. It takes tiles from the queue, has its stream bring them,
   computes, and tells the units' guards what has been written. */
#ifndef SHERD_LIB_OPTIM_PIPELINE_H
#define SHERD_LIB_OPTIM_PIPELINE_H

#include "base/worker.h"
#include "lib/optim/tile.h"
#include "lib/optim/tile_queue.h"

/* What a pass does to each tile. */
struct sherd_update_pass {
    const struct sherd_tensor_update *tensors;
    unsigned unread, writes; /* arrays */
    double *norms;           /* as for a tile */
};

struct sherd_pipeline {
    struct sherd_tile_queue *queue;
    enum sherd_side side;
    struct sherd_stream *stream;
    struct sherd_worker *worker; /* NULL: the pipeline runs inside sherd_pipeline_advance */

    struct sherd_update_pass pass;
    struct sherd_queued_tile *tiles; /* by the stream's slots */
    int64_t reported;                /* the stream's tiles that the guards know to be written */
    bool is_busy;
};

/* Destroy the pipeline even if this fails. That stops it between two tiles. */
int sherd_pipeline_init(struct sherd_pipeline *pipeline, struct sherd_tile_queue *queue,
                        enum sherd_side side);
void sherd_pipeline_destroy(struct sherd_pipeline *pipeline);

/* The stream is the pipeline's until it is no longer busy. */
void sherd_pipeline_start(struct sherd_pipeline *pipeline, struct sherd_update_pass pass);

/* Does a bounded share of the work, or looks whether the worker has finished. */
int sherd_pipeline_advance(struct sherd_pipeline *pipeline);

#endif
