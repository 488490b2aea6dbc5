/* Pooling and upsampling of one plane, in both precisions. They take a strip of the result's cells at a time,
   and go through it once for each tap. */
#ifndef SHERD_MODELS_OPS_CPU_POOLS_H
#define SHERD_MODELS_OPS_CPU_POOLS_H

#include "models/ops/cpu/loops.h"
#include "models/ops/windows.h"

enum { STRIP = 256 };

struct strip {
    int64_t z, y, first, count;
    real values[STRIP];
    int32_t sources[STRIP]; /* for a maximum or the nearest cell: its index in x, or -1 */
};

enum visit { TAKE_MAXIMUM, ADD_UP, HAND_OUT };

/* `line` is where the tap's line starts in the plane. */
SHERD_FORMULA void visit_tap(enum visit visit, const struct sherd_window *axis, int64_t stride, int64_t line,
                             int64_t tap, real *plane, struct strip *strip)
{
    int64_t position = tap_position(axis, strip->first, tap);
    int64_t skipped = position < 0 ? sherd_ceil_div(-position, stride) : 0;
    int64_t count = sherd_min(strip->count, sherd_ceil_div(sherd_max(axis->input - position, 0), stride));
    if (skipped >= count)
        return;
    int64_t start = line + position + skipped * stride;
    real *values = strip->values + skipped, *cells = plane + start;
    int32_t *sources = strip->sources + skipped;
    if (visit == TAKE_MAXIMUM) {
        VECTORISE
        for (int64_t i = 0; i < count - skipped; i++) {
            real value = cells[i * stride], best = values[i];
            int32_t source = sources[i], own = (int32_t)start + (int32_t)i * (int32_t)stride;
            sources[i] = (value > best) | (isnan(value) != 0) | (source < 0) ? own : source;
            values[i] = (value > best) | (isnan(value) != 0) ? value : best;
        }
    } else if (visit == ADD_UP) {
        EACH_INDEX (count - skipped)
            values[i] += cells[i * stride];
    } else {
        EACH_INDEX (count - skipped)
            cells[i * stride] += values[i];
    }
}

/* The usual stride is a constant here, so that its loads are vectors. */
static void visit_taps(enum visit visit, const struct sherd_window *axes, real *plane, struct strip *strip)
{
    for (int64_t deep = 0; deep < axes[0].taps; deep++)
        for (int64_t high = 0; high < axes[1].taps; high++) {
            int64_t z = tap_position(&axes[0], strip->z, deep), y = tap_position(&axes[1], strip->y, high);
            if (z < 0 || z >= axes[0].input || y < 0 || y >= axes[1].input)
                continue;
            int64_t line = (z * axes[1].input + y) * axes[2].input;
            for (int64_t tap = 0; tap < axes[2].taps; tap++)
                if (axes[2].stride == 2)
                    visit_tap(visit, &axes[2], 2, line, tap, plane, strip);
                else
                    visit_tap(visit, &axes[2], axes[2].stride, line, tap, plane, strip);
        }
}

static void find_maxima(const struct sherd_window *axes, const real *x, struct strip *strip)
{
    EACH_INDEX (strip->count) {
        strip->values[i] = -INFINITY;
        strip->sources[i] = -1;
    }
    visit_taps(TAKE_MAXIMUM, axes, (real *)x, strip);
}

/* As nearest_cell, without a division for each cell. */
static void find_nearest(const struct sherd_window *axes, struct strip *strip)
{
    const struct sherd_window *axis = &axes[2];
    int64_t line = nearest_cell(&axes[0], strip->z) * axes[1].input + nearest_cell(&axes[1], strip->y);
    int64_t source = line * axis->input + nearest_cell(axis, strip->first);
    int64_t remainder = strip->first * axis->input % axis->output;
    for (int64_t i = 0; i < strip->count; i++) {
        strip->sources[i] = (int32_t)source;
        for (remainder += axis->input; remainder >= axis->output; remainder -= axis->output)
            source++;
    }
}

static void divide(const struct sherd_resampling *how, const struct strip *strip, const real *from, real *to)
{
    int64_t lines = cells_averaged(how->method, &how->axes[0], strip->z) *
                    cells_averaged(how->method, &how->axes[1], strip->y);
    for (int64_t i = 0; i < strip->count; i++)
        to[i] = from[i] / (real)(lines * cells_averaged(how->method, &how->axes[2], strip->first + i));
}

/* Makes it the strip that starts at that cell of the result. */
static void move_strip(const struct sherd_window *axes, int64_t cell, struct strip *strip)
{
    int64_t line = cell / axes[2].output;
    strip->z = line / axes[1].output;
    strip->y = line % axes[1].output;
    strip->first = cell % axes[2].output;
    strip->count = sherd_min(STRIP, axes[2].output - strip->first);
}

static void resample(const struct sherd_resampling *how, const void *x, void *y)
{
    struct strip strip = {0};
    for (int64_t cell = 0; cell < output_cells(how->axes); cell += strip.count) {
        real *to = (real *)y + cell;
        move_strip(how->axes, cell, &strip);
        if (how->method == SHERD_MAX_POOL) {
            find_maxima(how->axes, x, &strip);
            memcpy(to, strip.values, (size_t)strip.count * sizeof *to);
        } else if (how->method == SHERD_NEAREST) {
            find_nearest(how->axes, &strip);
            for (int64_t i = 0; i < strip.count; i++)
                to[i] = ((const real *)x)[strip.sources[i]];
        } else {
            memset(strip.values, 0, (size_t)strip.count * sizeof *to);
            visit_taps(ADD_UP, how->axes, (real *)x, &strip);
            divide(how, &strip, strip.values, to);
        }
    }
}

static void resample_backward(const struct sherd_resampling *how, const void *x, const void *dy, void *dx)
{
    struct strip strip = {0};
    for (int64_t cell = 0; cell < output_cells(how->axes); cell += strip.count) {
        const real *from = (const real *)dy + cell;
        move_strip(how->axes, cell, &strip);
        if (how->method == SHERD_MAX_POOL) {
            find_maxima(how->axes, x, &strip);
        } else if (how->method == SHERD_NEAREST) {
            find_nearest(how->axes, &strip);
        } else {
            divide(how, &strip, from, strip.values);
            visit_taps(HAND_OUT, how->axes, dx, &strip);
            continue;
        }
        for (int64_t i = 0; i < strip.count; i++)
            if (strip.sources[i] >= 0)
                ((real *)dx)[strip.sources[i]] += from[i];
    }
}

#endif
