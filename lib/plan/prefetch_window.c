#include "lib/plan/prefetch_window.h"

const struct sherd_sighting *sherd_prefetch_window_find(const struct sherd_prefetch_window *window, int unit)
{
    for (int i = 0; i < window->count; i++)
        if (window->units[i].unit == unit)
            return &window->units[i];
    return NULL;
}

void sherd_look_ahead(const struct sherd_plan *plan, const int *coming, int length, int64_t live,
                      int acquired, struct sherd_prefetch_window *window)
{
    const struct sherd_lookahead *limits = &plan->lookahead;
    int64_t distance = 0, distinct = 0, bytes = 0;
    window->count = 0;
    for (int i = 0; i < length && i < SHERD_PREFETCH_WINDOW; i++) {
        const struct sherd_unit_plan *unit = &plan->units[coming[i]];
        int64_t elements = unit->layout.elements, size = unit->layout.bytes[SHERD_LAYOUT_WEIGHTS];
        if (!sherd_prefetch_window_find(window, coming[i])) {
            if (!unit->homes[SHERD_ARRAY_WEIGHTS].whole && coming[i] != acquired) {
                live += elements;
                bool has_own_slot = size > plan->weights_pool.small_bytes || unit->layout.is_local;
                bytes += has_own_slot ? 0 : size;
                if (live > limits->live_elements || bytes > limits->bytes)
                    return;
            }
            bool first = distinct == 0 && limits->prefetch_elements > 0;
            distinct += elements;
            window->units[window->count++] = (struct sherd_sighting){
                coming[i], distance < limits->reuse_elements, first || distinct <= limits->prefetch_elements};
        }
        distance += elements;
    }
}
