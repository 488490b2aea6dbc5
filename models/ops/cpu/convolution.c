/* Convolutions, as indirect products. A pass takes its result a tile at a time. It copies the cells that the
   tile's windows cover into a patch, with their padding, so that every tap of every window is at a fixed
   offset. Nothing is copied once for each tap, as im2col would have it.

   All is in terms of the plain convolution, whose three passes serve a transposed one in another order. */
#include <math.h>

#include "models/ops/cpu/cpu.h"
#include "models/ops/windows.h"

/* A tile and its patch should stay in the second-level cache, yet be long enough to pay for reading the
   weights. A task takes a whole number of every kernel's blocks of rows. */
enum { TILE_CELLS = 1024, PATCH_CELLS = 8192, PATCH_ELEMENTS = 1 << 20, TASK_ROWS = 48, LINE = 16 };

/* Along one axis, a pass has `count` positions. Position q reads the source at
   source + q * source_step + j * spacing with the tap first_tap + j * tap_step, for each j below `taps`. Its
   result belongs at target + q * target_step. Both places may lie in the padding. */
struct axis {
    int64_t count, taps, first_tap, tap_step;
    int64_t source, source_step, spacing, source_size;
    int64_t target, target_step, target_size;
};

/* The samples come first in a box, and then the axes. */
enum { SIDES = 1 + SHERD_AXES };

struct room {
    double tile_cells, patch_cells; /* the most, for each channel */
    char *weights;                  /* or their gradient, if they have 16 bits */
    char *panels, *patch, *tile;
    int64_t *cells, *targets; /* offsets for each position: in the patch, and in the target */
    int64_t *taps, *picks;    /* offsets for each term of a sum: in the patch, and in the weights */
};

/* One group of one pass. Its arrays start at the group's first channel. */
struct pass {
    const struct sherd_processor *cpu;
    const struct sherd_convolution_shape *shape;
    struct room room;
    struct axis axes[SHERD_AXES];
    int64_t sources, targets; /* channels of a group */
    enum sherd_padding source_padding[SHERD_AXES], target_padding[SHERD_AXES];
    struct sherd_matrix source, target, base, bias;
    char *weights;
    int64_t weights_stride; /* from one target to the next */

    int64_t first[SIDES], size[SIDES], extent[SIDES]; /* of the tile; the last of its patch */
    int64_t positions, terms, patch_stride, tile_stride;
    bool is_first_tile;
};

/* ---- The workspace ---- */

/* An odd number of cache lines, so that channels do not crowd into a few of the cache's sets. */
static int64_t stride_for(int64_t cells)
{
    return sherd_round_up(cells, LINE) | LINE;
}

static void *take(char *workspace, double *taken, double bytes)
{
    char *start = workspace ? workspace + (int64_t)*taken : NULL;
    *taken += ceil(bytes / SHERD_ARRAY_ALIGNMENT) * SHERD_ARRAY_ALIGNMENT;
    return start;
}

/* Returns the bytes. Without a workspace it only measures. */
static double lay_out(const struct sherd_processor *cpu, const struct sherd_convolution_shape *shape,
                      char *workspace, struct room *room)
{
    int64_t inputs = shape->inputs / shape->groups, outputs = shape->outputs / shape->groups;
    double size = (double)sherd_type_size(cpu->activation_type), taps = (double)window_taps(shape->axes);
    double channels = (double)sherd_max(inputs, outputs), window = 1, all = (double)shape->samples;
    for (int i = 0; i < SHERD_AXES; i++) {
        window *= (double)window_span(&shape->axes[i]);
        all *= (double)(shape->axes[i].input + 2 * (window_span(&shape->axes[i]) - 1));
    }
    room->tile_cells = fmin(all, TILE_CELLS);
    room->patch_cells = fmax(window, floor(fmin(all, fmin(PATCH_CELLS, PATCH_ELEMENTS / channels))));
    double panels = fmax((double)(sherd_round_up(inputs, SHERD_WIDEST_PANEL) * outputs),
                         (double)(sherd_round_up(outputs, SHERD_WIDEST_PANEL) * inputs));
    double taken = 0, offset = sizeof(int64_t);
    room->weights = take(workspace, &taken,
                         cpu->working_type == cpu->activation_type ? 0 : (double)weight_count(shape) * size);
    room->panels = take(workspace, &taken, panels * taps * size);
    room->patch = take(workspace, &taken, channels * (room->patch_cells + 2 * LINE) * size);
    room->tile =
        take(workspace, &taken, (channels + SHERD_WIDEST_PANEL) * (room->tile_cells + 2 * LINE) * size);
    room->cells = take(workspace, &taken, room->tile_cells * offset);
    room->targets = take(workspace, &taken, room->tile_cells * offset);
    room->taps = take(workspace, &taken, channels * taps * offset);
    room->picks = take(workspace, &taken, channels * taps * offset);
    return taken;
}

