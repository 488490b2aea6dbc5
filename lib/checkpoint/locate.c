#include "lib/checkpoint/locate.h"

#include <string.h>

#include "base/alloc.h"
#include "lib/checkpoint/presence.h"
#include "lib/checkpoint/share.h"
#include "lib/checkpoint/slice_writer.h"

/* A holding of a local tensor that reaches beyond this rank's range. The plan does not say who wants it. */
struct stray {
    int tensor;
    int64_t turn;
    struct sherd_holding holding;
};

struct locator {
    const struct sherd_context *context;
    const struct sherd_manifest *manifest;
    const struct sherd_match *match;
    struct sherd_shard_share share;
    struct sherd_extents *own;

    int addressee;
    struct sherd_extent_list outgoing;
    struct stray *strays;
    int stray_count;
};

static int fields_of(const struct locator *locator, int tensor)
{
    return sherd_has_saved_state(locator->match, locator->context->model, locator->manifest, tensor)
               ? locator->match->field_count
               : 1;
}

/* ---- Sending extents ---- */

static int keep_extents(struct sherd_extents *own, const void *items, int64_t size)
{
    struct sherd_extent extent;
    for (int64_t at = 0; at < size; at += (int64_t)sizeof extent) {
        memcpy(&extent, (const char *)items + at, sizeof extent);
        SHERD_TRY_APPEND(own->items, own->count, extent);
    }
    return 0;
}

static int receive_extents(void *own, const struct sherd_request *request, struct sherd_reply *reply)
{
    (void)reply;
    return keep_extents(own, request->bytes, request->size);
}

static int send_extents(struct locator *locator)
{
    struct sherd_group *group = locator->context->group;
    struct sherd_extents found = locator->outgoing.extents;
    if (found.count == 0)
        return 0;
    locator->outgoing = (struct sherd_extent_list){0};
    int64_t size = found.count * (int64_t)sizeof *found.items;
    int status = locator->addressee == group->rank
                     ? keep_extents(locator->own, found.items, size)
                     : sherd_group_tell(group, locator->addressee, found.items, size);
    free(found.items);
    return status;
}

static int tell(struct locator *locator, int rank, const struct sherd_holding *holding,
                struct sherd_range wanted, int64_t turn)
{
    if (sherd_range_size(sherd_intersect(holding->elements, wanted)) == 0)
        return 0;
    if (rank != locator->addressee ||
        locator->outgoing.extents.count == SHERD_REQUEST_BYTES / sizeof(struct sherd_extent))
        SHERD_TRY(send_extents(locator));
    locator->addressee = rank;
    return sherd_add_extent(&locator->outgoing, holding, wanted, turn);
}

/* ---- A rank's shards ---- */

static struct sherd_range elements_of_slice(const struct sherd_plan *plan, const struct sherd_member *member,
                                            int slice)
{
    return sherd_member_elements(member,
                                 sherd_layout_slice(&plan->units[member->unit].layout, slice, plan->ranks));
}

