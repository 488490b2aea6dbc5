#include "lib/gpu/relay.h"

#include <string.h>

#include "base/alloc.h"

/* ---- Rounds. Without staging there is one, which has everything. ---- */

static struct sherd_rounds plan_rounds(const struct sherd_storage *storage)
{
    const struct sherd_plan *plan = storage->plan;
    struct sherd_device *device = plan->ranks > 1 ? storage->ledger.device : NULL;
    return (struct sherd_rounds){
        .storage = storage, .device = device, .staged = device && !plan->gpu.direct_messages};
}

static void start_rounds(struct sherd_rounds *rounds, int tag, struct sherd_mark ready)
{
    rounds->tag = tag;
    rounds->current = 0;
    rounds->count = !rounds->staged;
    rounds->ready[0] = ready;
}

/* True once for each round, when its messages may start. */
static bool opens(struct sherd_rounds *rounds)
{
    if (rounds->open ||
        !sherd_device_reached(rounds->device, rounds->ready[rounds->current % SHERD_RELAY_ROUNDS]))
        return false;
    return rounds->open = true;
}

static char *staging(const struct sherd_rounds *rounds, enum sherd_gpu_buffer buffer, int64_t round)
{
    const struct sherd_region *region = &rounds->storage->gpu_buffers[buffer];
    return region->data + round % SHERD_RELAY_ROUNDS * (region->bytes / SHERD_RELAY_ROUNDS);
}

/* ---- The gather ---- */

int sherd_gather_relay_init(struct sherd_gather_relay *relay, struct sherd_gather *gather,
                            const struct sherd_storage *storage)
{
    *relay = (struct sherd_gather_relay){.rounds = plan_rounds(storage), .gather = gather};
    return relay->rounds.staged ? SHERD_ALLOCATE(relay->ranges, gather->group->ranks) : 0;
}

void sherd_gather_relay_destroy(struct sherd_gather_relay *relay)
{
    free(relay->ranges);
}

static struct sherd_range gathered_piece(const struct sherd_gather_relay *relay, int64_t round, int owner)
{
    int64_t first = relay->ranges[owner].first + round * relay->gather->piece_bytes;
    return (struct sherd_range){first,
                                sherd_min(first + relay->gather->piece_bytes, relay->ranges[owner].end)};
}

/* One queue takes both directions, so this follows the copies out of the round that had the staging before.
 */
static void stage_own_piece(struct sherd_gather_relay *relay, int64_t round)
{
    struct sherd_rounds *rounds = &relay->rounds;
    int rank = relay->gather->team->own;
    char *place = staging(rounds, SHERD_GPU_GATHERED, round);
    for (int owner = 0; owner < rank; owner++)
        place += sherd_range_size(gathered_piece(relay, round, owner));
    struct sherd_range piece = gathered_piece(relay, round, rank);
    if (piece.first < piece.end)
        sherd_device_copy(rounds->device, SHERD_QUEUE_RELAY, place,
                          relay->own + (piece.first - relay->ranges[rank].first), piece.end - piece.first);
    rounds->ready[round % SHERD_RELAY_ROUNDS] = sherd_device_mark(rounds->device, SHERD_QUEUE_RELAY);
}

void sherd_gather_relay_start(struct sherd_gather_relay *relay, const char *own, char *whole, int tag,
                              struct sherd_mark ready)
{
    struct sherd_rounds *rounds = &relay->rounds;
    if (!rounds->device) {
        sherd_gather_start(relay->gather, own, whole, tag);
        return;
    }
    relay->own = own;
    relay->whole = whole;
    start_rounds(rounds, tag, ready);
    if (!rounds->staged)
        return;
    int ranks = relay->gather->team->roster.size;
    memcpy(relay->ranges, relay->gather->ranges, (size_t)ranks * sizeof *relay->ranges);
    for (int owner = 0; owner < ranks; owner++)
        rounds->count = sherd_max(rounds->count, sherd_ceil_div(sherd_range_size(relay->ranges[owner]),
                                                                relay->gather->piece_bytes));
    sherd_device_follow(rounds->device, SHERD_QUEUE_RELAY, ready);
    for (int round = 0; round < SHERD_RELAY_ROUNDS; round++)
        stage_own_piece(relay, round);
}