double sherd_cpu_convolution_bytes(const struct sherd_processor *cpu,
                                   const struct sherd_convolution_shape *shape)
{
    struct sherd_convolution_shape plain = plain_shape(shape);
    return lay_out(cpu, &plain, NULL, &(struct room){0});
}

/* ---- Tiles ---- */

static int64_t count_of(const struct pass *pass, int side)
{
    return side ? pass->axes[side - 1].count : pass->shape->samples;
}

static int64_t extent_of(const struct pass *pass, int side, int64_t size)
{
    if (side == 0)
        return size;
    const struct axis *axis = &pass->axes[side - 1];
    return (size - 1) * axis->source_step + sherd_max(axis->taps - 1, 0) * axis->spacing + 1;
}

/* Halves the box until it fits: its samples first, and its lines last, since long ones are quick to copy. */
static void choose_box(const struct pass *pass, int64_t box[SIDES])
{
    for (int side = 0; side < SIDES; side++)
        box[side] = count_of(pass, side);
    for (;;) {
        double cells = 1, patch = 1;
        for (int side = 0; side < SIDES; side++) {
            cells *= (double)box[side];
            patch *= (double)extent_of(pass, side, box[side]);
        }
        if (cells <= pass->room.tile_cells && patch <= pass->room.patch_cells)
            return;
        int side = box[1] >= box[2] ? 1 : 2;
        side = box[0] > 1 ? 0 : box[side] == 1 || box[3] > LINE * box[side] ? 3 : side;
        box[side] = sherd_ceil_div(box[side], 2);
    }
}

/* For each term of a sum, where it is in the weights, or else in the patch. */
static void list_terms(const struct pass *pass, bool of_weights, int64_t channel_stride, int64_t *offsets)
{
    const struct axis *axes = pass->axes;
    int64_t first = 0, steps[SHERD_AXES], stride = 1;
    for (int i = SHERD_AXES - 1; i >= 0; i--) {
        first += of_weights ? axes[i].first_tap * stride : 0;
        steps[i] = (of_weights ? axes[i].tap_step : axes[i].spacing) * stride;
        stride *= of_weights ? pass->shape->axes[i].taps : pass->extent[1 + i];
    }
    for (int64_t channel = 0; channel < pass->sources; channel++)
        for (int64_t z = 0; z < axes[0].taps; z++)
            for (int64_t y = 0; y < axes[1].taps; y++)
                for (int64_t x = 0; x < axes[2].taps; x++)
                    *offsets++ =
                        first + channel * channel_stride + z * steps[0] + y * steps[1] + x * steps[2];
}

static int64_t target_cell(const struct pass *pass, int i, int64_t position)
{
    const struct axis *axis = &pass->axes[i];
    return cell_at(pass->target_padding[i],
                   axis->target + (pass->first[1 + i] + position) * axis->target_step, axis->target_size);
}

static void list_positions(const struct pass *pass)
{
    const struct axis *axes = pass->axes;
    const int64_t *extent = pass->extent;
    int64_t *cells = pass->room.cells, *targets = pass->room.targets;
    for (int64_t sample = 0; sample < pass->size[0]; sample++)
        for (int64_t z = 0; z < pass->size[1]; z++)
            for (int64_t y = 0; y < pass->size[2]; y++) {
                int64_t line =
                    (sample * extent[1] + z * axes[0].source_step) * extent[2] + y * axes[1].source_step;
                int64_t target = (pass->first[0] + sample) * pass->target.stride +
                                 (target_cell(pass, 0, z) * axes[1].target_size + target_cell(pass, 1, y)) *
                                     axes[2].target_size;
                for (int64_t x = 0; x < pass->size[3]; x++) {
                    *cells++ = line * extent[3] + x * axes[2].source_step;
                    *targets++ = target + target_cell(pass, 2, x);
                }
            }
}

