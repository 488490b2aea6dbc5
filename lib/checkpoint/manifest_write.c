#include "config.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "lib/checkpoint/header.h"
#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/names.h"
#include "lib/checkpoint/safetensors.h"
#include "lib/checkpoint/slice_reader.h"

/* The constructors here return NULL if memory runs out, and pass a NULL part on as a NULL whole. */

static json_t *name_json(const char *name)
{
    char *escaped = sherd_escape_name(name);
    json_t *string = escaped ? json_string(escaped) : NULL;
    free(escaped);
    return string;
}

static json_t *real_json(double value)
{
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "nan" : "inf");
}

static json_t *time_json(void)
{
    char text[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){time(NULL)}, &parts))
        strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return json_string(text);
}

static json_t *list_json(const sherd_engine *engine, int count, json_t *(*item)(const sherd_engine *, int))
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        if (json_array_append_new(list, item(engine, i)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *state_json(const sherd_engine *engine, int state)
{
    return name_json(engine->state_names[state]);
}

static json_t *rate_json(const sherd_engine *engine, int group)
{
    const struct sherd_parameter_group *parameters = &engine->model.groups[group];
    return parameters->rate_is_callers ? json_real(parameters->callers_rate) : json_null();
}

/* Of a local tensor, in the order of the shards. */
static json_t *ranges_json(const sherd_engine *engine, const struct sherd_tensor *tensor)
{
    const struct sherd_range *by_rank = tensor->ranges;
    json_t *list = json_array();
    bool complete = true;
    for (int shard = 0; shard < sherd_shard_count(engine); shard++)
        complete &= json_array_append_new(
                        list, json_pack("[I, I]", (json_int_t)tensor->count, (json_int_t)tensor->count)) == 0;
    for (int rank = 0; rank < engine->plan.ranks; rank++)
        complete &= json_array_set_new(list, (size_t)sherd_shard_number(engine, 0, rank),
                                       json_pack("[I, I]", (json_int_t)by_rank[rank].first,
                                                 (json_int_t)by_rank[rank].end)) == 0;
    if (complete)
        return list;
    json_decref(list);
    return NULL;
}

static json_t *tensor_json(const sherd_engine *engine, int id)
{
    const struct sherd_tensor *tensor = &engine->model.tensors[id];
    const struct sherd_tensor_state *state = &engine->tensors[id];
    json_t *json =
        json_pack("{s:o, s:s, s:o, s:b, s:b, s:I}", "name", name_json(tensor->name), "dtype",
                  sherd_dtype_name(sherd_precise_type(sherd_plan_member(&engine->plan, id))), "shape",
                  sherd_shape_json(tensor->ndim, tensor->shape), "frozen", tensor->flags & SHERD_FROZEN,
                  "trainable", state->trainable, "updates", (json_int_t)state->updates);
    if (!tensor->is_local || json_object_set_new(json, "ranges", ranges_json(engine, tensor)) == 0)
        return json;
    json_decref(json);
    return NULL;
}

static json_t *counters_json(const struct sherd_counters *counters)
{
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:b, s:o, s:o}", "step", (json_int_t)counters->steps,
                     "updates", (json_int_t)counters->updates, "skipped", (json_int_t)counters->skipped,
                     "samples", (json_int_t)counters->samples, "hopeless_skips",
                     (json_int_t)counters->hopeless_skips, "applied", counters->applied, "grad_norm",
                     real_json(counters->grad_norm), "lr", real_json(counters->lr));
}

static json_t *scaler_json(const struct sherd_loss_scaler *scaler)
{
    if (!scaler->dynamic)
        return json_null();
    return json_pack("{s:f, s:I, s:I}", "scale", scaler->scale, "patience",
                     (json_int_t)sherd_max(scaler->patience, 0), "clean_steps",
                     (json_int_t)scaler->clean_steps);
}

const char *sherd_manifest_optimizer(const sherd_engine *engine)
{
    static const char *const names[] = {[SHERD_ADAM] = "adam",
                                        [SHERD_SGD] = "sgd",
                                        [SHERD_ADAGRAD] = "adagrad",
                                        [SHERD_LION] = "lion",
                                        [SHERD_LAMB] = "lamb"};
    return engine->model.rule ? "custom" : names[engine->settings.optimizer.kind];
}