static void open_gather_round(struct sherd_gather_relay *relay)
{
    const struct sherd_rounds *rounds = &relay->rounds;
    struct sherd_gather *gather = relay->gather;
    if (!rounds->staged) {
        sherd_gather_start(gather, relay->own, relay->whole, rounds->tag);
        return;
    }
    int64_t used = 0;
    for (int owner = 0; owner < gather->team->roster.size; used = gather->ranges[owner++].end)
        gather->ranges[owner] = (struct sherd_range){
            used, used + sherd_range_size(gathered_piece(relay, rounds->current, owner))};
    char *pieces = staging(rounds, SHERD_GPU_GATHERED, rounds->current);
    sherd_gather_start(gather, pieces + gather->ranges[gather->team->own].first, pieces, rounds->tag);
}

static void deliver_round(struct sherd_gather_relay *relay)
{
    const struct sherd_rounds *rounds = &relay->rounds;
    const struct sherd_gather *gather = relay->gather;
    for (int owner = 0; owner < gather->team->roster.size; owner++) {
        struct sherd_range piece = gathered_piece(relay, rounds->current, owner);
        if (owner != gather->team->own && piece.first < piece.end)
            sherd_device_copy(rounds->device, SHERD_QUEUE_RELAY, relay->whole + piece.first,
                              gather->whole + gather->ranges[owner].first, piece.end - piece.first);
    }
    stage_own_piece(relay, rounds->current + SHERD_RELAY_ROUNDS);
}

bool sherd_gather_relay_advance(struct sherd_gather_relay *relay)
{
    struct sherd_rounds *rounds = &relay->rounds;
    if (!rounds->device)
        return sherd_gather_advance(relay->gather);
    for (; rounds->current < rounds->count; rounds->current++, rounds->open = false) {
        if (opens(rounds))
            open_gather_round(relay);
        if (!rounds->open || !sherd_gather_advance(relay->gather))
            return false;
        if (rounds->staged)
            deliver_round(relay);
    }
    return sherd_device_reached(rounds->device, sherd_device_latest_mark(rounds->device, SHERD_QUEUE_RELAY));
}

/* ---- The exchange ---- */

static int64_t *cuts_of(const struct sherd_exchange_relay *relay, int64_t round)
{
    return relay->cuts + round % SHERD_RELAY_ROUNDS * (relay->exchange->group->ranks + 1);
}

static struct sherd_range locate_in_staging(void *context, int owner, int64_t piece)
{
    const struct sherd_exchange_relay *relay = context;
    const int64_t *cuts = cuts_of(relay, relay->rounds.current + piece);
    return (struct sherd_range){cuts[owner], cuts[owner + 1]};
}

int sherd_exchange_relay_init(struct sherd_exchange_relay *relay, struct sherd_exchange *exchange,
                              const struct sherd_storage *storage)
{
    *relay = (struct sherd_exchange_relay){.rounds = plan_rounds(storage),
                                           .exchange = exchange,
                                           .locate = exchange->locate,
                                           .context = exchange->context};
    if (!relay->rounds.staged)
        return 0;
    exchange->locate = locate_in_staging;
    exchange->context = relay;
    SHERD_TRY(SHERD_ALLOCATE(relay->pieces, exchange->group->ranks));
    return SHERD_ALLOCATE(relay->cuts, SHERD_RELAY_ROUNDS * (exchange->group->ranks + 1));
}

void sherd_exchange_relay_destroy(struct sherd_exchange_relay *relay)
{
    free(relay->pieces);
    free(relay->cuts);
}

