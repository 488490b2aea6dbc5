#include "models/net/description.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/spelling.h"
#include "models/net/layers.h"
#include "models/net/record.h"
#include "models/net/skeleton.h"
#include "models/weight_files.h"

enum { MOST_LAYERS = 10000, LONGEST_NAME = 200, LARGEST_FILE = 8 << 20 };

/* The network's input counts as layer 0. */
struct entry {
    struct sherd_members members;
    const char *name;
    int node;       /* 0 until it is in the graph */
    int next_input; /* to be visited */
    bool is_open, is_used;
};

struct reader {
    sherd_net *net;
    const char *file;
    struct entry *entries;
    int count;
    json_t *numbers; /* of the layers, by name */
    int *path;       /* the open layers, each of which waits for the next */
    int64_t in_block;
};

/* ---- Names ---- */

static int read_name(struct reader *reader, int number, json_t *object)
{
    struct entry *entry = &reader->entries[number];
    const json_t *name = json_object_get(object, "name");
    entry->name = json_string_value(name);
    char text[sizeof(struct sherd_quotation) + 16];
    if (entry->name)
        snprintf(text, sizeof text, "layer %s", sherd_quotation(entry->name).text);
    else
        snprintf(text, sizeof text, "layer %d of %d", number, reader->count);
    json_t *subject = json_string_nocheck(text);
    if (json_array_append_new(reader->net->names, subject) != 0)
        return OUT_OF_MEMORY();
    entry->members = (struct sherd_members){reader->file, json_string_value(subject), object, 0};

    if (!json_is_object(object))
        return sherd_refuse(&entry->members, "must be an object in braces");
    if (!name)
        return 0;
    size_t length = entry->name ? strlen(entry->name) : 0;
    if (length == 0 || length > LONGEST_NAME ||
        memcmp(sherd_quotation(entry->name).text + 1, entry->name, length) != 0)
        return sherd_refuse(&entry->members,
                            "needs its \"name\" to be a string of 1 to %d bytes, without control characters",
                            LONGEST_NAME);
    if (json_object_get(reader->numbers, entry->name))
        return sherd_refuse(
            &entry->members,
            "has the name of an earlier layer or of the input; rename it, since layers cannot share tensors");
    return json_object_set_new(reader->numbers, entry->name, json_integer(number)) == 0 ? 0 : OUT_OF_MEMORY();
}

static int count_inputs(struct entry *entry, int *count)
{
    const json_t *inputs = json_object_get(entry->members.object, "inputs");
    *count = inputs ? (int)sherd_min((int64_t)json_array_size(inputs), SHERD_MOST_LAYER_INPUTS + 1) : 1;
    if (*count < 1 || *count > SHERD_MOST_LAYER_INPUTS)
        return sherd_refuse(&entry->members, "needs its \"inputs\" to be a list of 1 to %d names",
                            SHERD_MOST_LAYER_INPUTS);
    return 0;
}

static int find_input(const struct reader *reader, int number, int index, int *found)
{
    struct sherd_members *members = &reader->entries[number].members;
    const json_t *inputs = json_object_get(members->object, "inputs");
    const char *name = json_string_value(json_array_get(inputs, (size_t)index));
    const json_t *known = name ? json_object_get(reader->numbers, name) : NULL;
    *found = inputs ? (int)json_integer_value(known) : number - 1;
    if (known || !inputs)
        return 0;
    if (!name)
        return sherd_refuse(members, "needs its \"inputs\" to be names in quotes");
    struct sherd_guess guess = {.word = name};
    for (int i = 0; i <= reader->count; i++)
        if (reader->entries[i].name && i != number)
            sherd_consider(&guess, reader->entries[i].name);
    return sherd_refuse(members,
                        "has the input %s, which is neither a layer's name nor \"input\"" SHERD_GUESS_FORMAT,
                        sherd_quotation(name).text, SHERD_GUESS(guess));
}

/* ---- Order ---- */

