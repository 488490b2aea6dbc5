#include "lib/config/layer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "lib/config/problems.h"
#include "lib/config/suggest.h"

/* Fills a layer of its own, which is merged only if all went well. Its arena starts as a copy of the
   other's. */
struct loader {
    struct sherd_layer fresh;
    struct sherd_arena tree;
    struct sherd_problems problems;
    int origin;
    const char *source;
    int64_t unknown_at_top; /* how many keys of the top level are unknown */
};

/* A dotted name. One that had to be cut is longer than any key. */
struct path {
    char text[256];
};

/* Old spellings. Where `if_true` is set, the old key is a switch that stands for that value. */
static const struct old_spelling {
    const char *name;
    enum sherd_key_id key;
    const char *if_true;
} old_spellings[] = {
    {"zero_optimization", SHERD_KEY_STAGE, "1"},
    {"zero_optimization.cpu_offload", SHERD_KEY_STATE_DEVICE, "cpu"},
    {"zero_optimization.cpu_offload_param", SHERD_KEY_PARAM_DEVICE, "cpu"},
    {"zero_optimization.cpu_offload_params", SHERD_KEY_PARAM_DEVICE, "cpu"},
    {"zero_optimization.stage3_gather_fp16_weights_on_model_save", SHERD_KEY_GATHER_ON_SAVE, NULL},
};

static struct sherd_value located(const struct loader *loader, const struct sherd_json_node *node,
                                  struct sherd_value value)
{
    value.origin = loader->origin;
    value.source = loader->source;
    value.line = loader->origin == SHERD_FROM_FILE ? node->line : 0;
    return value;
}

static struct sherd_place place_of(const struct loader *loader, const struct sherd_json_node *node)
{
    struct sherd_value nothing = located(loader, node, (struct sherd_value){0});
    return sherd_value_place(&nothing);
}

/* Takes the last error as a problem at `node`. */
static void complain(struct loader *loader, const struct sherd_json_node *node, int status)
{
    if (loader->origin == SHERD_FROM_FILE)
        sherd_add_problem(&loader->problems, status, "%s: %s", place_of(loader, node).text,
                          sherd_last_error());
    else
        sherd_add_problem(&loader->problems, status, "%s", sherd_last_error());
}

static void keep_warning(struct sherd_layer *layer, const char *warning)
{
    if (layer->warning_count < SHERD_MAX_WARNINGS)
        layer->warnings[layer->warning_count] = warning;
    layer->warning_count++;
}

static void warn(struct loader *loader, const struct sherd_json_node *node, const char *format, ...)
    SHERD_PRINTF(3, 4);

static void warn(struct loader *loader, const struct sherd_json_node *node, const char *format, ...)
{
    char message[SHERD_MESSAGE_SIZE] = "";
    sherd_append(message, sizeof message, "%s: ", place_of(loader, node).text);
    size_t used = strlen(message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - used, format, arguments);
    va_end(arguments);

    const char *copy = sherd_arena_copy(&loader->fresh.arena, message, strlen(message));
    if (copy)
        keep_warning(&loader->fresh, copy);
    else
        complain(loader, node, SHERD_ERR_MEMORY);
}

static void load_key(struct loader *loader, int id, const struct sherd_json_node *node)
{
    const struct sherd_key *key = &sherd_keys[id];
    struct sherd_value value;
    int status = sherd_value_convert(key, node, &loader->fresh.arena, &value);
    if (status) {
        complain(loader, node, status);
        return;
    }
    if (key->flags & SHERD_OTHERS_DEFAULT && value.integer == SHERD_OTHER_CHOICE) {
        warn(loader, node, "%s should be %s; \"%s\" is taken as %s", key->name,
             sherd_allowed_values(key).text, sherd_excerpt(node->text).text, key->fallback);
        value = (struct sherd_value){.state = SHERD_VALUE_NULL};
    }
    if (key->type == SHERD_TYPE_TEXT && node->kind == SHERD_NODE_BARE && strpbrk(node->text, ",#"))
        warn(loader, node, "%s is \"%s\", since unquoted text runs to the end of its line", key->name,
             sherd_excerpt(node->text).text);

    struct sherd_value *slot = &loader->fresh.values[id];
    if (slot->state == SHERD_VALUE_GIVEN && value.state == SHERD_VALUE_GIVEN)
        complain(loader, node,
                 SHERD_FAIL(SHERD_ERR_CONFIG, "%s is also given under another spelling, at %s; keep one",
                            key->name, sherd_value_place(slot).text));
    else if (value.state > slot->state)
        *slot = located(loader, node, value);
}

static const struct old_spelling *find_old_spelling(const char *name)
{
    for (int i = 0; i < SHERD_COUNT_OF(old_spellings); i++)
        if (strcmp(old_spellings[i].name, name) == 0)
            return &old_spellings[i];
    return NULL;
}

