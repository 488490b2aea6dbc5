#include "lib/second_sum.h"

#include "base/alloc.h"
#include "lib/budget.h"
#include "lib/gpu/passes.h"

#define MIB (1024. * 1024)

/* The table exists only once a unit has needed it. */
static int sum_count(const sherd_engine *engine)
{
    return engine->second_sums ? engine->plan.unit_count : 0;
}

/* ---- Allocating ---- */

static const struct sherd_tensor *split_tensor_in(const sherd_engine *engine, int unit)
{
    const struct sherd_member *member = engine->plan.units[unit].layout.members;
    while (!engine->model.tensors[member->tensor].pieces)
        member++;
    return &engine->model.tensors[member->tensor];
}

static int check_budget(const struct sherd_tensor *tensor, int64_t needed, int64_t share, const char *key)
{
    if (share == 0 || needed <= share)
        return 0;
    return SHERD_FAIL(
        SHERD_ERR_MEMORY,
        "with sherd.reproducible, a second hand-in of \"%s\" needs a second sum of its gradient, "
        "with which this rank needs %.1f MiB, but its share of %s is %.1f MiB; raise that, or "
        "offload more",
        tensor->name, (double)needed / MIB, key, (double)share / MIB);
}

/* The other pieces will want the same, and can share a swap file. */
static int allocate_for_pieces(sherd_engine *engine, const struct sherd_tensor *tensor, int unit,
                               int64_t *total)
{
    struct sherd_plan *plan = &engine->plan;
    if (!engine->second_sums)
        SHERD_TRY(SHERD_ALLOCATE(engine->second_sums, plan->unit_count));
    struct sherd_annex *annex = &engine->second_sums[unit].annex;
    int64_t bytes[SHERD_STORES] = {0};
    for (const struct sherd_piece *piece = tensor->pieces; piece < tensor->pieces + tensor->piece_count;
         piece++) {
        struct sherd_second_sum *sum = &engine->second_sums[piece->unit];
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
    SHERD_TRY(check_budget(tensor, sherd_plan_host_bytes(plan), sherd_budget_host_share(engine),
                           "sherd.host_memory"));
    SHERD_TRY(check_budget(tensor, sherd_plan_device_bytes(plan), sherd_budget_device_share(engine),
                           "sherd.device_memory"));
    return sherd_annex_open(annex, bytes, engine->storage.swap_folder, &engine->storage.ledger);
}

int sherd_second_sum_allocate(sherd_engine *engine, int unit)
{
    if (!sherd_has_gradient(&engine->plan.units[unit]) ||
        (engine->second_sums && engine->second_sums[unit].is_allocated))
        return 0;
    const struct sherd_tensor *tensor = split_tensor_in(engine, unit);
    int64_t bytes = 0;
    SHERD_TRY(sherd_succeed_together(engine, allocate_for_pieces(engine, tensor, unit, &bytes)));
    sherd_logf(&engine->logger, SHERD_LOG_NOTICE,
               "\"%s\" is handed in twice in a micro-step, so sherd.reproducible keeps a second sum of its "
               "gradient; the plan grows by %.1f MiB on rank 0",
               tensor->name, (double)bytes / MIB);
    return 0;
}

const struct sherd_unit_plan *sherd_second_sum_view(const sherd_engine *engine, int unit)
{
    return engine->second_sums && engine->second_sums[unit].has_terms ? &engine->second_sums[unit].view
                                                                      : NULL;
}

bool sherd_second_sums_have_terms(const sherd_engine *engine)
{
    bool any = false;
    for (int unit = 0; unit < sum_count(engine); unit++)
        any |= engine->second_sums[unit].has_terms;
    return any;
}

/* ---- Merging ---- */

static bool is_on_gpu(const struct sherd_unit_plan *unit)
{
    return unit->homes[SHERD_ARRAY_SUM].store == SHERD_STORE_DEVICE;
}

static struct sherd_addition addition_to(sherd_engine *engine, const struct sherd_unit_plan *unit,
                                         struct sherd_view sum, struct sherd_view term)
{
    return (struct sherd_addition){
        .engine = engine, .unit = unit, .sum = sum, .term = term, .weight = 1, .source = SHERD_SEVERAL_RANKS};
}

static int await_tile(sherd_engine *engine, struct sherd_stream *stream, const struct sherd_unit_plan *unit,
                      struct sherd_range tile, struct sherd_view *sum)
{
    struct sherd_view views[SHERD_ARRAYS];
    for (struct sherd_wait wait = {0}; !sherd_storage_front(stream, unit, tile, views);) {
        SHERD_TRY(sherd_stream_poll(stream));
        SHERD_TRY(sherd_group_wait(engine->group, &wait));
    }
    *sum = views[SHERD_ARRAY_SUM];
    return 0;
}

/* Two streams are idle here, and each has room for a tile of a sum. */
static int merge_on_host(sherd_engine *engine, const struct sherd_unit_plan *unit,
                         const struct sherd_unit_plan *second)
{
    struct sherd_storage *storage = &engine->storage;
    struct sherd_stream *sums = &storage->streams[SHERD_STREAM_UPDATE],
                        *terms = &storage->streams[SHERD_STREAM_REDUCE];
    const unsigned array = SHERD_BIT(SHERD_ARRAY_SUM);
    for (int64_t block = unit->slice.first; block < unit->slice.end;) {
        struct sherd_range tile = sherd_plan_tile(&engine->plan, second, block);
        struct sherd_view sum, term;
        SHERD_WAIT_UNTIL(engine->group, sherd_stream_has_room(sums));
        sherd_storage_push(storage, sums, unit, tile, array, array);
        sherd_storage_push(storage, terms, second, tile, array, 0);
        SHERD_TRY(await_tile(engine, terms, second, tile, &term));
        SHERD_TRY(await_tile(engine, sums, unit, tile, &sum));
        struct sherd_addition addition = addition_to(engine, unit, sum, term);
        sherd_add_blocks_on_host(&addition, tile);
        sherd_stream_pop(sums);
        sherd_stream_pop(terms);
        block = tile.end;
    }
    SHERD_WAIT_UNTIL(engine->group, sherd_stream_is_empty(sums));
    return 0;
}

static int merge_those(sherd_engine *engine, bool on_gpu)
{
    for (int id = 0; id < sum_count(engine); id++) {
        const struct sherd_unit_plan *unit = &engine->plan.units[id],
                                     *second = sherd_second_sum_view(engine, id);
        if (!second || is_on_gpu(unit) != on_gpu)
            continue;
        if (on_gpu) {
            struct sherd_addition addition =
                addition_to(engine, unit, sherd_storage_view(&engine->storage, unit, SHERD_ARRAY_SUM),
                            sherd_storage_view(&engine->storage, second, SHERD_ARRAY_SUM));
            sherd_add_blocks(&addition, unit->slice);
        } else {
            SHERD_TRY(merge_on_host(engine, unit, second));
        }
        engine->second_sums[id].has_terms = false;
        engine->units[id].sum_is_scattered = true;
    }
    return 0;
}

int sherd_second_sums_merge(sherd_engine *engine)
{
    SHERD_TRY(merge_those(engine, true));
    if (!sherd_second_sums_have_terms(engine))
        return 0;
    SHERD_TRY(sherd_update_finish(engine));
    SHERD_TRY(sherd_gpu_pull_squares(engine));
    SHERD_TRY(merge_those(engine, false));
    return sherd_gpu_push_squares(engine);
}

void sherd_second_sums_forget(sherd_engine *engine)
{
    for (int unit = 0; unit < sum_count(engine); unit++)
        engine->second_sums[unit].has_terms = false;
}

/* ---- Giving memory back ---- */

void sherd_second_sums_vacate(sherd_engine *engine)
{
    int count = sherd_second_sums_have_terms(engine) ? 0 : sum_count(engine);
    for (int unit = 0; unit < count; unit++)
        for (int store = 0; store < SHERD_STORES; store++)
            sherd_region_vacate(&engine->second_sums[unit].annex.regions[store], &engine->storage.ledger);
}

int sherd_second_sums_occupy(sherd_engine *engine)
{
    for (int unit = 0; unit < sum_count(engine); unit++)
        for (int store = 0; store < SHERD_STORES; store++)
            SHERD_TRY(sherd_region_occupy(&engine->second_sums[unit].annex.regions[store],
                                          &engine->storage.ledger));
    return 0;
}

void sherd_second_sums_destroy(sherd_engine *engine)
{
    for (int unit = 0; unit < sum_count(engine); unit++)
        sherd_annex_close(&engine->second_sums[unit].annex, &engine->storage.ledger);
    free(engine->second_sums);
    engine->second_sums = NULL;
}
