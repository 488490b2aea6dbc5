#include "lib/runtime/access/accessor.h"

#include "base/alloc.h"

int sherd_accessor_init(struct sherd_accessor *accessor, struct sherd_prefetcher *prefetcher,
                        const struct sherd_gradients *gradients)
{
    *accessor = (struct sherd_accessor){prefetcher->context, prefetcher->gather->storage, prefetcher,
                                        gradients, NULL};
    return SHERD_ALLOCATE(accessor->requests, accessor->context->plan->ranks);
}

void sherd_accessor_destroy(struct sherd_accessor *accessor)
{
    free(accessor->requests);
}