static void load_old_spelling(struct loader *loader, const struct old_spelling *old,
                              const struct sherd_json_node *node)
{
    struct sherd_json_node meaning = *node;
    bool truth;
    if (old->if_true && node->kind != SHERD_NODE_NULL && !sherd_node_is_auto(node)) {
        if (!sherd_node_as_boolean(node, &truth)) {
            complain(loader, node,
                     SHERD_FAIL(SHERD_ERR_CONFIG, "%s must be %strue or false", old->name,
                                sherd_is_section(old->name) ? "an object of keys and values, or " : ""));
            return;
        }
        meaning.kind = truth ? SHERD_NODE_STRING : SHERD_NODE_NULL;
        meaning.text = old->if_true;
    }
    load_key(loader, (int)old->key, &meaning);
}

static struct path path_of(const char *section, const char *name)
{
    struct path path = {0};
    sherd_append(path.text, sizeof path.text, "%s%s%s", section, *section ? "." : "", name);
    return path;
}

/* JSON has no comments, so people write them as keys. */
static bool is_comment(const char *name)
{
    return strspn(name, "_#/$") > 0 || sherd_same_word(name, "comment");
}

/* Looks inside unknown sections too. */
static void note_stray_rate(struct loader *loader, const char *name, const struct sherd_json_node *node)
{
    for (const struct sherd_json_node *child = node->children; child && node->kind == SHERD_NODE_OBJECT;
         child = child->next)
        if (!is_comment(child->name))
            note_stray_rate(loader, path_of(name, child->name).text, child);
    if (loader->fresh.stray_rate || node->kind == SHERD_NODE_OBJECT || node->kind == SHERD_NODE_NULL ||
        sherd_node_is_auto(node) || !sherd_names_a_rate(name))
        return;
    char text[SHERD_MESSAGE_SIZE] = "";
    sherd_append(text, sizeof text, "%s: %s", place_of(loader, node).text, sherd_excerpt(name).text);
    loader->fresh.stray_rate = sherd_arena_copy(&loader->fresh.arena, text, strlen(text));
    if (!loader->fresh.stray_rate)
        complain(loader, node, SHERD_ERR_MEMORY);
}

static void report_unknown(struct loader *loader, const char *name, const struct sherd_json_node *node)
{
    struct sherd_phrase shown = sherd_excerpt(name);
    loader->unknown_at_top += node->name && strcmp(name, node->name) == 0;
    note_stray_rate(loader, name, node);
    if (loader->origin != SHERD_FROM_FILE)
        complain(loader, node,
                 SHERD_FAIL(SHERD_ERR_CONFIG, "unknown key %s%s", shown.text, sherd_suggestion(name).text));
    else if (loader->fresh.warning_count >= SHERD_MAX_WARNINGS)
        loader->fresh.warning_count++;
    else if (node->name && strchr(node->name, '.'))
        warn(loader, node, "ignoring unknown key %s; in a file, sections nest with braces, not dots",
             shown.text);
    else
        warn(loader, node, "ignoring unknown key %s%s", shown.text, sherd_suggestion(name).text);
}

static void load_node(struct loader *loader, const char *name, const struct sherd_json_node *node,
                      bool in_feature);

static void load_members(struct loader *loader, const char *section, const struct sherd_json_node *object,
                         bool in_feature)
{
    for (const struct sherd_json_node *member = object->children; member; member = member->next) {
        bool old_bf16 = !*section && strcmp(member->name, "bfloat16") == 0;
        struct path path = path_of(section, old_bf16 ? "bf16" : member->name);
        if (is_comment(member->name))
            continue;
        if (old_bf16 && sherd_hjson_member(object, "bf16"))
            warn(loader, member, "ignoring bfloat16, since there is a bf16 section");
        else if (!strchr(member->name, '.'))
            load_node(loader, path.text, member, in_feature);
        else if (!in_feature)
            report_unknown(loader, path.text, member);
    }
}

static void clear_section(struct loader *loader, const char *section, const struct sherd_json_node *node)
{
    for (int id = 0; id < SHERD_KEY_COUNT; id++)
        if (sherd_key_is_inside(&sherd_keys[id], section))
            load_key(loader, id,
                     &(struct sherd_json_node){.kind = SHERD_NODE_NULL, .line = node->line, .text = ""});
}

/* A feature may hold any keys, of which we know at most a few. */
static void load_node(struct loader *loader, const char *name, const struct sherd_json_node *node,
                      bool in_feature)
{
    int id = sherd_find_key(name);
    const struct old_spelling *old = find_old_spelling(name);
    bool section = sherd_is_section(name);
    if (id >= 0)
        load_key(loader, id, node);

    if (section && node->kind == SHERD_NODE_OBJECT)
        load_members(loader, name, node, in_feature || id >= 0);
    else if (section && (node->kind == SHERD_NODE_NULL || sherd_node_is_auto(node)))
        clear_section(loader, name, node);
    else if (old)
        load_old_spelling(loader, old, node);
    else if (id >= 0 || in_feature)
        return;
    else if (section)
        complain(loader, node, SHERD_FAIL(SHERD_ERR_CONFIG, "%s must be an object of keys and values", name));
    else
        report_unknown(loader, name, node);
}

