#include "models/graph/units.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "models/graph/tiles.h"

/* In weights. Where memory is short, a unit is a fixed share of the model, between the last two bounds. */
enum { LARGEST_UNIT = 1 << 28, SHARES = 16, SMALLEST_SHARE = 1 << 18, LARGEST_SHARE = 1 << 25 };

double sherd_graph_parameters(const struct sherd_graph *graph)
{
    double count = 0;
    for (int i = 1; i < graph->weight_count; i++)
        count += (double)graph->weights[i].rows * (double)graph->weights[i].columns;
    return count;
}

/* Cutting costs gathers, and for a head products too, so it waits for a sign that memory is short. The size
   does not follow a budget's amount, or the amount that a refusal advises would be wrong once it was given.
   Nor may placement change the bits of a reproducible run, which is therefore always cut. */
static int choose_unit_size(const struct sherd_graph *graph, sherd_engine *engine, int64_t *size)
{
    static const char *const signs[] = {"host_budget", "device_budget", "offloads_weights", "reproducible"};
    double value;
    *size = LARGEST_UNIT;
    for (int i = 0; i < SHERD_COUNT_OF(signs); i++) {
        TRY(sherd_stat(engine, signs[i], &value));
        if (value > 0)
            *size =
                (int64_t)fmin(fmax(sherd_graph_parameters(graph) / SHARES, SMALLEST_SHARE), LARGEST_SHARE);
    }
    TRY(sherd_stat(engine, "unit_size", &value));
    if (value > 0)
        *size = (int64_t)value;
    return 0;
}

/* Units are filled in the order of the nodes and never reopened, so each is in use for one stretch of a pass.
 */
struct packer {
    struct sherd_graph *graph;
    const struct sherd_machine *machine;
    int64_t size;
    int block, parts; /* the latest unit's block, and how many units that has */
    int unit;
    int64_t room; /* left in it */
};

static int open_unit(struct packer *packer, int block)
{
    packer->parts = block == packer->block ? packer->parts + 1 : 1;
    packer->block = block;
    packer->room = packer->size;
    char *name;
    const char *base = packer->graph->blocks[block].name;
    if ((packer->parts > 1 ? asprintf(&name, "%s, part %d", base, packer->parts)
                           : asprintf(&name, "%s", base)) < 0)
        return OUT_OF_MEMORY();
    int status = sherd_add_unit(packer->machine->processor.engine, name, &packer->unit);
    free(name);
    return status;
}

/* Whole tiles if they fit, so that the products are those of the uncut matrix. */
static int64_t choose_piece_rows(const struct packer *packer, const struct sherd_graph_weight *matrix)
{
    int64_t rows = sherd_rows_within(matrix, packer->size);
    int64_t tile = sherd_rows_within(matrix, packer->machine->tile_elements);
    return rows < tile ? rows : rows / tile * tile;
}

static int split_tensor(sherd_engine *engine, const struct sherd_graph_weight *weight)
{
    int count = sherd_count_pieces(weight), *units = calloc((size_t)count, sizeof *units);
    int64_t *first_rows = calloc((size_t)count, sizeof *first_rows);
    int status = units && first_rows ? 0 : OUT_OF_MEMORY();
    for (int i = 0; !status && i < count; i++) {
        units[i] = weight->unit + i;
        first_rows[i] = sherd_piece_rows(weight, i).first;
    }
    if (!status)
        status = sherd_split_tensor(engine, weight->tensor, count, units, first_rows);
    free(units);
    free(first_rows);
    return status;
}

static int add_tensor(sherd_engine *engine, struct sherd_graph_weight *weight, int unit, int64_t piece_rows)
{
    weight->unit = unit;
    weight->piece_rows = piece_rows;
    const int64_t plain[] = {weight->rows, weight->columns};
    int ndim = weight->ndim ? weight->ndim : weight->is_vector ? 1 : 2;
    TRY(sherd_add_tensor(engine, unit, weight->name, SHERD_WORKING, ndim,
                         weight->ndim ? weight->shape : plain, weight->flags, &weight->tensor));
    return sherd_count_pieces(weight) > 1 ? split_tensor(engine, weight) : 0;
}

static int pack_node(struct packer *packer, const struct sherd_graph_node *node)
{
    sherd_engine *engine = packer->machine->processor.engine;
    struct sherd_graph_weight *weight = &packer->graph->weights[node->weights[0]];
    struct sherd_graph_weight *bias = &packer->graph->weights[node->weights[1]];
    int64_t elements = weight->rows * weight->columns;
    bool is_cut = elements > packer->size && !weight->is_vector && !weight->ndim;
    int64_t piece_rows = is_cut ? choose_piece_rows(packer, weight) : weight->rows;

    if (node->block != packer->block || elements > packer->room)
        TRY(open_unit(packer, node->block));
    int unit = packer->unit;
    for (int64_t row = piece_rows; row < weight->rows; row += piece_rows)
        TRY(open_unit(packer, node->block));
    packer->room = is_cut ? 0 : packer->room - elements - bias->rows;

    TRY(add_tensor(engine, weight, unit, piece_rows));
    if (!node->weights[1])
        return 0;
    /* A bias goes with its outputs: with the matrix's rows, or else with the first piece. */
    bool follows_rows = node->kind == SHERD_NODE_LINEAR && !node->linear.inputs_first;
    return add_tensor(engine, bias, unit, follows_rows ? piece_rows : bias->rows);
}

int sherd_graph_declare(struct sherd_graph *graph, const struct sherd_machine *machine)
{
    struct packer packer = {.graph = graph, .machine = machine};
    TRY(choose_unit_size(graph, machine->processor.engine, &packer.size));
    for (const struct sherd_graph_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->weights[0] && !graph->weights[node->weights[0]].piece_rows)
            TRY(pack_node(&packer, node));
    return 0;
}

int sherd_graph_randomise(const struct sherd_graph *graph, sherd_engine *engine, int64_t seed)
{
    for (int i = 1; i < graph->weight_count; i++) {
        const struct sherd_graph_weight *weight = &graph->weights[i];
        TRY(sherd_init_random(engine, weight->tensor, weight->distribution, weight->scale, seed));
    }
    return 0;
}
