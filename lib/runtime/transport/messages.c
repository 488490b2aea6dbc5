#include "lib/runtime/transport/messages.h"

#include <string.h>

#include "base/alloc.h"

static struct sherd_messages *messages_of(struct sherd_transport *transport)
{
    return (struct sherd_messages *)transport;
}

/* ---- The all-gather ---- */

/* A member's bytes of a part. */
static struct sherd_range bytes_of(const struct sherd_messages *messages, enum sherd_team_id team, int part,
                                   int member)
{
    const struct sherd_gather_part *item = &messages->parts->items[part];
    struct sherd_range bytes =
        sherd_layout_bytes(item->unit, item->whole.layout,
                           sherd_member_slice(messages->storage->plan->partition, item->unit, team, member));
    return (struct sherd_range){bytes.first - item->whole.start, bytes.end - item->whole.start};
}

static void copy_member(const struct sherd_messages *messages, enum sherd_team_id team, int member,
                        bool packs)
{
    char *packed = messages->packed + messages->gather.ranges[member].first;
    for (int part = 0; part < messages->parts->count; part++) {
        struct sherd_range bytes = bytes_of(messages, team, part, member);
        char *place = messages->parts->items[part].whole.data + bytes.first;
        memcpy(packs ? packed : place, packs ? place : packed, (size_t)sherd_range_size(bytes));
        packed += sherd_range_size(bytes);
    }
}

char *sherd_messages_lay_out(struct sherd_messages *messages, const struct sherd_team *team,
                             const struct sherd_gathering *gathering, const struct sherd_gather_parts *parts,
                             char *common)
{
    messages->gather.team = team;
    messages->parts = parts;
    messages->packed = common ? common : parts->count > 1 ? messages->storage->bundle.data : NULL;
    messages->gather_tag = sherd_unit_tag(
        gathering->unit, gathering->array == SHERD_ARRAY_WEIGHTS ? SHERD_TAG_WEIGHTS : SHERD_TAG_SUMS);
    messages->gather.relay.slots = messages->storage->relayed_slices.data;
    int64_t used = 0;
    for (int i = 0; i < (common ? team->roster.size : team->client_count + 1); i++) {
        int member = common ? i : i < team->client_count ? team->clients[i] : team->own;
        int64_t first = used;
        for (int part = 0; messages->packed && part < parts->count; part++)
            used += sherd_range_size(bytes_of(messages, gathering->team, part, member));
        messages->gather.ranges[member] = messages->packed ? (struct sherd_range){first, used}
                                                           : bytes_of(messages, gathering->team, 0, member);
    }
    if (!messages->packed)
        return parts->items[0].whole.data;
    copy_member(messages, gathering->team, team->own, true);
    return messages->packed;
}

void sherd_messages_unpack(const struct sherd_messages *messages, const struct sherd_gathering *gathering,
                           int member)
{
    copy_member(messages, gathering->team, member, false);
}

bool sherd_messages_advance_gather(struct sherd_messages *messages, const struct sherd_gathering *gathering)
{
    const struct sherd_team *team = messages->gather.team;
    if (!sherd_gather_advance(&messages->gather))
        return false;
    for (int i = 0; messages->packed && i < team->client_count; i++)
        sherd_messages_unpack(messages, gathering, team->clients[i]);
    return true;
}

static bool start_gather(struct sherd_transport *transport, const struct sherd_gathering *gathering,
                         const struct sherd_gather_parts *parts)
{
    struct sherd_messages *messages = messages_of(transport);
    const struct sherd_team *team =
        sherd_routes_for(&messages->routes[gathering->team], gathering->in_levels);
    char *whole = sherd_messages_lay_out(messages, team, gathering, parts, NULL);
    sherd_gather_start(&messages->gather, whole, messages->gather_tag);
    return true;
}

static bool advance_gather(struct sherd_transport *transport, const struct sherd_gathering *gathering)
{
    return sherd_messages_advance_gather(messages_of(transport), gathering);
}

/* ---- The reduce-scatter ---- */

/* A bundle has one piece for each owner, and a single unit one for each chunk. */
static int64_t count_pieces(const struct sherd_plan *plan, const struct sherd_reduction *reduction, int owner)
{
    int64_t chunks = 0;
    for (int part = 0; part < reduction->part_count; part++)
        chunks += sherd_count_chunks(plan, reduction->parts[part].plan,
                                     sherd_part_slice(plan, reduction, part, owner));
    return reduction->part_count > 1 ? chunks > 0 : chunks;
}

struct sherd_view sherd_messages_append(struct sherd_messages *messages,
                                        const struct sherd_reduction *reduction, int client, int part)
{
    struct sherd_range bytes =
        sherd_layout_bytes(&reduction->parts[part].plan->layout, messages->sent_layout,
                           sherd_part_slice(messages->storage->plan, reduction, part, client));
    struct sherd_view room = {messages->storage->outgoing.data + messages->outgoing_bytes, bytes.first,
                              messages->sent_layout};
    if (part == 0)
        messages->outgoing[client].first = messages->outgoing_bytes;
    messages->outgoing[client].end = messages->outgoing_bytes += sherd_range_size(bytes);
    return room;
}