static void stage_outgoing(struct sherd_exchange_relay *relay, int64_t round)
{
    struct sherd_rounds *rounds = &relay->rounds;
    const struct sherd_team *team = relay->exchange->team;
    int64_t *cuts = cuts_of(relay, round);
    for (int owner = 0; owner < team->roster.size; owner++) {
        struct sherd_range piece = {0};
        if (owner != team->own && round < relay->pieces[owner])
            piece = relay->locate(relay->context, owner, round);
        cuts[owner + 1] = cuts[owner] + sherd_range_size(piece);
        sherd_device_copy(rounds->device, SHERD_QUEUE_TO_HOST,
                          staging(rounds, SHERD_GPU_OUTGOING, round) + cuts[owner],
                          relay->buffer + piece.first, sherd_range_size(piece));
    }
    rounds->ready[round % SHERD_RELAY_ROUNDS] = sherd_device_mark(rounds->device, SHERD_QUEUE_TO_HOST);
}

void sherd_exchange_relay_start(struct sherd_exchange_relay *relay, const char *buffer, double label, int tag,
                                struct sherd_mark ready)
{
    struct sherd_rounds *rounds = &relay->rounds;
    if (!rounds->device) {
        sherd_exchange_start(relay->exchange, buffer, label, tag);
        return;
    }
    relay->exchange->staging = rounds->storage->received.data; /* it moves when the engine is resumed */
    relay->buffer = buffer;
    relay->label = label;
    start_rounds(rounds, tag, ready);
    if (!rounds->staged)
        return;
    for (int owner = 0; owner < relay->exchange->team->roster.size; owner++) {
        relay->pieces[owner] = relay->exchange->pieces[owner];
        rounds->count = sherd_max(rounds->count, relay->pieces[owner]);
    }
    sherd_device_follow(rounds->device, SHERD_QUEUE_TO_HOST, ready);
    for (int round = 0; round < SHERD_RELAY_ROUNDS; round++)
        stage_outgoing(relay, round);
}

static void open_exchange_round(struct sherd_exchange_relay *relay)
{
    const struct sherd_rounds *rounds = &relay->rounds;
    struct sherd_exchange *exchange = relay->exchange;
    for (int owner = 0; rounds->staged && owner < exchange->team->roster.size; owner++)
        exchange->pieces[owner] = rounds->current < relay->pieces[owner];
    relay->awaited = exchange->pieces[exchange->team->own] * (exchange->team->roster.size - 1);
    sherd_exchange_start(
        exchange, rounds->staged ? staging(rounds, SHERD_GPU_OUTGOING, rounds->current) : relay->buffer,
        relay->label, rounds->tag);
}

bool sherd_exchange_relay_advance(struct sherd_exchange_relay *relay)
{
    struct sherd_rounds *rounds = &relay->rounds;
    if (!rounds->device)
        return sherd_exchange_advance(relay->exchange);
    if (relay->holds_slot && sherd_device_reached(rounds->device, relay->slot_read)) {
        relay->holds_slot = false;
        sherd_exchange_consume(relay->exchange);
    }
    for (; rounds->current < rounds->count; rounds->current++, rounds->open = false) {
        if (opens(rounds))
            open_exchange_round(relay);
        if (!rounds->open || !sherd_exchange_advance(relay->exchange) || relay->awaited > 0)
            return false;
        if (rounds->staged)
            stage_outgoing(relay, rounds->current + SHERD_RELAY_ROUNDS);
    }
    return true;
}

char *sherd_exchange_relay_peek(struct sherd_exchange_relay *relay)
{
    const struct sherd_rounds *rounds = &relay->rounds;
    if (rounds->device) {
        sherd_exchange_relay_advance(relay);
        if (relay->awaited == 0 || relay->holds_slot)
            return NULL;
    }
    char *piece = sherd_exchange_peek(relay->exchange);
    if (!piece || !rounds->staged)
        return piece;
    char *landing = rounds->storage->gpu_buffers[SHERD_GPU_LANDING].data;
    sherd_device_copy(
        rounds->device, SHERD_QUEUE_COMPUTE, landing, piece,
        sherd_range_size(relay->locate(relay->context, relay->exchange->team->own, rounds->current)));
    return landing;
}

void sherd_exchange_relay_consume(struct sherd_exchange_relay *relay)
{
    if (!relay->rounds.device) {
        sherd_exchange_consume(relay->exchange);
        return;
    }
    relay->awaited--;
    relay->holds_slot = true;
    relay->slot_read = sherd_device_mark(relay->rounds.device, SHERD_QUEUE_COMPUTE);
}