static int64_t patch_start(const struct pass *pass, int i)
{
    return pass->axes[i].source + pass->first[1 + i] * pass->axes[i].source_step;
}

/* The patch starts as zeros. */
static void copy_line(const struct pass *pass, const char *from, char *to)
{
    int64_t size = pass->cpu->kernels->size, cells = pass->axes[2].source_size;
    int64_t start = patch_start(pass, 2), end = start + pass->extent[3];
    struct sherd_range inside = {sherd_clamp(0, start, end), sherd_clamp(cells, start, end)};
    if (inside.first < inside.end)
        memcpy(to + (inside.first - start) * size, from + inside.first * size,
               (size_t)(sherd_range_size(inside) * size));
    if (pass->source_padding[2] == SHERD_PAD_ZEROS)
        return;
    struct sherd_range margins[2] = {{start, inside.first}, {inside.end, end}};
    for (int i = 0; i < 2; i++)
        for (int64_t x = margins[i].first; x < margins[i].end; x++)
            memcpy(to + (x - start) * size, from + cell_at(pass->source_padding[2], x, cells) * size,
                   (size_t)size);
}

static void fill_patch(const struct sherd_processor *cpu, const void *arguments, int64_t channel)
{
    const struct pass *pass = arguments;
    const struct axis *axes = pass->axes;
    int64_t size = cpu->kernels->size,
            cells = axes[0].source_size * axes[1].source_size * axes[2].source_size;
    char *to = pass->room.patch + channel * pass->patch_stride * size;
    memset(to, 0, (size_t)(pass->patch_stride * size));
    for (int64_t sample = pass->first[0]; sample < pass->first[0] + pass->size[0]; sample++)
        for (int64_t deep = 0; deep < pass->extent[1]; deep++)
            for (int64_t high = 0; high < pass->extent[2]; high++, to += pass->extent[3] * size) {
                int64_t z =
                    cell_at(pass->source_padding[0], patch_start(pass, 0) + deep, axes[0].source_size);
                int64_t y =
                    cell_at(pass->source_padding[1], patch_start(pass, 1) + high, axes[1].source_size);
                int64_t line = channel * cells + (z * axes[1].source_size + y) * axes[2].source_size;
                if (z >= 0 && y >= 0)
                    copy_line(pass, element_of(pass->source, sample * pass->source.stride + line), to);
            }
}

/* Calls `compute` for each tile, with its patch and its tables ready. */
static void each_tile(struct pass *pass, void (*compute)(const struct pass *pass))
{
    int64_t box[SIDES], counts[SIDES], tiles = 1;
    choose_box(pass, box);
    for (int side = 0; side < SIDES; side++)
        tiles *= counts[side] = sherd_ceil_div(count_of(pass, side), box[side]);
    for (int64_t tile = 0; tile < tiles; tile++) {
        int64_t rest = tile, patch = 1;
        pass->positions = 1;
        for (int side = SIDES - 1; side >= 0; rest /= counts[side--]) {
            pass->first[side] = rest % counts[side] * box[side];
            pass->positions *= pass->size[side] =
                sherd_min(box[side], count_of(pass, side) - pass->first[side]);
            patch *= pass->extent[side] = extent_of(pass, side, pass->size[side]);
        }
        pass->patch_stride = stride_for(patch);
        pass->tile_stride = stride_for(pass->positions);
        pass->is_first_tile = tile == 0;
        list_terms(pass, false, pass->patch_stride, pass->room.taps);
        list_positions(pass);
        if (pass->terms > 0)
            share(pass->cpu, patch * pass->sources, pass->sources, fill_patch, pass);
        compute(pass);
    }
}

/* ---- Panels, each for a run of the target's channels ---- */

static int64_t count_panels(const struct pass *pass)
{
    return sherd_ceil_div(pass->targets, pass->cpu->kernels->panel);
}

static struct sherd_range channels_of(const struct pass *pass, int64_t panel)
{
    int64_t width = pass->cpu->kernels->panel;
    return (struct sherd_range){panel * width, sherd_min((panel + 1) * width, pass->targets)};
}