static void merge(struct sherd_layer *layer, struct sherd_layer *fresh)
{
    for (int id = 0; id < SHERD_KEY_COUNT; id++)
        if (fresh->values[id].state != SHERD_VALUE_ABSENT)
            layer->values[id] = fresh->values[id];
    for (int64_t i = 0; i < fresh->warning_count; i++)
        keep_warning(layer, i < SHERD_MAX_WARNINGS ? fresh->warnings[i] : NULL);
    if (fresh->stray_rate)
        layer->stray_rate = fresh->stray_rate;
    sherd_arena_free(&layer->arena);
    layer->arena = sherd_arena_share(&fresh->arena);
}

static int finish(struct loader *loader, int status, struct sherd_layer *layer)
{
    if (!status)
        status = sherd_report_problems(&loader->problems);
    if (!status)
        merge(layer, &loader->fresh);
    sherd_arena_free(&loader->fresh.arena);
    sherd_arena_free(&loader->tree);
    return status;
}

/* The YAML of accelerate reads as Hjson, with some keys of its deepspeed_config at the top level. */
static int check_file_is_ours(const struct loader *loader, const struct sherd_json_node *root)
{
    if (root->kind == SHERD_NODE_NULL)
        return SHERD_FAIL(SHERD_ERR_CONFIG, "the config %s is empty; write {} in it for the defaults",
                          loader->source);
    if (sherd_hjson_member(root, "compute_environment") || sherd_hjson_member(root, "distributed_type"))
        return SHERD_FAIL(SHERD_ERR_CONFIG,
                          "%s is a config of accelerate, not of DeepSpeed; give the file that its "
                          "deepspeed_config_file names, or write one",
                          loader->source);
    int64_t keys = 0;
    for (const struct sherd_json_node *member = root->children; member; member = member->next)
        keys += !is_comment(member->name);
    /* Some models have a key of DeepSpeed's too, such as fp16. */
    if (sherd_hjson_member(root, "model_type") && loader->unknown_at_top * 2 > keys)
        return SHERD_FAIL(SHERD_ERR_CONFIG, "%s is not a DeepSpeed config: it describes a model",
                          loader->source);
    if (keys == 0 || loader->unknown_at_top < keys)
        return 0;
    return SHERD_FAIL(SHERD_ERR_CONFIG, "%s is not a DeepSpeed config: none of its keys is known (%s)",
                      loader->source,
                      loader->fresh.warnings[0] ? loader->fresh.warnings[0] : "out of memory");
}

int sherd_layer_read(struct sherd_layer *layer, const char *path, const char *text, size_t length)
{
    const char *source = path ? path : "<string>";
    struct loader loader = {.fresh.arena = sherd_arena_share(&layer->arena), .origin = SHERD_FROM_FILE};
    loader.source = sherd_arena_copy(&loader.fresh.arena, source, strlen(source));
    struct sherd_json_node root;
    int status = loader.source ? sherd_hjson_read_document(source, text, length, &loader.tree, &root)
                               : SHERD_ERR_MEMORY;
    if (!status)
        load_members(&loader, "", &root, false);
    if (!status && path)
        status = check_file_is_ours(&loader, &root);
    return finish(&loader, status, layer);
}

/* Callers write the old name of the bf16 section as files do, and a feature's switch as "amp.enabled". */
static struct path usual_name(const char *name)
{
    struct path path = {0};
    bool old_bf16 = strncmp(name, "bfloat16.", strlen("bfloat16.")) == 0;
    sherd_append(path.text, sizeof path.text, "%s%s", old_bf16 ? "bf16" : "",
                 old_bf16 ? strchr(name, '.') : name);
    struct path parent = path;
    char *dot = strrchr(parent.text, '.');
    if (!dot || strcmp(dot, ".enabled") != 0)
        return path;
    *dot = '\0';
    int id = sherd_find_key(parent.text);
    return id >= 0 && sherd_keys[id].type == SHERD_TYPE_FEATURE ? parent : path;
}

int sherd_layer_assign(struct sherd_layer *layer, int origin, const char *name, const char *text)
{
    struct loader loader = {.fresh.arena = sherd_arena_share(&layer->arena),
                            .origin = origin,
                            .source = origin == SHERD_FROM_SET ? "override" : "the caller"};
    struct path path = usual_name(name);
    int id = sherd_find_key(path.text);
    struct sherd_json_node node = {.text = ""};
    int status = 0;
    if (id >= 0 || sherd_is_section(path.text) || find_old_spelling(path.text))
        status = sherd_value_parse(id >= 0 ? &sherd_keys[id] : NULL, path.text, text, &loader.tree, &node);
    if (!status)
        load_node(&loader, path.text, &node, false);
    return finish(&loader, status, layer);
}
