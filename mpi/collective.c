#include "mpi/collective.h"

#include <limits.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

static int send_tagged(struct sherd_group *group, const void *data, int64_t bytes, int peer, int tag)
{
    SHERD_TRY(sherd_group_status(group));
    sherd_request_queue_send(group->sends, data, bytes, peer, tag);
    SHERD_WAIT_UNTIL(group, sherd_request_queue_poll(group->sends));
    return 0;
}

static int receive_tagged(struct sherd_group *group, void *data, int64_t bytes, int peer, int tag)
{
    SHERD_TRY(sherd_group_status(group));
    sherd_request_queue_receive(group->receives, data, bytes, peer, tag);
    SHERD_WAIT_UNTIL(group, sherd_request_queue_poll(group->receives));
    return 0;
}

int sherd_group_send(struct sherd_group *group, const void *data, int64_t bytes, int peer)
{
    return send_tagged(group, data, bytes, peer, SHERD_TAG_DIRECT);
}

int sherd_group_receive(struct sherd_group *group, void *data, int64_t bytes, int peer)
{
    return receive_tagged(group, data, bytes, peer, SHERD_TAG_DIRECT);
}

void sherd_group_begin_service(struct sherd_group *group, struct sherd_server server)
{
    group->service.server = server;
    group->service.status = 0;
}

static int send_request(struct sherd_group *group, int peer, const void *bytes, int64_t size,
                        struct sherd_reply reply)
{
    SHERD_WAIT_UNTIL(group, sherd_service_is_down_to(&group->service, SHERD_PENDING_REQUESTS - 1));
    struct sherd_request *request = sherd_service_next(&group->service);
    request->size = size;
    memcpy(request->bytes, bytes, (size_t)size);
    sherd_service_send(&group->service, peer, reply);
    return sherd_group_status(group);
}

int sherd_group_tell(struct sherd_group *group, int peer, const void *request, int64_t size)
{
    return send_request(group, peer, request, size, (struct sherd_reply){0});
}

int sherd_group_ask(struct sherd_group *group, int peer, const void *request, int64_t size,
                    struct sherd_reply reply)
{
    SHERD_TRY(send_request(group, peer, request, size, reply));
    SHERD_WAIT_UNTIL(group, sherd_service_is_down_to(&group->service, 0));
    return 0;
}

static int serve_to_the_end(struct sherd_group *group)
{
    SHERD_WAIT_UNTIL(group, sherd_service_is_down_to(&group->service, 0));
    SHERD_TRY(sherd_group_barrier(group));
    SHERD_WAIT_UNTIL(group, sherd_request_queue_poll(group->service.reply_sends));
    return 0;
}

int sherd_group_end_service(struct sherd_group *group, int status)
{
    struct sherd_service *service = &group->service;
    sherd_service_note(service, status);
    int stopped = serve_to_the_end(group);
    service->server = (struct sherd_server){0};
    SHERD_TRY(stopped);
    return service->status ? SHERD_FAIL(service->status, "%s", service->message) : 0;
}

bool sherd_group_drop_service(struct sherd_group *group)
{
    struct sherd_service *service = &group->service;
    service->server = (struct sherd_server){0};
    return service->reply_sends->done == service->reply_sends->posted &&
           service->reply_receives->done == service->reply_receives->posted;
}

static int send_items(struct sherd_group *group, const void *items, size_t bytes, int peer)
{
    group->outgoing.history = group->calls.history;
    memcpy(group->outgoing.payload, items, bytes);
    size_t size = offsetof(struct sherd_combine_message, payload) + bytes;
    return send_tagged(group, &group->outgoing, (int64_t)size, peer, SHERD_TAG_COMBINE);
}

static int receive_items(struct sherd_group *group, int peer)
{
    SHERD_TRY(receive_tagged(group, &group->incoming, sizeof group->incoming, peer, SHERD_TAG_COMBINE));
    /* If the histories differ this waits for the comparison of descriptors, which can say how. */
    SHERD_WAIT_UNTIL(group, group->incoming.history == group->calls.history);
    return 0;
}