static int64_t target_cells(const struct pass *pass)
{
    return pass->axes[0].target_size * pass->axes[1].target_size * pass->axes[2].target_size;
}

/* A product of all panels, which the tasks cut up. Its width is not yet set. */
struct tasks {
    const struct pass *pass;
    struct sherd_indirect_product whole;
};

static void multiply_part(const struct sherd_processor *cpu, const void *arguments, int64_t task)
{
    const struct tasks *tasks = arguments;
    struct sherd_indirect_product part = tasks->whole;
    int64_t per_panel = sherd_ceil_div(part.row_count, TASK_ROWS), first = task % per_panel * TASK_ROWS;
    struct sherd_range channels = channels_of(tasks->pass, task / per_panel);
    part.width = sherd_range_size(channels);
    part.rows += first;
    part.row_count = sherd_min(TASK_ROWS, part.row_count - first);
    part.b = (const char *)part.b + channels.first * part.column_count * cpu->kernels->size;
    part.c = (char *)part.c + (channels.first * part.stride + first) * cpu->kernels->size;
    cpu->kernels->indirect_product(&part);
}

static void multiply(const struct pass *pass, struct sherd_indirect_product whole)
{
    share(pass->cpu, whole.row_count * whole.column_count,
          count_panels(pass) * sherd_ceil_div(whole.row_count, TASK_ROWS), multiply_part,
          &(struct tasks){pass, whole});
}

/* ---- The passes that apply the weights ---- */

static void pack_weights(const struct sherd_processor *cpu, const void *arguments, int64_t panel)
{
    const struct pass *pass = arguments;
    struct sherd_range channels = channels_of(pass, panel);
    int64_t size = cpu->kernels->size;
    cpu->kernels->pack(pass->terms, sherd_range_size(channels),
                       pass->weights + channels.first * pass->weights_stride * size, pass->weights_stride,
                       pass->room.picks, pass->room.panels + channels.first * pass->terms * size);
}

static void place_channel(const struct sherd_processor *cpu, const void *arguments, int64_t channel)
{
    const struct pass *pass = arguments;
    int64_t start = channel * target_cells(pass);
    bool has_runs = pass->axes[2].target_step == 1 && pads_with_zeros(pass->target_padding);
    cpu->kernels->place(pass->positions, has_runs ? pass->size[3] : 1, pass->room.targets,
                        pass->room.tile + channel * pass->tile_stride * cpu->kernels->size,
                        value_or(cpu, pass->bias, channel, 0), element_of(pass->base, start),
                        element_of(pass->target, start));
}

static void apply_to_tile(const struct pass *pass)
{
    const struct room *room = &pass->room;
    multiply(pass, (struct sherd_indirect_product){pass->positions, pass->terms, 0, room->cells, room->taps,
                                                   room->patch, room->panels, room->tile, pass->tile_stride,
                                                   false});
    share(pass->cpu, pass->positions * pass->targets, pass->targets, place_channel, pass);
}

static struct sherd_matrix from_element(struct sherd_matrix array, int64_t first, int64_t stride)
{
    return (struct sherd_matrix){element_of(array, first), array.type, stride};
}

/* A matrix's stride is here from one sample to the next. */
static struct pass pass_of_group(const struct pass *whole, int64_t group)
{
    struct pass pass = *whole;
    const struct axis *axes = pass.axes;
    int64_t groups = pass.shape->groups, target = pass.targets * target_cells(&pass);
    int64_t source = pass.sources * axes[0].source_size * axes[1].source_size * axes[2].source_size;
    pass.source = from_element(pass.source, group * source, groups * source);
    pass.target = from_element(pass.target, group * target, groups * target);
    pass.base = from_element(pass.base, group * target, groups * target);
    pass.bias = from_element(pass.bias, group * pass.targets, 0);
    pass.weights += group * weight_count(pass.shape) / groups * pass.cpu->kernels->size;
    pass.terms = pass.sources * axes[0].taps * axes[1].taps * axes[2].taps;
    return pass;
}