static int add_entry(struct reader *reader, int number, int count)
{
    struct entry *entry = &reader->entries[number];
    int nodes[SHERD_MOST_LAYER_INPUTS];
    for (int i = 0, input; i < count; i++) {
        TRY(find_input(reader, number, i, &input));
        nodes[i] = reader->entries[input].node;
        reader->entries[input].is_used = true;
    }
    struct sherd_layer layer = {entry->members,
                                reader->net,
                                entry->name,
                                nodes,
                                count,
                                .is_last = number == reader->count,
                                .in_block = &reader->in_block};
    return sherd_add_layer(&layer, &entry->node);
}

/* Adds a layer after all that it depends on. */
static int visit(struct reader *reader, int start)
{
    int depth = 0;
    reader->path[depth++] = start;
    while (depth > 0) {
        int number = reader->path[depth - 1], count, input;
        struct entry *entry = &reader->entries[number];
        entry->is_open = true;
        TRY(count_inputs(entry, &count));
        if (entry->next_input == count) {
            TRY(add_entry(reader, number, count));
            entry->is_open = false;
            depth--;
            continue;
        }
        TRY(find_input(reader, number, entry->next_input++, &input));
        if (reader->entries[input].is_open)
            return sherd_refuse(
                &entry->members,
                "is in a circle: its input, %s, depends on it; take an earlier layer in its place",
                reader->entries[input].members.subject);
        if (input == reader->count)
            return sherd_refuse(
                &entry->members,
                "takes the last layer, which is the output; move it before that, or to the end");
        if (!reader->entries[input].node)
            reader->path[depth++] = input;
    }
    return 0;
}

static int add_layers(struct reader *reader, json_t *layers, int first)
{
    reader->entries[0] = (struct entry){.name = "input", .node = first};
    if (json_object_set_new(reader->numbers, "input", json_integer(0)) != 0)
        return OUT_OF_MEMORY();
    for (int number = 1; number <= reader->count; number++)
        TRY(read_name(reader, number, json_array_get(layers, (size_t)number - 1)));
    for (int number = 1; number <= reader->count; number++)
        TRY(reader->entries[number].node ? 0 : visit(reader, number));
    for (int number = 1; number < reader->count; number++)
        if (!reader->entries[number].is_used)
            return sherd_refuse(&reader->entries[number].members,
                                "leads nowhere; name it among a later layer's \"inputs\", or remove it");
    if (reader->net->network.graph.weight_count == 1)
        return FAIL(SHERD_ERR_FORMAT, "%s: no layer has weights, so there is nothing to train", reader->file);
    return sherd_net_add_outputs(reader->net, reader->entries[reader->count].node);
}

/* ---- The whole ---- */

/* The record gets the loss that is in force, so that an export or a checkpoint keeps it. */
static int settle_loss(sherd_net *net, struct sherd_members *top)
{
    struct sherd_net_settings *settings = &net->settings;
    int loss = sherd_choice_member(top, "loss", "mse mae cross_entropy huber");
    double delta = sherd_real_member(top, "huber_delta", 1, true);
    TRY(top->status);
    settings->loss = settings->states_loss ? settings->loss : loss;
    settings->delta = settings->states_delta ? settings->delta : delta;
    json_object_del(net->record, "huber_delta");
    bool failed = json_object_set_new(net->record, "loss", json_string(sherd_loss_names[settings->loss]));
    if (settings->loss == SHERD_HUBER)
        failed |= json_object_set_new(net->record, "huber_delta", json_real(settings->delta)) != 0;
    return failed ? OUT_OF_MEMORY() : 0;
}

