/* The manifest goes to its file as it is printed. All but the shards is printed when the save starts, so that
   nothing need be copied for a save in the background. */
#include "config.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "base/text.h"
#include "lib/checkpoint/header.h"
#include "lib/checkpoint/manifest.h"
#include "lib/checkpoint/safetensors.h"
#include "lib/checkpoint/text_file.h"
#include "mpi/collective.h"

/* ---- Members of a fixed size ---- */

static struct sherd_phrase real_json(double value)
{
    if (!isfinite(value))
        return isnan(value) ? (struct sherd_phrase){"\"nan\""} : (struct sherd_phrase){"\"inf\""};
    struct sherd_phrase number = sherd_real_text(value);
    sherd_append(number.text, sizeof number.text, "%s", strpbrk(number.text, ".e") ? "" : ".0");
    return number;
}

static void print_facts(FILE *out, const struct sherd_contents *contents, uint64_t id, int64_t serial)
{
    char now[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){time(NULL)}, &parts))
        strftime(now, sizeof now, "%Y-%m-%dT%H:%M:%SZ", &parts);
    fprintf(out, " \"format\": \"%s\",\n \"version\": %d,\n", SHERD_FORMAT_NAME, SHERD_FORMAT_VERSION);
    fprintf(out, " \"id\": \"%s\",\n \"serial\": %" PRId64 ",\n", sherd_hex(id).text, serial);
    fprintf(out, " \"writer\": \"%s\",\n \"time\": \"%s\",\n", PACKAGE_STRING, now);
    fprintf(out, " \"precision\": \"%s\",\n", sherd_type_name(contents->context->settings->working_type));
    fprintf(out, " \"optimizer\": \"%s\",\n", contents->optimizer->saved_name);
    fprintf(out, " \"ranks\": %d,\n", contents->context->plan->ranks);
}

static void print_progress(FILE *out, const struct sherd_counters *counters,
                           const struct sherd_loss_scaler *scaler)
{
    fprintf(out, " \"counters\": {\"step\": %" PRId64 ", \"updates\": %" PRId64 ", \"skipped\": %" PRId64,
            counters->steps, counters->updates, counters->skipped);
    fprintf(out, ", \"samples\": %" PRId64 ", \"hopeless_skips\": %" PRId64, counters->samples,
            counters->hopeless_skips);
    fprintf(out, ", \"applied\": %s, \"grad_norm\": %s, \"lr\": %s},\n \"loss_scaler\": ",
            counters->applied ? "true" : "false", real_json(counters->grad_norm).text,
            real_json(counters->lr).text);
    if (scaler->dynamic)
        fprintf(out, "{\"scale\": %s, \"patience\": %" PRId64 ", \"clean_steps\": %" PRId64 "},\n",
                real_json(scaler->scale).text, sherd_max(scaler->patience, 0), scaler->clean_steps);
    else
        fputs("null,\n", out);
}

/* ---- Members that grow with the model ---- */

static void print_escaped(FILE *out, const char *escaped)
{
    char quoted[2 * SHERD_LONGEST_ESCAPED_NAME + 1];
    sherd_quote(quoted, escaped);
    fputs(quoted, out);
}

static void print_name(FILE *out, const char *before, const char *name)
{
    char escaped[SHERD_LONGEST_ESCAPED_NAME + 1];
    sherd_escape_name(escaped, name);
    fprintf(out, "%s\"", before);
    print_escaped(out, escaped);
    fputc('"', out);
}

static void print_optimizer(FILE *out, const struct sherd_contents *contents)
{
    fputs(" \"states\": [", out);
    for (int state = 0; state < sherd_plan_states(contents->context->plan); state++)
        print_name(out, state ? ", " : "", contents->optimizer->states[state]);
    fputs("],\n \"rates\": [", out);
    for (int i = 0; i < contents->context->model->group_count; i++) {
        double rate = contents->state->callers_rates[i];
        fprintf(out, "%s%s", i ? ", " : "", rate >= 0 ? real_json(rate).text : "null");
    }
    fputs("],\n", out);
}

static void print_user_data(FILE *out, const struct sherd_user_data *data)
{
    char escaped[SHERD_LONGEST_ESCAPED_NAME + 1];
    fputs(" \"user_data\": {", out);
    for (int i = 0; i < data->count; i++) {
        const struct sherd_user_value *value = &data->values[i];
        fputs(i ? ", \"" : "\"", out);
        print_escaped(out, value->name);
        fputs("\": \"", out);
        for (int64_t done = 0; done < value->size; done += SHERD_LONGEST_SAVED_NAME) {
            sherd_escape_bytes(escaped, value->bytes + done,
                               sherd_min(value->size - done, SHERD_LONGEST_SAVED_NAME));
            print_escaped(out, escaped);
        }
        fputc('"', out);
    }
    fputs("},\n", out);
}

