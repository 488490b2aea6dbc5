/* The units that the caller holds, one by one or all at once in a gather scope. The calls here trust their
 * arguments. */
#ifndef SHERD_LIB_RUNTIME_ACQUIRE_H
#define SHERD_LIB_RUNTIME_ACQUIRE_H

#include "lib/runtime/access.h"
#include "lib/runtime/accumulation.h"

struct sherd_held_unit {
    int acquires;
    int backward_depth; /* the value of `acquires` in the outermost backward acquire, or 0 */
    char *gradient;     /* that acquire's buffer */
    int64_t handed_in;  /* the serial number of the latest micro-step with a hand-in */
    int hand_ins;       /* in that one, counted up to 2 */
    int use_position;   /* in the use_order */
};

struct sherd_acquirer {
    const struct sherd_context *context;
    struct sherd_prefetcher *prefetcher;
    struct sherd_gradients *gradients;
    struct sherd_accumulation *accumulation;

    struct sherd_held_unit *units;
    int *use_order; /* units, by their first acquire since the latest boundary */
    int open_acquires;
    bool in_scope;
    int editor;
    bool *edited; /* by the plan's members */
};

/* Destroy it even if this fails. */
int sherd_acquirer_init(struct sherd_acquirer *acquirer, struct sherd_prefetcher *prefetcher,
                        struct sherd_gradients *gradients, struct sherd_accumulation *accumulation);
void sherd_acquirer_destroy(struct sherd_acquirer *acquirer);

static inline bool sherd_holds_any(const struct sherd_acquirer *acquirer)
{
    return acquirer->open_acquires > 0 || acquirer->in_scope;
}

static inline bool sherd_holds(const struct sherd_acquirer *acquirer, int unit)
{
    return acquirer->units[unit].acquires > 0 || acquirer->in_scope;
}

/* In this micro-step. */
int sherd_hand_ins_so_far(const struct sherd_acquirer *acquirer, int unit);

/* How many of the tensor's pieces are in units that are acquired. If any is, *piece is the last of them. */
int sherd_acquired_pieces(const struct sherd_acquirer *acquirer, const struct sherd_tensor *tensor,
                          int *piece);

/* `use` is as in sherd_acquire. */
int sherd_acquire_unit(struct sherd_acquirer *acquirer, int unit, int use);
int sherd_release_unit(struct sherd_acquirer *acquirer, int unit);

int sherd_open_scope(struct sherd_acquirer *acquirer, int editor);

/* Writes the members that were edited back to their shards. */
int sherd_close_scope(struct sherd_acquirer *acquirer, const struct sherd_accessor *accessor);

#endif
