/* A gather and an exchange for buffers that may be on a GPU; for host memory they only pass the calls on.

   MPI knows nothing of streams, so no message starts before a mark is reached. Unless MPI takes addresses on
   the GPU, the data then travel in rounds of one piece per rank through pinned memory, and each round's
   copies overlap the messages of its neighbours. */
#ifndef SHERD_LIB_GPU_RELAY_H
#define SHERD_LIB_GPU_RELAY_H

#include "lib/storage.h"
#include "mpi/exchange.h"
#include "mpi/gather.h"

struct sherd_rounds {
    const struct sherd_storage *storage;
    struct sherd_device *device; /* NULL: there is nothing to relay */
    bool staged;
    int tag;
    int64_t current, count;
    bool open;                                   /* the current round's messages have started */
    struct sherd_mark ready[SHERD_RELAY_ROUNDS]; /* a round may start */
};

struct sherd_gather_relay {
    struct sherd_rounds rounds;
    struct sherd_gather *gather;
    struct sherd_range *ranges; /* of the whole, while the gather has those of a round */
    const char *own;
    char *whole;
};

int sherd_gather_relay_init(struct sherd_gather_relay *relay, struct sherd_gather *gather,
                            const struct sherd_storage *storage);
void sherd_gather_relay_destroy(struct sherd_gather_relay *relay);

/* As in mpi/gather.h. At `ready`, `own` is valid and `whole` is free. */
void sherd_gather_relay_start(struct sherd_gather_relay *relay, const char *own, char *whole, int tag,
                              struct sherd_mark ready);
bool sherd_gather_relay_advance(struct sherd_gather_relay *relay);

struct sherd_exchange_relay {
    struct sherd_rounds rounds;
    struct sherd_exchange *exchange;
    sherd_piece_locator locate; /* these three are of the whole, while the exchange has those of a round */
    void *context;
    int64_t *pieces;
    int64_t *cuts; /* by round in flight and by owner: where a piece starts in the staging */
    const char *buffer;
    double label;

    int64_t awaited;             /* pieces of the current round that have not been consumed */
    bool holds_slot;             /* for the piece that was consumed last, */
    struct sherd_mark slot_read; /* until this */
};

int sherd_exchange_relay_init(struct sherd_exchange_relay *relay, struct sherd_exchange *exchange,
                              const struct sherd_storage *storage);
void sherd_exchange_relay_destroy(struct sherd_exchange_relay *relay);

/* As in mpi/exchange.h. `buffer` is valid at `ready`. On a GPU a piece is for SHERD_QUEUE_COMPUTE, and must
   be consumed before the next peek. */
void sherd_exchange_relay_start(struct sherd_exchange_relay *relay, const char *buffer, double label, int tag,
                                struct sherd_mark ready);
bool sherd_exchange_relay_advance(struct sherd_exchange_relay *relay);
char *sherd_exchange_relay_peek(struct sherd_exchange_relay *relay);
void sherd_exchange_relay_consume(struct sherd_exchange_relay *relay);

#endif