/* The element is one of the member's. */
static int slice_with(const struct sherd_plan *plan, const struct sherd_member *member, int64_t element)
{
    int low = 0, high = plan->ranks - 1;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (elements_of_slice(plan, member, middle).end > element)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static int64_t turn_of(const struct sherd_plan *plan, const struct sherd_member *member, int field)
{
    return sherd_slice_turn(plan, member) + (int64_t)field * plan->member_count;
}

static int tell_of_fields(struct locator *locator, struct sherd_shard *shard,
                          const struct sherd_member *member, int rank, struct sherd_range wanted)
{
    const struct sherd_match *match = locator->match;
    for (int field = 0; field < fields_of(locator, member->tensor); field++) {
        struct sherd_holding holding;
        SHERD_TRY(sherd_find_holding(shard, match->tensors[member->tensor], match->fields[field], &holding));
        SHERD_TRY(tell(locator, rank, &holding, wanted, turn_of(locator->context->plan, member, field)));
    }
    return 0;
}

static int keep_strays(struct locator *locator, struct sherd_shard *shard, const struct sherd_member *member)
{
    const struct sherd_match *match = locator->match;
    for (int field = 0; field < fields_of(locator, member->tensor); field++) {
        struct stray stray = {.tensor = member->tensor,
                              .turn = turn_of(locator->context->plan, member, field)};
        SHERD_TRY(
            sherd_find_holding(shard, match->tensors[member->tensor], match->fields[field], &stray.holding));
        SHERD_TRY_APPEND(locator->strays, locator->stray_count, stray);
    }
    return 0;
}

static int tell_of_local(struct locator *locator, struct sherd_shard *shard,
                         const struct sherd_member *member)
{
    struct sherd_range held = shard->ranges[locator->match->tensors[member->tensor]],
                       all = {member->origin, member->origin + member->count};
    int64_t own = sherd_range_size(sherd_intersect(held, all));
    if (own < sherd_range_size(held))
        return keep_strays(locator, shard, member);
    return own > 0 ? tell_of_fields(locator, shard, member, locator->context->plan->rank, all) : 0;
}

/* The ranks that reach the shard take the slices in turn, and so each takes its own. Otherwise, after a save
   by few ranks, one rank would send a message for every other rank and unit. */
static int tell_of_sharded(struct locator *locator, struct sherd_shard *shard,
                           const struct sherd_member *member)
{
    const struct sherd_plan *plan = locator->context->plan;
    struct sherd_range reaching = sherd_slices_reaching(locator->share, plan->ranks, shard->number);
    int own = sherd_slice_number(plan->partition, plan->rank), tellers = (int)(reaching.end - reaching.first);
    struct sherd_range rest =
        sherd_intersect(shard->ranges[locator->match->tensors[member->tensor]],
                        (struct sherd_range){member->origin, member->origin + member->count});
    while (rest.first < rest.end) {
        int slice = slice_with(plan, member, rest.first);
        slice += ((own - slice) % tellers + tellers) % tellers;
        if (slice >= plan->ranks)
            break;
        struct sherd_range wanted = elements_of_slice(plan, member, slice);
        SHERD_TRY(tell_of_fields(locator, shard, member, sherd_slice_rank(plan->partition, slice), wanted));
        rest.first = wanted.end;
    }
    return 0;
}

static int tell_of_shard(struct locator *locator, int number)
{
    const struct sherd_plan *plan = locator->context->plan;
    bool is_in_share = number % locator->share.run < locator->share.end;
    struct sherd_shard shard;
    int status = sherd_shard_open(&shard, locator->manifest, number);
    for (int i = 0; !status && i < plan->member_count; i++) {
        const struct sherd_member *member = &plan->members[i];
        if (!locator->context->model->tensors[member->tensor].is_local)
            status = tell_of_sharded(locator, &shard, member);
        else if (is_in_share)
            status = tell_of_local(locator, &shard, member);
    }
    sherd_shard_close(&shard);
    return status ? status : sherd_stay_present(locator->context->group);
}

static int tell_of_share(struct locator *locator)
{
    struct sherd_shard_share share = locator->share;
    for (int run = 0; run < locator->manifest->shard_count; run += share.run)
        for (int number = run + share.first; number < run + share.reach; number++)
            SHERD_TRY(tell_of_shard(locator, number));
    return 0;
}

/* ---- Local tensors that were split in another way ---- */

static int compare_strays(const void *left, const void *right)
{
    return ((const struct stray *)left)->tensor - ((const struct stray *)right)->tensor;
}

/* (C) For the strays of one tensor. Only a stop is returned, since the ranks have more to do together. */
static int tell_of_strays(struct locator *locator, int tensor, int first, int end)
{
    struct sherd_group *group = locator->context->group;
    const struct sherd_plan *plan = locator->context->plan;
    struct sherd_range *wanted;
    int stopped = sherd_group_list_ranges(
        group, group->rank, sherd_slice_elements(plan, sherd_plan_member(plan, tensor)), &wanted);
    int status = stopped;
    for (int rank = 0; !status && rank < group->ranks; rank++)
        for (int i = first; !status && i < end; i++)
            status = tell(locator, rank, &locator->strays[i].holding, wanted[rank], locator->strays[i].turn);
    sherd_service_note(&group->service, status);
    free(wanted);
    return sherd_group_status(group);
}

/* (C) The ranks share a table of their ranges only for those tensors of which any has a stray. */
static int settle_strays(struct locator *locator)
{
    struct sherd_group *group = locator->context->group;
    if (locator->stray_count > 0)
        qsort(locator->strays, (size_t)locator->stray_count, sizeof *locator->strays, compare_strays);
    for (int first = 0, end = 0;; first = end) {
        int negated = first < locator->stray_count ? -locator->strays[first].tensor : INT_MIN;
        SHERD_TRY(sherd_group_max(group, &negated));
        if (negated == INT_MIN)
            return 0;
        while (end < locator->stray_count && locator->strays[end].tensor == -negated)
            end++;
        SHERD_TRY(tell_of_strays(locator, -negated, first, end));
    }
}

/* ---- The whole ---- */

static int check_total(const struct locator *locator)
{
    const struct sherd_plan *plan = locator->context->plan;
    int64_t lacking = 0;
    for (const struct sherd_member *member = plan->members; member < plan->members + plan->member_count;
         member++)
        lacking += sherd_range_size(sherd_slice_elements(plan, member)) * fields_of(locator, member->tensor) *
                   sherd_type_size(locator->manifest->tensors[locator->match->tensors[member->tensor]].type);
    for (int i = 0; i < locator->own->count; i++)
        lacking -= sherd_range_size(locator->own->items[i].bytes);
    return lacking
               ? SHERD_FAIL(SHERD_ERR_IO, "%s has changed since it was verified", locator->manifest->folder)
               : 0;
}

int sherd_locate_slices(const struct sherd_context *context, const struct sherd_manifest *manifest,
                        const struct sherd_match *match, struct sherd_extents *extents)
{
    struct sherd_group *group = context->group;
    struct locator locator = {context, manifest, match, sherd_share_of(manifest, context), .own = extents};
    *extents = (struct sherd_extents){0};
    sherd_group_begin_service(group, (struct sherd_server){receive_extents, .context = extents});
    sherd_service_note(&group->service, tell_of_share(&locator));
    int status = settle_strays(&locator);
    status = sherd_group_end_service(group, status ? status : send_extents(&locator));
    free(locator.outgoing.extents.items);
    free(locator.strays);
    /* First, since one rank's failure leaves others short of extents. */
    SHERD_TRY(sherd_agreed(group, status));
    sherd_order_extents(extents);
    return sherd_agreed(group, check_total(&locator));
}
