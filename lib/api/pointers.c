/* The pointers into a held unit, and which piece of a tensor they are for. */
#include "base/fp_env.h"
#include "lib/api/call.h"

/* ---- Pieces ---- */

/* The piece that a call without that argument means. `other_call` is the one that has it. */
static int implied_piece(const sherd_engine *engine, int id, const char *other_call, int *piece)
{
    SHERD_TRY(sherd_check_tensor(engine, id));
    const struct sherd_tensor *tensor = &engine->model.tensors[id];
    *piece = 0;
    int count = tensor->piece_count == 1 ? 1 : sherd_acquired_pieces(&engine->acquirer, tensor, piece);
    if (count == 1)
        return 0;
    SHERD_TRY(sherd_group_status(engine->group));
    if (count == 0 && !engine->acquirer.in_scope)
        return SHERD_FAIL(SHERD_ERR_STATE, "tensor \"%s\" is split, and none of its units is acquired",
                          tensor->name);
    return SHERD_FAIL(SHERD_ERR_STATE, "%d pieces of tensor \"%s\" are held; name one with %s",
                      count ? count : tensor->piece_count, tensor->name, other_call);
}

static int check_piece(const sherd_engine *engine, int tensor, int piece)
{
    SHERD_TRY(sherd_check_tensor(engine, tensor));
    return sherd_check_piece(&engine->model.tensors[tensor], piece);
}

static int check_type(const sherd_engine *engine, int id, int type)
{
    const struct sherd_tensor *tensor = &engine->model.tensors[id];
    type = sherd_resolve_type(engine, type);
    return type == tensor->type ? 0
                                : SHERD_FAIL(SHERD_ERR_ARGUMENT, "tensor \"%s\" is %s, not %s", tensor->name,
                                             sherd_type_name(tensor->type), sherd_type_name(type));
}

/* ---- Weights ---- */

int sherd_piece_weights(sherd_engine *engine, int tensor, int piece, int type, const void **weights)
{
    SHERD_TRY(check_piece(engine, tensor, piece));
    SHERD_TRY(sherd_check_pointer(weights, "weights"));
    SHERD_TRY(sherd_group_status(engine->group));
    SHERD_TRY(check_type(engine, tensor, type));
    const struct sherd_member *member = sherd_plan_piece(&engine->plan, tensor, piece);
    if (!sherd_holds(&engine->acquirer, member->unit))
        return SHERD_FAIL(SHERD_ERR_STATE, "the weights of \"%s\" are not here: unit \"%s\" is not acquired",
                          engine->model.tensors[tensor].name, engine->model.units[member->unit].name);
    *weights = engine->all_gather.units[member->unit].weights + member->offsets[SHERD_LAYOUT_WEIGHTS];
    return 0;
}

int sherd_weights(sherd_engine *engine, int tensor, int type, const void **weights)
{
    int piece;
    SHERD_TRY(sherd_check_pointer(weights, "weights"));
    SHERD_TRY(implied_piece(engine, tensor, "sherd_piece_weights", &piece));
    return sherd_piece_weights(engine, tensor, piece, type, weights);
}

static int check_editor(const sherd_engine *engine, int tensor, void **weights)
{
    SHERD_TRY(sherd_check_tensor(engine, tensor));
    SHERD_TRY(sherd_check_pointer(weights, "weights"));
    if (!engine->acquirer.in_scope || engine->acquirer.editor != engine->group->rank)
        return SHERD_FAIL(SHERD_ERR_STATE, "only the editor named in sherd_begin_gather may edit weights");
    return 0;
}

int sherd_edit_piece_weights(sherd_engine *engine, int tensor, int piece, int type, void **weights)
{
    SHERD_TRY(check_editor(engine, tensor, weights));
    SHERD_TRY(sherd_piece_weights(engine, tensor, piece, type, (const void **)weights));
    engine->acquirer.edited[sherd_plan_piece(&engine->plan, tensor, piece) - engine->plan.members] = true;
    return 0;
}

int sherd_edit_weights(sherd_engine *engine, int tensor, int type, void **weights)
{
    int piece;
    SHERD_TRY(check_editor(engine, tensor, weights));
    SHERD_TRY(implied_piece(engine, tensor, "sherd_edit_piece_weights", &piece));
    return sherd_edit_piece_weights(engine, tensor, piece, type, weights);
}

/* ---- Gradients ---- */

static int find_gradient(sherd_engine *engine, const struct sherd_member *member, void **gradient)
{
    SHERD_TRY(sherd_group_status(engine->group));
    const struct sherd_tensor *tensor = &engine->model.tensors[member->tensor];
    const struct sherd_held_unit *unit = &engine->acquirer.units[member->unit];
    if (tensor->flags & SHERD_FROZEN)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "tensor \"%s\" is frozen, so it has no gradient", tensor->name);
    if (!unit->gradient)
        return SHERD_FAIL(SHERD_ERR_STATE,
                          "\"%s\" has no gradient buffer: unit \"%s\" is not acquired for SHERD_BACKWARD",
                          tensor->name, engine->model.units[member->unit].name);
    *gradient = unit->gradient + member->offsets[SHERD_LAYOUT_GRADIENT];
    return 0;
}

int sherd_piece_gradient(sherd_engine *engine, int tensor, int piece, int type, void **gradient)
{
    SHERD_TRY(check_piece(engine, tensor, piece));
    SHERD_TRY(sherd_check_pointer(gradient, "gradient"));
    SHERD_TRY(check_type(engine, tensor, type));
    return find_gradient(engine, sherd_plan_piece(&engine->plan, tensor, piece), gradient);
}

int sherd_gradient(sherd_engine *engine, int tensor, int type, void **gradient)
{
    int piece;
    SHERD_TRY(implied_piece(engine, tensor, "sherd_piece_gradient", &piece));
    return sherd_piece_gradient(engine, tensor, piece, type, gradient);
}

int sherd_add_piece_gradient(sherd_engine *engine, int tensor, int piece, int type, const void *values)
{
    void *gradient;
    SHERD_TRY(check_piece(engine, tensor, piece));
    const struct sherd_member *member = sherd_plan_piece(&engine->plan, tensor, piece);
    SHERD_TRY(find_gradient(engine, member, &gradient));
    const struct sherd_tensor *target = &engine->model.tensors[tensor];
    type = sherd_resolve_type(engine, type);
    SHERD_TRY(sherd_check_convertible(target, type));
    if (member->count > 0)
        SHERD_TRY(sherd_check_pointer(values, "values"));

    fenv_t callers;
    sherd_fp_enter(&callers);
    sherd_gpu_enter(&engine->gpu);
    int status = engine->adder.ops->add_values(&engine->adder, member, gradient, type, values);
    sherd_gpu_leave(&engine->gpu);
    sherd_fp_leave(&callers);
    return status;
}

int sherd_add_gradient(sherd_engine *engine, int tensor, int type, const void *values)
{
    int piece;
    SHERD_TRY(implied_piece(engine, tensor, "sherd_add_piece_gradient", &piece));
    return sherd_add_piece_gradient(engine, tensor, piece, type, values);
}