/* Up a binomial tree to rank 0 and down again. */
static int combine_piece(struct sherd_group *group, char *items, size_t bytes, size_t item_size,
                         sherd_combiner combiner)
{
    int distance = 1;
    for (; distance < group->ranks && !(group->rank & distance); distance *= 2) {
        if (group->rank + distance >= group->ranks)
            continue;
        SHERD_TRY(receive_items(group, group->rank + distance));
        for (size_t at = 0; at < bytes; at += item_size)
            combiner(items + at, group->incoming.payload + at);
    }
    if (group->rank > 0) {
        SHERD_TRY(send_items(group, items, bytes, group->rank - distance));
        SHERD_TRY(receive_items(group, group->rank - distance));
        memcpy(items, group->incoming.payload, bytes);
    }
    for (distance /= 2; distance > 0; distance /= 2)
        if (group->rank + distance < group->ranks)
            SHERD_TRY(send_items(group, items, bytes, group->rank + distance));
    return 0;
}

int sherd_group_combine(struct sherd_group *group, void *items, int64_t count, size_t item_size,
                        sherd_combiner combiner)
{
    int64_t per_piece = (int64_t)(SHERD_COMBINE_BYTES / item_size);
    for (int64_t first = 0; first < count; first += per_piece) {
        size_t bytes = (size_t)sherd_min(per_piece, count - first) * item_size;
        SHERD_TRY(
            combine_piece(group, (char *)items + (size_t)first * item_size, bytes, item_size, combiner));
    }
    return 0;
}

static void merge_sums(void *into, const void *item)
{
    sherd_exact_merge(into, item);
}

int sherd_group_sum(struct sherd_group *group, struct sherd_exact_sum *sums, int64_t count)
{
    return sherd_group_combine(group, sums, count, sizeof *sums, merge_sums);
}

static void or_bytes(void *into, const void *item)
{
    *(unsigned char *)into |= *(const unsigned char *)item;
}

static void or_words(void *into, const void *item)
{
    uint64_t a, b;
    memcpy(&a, into, sizeof a);
    memcpy(&b, item, sizeof b);
    a |= b;
    memcpy(into, &a, sizeof a);
}

int sherd_group_share(struct sherd_group *group, void *bytes, int64_t size)
{
    enum { WORD = sizeof(uint64_t) };
    return size % WORD ? sherd_group_combine(group, bytes, size, 1, or_bytes)
                       : sherd_group_combine(group, bytes, size / WORD, WORD, or_words);
}

int sherd_group_list_ranges(struct sherd_group *group, int place, struct sherd_range own,
                            struct sherd_range **table)
{
    if (SHERD_ALLOCATE(*table, group->ranks))
        return sherd_group_fail(group, SHERD_ERR_MEMORY);
    (*table)[place] = own;
    return sherd_group_share(group, *table, group->ranks * (int64_t)sizeof **table);
}

static void keep_larger(void *into, const void *item)
{
    *(int *)into = (int)sherd_max(*(int *)into, *(const int *)item);
}

int sherd_group_max(struct sherd_group *group, int *value)
{
    return sherd_group_combine(group, value, 1, sizeof *value, keep_larger);
}

int sherd_group_barrier(struct sherd_group *group)
{
    char nothing = 0;
    return sherd_group_share(group, &nothing, 1);
}

struct node_value {
    int64_t node, value;
};

/* Every rank's node and value, for the caller to free. */
static int share_node_values(struct sherd_group *group, int64_t value, struct node_value **all)
{
    if (SHERD_ALLOCATE(*all, group->ranks))
        return sherd_group_fail(group, SHERD_ERR_MEMORY);
    (*all)[group->rank] = (struct node_value){group->node, value};
    return sherd_group_share(group, *all, group->ranks * (int64_t)sizeof **all);
}

int sherd_group_value_of(struct sherd_group *group, int rank, uint64_t *value)
{
    struct node_value *all;
    int status = share_node_values(group, (int64_t)*value, &all);
    if (!status)
        *value = (uint64_t)all[rank].value;
    free(all);
    return status;
}

int sherd_group_find_leaders(struct sherd_group *group, uint64_t key, int *leaders)
{
    struct node_value *all;
    int status = share_node_values(group, (int64_t)key, &all), leader = group->node;
    while (!status && (all[leader].node != group->node || all[leader].value != (int64_t)key))
        leader++;
    free(all);
    memset(leaders, 0, (size_t)group->ranks * sizeof *leaders);
    leaders[group->rank] = leader;
    return status ? status : sherd_group_share(group, leaders, group->ranks * (int64_t)sizeof *leaders);
}