static int read_description(sherd_net *net, const char *file)
{
    struct sherd_members top = {file, "the description", net->record, 0};
    const char *type = json_string_value(json_object_get(net->record, "model_type"));
    if (!type || strcmp(type, "sherd-net") != 0)
        return sherd_refuse(&top, "needs the \"model_type\" \"sherd-net\"%s",
                            type && strcmp(type, "sherd-mlp") == 0
                                ? "; for an MLP's export, call sherd_mlp_import and sherd_mlp_net"
                                : "");
    TRY(sherd_check_keys(
        &top,
        "model_type input layers loss huber_delta input_mean input_deviation output_mean output_deviation"));
    TRY(settle_loss(net, &top));
    struct sherd_members input = {file, "the \"input\"", json_object_get(net->record, "input"), 0};
    sherd_check_keys(&input, "channels dimensions");
    int64_t channels = sherd_integer_member(&input, "channels", SHERD_REQUIRED, 1, SHERD_MOST_CHANNELS);
    int dimensions = (int)sherd_integer_member(&input, "dimensions", 0, 0, SHERD_AXES);
    TRY(input.status);
    json_t *layers = json_object_get(net->record, "layers");
    size_t count = json_array_size(layers);
    if (count < 1 || count > MOST_LAYERS)
        return sherd_refuse(&top, "needs a list of 1 to %d \"layers\"", MOST_LAYERS);

    int first = sherd_net_add_inputs(net, channels, dimensions);
    TRY(net->network.graph.status);
    net->layers = (int)count;
    net->names = json_array();
    struct reader reader = {net,         file,          calloc(count + 1, sizeof *reader.entries),
                            net->layers, json_object(), .path = calloc(count + 1, sizeof *reader.path)};
    int status = reader.entries && reader.numbers && reader.path ? add_layers(&reader, layers, first)
                                                                 : OUT_OF_MEMORY();
    free(reader.entries);
    free(reader.path);
    json_decref(reader.numbers);
    TRY(status);

    TRY(sherd_net_read_scales(net, file, net->record, net->scales));
    for (int i = 0; i < SHERD_SCALE_LISTS; i++)
        json_object_del(net->record, sherd_scale_keys[i]);
    return 0;
}

static int read_file(sherd_net *net, const char *path)
{
    struct stat facts;
    if (stat(path, &facts) == 0 && (!S_ISREG(facts.st_mode) || facts.st_size > LARGEST_FILE))
        return FAIL(SHERD_ERR_FORMAT, "%s is no description, which is a file of at most %d MiB", path,
                    LARGEST_FILE >> 20);
    TRY(sherd_read_json(path, &net->record));
    return read_description(net, path);
}

/* Starting from random weights here would look like training those, and not be. */
static int refuse_other_weights(const char *folder)
{
    char *found = NULL;
    int status = sherd_find_weight_file(folder, 0, &found);
    if (found)
        status = FAIL(SHERD_ERR_UNSUPPORTED,
                      "%s has %s but no model.safetensors; sherd.export_net writes that file, and the path "
                      "of " SHERD_MODEL_CONFIG " alone gives random weights",
                      folder, strrchr(found, '/') + 1);
    free(found);
    return status;
}

static int read_folder(sherd_net *net, const char *folder)
{
    static const char *const names[] = {"model.safetensors", "model.safetensors.index.json",
                                        SHERD_MODEL_CONFIG};
    int status = 0;
    for (int i = 0; i < SHERD_COUNT_OF(names) && !status; i++) {
        char *path;
        struct stat facts;
        if (asprintf(&path, "%s/%s", folder, names[i]) < 0)
            return OUT_OF_MEMORY();
        /* Even a broken link is meant as weights. */
        if (i == SHERD_COUNT_OF(names) - 1)
            status = read_file(net, path);
        else if (!net->folder && lstat(path, &facts) == 0)
            status = (net->folder = strdup(folder)) ? 0 : OUT_OF_MEMORY();
        free(path);
    }
    return status || net->folder ? status : refuse_other_weights(folder);
}

int sherd_net_describe(sherd_net *net, const sherd_config *config, int ranks, const void *source)
{
    (void)config;
    (void)ranks;
    const char *text = source;
    struct stat facts;
    if (!text)
        return FAIL(SHERD_ERR_ARGUMENT, "the network's source is NULL");
    if (*text != '{')
        return stat(text, &facts) == 0 && S_ISDIR(facts.st_mode) ? read_folder(net, text)
                                                                 : read_file(net, text);
    json_error_t error;
    net->record = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    return net->record
               ? read_description(net, "the network")
               : FAIL(SHERD_ERR_FORMAT, "line %d of the network's description: %s", error.line, error.text);
}
