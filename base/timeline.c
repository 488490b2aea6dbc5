#include "base/timeline.h"

#include <pthread.h>
#include <stdbool.h>

#include "base/alloc.h"
#include "base/arith.h"

struct sherd_timeline {
    pthread_mutex_t lock;
    int64_t added, missed;
    bool has_stopped;
    struct sherd_interval intervals[SHERD_TIMELINE_INTERVALS]; /* circular */
};

int sherd_timeline_create(struct sherd_timeline **timeline)
{
    *timeline = calloc(1, sizeof **timeline);
    if (!*timeline)
        return SHERD_OUT_OF_MEMORY();
    pthread_mutex_init(&(*timeline)->lock, NULL);
    return 0;
}

void sherd_timeline_free(struct sherd_timeline *timeline)
{
    if (timeline)
        pthread_mutex_destroy(&timeline->lock);
    free(timeline);
}

void sherd_timeline_add(struct sherd_timeline *timeline, const struct sherd_interval *interval)
{
    pthread_mutex_lock(&timeline->lock);
    if (!timeline->has_stopped)
        timeline->intervals[timeline->added++ % SHERD_TIMELINE_INTERVALS] = *interval;
    pthread_mutex_unlock(&timeline->lock);
}

void sherd_timeline_miss(struct sherd_timeline *timeline)
{
    pthread_mutex_lock(&timeline->lock);
    timeline->missed++;
    pthread_mutex_unlock(&timeline->lock);
}

static int64_t oldest(const struct sherd_timeline *timeline)
{
    return sherd_max(timeline->added - SHERD_TIMELINE_INTERVALS, 0);
}

int64_t sherd_timeline_stop(struct sherd_timeline *timeline, int64_t *lost)
{
    pthread_mutex_lock(&timeline->lock);
    timeline->has_stopped = true;
    *lost = timeline->missed + oldest(timeline);
    pthread_mutex_unlock(&timeline->lock);
    return timeline->added - oldest(timeline);
}

const struct sherd_interval *sherd_timeline_at(const struct sherd_timeline *timeline, int64_t index)
{
    return &timeline->intervals[(oldest(timeline) + index) % SHERD_TIMELINE_INTERVALS];
}