/* `source_stride` is from one source's weights to the next's. */
static void apply(const struct pass *whole, int64_t source_stride)
{
    list_terms(whole, true, source_stride, whole->room.picks);
    for (int64_t group = 0; group < whole->shape->groups; group++) {
        struct pass pass = pass_of_group(whole, group);
        share(pass.cpu, pass.terms * pass.targets, count_panels(&pass), pack_weights, &pass);
        each_tile(&pass, apply_to_tile);
    }
}

static void face_forward(struct pass *pass)
{
    const struct sherd_convolution_shape *shape = pass->shape;
    pass->sources = shape->inputs / shape->groups;
    pass->targets = shape->outputs / shape->groups;
    pass->weights_stride = pass->sources * window_taps(shape->axes);
    memcpy(pass->source_padding, shape->padding, sizeof shape->padding);
    for (int i = 0; i < SHERD_AXES; i++) {
        const struct sherd_window *window = &shape->axes[i];
        pass->axes[i] = (struct axis){.count = window->output,
                                      .taps = window->taps,
                                      .tap_step = 1,
                                      .source = -window->padding,
                                      .source_step = window->stride,
                                      .spacing = window->dilation,
                                      .source_size = window->input,
                                      .target_step = 1,
                                      .target_size = window->output};
    }
}

/* From the inputs to the outputs. */
static void gather(struct pass pass)
{
    face_forward(&pass);
    apply(&pass, window_taps(pass.shape->axes));
}

/* The positions that get a gradient, counted from the start of the padding. */
static struct sherd_range reached(const struct sherd_window *window, enum sherd_padding padding)
{
    return padding == SHERD_PAD_ZEROS ? (struct sherd_range){window->padding, window->padding + window->input}
                                      : (struct sherd_range){0, padded_size(window)};
}

/* Positions that are a stride apart meet the same taps, in neighbouring windows. So each such phase is a
   convolution of the outputs, with some of the taps in reverse. */
static struct axis axis_of_phase(const struct sherd_window *window, struct sherd_range positions)
{
    struct axis axis = {.count = sherd_ceil_div(sherd_range_size(positions), window->stride),
                        .source_step = 1,
                        .source_size = window->output,
                        .target = positions.first - window->padding,
                        .target_step = window->stride,
                        .target_size = window->input};
    for (int64_t tap = window->taps - 1; tap >= 0; tap--) {
        int64_t distance = positions.first - tap * window->dilation;
        if (distance % window->stride != 0)
            continue;
        if (axis.taps == 0) {
            axis.first_tap = tap;
            axis.source = distance / window->stride;
        } else if (axis.taps == 1) {
            axis.tap_step = tap - axis.first_tap;
            axis.spacing = distance / window->stride - axis.source;
        }
        axis.taps++;
    }
    return axis;
}

/* From the outputs to the inputs. With padding other than zeros, several positions add to one cell. */
static void scatter(struct pass pass)
{
    const struct sherd_convolution_shape *shape = pass.shape;
    pass.sources = shape->outputs / shape->groups;
    pass.targets = shape->inputs / shape->groups;
    pass.weights_stride = window_taps(shape->axes);
    memcpy(pass.target_padding, shape->padding, sizeof shape->padding);
    if (!pads_with_zeros(shape->padding)) {
        sherd_cpu_sum(pass.cpu, &(struct sherd_sum){shape->samples * shape->inputs * input_cells(shape->axes),
                                                    pass.base, .y = pass.target});
        pass.base = pass.target;
    }
    int64_t counts[SHERD_AXES], phases = 1;
    for (int i = 0; i < SHERD_AXES; i++)
        phases *= counts[i] =
            sherd_min(shape->axes[i].stride, sherd_range_size(reached(&shape->axes[i], shape->padding[i])));
    for (int64_t phase = 0; phase < phases; phase++) {
        int64_t rest = phase;
        for (int i = 0; i < SHERD_AXES; rest /= counts[i++]) {
            struct sherd_range positions = reached(&shape->axes[i], shape->padding[i]);
            positions.first += rest % counts[i];
            pass.axes[i] = axis_of_phase(&shape->axes[i], positions);
        }
        apply(&pass, pass.targets * pass.weights_stride);
    }
}

/* ---- The weights' gradient. The target is read here, and its tile is the panels. ---- */