/* Of a local tensor. It has one piece, so the shards of further pieces hold nothing of it. */
static void print_ranges(FILE *out, const struct sherd_contents *contents, const struct sherd_tensor *tensor,
                         const struct sherd_range *by_shard)
{
    for (int shard = 0; shard < sherd_shard_count(contents); shard++) {
        struct sherd_range range = shard < contents->context->plan->ranks
                                       ? by_shard[shard]
                                       : (struct sherd_range){tensor->count, tensor->count};
        fprintf(out, "%s[%" PRId64 ", %" PRId64 "]", shard ? ", " : ", \"ranges\": [", range.first,
                range.end);
    }
    fputc(']', out);
}

static void print_tensor(FILE *out, const struct sherd_contents *contents, int id,
                         const struct sherd_range *ranges)
{
    const struct sherd_tensor *tensor = &contents->context->model->tensors[id];
    print_name(out, id ? ",\n  {\"name\": " : "\n  {\"name\": ", tensor->name);
    fprintf(out, ", \"dtype\": \"%s\", \"shape\": [",
            sherd_dtype_name(sherd_precise_type(sherd_plan_member(contents->context->plan, id))));
    for (int axis = 0; axis < tensor->ndim; axis++)
        fprintf(out, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
    fprintf(out, "], \"frozen\": %s, \"trainable\": %s, \"updates\": %" PRId64,
            tensor->flags & SHERD_FROZEN ? "true" : "false",
            contents->state->trainable[id] ? "true" : "false", contents->state->updates[id]);
    if (ranges)
        print_ranges(out, contents, tensor, ranges);
    fputc('}', out);
}

/* ---- The file ---- */

static int flush(struct sherd_text_file *draft)
{
    SHERD_TRY(sherd_text_flush(draft));
    if (draft->size <= SHERD_MOST_JSON_BYTES)
        return 0;
    return SHERD_FAIL(SHERD_ERR_UNSUPPORTED, "the manifest would have %" PRId64 " bytes; the limit is %d",
                      draft->size, SHERD_MOST_JSON_BYTES);
}

int sherd_manifest_begin(struct sherd_text_file *draft, const struct sherd_contents *contents, uint64_t id,
                         int64_t serial)
{
    FILE *out = draft->stream;
    fprintf(out, SHERD_MANIFEST_OPENING "%s" SHERD_MANIFEST_OPENING_ENDS, sherd_hex(0).text);
    SHERD_TRY(flush(draft));
    if (!(draft->hash = XXH3_createState()))
        return SHERD_OUT_OF_MEMORY();
    XXH3_64bits_reset(draft->hash);

    print_facts(out, contents, id, serial);
    print_progress(out, &contents->state->counters, &contents->state->scaler);
    print_optimizer(out, contents);
    print_user_data(out, contents->user_data);
    fputs(" \"tensors\": [", out);
    return flush(draft);
}

int sherd_manifest_list_tensors(struct sherd_text_file *draft, const struct sherd_contents *contents,
                                int *written)
{
    const struct sherd_context *context = contents->context;
    int shard = sherd_shard_number(contents, 0, context->plan->rank);
    for (int id = 0; id < context->model->tensor_count; id++) {
        const struct sherd_tensor *tensor = &context->model->tensors[id];
        struct sherd_range *ranges = NULL;
        int status =
            tensor->is_local ? sherd_group_list_ranges(context->group, shard, tensor->held, &ranges) : 0;
        if (!status && draft)
            print_tensor(draft->stream, contents, id, ranges);
        free(ranges);
        SHERD_TRY(status);
    }
    if (draft)
        fputs("],\n", draft->stream);
    *written = draft ? flush(draft) : 0;
    return 0;
}

int sherd_manifest_finish(struct sherd_text_file *draft, const struct sherd_shard_record *shards,
                          int shard_count)
{
    fputs(" \"shards\": [", draft->stream);
    for (int i = 0; i < shard_count; i++)
        fprintf(draft->stream, "%s\n  {\"bytes\": %" PRId64 ", \"checksum\": \"%s\"}", i ? "," : "",
                shards[i].bytes, sherd_hex(shards[i].checksum).text);
    fputs("]}\n", draft->stream);
    int status = flush(draft);
    if (!status)
        status = sherd_output_write(&draft->output, sizeof SHERD_MANIFEST_OPENING - 1,
                                    sherd_hex(XXH3_64bits_digest(draft->hash)).text, SHERD_HEX_DIGITS);
    return sherd_text_close(draft, status);
}
