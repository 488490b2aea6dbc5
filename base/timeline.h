/* The latest intervals of one rank's work, for sherd.trace. Any thread may add one. Without a trace the
   timeline is NULL, and the inline calls do nothing. */
#ifndef SHERD_BASE_TIMELINE_H
#define SHERD_BASE_TIMELINE_H

#include <stddef.h>
#include <stdint.h>

#include "base/clock.h"

enum sherd_track {
    SHERD_TRACK_CALLER,
    SHERD_TRACK_HOST,
    SHERD_TRACK_ALL_GATHER,
    SHERD_TRACK_REDUCE_SCATTER,
    SHERD_TRACK_DRIVE_READS,
    SHERD_TRACK_DRIVE_WRITES,
    SHERD_TRACK_GPU, /* its first queue; the others follow */
    SHERD_TRACKS = SHERD_TRACK_GPU + 16
};

/* The texts must last as long as the timeline. */
struct sherd_interval {
    int track;
    const char *name, *subject; /* the latter is a unit's or a tensor's name, or NULL */
    int64_t bytes;              /* 0: not known */
    double start, end;          /* by sherd_now */
};

enum { SHERD_TIMELINE_INTERVALS = 1 << 17 };

struct sherd_timeline;

int sherd_timeline_create(struct sherd_timeline **timeline);
void sherd_timeline_free(struct sherd_timeline *timeline);

/* Once it is full, this replaces the oldest. */
void sherd_timeline_add(struct sherd_timeline *timeline, const struct sherd_interval *interval);

/* Counts one that could not be timed. */
void sherd_timeline_miss(struct sherd_timeline *timeline);

static inline double sherd_timeline_now(const struct sherd_timeline *timeline)
{
    return timeline ? sherd_now() : 0;
}

/* Adds an interval that ends now. */
static inline void sherd_timeline_end(struct sherd_timeline *timeline, enum sherd_track track,
                                      const char *name, const char *subject, double start)
{
    if (timeline)
        sherd_timeline_add(timeline, &(struct sherd_interval){track, name, subject, 0, start, sherd_now()});
}

/* Ignores all later intervals, so that the rest can be read. Returns how many are kept. */
int64_t sherd_timeline_stop(struct sherd_timeline *timeline, int64_t *lost);

/* In the order in which they were added. */
const struct sherd_interval *sherd_timeline_at(const struct sherd_timeline *timeline, int64_t index);

#endif