static void pack_target(const struct sherd_processor *cpu, const void *arguments, int64_t panel)
{
    const struct pass *pass = arguments;
    struct sherd_range channels = channels_of(pass, panel);
    cpu->kernels->pack(pass->positions, sherd_range_size(channels),
                       element_of(pass->target, channels.first * target_cells(pass)), target_cells(pass),
                       pass->room.targets,
                       pass->room.tile + channels.first * pass->positions * cpu->kernels->size);
}

static void correlate_tile(const struct pass *pass)
{
    const struct room *room = &pass->room;
    share(pass->cpu, pass->positions * pass->targets, count_panels(pass), pack_target, pass);
    multiply(pass, (struct sherd_indirect_product){pass->terms, pass->positions, 0, room->taps, room->cells,
                                                   room->patch, room->tile, pass->weights,
                                                   pass->weights_stride, !pass->is_first_tile});
}

static void correlate(struct pass whole, struct sherd_matrix inputs, struct sherd_matrix outputs,
                      struct sherd_matrix dweights)
{
    whole.source = inputs;
    whole.target = outputs;
    whole.weights = place_for(whole.cpu, dweights, 0, whole.room.weights);
    face_forward(&whole);
    for (int64_t group = 0; group < whole.shape->groups; group++) {
        struct pass pass = pass_of_group(&whole, group);
        each_tile(&pass, correlate_tile);
    }
    write_reals(whole.cpu, dweights, 0, weight_count(whole.shape), whole.weights);
}

/* ---- The operation ---- */

static int begin(const struct sherd_processor *cpu, const struct sherd_convolution_shape *plain,
                 struct pass *pass)
{
    *pass = (struct pass){.cpu = cpu, .shape = plain};
    if (!cpu->workspace || lay_out(cpu, plain, NULL, &pass->room) > (double)cpu->workspace_bytes)
        return FAIL(SHERD_ERR_ARGUMENT, "a convolution is larger than its workspace was planned for");
    lay_out(cpu, plain, cpu->workspace, &pass->room);
    return 0;
}

static void read_weights(struct pass *pass, struct sherd_matrix weights)
{
    pass->weights = (char *)read_reals(pass->cpu, weights, 0, weight_count(pass->shape), pass->room.weights);
}

int sherd_cpu_convolve(const struct sherd_processor *cpu, const struct sherd_convolution *convolution)
{
    struct sherd_convolution_shape plain = plain_shape(&convolution->shape);
    struct pass pass;
    TRY(begin(cpu, &plain, &pass));
    read_weights(&pass, convolution->weights);
    pass.source = convolution->x;
    pass.target = convolution->y;
    pass.bias = convolution->bias;
    (convolution->shape.transposed ? scatter : gather)(pass);
    return 0;
}

static void sum_channel(const struct sherd_processor *cpu, const void *arguments, int64_t channel)
{
    const struct sherd_convolution *convolution = arguments;
    const struct sherd_convolution_shape *shape = &convolution->shape;
    int64_t cells = output_cells(shape->axes);
    double sum = 0;
    for (int64_t sample = 0; sample < shape->samples; sample++)
        sum += cpu->kernels->total(cells,
                                   element_of(convolution->dy, (sample * shape->outputs + channel) * cells));
    set_value(cpu, convolution->dbias, channel, sum);
}

int sherd_cpu_convolve_backward(const struct sherd_processor *cpu,
                                const struct sherd_convolution *convolution)
{
    const struct sherd_convolution_shape *shape = &convolution->shape;
    struct sherd_convolution_shape plain = plain_shape(shape);
    struct sherd_matrix x = convolution->x, dy = convolution->dy;
    struct pass pass;
    TRY(begin(cpu, &plain, &pass));
    if (convolution->dbias.data)
        share(cpu, shape->samples * shape->outputs * output_cells(shape->axes), shape->outputs, sum_channel,
              convolution);
    if (convolution->dweights.data)
        correlate(pass, shape->transposed ? dy : x, shape->transposed ? x : dy, convolution->dweights);
    if (!convolution->dx.data)
        return 0;
    read_weights(&pass, convolution->weights);
    pass.source = dy;
    pass.target = convolution->dx;
    pass.base = convolution->base;
    (shape->transposed ? gather : scatter)(pass);
    return 0;
}