void sherd_messages_prepare(struct sherd_messages *messages, const struct sherd_team *team,
                            const struct sherd_reduction *reduction)
{
    const struct sherd_plan *plan = messages->storage->plan;
    messages->exchange.team = team;
    if (sherd_team_has_levels(team))
        return;
    messages->exchange.pieces[team->own] = count_pieces(plan, reduction, team->own);
    messages->sent_layout = team->sums_for_node ? SHERD_LAYOUT_SENT_SUM : reduction->layout;
    messages->sends_packed = team->sums_for_node || reduction->part_count > 1;
    messages->outgoing_bytes = 0;
    for (const int *client = team->clients; client < team->clients + team->client_count; client++) {
        messages->exchange.pieces[*client] = count_pieces(plan, reduction, *client);
        for (int part = 0; messages->sends_packed && !team->sums_for_node && part < reduction->part_count;
             part++) {
            int64_t first = messages->outgoing_bytes;
            struct sherd_view room = sherd_messages_append(messages, reduction, *client, part);
            memcpy(room.data, reduction->parts[part].buffer + room.start,
                   (size_t)(messages->outgoing_bytes - first));
        }
    }
}

const char *sherd_messages_piece(const struct sherd_messages *messages,
                                 const struct sherd_reduction *reduction, int owner, int64_t piece,
                                 int64_t *bytes)
{
    const struct sherd_plan *plan = messages->storage->plan;
    const char *packed = messages->storage->outgoing.data + messages->outgoing[owner].first;
    *bytes = sherd_range_size(messages->outgoing[owner]);
    if (reduction->part_count > 1)
        return packed;
    const struct sherd_unit_layout *unit = &reduction->parts->plan->layout;
    struct sherd_range slice = sherd_part_slice(plan, reduction, 0, owner);
    struct sherd_range chunk =
        sherd_layout_bytes(unit, messages->sent_layout,
                           sherd_reduction_cell(reduction->parts->plan, plan->chunk_blocks,
                                                slice.first + piece * plan->chunk_blocks, slice));
    *bytes = sherd_range_size(chunk);
    return messages->sends_packed
               ? packed + (chunk.first - sherd_layout_bytes(unit, messages->sent_layout, slice).first)
               : reduction->parts->buffer + chunk.first;
}

void sherd_messages_start_exchange(struct sherd_messages *messages, const struct sherd_reduction *reduction,
                                   double label)
{
    sherd_exchange_start(&messages->exchange, messages->storage->received.data, label,
                         sherd_unit_tag(reduction->parts[0].unit, SHERD_TAG_GRADIENTS));
}

void sherd_messages_start_levels(struct sherd_messages *messages, const struct sherd_reduction *reduction)
{
    sherd_partial_sums_start(&messages->partial_sums, messages->exchange.team, reduction,
                             sherd_unit_tag(reduction->parts[0].unit, SHERD_TAG_GRADIENTS));
}

void sherd_messages_describe(const struct sherd_messages *messages, const struct sherd_reduction *reduction,
                             int number, const struct sherd_range *blocks, char *message,
                             struct sherd_term *term)
{
    const struct sherd_team *team = messages->exchange.team;
    const struct sherd_source *source = &team->sources[number];
    bool is_sum = source->is_node || reduction->team == SHERD_TEAM_REPLICAS;
    term->source = is_sum ? SHERD_SEVERAL_RANKS : sherd_team_rank(team, source->member);
    term->is_own = source->member == team->own;
    term->weight = message ? messages->exchange.labels[source->member] : reduction->weight;
    term->is_weighted = false;
    enum sherd_layout layout = source->is_node ? SHERD_LAYOUT_SENT_SUM : reduction->layout;
    for (int part = 0; part < reduction->part_count; part++) {
        term->views[part] = (struct sherd_view){reduction->parts[part].buffer, 0, layout};
        if (!message)
            continue;
        struct sherd_range bytes =
            sherd_layout_bytes(&reduction->parts[part].plan->layout, layout, blocks[part]);
        term->views[part] = (struct sherd_view){message, bytes.first, layout};
        message += sherd_range_size(bytes);
    }
}

static int start_reduction(struct sherd_transport *transport, const struct sherd_reduction *reduction)
{
    struct sherd_messages *messages = messages_of(transport);
    const struct sherd_team *team =
        sherd_routes_for(&messages->routes[reduction->team], reduction->in_levels);
    sherd_messages_prepare(messages, team, reduction);
    if (sherd_team_has_levels(team)) {
        sherd_messages_describe(messages, reduction, 0, NULL, NULL, messages->partial_sums.terms);
        sherd_messages_start_levels(messages, reduction);
    } else {
        sherd_messages_start_exchange(messages, reduction, reduction->weight);
    }
    return team->source_count;
}