int sherd_group_alike_on_node(struct sherd_group *group, uint64_t key, struct sherd_alike *alike)
{
    struct node_value *all;
    int status = share_node_values(group, (int64_t)key, &all);
    *alike = (struct sherd_alike){0, 1};
    for (int rank = 0; all && rank < group->ranks; rank++) {
        bool same = all[rank].node == group->node && all[rank].value == (int64_t)key;
        alike->index += same && rank < group->rank;
        alike->count += same && rank != group->rank;
    }
    free(all);
    return status;
}

int sherd_group_gather_on_node(struct sherd_group *group, int64_t value, int64_t *values)
{
    struct node_value *all;
    int status = share_node_values(group, value, &all);
    for (int rank = 0; !status && rank < group->ranks; rank++)
        if (all[rank].node == group->node)
            *values++ = all[rank].value;
    free(all);
    return status;
}

int sherd_group_sum_on_node(struct sherd_group *group, int64_t value, int64_t *sum)
{
    struct node_value *all;
    int status = share_node_values(group, value, &all);
    *sum = 0;
    for (int rank = 0; all && rank < group->ranks; rank++)
        *sum += all[rank].node == group->node ? all[rank].value : 0;
    free(all);
    return status;
}

struct complaint {
    int rank; /* INT_MAX: none */
    int status, count;
};

static void keep_lowest(void *into, const void *item)
{
    struct complaint *a = into;
    const struct complaint *b = item;
    int count = a->count + b->count;
    if (b->rank < a->rank)
        *a = *b;
    a->count = count;
}

static int first_complaint(struct sherd_group *group, int status, char *text, int *verdict)
{
    struct complaint first = {status ? group->rank : INT_MAX, status, status != 0};
    SHERD_TRY(sherd_group_combine(group, &first, 1, sizeof first, keep_lowest));
    *verdict = first.status;
    if (!first.status)
        return 0;
    char shared[SHERD_MESSAGE_SIZE] = "";
    if (first.rank == group->rank) {
        int used = first.count < group->ranks ? snprintf(shared, sizeof shared, "rank %d: ", group->rank) : 0;
        memcpy(shared + used, text, strnlen(text, sizeof shared - 1 - (size_t)used));
    }
    SHERD_TRY(sherd_group_share(group, shared, sizeof shared));
    memcpy(text, shared, sizeof shared);
    return 0;
}

int sherd_group_agree(struct sherd_group *group, int status, int *verdict)
{
    char message[SHERD_MESSAGE_SIZE];
    snprintf(message, sizeof message, "%s", status ? sherd_last_error() : "");
    SHERD_TRY(first_complaint(group, status, message, verdict));
    if (*verdict)
        sherd_format_error("%s", message);
    return 0;
}

int sherd_group_require(struct sherd_group *group, int status)
{
    int verdict;
    SHERD_TRY(sherd_group_agree(group, status, &verdict));
    return verdict ? sherd_group_stop(group, verdict) : 0;
}

int sherd_group_first_text(struct sherd_group *group, char *text)
{
    int any;
    return first_complaint(group, *text != '\0', text, &any);
}

static int quote_difference(int rank, const char *what, const char *root, const char *mine)
{
    while (*root || *mine) {
        int root_length = (int)strcspn(root, "\n"), length = (int)strcspn(mine, "\n");
        if (root_length != length || memcmp(root, mine, (size_t)length) != 0)
            return SHERD_FAIL(SHERD_ERR_MISMATCH,
                              "the ranks disagree on %s: rank 0 has \"%.*s\", rank %d has \"%.*s\"", what,
                              root_length, root, rank, length, mine);
        root += length + (root[length] != '\0');
        mine += length + (mine[length] != '\0');
    }
    return 0;
}

int sherd_group_compare(struct sherd_group *group, const char *what, const char *text)
{
    /* Rank 0's text goes to everyone, which costs less than building it did. */
    int64_t size = group->rank == 0 ? (int64_t)strlen(text) : 0;
    SHERD_TRY(sherd_group_share(group, &size, sizeof size));
    char *root;
    if (SHERD_ALLOCATE(root, size + 1))
        return sherd_group_fail(group, SHERD_ERR_MEMORY);
    if (group->rank == 0)
        memcpy(root, text, (size_t)size + 1);
    int verdict = 0, status = sherd_group_share(group, root, size);
    if (!status)
        status = sherd_group_agree(group, quote_difference(group->rank, what, root, text), &verdict);
    free(root);
    return verdict ? sherd_group_stop(group, verdict) : status;
}
