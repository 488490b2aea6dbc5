#include "lib/runtime/second_sums.h"

#include "base/alloc.h"
#include "lib/plan/budget.h"
#include "lib/plan/footprint.h"
#include "lib/plan/placement.h"
#include "mpi/collective.h"

/* ---- Allocating ---- */

static int check_budget(const struct sherd_tensor *tensor, int64_t needed, int64_t share, const char *key)
{
    if (share == 0 || needed <= share)
        return 0;
    return SHERD_FAIL(
        SHERD_ERR_MEMORY,
        "with sherd.reproducible, a second hand-in of \"%s\" needs a second sum of its gradient, "
        "with which this rank needs %.1f MiB, but its share of %s is %.1f MiB; raise that, or "
        "offload more",
        tensor->name, (double)needed / SHERD_MIB, key, (double)share / SHERD_MIB);
}

/* The other pieces will want the same, and can share a swap file. */
static int allocate_for_pieces(struct sherd_second_sums *sums, const struct sherd_tensor *tensor, int unit,
                               int64_t *total)
{
    struct sherd_plan *plan = sums->plan;
    if (!sums->units)
        SHERD_TRY(SHERD_ALLOCATE(sums->units, plan->unit_count));
    sums->count = plan->unit_count;
    struct sherd_annex *annex = &sums->units[unit].annex;
    int64_t bytes[SHERD_STORES] = {0};
    for (const struct sherd_piece *piece = tensor->pieces; piece < tensor->pieces + tensor->piece_count;
         piece++) {
        struct sherd_second_sum *sum = &sums->units[piece->unit];
        if (sum->is_allocated)
            continue;
        sum->view = sherd_plan_second_sum(plan, piece->unit, bytes);
        sum->view.homes[SHERD_ARRAY_SUM].annex = annex;
        sum->is_allocated = true;
    }
    for (int store = 0; store < SHERD_STORES; store++) {
        plan->store_bytes[store] += bytes[store];
        *total += bytes[store];
    }
    plan->array_bytes[SHERD_ARRAY_SUM] += *total;
    SHERD_TRY(check_budget(tensor, sherd_plan_host_bytes(plan), plan->host_budget, "sherd.host_memory"));
    SHERD_TRY(
        check_budget(tensor, sherd_plan_device_bytes(plan), plan->device_budget, "sherd.device_memory"));
    return sherd_annex_open(annex, bytes, sums->storage->swap_folder, &sums->storage->ledger);
}

int sherd_second_sums_allocate(struct sherd_second_sums *sums, int unit)
{
    const struct sherd_context *context = sums->storage->context;
    if (!sherd_has_gradient(&sums->plan->units[unit]) || (sums->units && sums->units[unit].is_allocated))
        return 0;
    const struct sherd_member *member = sums->plan->units[unit].layout.members;
    while (!context->model->tensors[member->tensor].pieces)
        member++;
    const struct sherd_tensor *tensor = &context->model->tensors[member->tensor];
    int64_t bytes = 0;
    SHERD_TRY(sherd_group_require(context->group, allocate_for_pieces(sums, tensor, unit, &bytes)));
    sherd_logf(context->logger, SHERD_LOG_NOTICE,
               "\"%s\" is handed in twice in a micro-step, so sherd.reproducible keeps a second sum of its "
               "gradient; the plan grows by %.1f MiB on rank 0",
               tensor->name, (double)bytes / SHERD_MIB);
    return 0;
}

bool sherd_second_sums_have_terms(const struct sherd_second_sums *sums)
{
    bool any = false;
    for (int unit = 0; unit < sums->count; unit++)
        any |= sums->units[unit].has_terms;
    return any;
}

/* ---- Merging ---- */

/* Two streams are idle here, and each has room for a tile of a sum. */
static int merge_on_host(struct sherd_storage *storage, const struct sherd_adder *adder,
                         struct sherd_addition addition, const struct sherd_unit_plan *second)
{
    struct sherd_stream *firsts = &storage->streams[SHERD_STREAM_UPDATE],
                        *seconds = &storage->streams[SHERD_STREAM_REDUCE];
    const unsigned array = SHERD_BIT(SHERD_ARRAY_SUM);
    for (int64_t block = addition.unit->slice.first; block < addition.unit->slice.end;) {
        struct sherd_range tile = sherd_plan_tile(storage->plan, second, block);
        struct sherd_view views[SHERD_ARRAYS];
        SHERD_TRY(sherd_storage_open_tile(storage, seconds, second, tile, array, 0, views));
        addition.term = views[SHERD_ARRAY_SUM];
        SHERD_TRY(sherd_storage_open_tile(storage, firsts, addition.unit, tile, array, array, views));
        addition.sum = views[SHERD_ARRAY_SUM];
        sherd_host_adder.add(adder, &addition, tile);
        sherd_stream_pop(firsts);
        sherd_stream_pop(seconds);
        block = tile.end;
    }
    SHERD_WAIT_UNTIL(storage->context->group, sherd_stream_is_empty(firsts));
    return 0;
}

static int merge_those(struct sherd_second_sums *sums, const struct sherd_adder *adder, bool on_gpu)
{
    for (int id = 0; id < sums->count; id++) {
        const struct sherd_unit_plan *unit = &sums->plan->units[id], *second = sherd_second_sum_of(sums, id);
        if (!second || (unit->homes[SHERD_ARRAY_SUM].store == SHERD_STORE_DEVICE) != on_gpu)
            continue;
        struct sherd_addition addition = {.unit = unit, .weight = 1, .source = SHERD_SEVERAL_RANKS};
        if (on_gpu) {
            addition.sum = sherd_storage_view(sums->storage, unit, SHERD_ARRAY_SUM);
            addition.term = sherd_storage_view(sums->storage, second, SHERD_ARRAY_SUM);
            sherd_add_blocks(adder, &addition, unit->slice);
        } else {
            SHERD_TRY(merge_on_host(sums->storage, adder, addition, second));
        }
        sums->units[id].has_terms = false;
    }
    return 0;
}

int sherd_second_sums_merge(struct sherd_second_sums *sums, const struct sherd_adder *adder)
{
    SHERD_TRY(merge_those(sums, adder, true));
    if (!sherd_second_sums_have_terms(sums))
        return 0;
    SHERD_TRY(sherd_storage_quiesce(sums->storage));
    SHERD_TRY(sherd_adder_download(adder));
    SHERD_TRY(merge_those(sums, adder, false));
    return sherd_adder_upload(adder);
}

void sherd_second_sums_forget(struct sherd_second_sums *sums)
{
    for (int unit = 0; unit < sums->count; unit++)
        sums->units[unit].has_terms = false;
}

/* ---- Giving memory back ---- */

void sherd_second_sums_vacate(struct sherd_second_sums *sums)
{
    int count = sherd_second_sums_have_terms(sums) ? 0 : sums->count;
    for (int unit = 0; unit < count; unit++)
        for (int store = 0; store < SHERD_STORES; store++)
            sherd_region_vacate(&sums->units[unit].annex.regions[store], &sums->storage->ledger);
}

int sherd_second_sums_occupy(struct sherd_second_sums *sums)
{
    for (int unit = 0; unit < sums->count; unit++)
        for (int store = 0; store < SHERD_STORES; store++)
            SHERD_TRY(sherd_region_occupy(&sums->units[unit].annex.regions[store], &sums->storage->ledger));
    return 0;
}

void sherd_second_sums_destroy(struct sherd_second_sums *sums)
{
    for (int unit = 0; unit < sums->count; unit++)
        sherd_annex_close(&sums->units[unit].annex, &sums->storage->ledger);
    free(sums->units);
}