static bool advance_reduction(struct sherd_transport *transport, const struct sherd_reduction *reduction)
{
    struct sherd_messages *messages = messages_of(transport);
    if (sherd_team_has_levels(messages->exchange.team))
        return sherd_relay_advance(&messages->partial_sums.relay);
    int owner;
    for (int64_t piece, bytes; sherd_exchange_next(&messages->exchange, &owner, &piece);) {
        const char *data = sherd_messages_piece(messages, reduction, owner, piece, &bytes);
        sherd_exchange_send(&messages->exchange, owner, data, bytes);
    }
    return sherd_exchange_advance(&messages->exchange);
}

static bool peek(struct sherd_transport *transport, const struct sherd_reduction *reduction, int number,
                 const struct sherd_range *blocks, struct sherd_term *term)
{
    struct sherd_messages *messages = messages_of(transport);
    bool is_sent = sherd_team_hears_from(messages->exchange.team, number);
    if (is_sent && sherd_team_has_levels(messages->exchange.team))
        return sherd_partial_sums_peek(&messages->partial_sums, term);
    char *message = NULL;
    if (is_sent && !(message = sherd_exchange_peek(&messages->exchange)))
        return false;
    sherd_messages_describe(messages, reduction, number, blocks, message, term);
    return true;
}

static void consume(struct sherd_transport *transport, int number)
{
    struct sherd_exchange *exchange = &messages_of(transport)->exchange;
    if (sherd_team_hears_from(exchange->team, number) && !sherd_team_has_levels(exchange->team))
        sherd_exchange_consume(exchange);
}

/* ---- Creating ---- */

/* Levels have room only on the planned routes. Others serve buffers that could not be shared after all. */
int sherd_routes_make(struct sherd_routes *routes, const struct sherd_plan *plan, enum sherd_team_id team,
                      const int *nodes, enum sherd_routing routing)
{
    struct sherd_roster roster = sherd_team_roster(plan->partition, team);
    int radix = plan->levels.radices[team];
    SHERD_TRY(sherd_team_make(&routes->direct, roster, plan->rank, nodes,
                              (struct sherd_team_shape){routing, .is_staggered = radix > 0}));
    if (radix == 0 || routing != plan->sharing.routings[team])
        return 0;
    return sherd_team_make(&routes->in_levels, roster, plan->rank, nodes,
                           (struct sherd_team_shape){routing, .radix = radix});
}

void sherd_routes_destroy(struct sherd_routes *routes)
{
    sherd_team_destroy(&routes->direct);
    sherd_team_destroy(&routes->in_levels);
}

void sherd_messages_destroy(struct sherd_messages *messages)
{
    for (int team = 0; team < SHERD_TEAMS; team++)
        sherd_routes_destroy(&messages->routes[team]);
    sherd_gather_destroy(&messages->gather);
    sherd_exchange_destroy(&messages->exchange);
    sherd_partial_sums_destroy(&messages->partial_sums);
    free(messages->outgoing);
}

static void free_messages(struct sherd_transport *transport)
{
    sherd_messages_destroy(messages_of(transport));
    free(transport);
}

int sherd_messages_init(struct sherd_messages *messages, const struct sherd_adder *adder)
{
    const struct sherd_storage *storage = adder->storage;
    const struct sherd_plan *plan = storage->plan;
    *messages = (struct sherd_messages){.storage = storage,
                                        .transport = {.free = free_messages,
                                                      .start_gather = start_gather,
                                                      .advance_gather = advance_gather,
                                                      .start_reduction = start_reduction,
                                                      .advance_reduction = advance_reduction,
                                                      .peek = peek,
                                                      .consume = consume}};
    for (enum sherd_team_id team = 0; team < SHERD_TEAMS; team++)
        SHERD_TRY(sherd_routes_make(&messages->routes[team], plan, team, NULL, SHERD_APART));
    SHERD_TRY(sherd_partial_sums_init(&messages->partial_sums, adder));
    SHERD_TRY(SHERD_ALLOCATE(messages->outgoing, plan->ranks));
    SHERD_TRY(sherd_gather_init(&messages->gather, storage->context->group, plan->gather_piece_bytes));
    return sherd_exchange_init(&messages->exchange, storage->context->group, plan->receive_slots,
                               plan->receive_slot_bytes);
}

int sherd_messages_create(const struct sherd_adder *adder, struct sherd_transport **transport)
{
    struct sherd_messages *messages;
    SHERD_TRY(SHERD_ALLOCATE(messages, 0));
    *transport = &messages->transport;
    return sherd_messages_init(messages, adder);
}
