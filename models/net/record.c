#include "models/net/record.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum { EXCERPT_SIZE = 256 };

const char *const sherd_scale_keys[SHERD_SCALE_LISTS] = {"input_mean", "input_deviation", "output_mean",
                                                         "output_deviation"};

/* A list that is left out stands for `usual` in every place. */
struct scale_list {
    const char *key;
    double *values, usual;
    int64_t count;
};

static struct scale_list scale_list(const sherd_net *net, double *scales, int number)
{
    struct sherd_side_scales side = sherd_net_side(net, scales, SHERD_INPUTS + number / 2);
    return (struct scale_list){sherd_scale_keys[number], number % 2 ? side.deviation : side.mean, number % 2,
                               side.width};
}

static bool is_usual(struct scale_list list)
{
    bool usual = true;
    for (int64_t i = 0; i < list.count; i++)
        usual &= list.values[i] == list.usual;
    return usual;
}

bool sherd_net_has_scales(const sherd_net *net)
{
    bool any = false;
    for (int i = 0; i < SHERD_SCALE_LISTS; i++)
        any |= !is_usual(scale_list(net, net->scales, i));
    return any;
}

/* ---- Writing ---- */

static bool add_list(json_t *record, struct scale_list list)
{
    if (is_usual(list))
        return true;
    bool complete = true;
    json_t *values = json_array();
    for (int64_t i = 0; i < list.count; i++)
        complete &= json_array_append_new(values, json_real(list.values[i])) == 0;
    return json_object_set_new(record, list.key, values) == 0 && complete;
}

int sherd_net_write_record(const sherd_net *net, double *scales)
{
    json_t *record = json_copy(net->record);
    bool complete = json_object_size(record) == json_object_size(net->record);
    for (int i = 0; i < SHERD_SCALE_LISTS; i++)
        complete &= add_list(record, scale_list(net, scales, i));
    char *text = complete ? json_dumps(record, 0) : NULL;
    int status = text ? sherd_set_user_data(net->engine, SHERD_MODEL_CONFIG, text, (int64_t)strlen(text))
                      : OUT_OF_MEMORY();
    json_decref(record);
    free(text);
    return status;
}

/* ---- Reading ---- */

int sherd_read_json(const char *path, json_t **record)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return FAIL(SHERD_ERR_IO, "cannot open %s", path);
    char start[sizeof BYTE_ORDER_MARK] = "";
    if (!fgets(start, sizeof start, file) || strcmp(start, BYTE_ORDER_MARK) != 0)
        fseek(file, 0, SEEK_SET);
    json_error_t error;
    *record = json_loadf(file, JSON_REJECT_DUPLICATES, &error);
    fclose(file);
    return *record ? 0 : FAIL(SHERD_ERR_FORMAT, "%s:%d: %s", path, error.line, error.text);
}

static int compare_member(const char *source, const char *key, const json_t *found, const json_t *own)
{
    if (json_equal(found, own))
        return 0;
    /* Of two lists of layers, show the first that differs. */
    for (size_t i = 0; json_is_object(json_array_get(own, i)) && json_array_get(found, i); i++)
        if (!json_equal(json_array_get(found, i), json_array_get(own, i))) {
            found = json_array_get(found, i);
            own = json_array_get(own, i);
            break;
        }
    char texts[2][EXCERPT_SIZE] = {"", ""};
    json_dumpb(found, texts[0], sizeof *texts - 1, JSON_ENCODE_ANY);
    json_dumpb(own, texts[1], sizeof *texts - 1, JSON_ENCODE_ANY);
    return FAIL(SHERD_ERR_FORMAT, "%s is of another model: its \"%s\" %s %s, not %s", source, key,
                strcmp(key, "layers") == 0 ? "have" : "is", found ? texts[0] : "missing", texts[1]);
}