int sherd_manifest_draft(const sherd_engine *engine, uint64_t id, int64_t serial, json_t **draft)
{
    const struct {
        const char *key;
        json_t *value;
    } members[] = {
        {"format", json_string(SHERD_FORMAT_NAME)},
        {"version", json_integer(SHERD_FORMAT_VERSION)},
        {"id", json_string(sherd_hex(id).text)},
        {"serial", json_integer(serial)},
        {"writer", json_string(PACKAGE_STRING)},
        {"time", time_json()},
        {"precision", json_string(sherd_type_name(engine->settings.working_type))},
        {"optimizer", json_string(sherd_manifest_optimizer(engine))},
        {"states", list_json(engine, engine->plan.array_count - SHERD_ARRAY_STATE, state_json)},
        {"counters", counters_json(&engine->counters)},
        {"loss_scaler", scaler_json(&engine->scaler)},
        {"rates", list_json(engine, engine->model.group_count, rate_json)},
        {"user_data", engine->saver.user_data ? json_copy(engine->saver.user_data) : json_object()},
        {"tensors", list_json(engine, engine->model.tensor_count, tensor_json)},
    };
    bool complete = true;
    *draft = json_object();
    for (int i = 0; i < SHERD_COUNT_OF(members); i++)
        complete &= json_object_set_new(*draft, members[i].key, members[i].value) == 0;
    return complete ? 0 : SHERD_OUT_OF_MEMORY();
}

/* A list of objects gets a line for each. */
static bool print_value(FILE *out, const json_t *value)
{
    if (!json_is_object(json_array_get(value, 0)))
        return json_dumpf(value, out, JSON_ENCODE_ANY) == 0;
    bool printed = true;
    for (size_t i = 0; i < json_array_size(value); i++) {
        fputs(i ? ",\n  " : "[\n  ", out);
        printed &= json_dumpf(json_array_get(value, i), out, 0) == 0;
    }
    fputs("]", out);
    return printed;
}

static int print_members(json_t *draft, char **text)
{
    size_t size;
    FILE *out = open_memstream(text, &size);
    if (!out)
        return SHERD_OUT_OF_MEMORY();
    fprintf(out, SHERD_MANIFEST_OPENING "%s" SHERD_MANIFEST_OPENING_ENDS, sherd_hex(0).text);
    size_t opening = (size_t)ftell(out);
    bool printed = true;
    for (void *member = json_object_iter(draft); member;) {
        fprintf(out, " \"%s\": ", json_object_iter_key(member));
        printed &= print_value(out, json_object_iter_value(member));
        member = json_object_iter_next(draft, member);
        fputs(member ? ",\n" : "}\n", out);
    }
    printed &= !ferror(out);
    if (fclose(out) != 0 || !printed || !*text)
        return SHERD_OUT_OF_MEMORY();
    if (size > SHERD_MOST_JSON_BYTES)
        return SHERD_FAIL(SHERD_ERR_UNSUPPORTED, "the manifest would have %zu bytes; the limit is %d", size,
                          SHERD_MOST_JSON_BYTES);
    uint64_t checksum = XXH3_64bits(*text + opening, size - opening);
    memcpy(*text + strlen(SHERD_MANIFEST_OPENING), sherd_hex(checksum).text, SHERD_HEX_DIGITS);
    return 0;
}

int sherd_manifest_print(json_t *draft, const struct sherd_shard_record *shards, int shard_count, char **text)
{
    *text = NULL;
    json_t *list = json_array();
    if (json_object_set_new(draft, "shards", list) != 0)
        return SHERD_OUT_OF_MEMORY();
    for (int i = 0; i < shard_count; i++)
        if (json_array_append_new(list, json_pack("{s:I, s:s}", "bytes", (json_int_t)shards[i].bytes,
                                                  "checksum", sherd_hex(shards[i].checksum).text)) != 0)
            return SHERD_OUT_OF_MEMORY();
    return print_members(draft, text);
}
