/* The weighted losses. Their sums go in a fixed number of parts, so the threads change no bit. */
#include <math.h>

#include "models/ops/cpu/cpu.h"

enum { PARTS = 64, RUN = 512 };

struct totals {
    double loss, weight;
};

struct scoring {
    const struct sherd_score *score;
    int64_t count, per_part; /* of elements; for the cross-entropy, of cells */
    struct totals *parts;
};

/* `count` elements that are `stride` apart, and room for them as reals. */
struct run {
    int64_t first, count, stride;
    double outputs[RUN], targets[RUN], weights[RUN], terms[RUN], slopes[RUN];
};

static const void *read_run(const struct sherd_processor *cpu, struct sherd_matrix array,
                            const struct run *run, void *room)
{
    if (run->stride == 1)
        return read_reals(cpu, array, run->first, run->count, room);
    for (int64_t i = 0; i < run->count; i++)
        cpu->kernels->load(array.type, 1, element_of(array, run->first + i * run->stride),
                           (char *)room + i * cpu->kernels->size);
    return room;
}

static void write_slopes(const struct sherd_processor *cpu, struct sherd_matrix slopes, const struct run *run)
{
    int64_t together = run->stride == 1 ? run->count : 1;
    for (int64_t i = 0; slopes.data && i < run->count; i += together)
        write_reals(cpu, slopes, run->first + i * run->stride, together,
                    (const char *)run->slopes + i * cpu->kernels->size);
}

/* Sets the run's terms and slopes, and returns the sum of its weights. */
static double weigh_run(const struct sherd_processor *cpu, const struct sherd_score *score,
                        const void *outputs, struct run *run)
{
    const void *weights = run->weights;
    if (score->weights.data) {
        weights = read_run(cpu, score->weights, run, run->weights);
    } else {
        memset(run->weights, 0, (size_t)(run->count * cpu->kernels->size));
        cpu->kernels->affine(run->count, weights, 0, 0, 1, NULL, run->weights);
    }
    cpu->kernels->weigh(score, run->count, outputs, read_run(cpu, score->targets, run, run->targets), weights,
                        run->terms, run->slopes);
    return cpu->kernels->total(run->count, weights);
}

static void score_values(const struct sherd_processor *cpu, const struct sherd_score *score,
                         struct sherd_range elements, struct totals *totals)
{
    struct run run;
    run.stride = 1;
    for (run.first = elements.first; run.first < elements.end; run.first += RUN) {
        run.count = sherd_min(RUN, elements.end - run.first);
        totals->weight += weigh_run(cpu, score, read_run(cpu, score->outputs, &run, run.outputs), &run);
        totals->loss += cpu->kernels->total(run.count, run.terms);
        write_slopes(cpu, score->slopes, &run);
    }
}

/* Makes it the run of a cell's classes from `first`, and returns their logits. */
static const void *read_logits(const struct sherd_processor *cpu, const struct sherd_score *score,
                               int64_t cell, int64_t first, struct run *run)
{
    run->stride = score->cells;
    run->first = (cell / score->cells * score->channels + first) * score->cells + cell % score->cells;
    run->count = sherd_min(RUN, score->channels - first);
    return read_run(cpu, score->outputs, run, run->outputs);
}

static void score_classes(const struct sherd_processor *cpu, const struct sherd_score *score, int64_t cell,
                          struct totals *totals)
{
    const struct sherd_model_kernels *kernels = cpu->kernels;
    struct run run;
    double top = -INFINITY, total = 0, mass = 0, expected = 0;
    for (int64_t first = 0; first < score->channels; first += RUN) {
        const void *logits = read_logits(cpu, score, cell, first, &run);
        top = fmax(top, kernels->maximum(run.count, logits));
    }
    for (int64_t first = 0; first < score->channels; first += RUN) {
        const void *logits = read_logits(cpu, score, cell, first, &run);
        totals->weight += weigh_run(cpu, score, logits, &run) / (double)score->channels;
        mass += kernels->total(run.count, run.terms);
        expected += kernels->covary(run.count, run.terms, 0, logits, top);
        kernels->exponentials(run.count, top, 1, logits, run.slopes);
        total += kernels->total(run.count, run.slopes);
    }
    totals->loss += mass * log(total) - expected;
    for (int64_t first = 0; score->slopes.data && first < score->channels; first += RUN) {
        const void *logits = read_logits(cpu, score, cell, first, &run);
        weigh_run(cpu, score, logits, &run);
        kernels->exponentials(run.count, top, score->factor * mass / total, logits, run.slopes);
        kernels->affine(run.count, run.terms, 0, -score->factor, 0, run.slopes, run.slopes);
        write_slopes(cpu, score->slopes, &run);
    }
}

static void score_part(const struct sherd_processor *cpu, const void *arguments, int64_t part)
{
    const struct scoring *scoring = arguments;
    struct sherd_range own = {part * scoring->per_part,
                              sherd_min((part + 1) * scoring->per_part, scoring->count)};
    struct totals totals = {0, 0};
    if (scoring->score->loss == SHERD_CROSS_ENTROPY)
        for (int64_t cell = own.first; cell < own.end; cell++)
            score_classes(cpu, scoring->score, cell, &totals);
    else
        score_values(cpu, scoring->score, own, &totals);
    scoring->parts[part] = totals;
}

int sherd_cpu_score(const struct sherd_processor *cpu, const struct sherd_score *score)
{
    struct totals parts[PARTS] = {{0, 0}};
    int64_t elements = score->samples * score->channels * score->cells;
    bool by_cell = score->loss == SHERD_CROSS_ENTROPY;
    int64_t count = by_cell ? score->samples * score->cells : elements;
    int64_t per_part = sherd_round_up(sherd_ceil_div(count, PARTS), by_cell ? 1 : RUN);
    share(cpu, elements, sherd_ceil_div(count, per_part), score_part,
          &(struct scoring){score, count, per_part, parts});
    score->totals[0] = score->totals[1] = 0;
    for (int part = 0; part < PARTS; part++) {
        score->totals[0] += parts[part].loss;
        score->totals[1] += parts[part].weight;
    }
    return 0;
}