/* A network may go on with another loss, but only if the config asks for that. */
static int compare_choice(const char *source, const char *key, const json_t *found, const json_t *own,
                          bool is_stated)
{
    if (is_stated || !found || json_equal(found, own))
        return 0;
    char text[EXCERPT_SIZE] = "";
    json_dumpb(found, text, sizeof text - 1, JSON_ENCODE_ANY);
    return FAIL(SHERD_ERR_FORMAT, "%s was trained with the %s %s; set sherd.net.%s to that, or to another",
                source, key, text, key);
}

static int read_list(const char *source, const json_t *record, struct scale_list list)
{
    const json_t *values = json_object_get(record, list.key);
    bool valid = !values || json_array_size(values) == (size_t)list.count;
    for (int64_t i = 0; valid && i < list.count; i++) {
        const json_t *value = json_array_get(values, (size_t)i);
        list.values[i] = values ? json_number_value(value) : list.usual;
        valid = !values || (json_is_number(value) && (list.usual == 0 || list.values[i] > 0));
    }
    return valid ? 0
                 : FAIL(SHERD_ERR_FORMAT, "%s is damaged: \"%s\" must be %lld%s numbers", source, list.key,
                        (long long)list.count, list.usual ? " positive" : "");
}

int sherd_net_read_scales(const sherd_net *net, const char *source, const json_t *record, double *scales)
{
    for (int i = 0; i < SHERD_SCALE_LISTS; i++)
        TRY(read_list(source, record, scale_list(net, scales, i)));
    return 0;
}

int sherd_net_read_record(const sherd_net *net, const char *source, const json_t *record, double *scales)
{
    for (void *member = json_object_iter(net->record); member;
         member = json_object_iter_next(net->record, member)) {
        const char *key = json_object_iter_key(member);
        const json_t *found = json_object_get(record, key), *own = json_object_iter_value(member);
        if (!net->is_mlp && strcmp(key, "loss") == 0)
            TRY(compare_choice(source, key, found, own, net->settings.states_loss));
        else if (strcmp(key, "huber_delta") == 0)
            TRY(compare_choice(source, key, found, own, net->settings.states_delta));
        else
            TRY(compare_member(source, key, found, own));
    }
    return sherd_net_read_scales(net, source, record, scales);
}

/* ---- After the engine's own load or import ---- */

static int take_scales(sherd_net *net, int64_t size)
{
    size_t bytes = (size_t)sherd_net_scale_count(net) * sizeof *net->scales;
    char *text = calloc((size_t)size + 1, 1);
    double *scales = malloc(bytes);
    int status = text && scales ? sherd_user_data(net->engine, SHERD_MODEL_CONFIG, text, size, &size)
                                : OUT_OF_MEMORY();
    size_t mark =
        status || strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) != 0 ? 0 : strlen(BYTE_ORDER_MARK);
    json_t *record = status ? NULL : json_loads(text + mark, 0, NULL);
    if (!status)
        status = sherd_net_read_record(net, "the loaded model", record, scales);
    if (!status)
        memcpy(net->scales, scales, bytes);
    json_decref(record);
    free(scales);
    free(text);
    return status;
}

int sherd_net_follow_loads(sherd_net *net)
{
    double loads;
    int64_t size;
    if (!net->engine || !net->is_committed)
        return 0;
    TRY(sherd_stat(net->engine, "loaded", &loads));
    if (loads == net->loads)
        return 0;
    net->has_learnt = true;
    TRY(sherd_user_data(net->engine, SHERD_MODEL_CONFIG, NULL, 0, &size));
    int status = size < 0 ? 0 : take_scales(net, size);
    if (status == SHERD_ERR_MEMORY)
        return status;
    /* Another model's checkpoint is reported once, and its description must not go into later ones. */
    TRY(sherd_net_write_record(net, net->scales));
    net->loads = loads;
    net->converted_loss_scale = 0;
    net->has_news = net->forum != net->engine;
    return status;
}
