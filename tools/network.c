#include "tools/network.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/blas.h"
#include "tools/fields.h"
#include "tools/network_model.h"

enum { MOST_AXES = 2 + MOST_GRID_DIMENSIONS };

/* Inputs and their targets. */
struct pairs {
    struct fields inputs, targets;
    int64_t input_size, target_size; /* of a sample, as the network has it */
};

struct batch {
    const struct pairs *pairs;
    int64_t shape[MOST_AXES];
    double *inputs, *targets, *weights;
    int64_t counted, gaps; /* the targets that are there, and the inputs that are not */
};

struct network_run {
    struct network_model model;
    struct pairs data, eval_data;
    struct batch batch; /* the latest that this rank has read */
    double *scales;     /* the means of the inputs, and then their deviations */
    bool has_fitted, has_told_of_gaps;
};

/* ---- Model and data ---- */

static const char *model_name(const struct run *run)
{
    return run->options.model ? run->options.model : "the MLP";
}

static void shape_of(const struct fields *inputs, int64_t samples, int64_t shape[MOST_AXES])
{
    shape[0] = samples;
    shape[1] = inputs->channels;
    memcpy(shape + 2, inputs->grid, sizeof inputs->grid);
}

/* Later files follow the names that earlier ones have settled. */
static const struct axes *axes_after(const struct fields *earlier, const struct axes *otherwise)
{
    return earlier->file.is_netcdf ? &earlier->axes : otherwise;
}

static int open_pairs(const struct run *run, struct pairs *pairs, const char *inputs, const char *targets,
                      const struct axes *given)
{
    const struct network_model *model = &run->network->model;
    const struct pairs *first = &run->network->data;
    TRY(fields_open(&pairs->inputs, inputs, INPUTS,
                    pairs == first ? given : axes_after(&first->inputs, given), model->dimensions));
    if (pairs->inputs.channels != model->inputs)
        return FAIL(SHERD_ERR_FORMAT, "%s takes %" PRId64 " input channels, but %s has %s", model_name(run),
                    model->inputs, pairs->inputs.file.path, fields_describe(&pairs->inputs).text);

    int64_t shape[MOST_AXES], output[MOST_AXES] = {0};
    int ndim;
    shape_of(&pairs->inputs, 1, shape);
    int status = network_model_output_shape(model, 2 + model->dimensions, shape, &ndim, output);
    if (status)
        return FAIL(status, "%s has %s, which %s cannot take: %s", pairs->inputs.file.path,
                    fields_describe(&pairs->inputs).text, model_name(run), sherd_last_error());
    const struct axes *axes = axes_after(&pairs->inputs, given);
    TRY(fields_open(&pairs->targets, targets, TARGETS,
                    pairs == first ? axes : axes_after(&first->targets, axes), ndim - 2));
    TRY(fields_check_pair(&pairs->inputs, &pairs->targets));
    TRY(fields_check_directions(&first->inputs, &pairs->inputs));
    for (int i = 2; i < ndim; i++)
        if (output[i] != pairs->targets.grid[i - 2])
            return FAIL(SHERD_ERR_FORMAT,
                        "the outputs of %s have %" PRId64
                        " cells along dimension %d of their grid, but %s has %s",
                        model_name(run), output[i], i - 1, pairs->targets.file.path,
                        fields_describe(&pairs->targets).text);
    pairs->input_size = model->inputs * pairs->inputs.cells;
    pairs->target_size = model->outputs * pairs->targets.cells;
    return 0;
}

static int open_inputs(struct run *run)
{
    struct run_options *options = &run->options;
    struct network_run *network = run->network = calloc(1, sizeof *run->network);
    if (!network)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the network");
    TRY(network_model_open(&network->model, options));
    struct axes given = {0};
    TRY(names_parse("--sample-dims", options->sample_dims, &given.samples));
    TRY(names_parse("--grid-dims", options->grid_dims, &given.grid));
    if (options->grid_dims && given.grid.count != network->model.dimensions)
        return FAIL(SHERD_ERR_ARGUMENT, "--grid-dims names %d dimensions, but the grid of %s has %d",
                    given.grid.count, model_name(run), network->model.dimensions);
    TRY(open_pairs(run, &network->data, options->inputs, options->targets, &given));
    if (options->eval_inputs)
        TRY(open_pairs(run, &network->eval_data, options->eval_inputs, options->eval_targets, &given));
    if ((options->sample_dims || options->grid_dims) && !network->data.inputs.file.is_netcdf &&
        !network->data.targets.file.is_netcdf && !network->eval_data.inputs.file.is_netcdf)
        return FAIL(SHERD_ERR_ARGUMENT,
                    "--sample-dims and --grid-dims are for NetCDF files; a NumPy array has "
                    "its samples first and its grid last");
    options->length = 1;
    run->samples = network->data.inputs.samples;
    run->eval_samples = network->eval_data.inputs.samples;
    run->has_weights = network->model.has_weights;
    return 0;
}

static int compare_sizes(const struct pairs *pairs)
{
    int64_t own[] = {pairs->inputs.samples, pairs->input_size, pairs->target_size}, first[3];
    memcpy(first, own, sizeof own);
    MPI_Bcast(first, 3, MPI_INT64_T, 0, MPI_COMM_WORLD);
    if (memcmp(own, first, sizeof own) == 0)
        return job_agree(0);
    return job_agree(FAIL(SHERD_ERR_MISMATCH,
                          "%s has %" PRId64 " samples of %" PRId64 " values here, but %" PRId64 " of %" PRId64
                          " on rank 0",
                          pairs->inputs.file.path, own[0], own[1], first[0], first[1]));
}

static int compare_inputs(const struct run *run)
{
    TRY(compare_sizes(&run->network->data));
    return compare_sizes(&run->network->eval_data);
}

static int check_targets(const struct run *run, const struct fields *targets)
{
    const struct network_run *network = run->network;
    if (!targets->samples || targets->channels == network->model.outputs ||
        (strcmp(network->model.loss, "cross_entropy") == 0 && targets->channels == 1))
        return 0;
    return FAIL(SHERD_ERR_FORMAT, "%s gives %" PRId64 " output channels, but %s has %s%s", model_name(run),
                network->model.outputs, targets->file.path, fields_describe(targets).text,
                targets->channels == 1 ? "; numbers of classes need the loss cross_entropy" : "");
}

static void tell_of_names(struct run *run, const struct pairs *pairs)
{
    const struct names *own = &pairs->targets.axes.grid, *inputs = &pairs->inputs.axes.grid;
    for (int i = 0; pairs->inputs.file.is_netcdf && pairs->targets.file.is_netcdf && i < own->count; i++)
        if (strcmp(own->texts[i], inputs->texts[i]) != 0)
            run_say(run, SHERD_LOG_NOTICE, "the targets have no dimension \"%s\", so \"%s\" takes its place",
                    inputs->texts[i], own->texts[i]);
}

static int check_against_config(struct run *run)
{
    struct network_run *network = run->network;
    TRY(network_model_configure(&network->model, &run->options, run->job.ranks, run->config));
    TRY(check_targets(run, &network->data.targets));
    return check_targets(run, &network->eval_data.targets);
}

/* The values themselves are checked as they are read, so that no rank reads another's samples. */
static int check_data(struct run *run, struct stretch to_come)
{
    (void)to_come;
    tell_of_names(run, &run->network->data);
    return job_agree(check_against_config(run));
}

static int fingerprint(const struct run *run, uint64_t *of_inputs, uint64_t *of_targets)
{
    TRY(fields_fingerprint(&run->network->data.inputs, of_inputs));
    return fields_fingerprint(&run->network->data.targets, of_targets);
}

static void print_fields(const char *heading, const struct fields *fields)
{
    if (!fields->samples)
        return;
    struct description description = fields_describe(fields);
    fputs(heading, stdout);
    print_safely(stdout, fields->file.path, strlen(fields->file.path));
    fputs(": ", stdout);
    print_safely(stdout, description.text, strlen(description.text));
    putchar('\n');
}

static bool has_scales(const struct network_run *network)
{
    double value = 0;
    sherd_net_stat(network->model.net, "has_scales", &value);
    return value != 0;
}

static void print_inputs(const struct run *run, bool saved)
{
    const struct network_run *network = run->network;
    printf("model  ");
    print_safely(stdout, model_name(run), strlen(model_name(run)));
    printf(": %.0f parameters, the loss %s, %s weights, %s\n", engine_stat(run, "parameters"),
           network->model.loss,
           saved              ? "saved"
           : run->has_weights ? "imported"
                              : "random",
           network->has_fitted               ? "scales fitted to the data"
           : has_scales(network)             ? "with scales"
           : run->options.training && !saved ? "no scales (--scales fit gives it some)"
                                             : "no scales");
    print_fields("input  ", &network->data.inputs);
    print_fields("target ", &network->data.targets);
    print_fields("eval   ", &network->eval_data.inputs);
}

/* ---- Batches ---- */

static int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static int allocate_batch(struct batch *batch, int64_t samples, int64_t input_size, int64_t target_size)
{
    size_t rows = (size_t)larger(samples, 1);
    batch->inputs = calloc(rows, (size_t)input_size * sizeof(double));
    batch->targets = calloc(rows, (size_t)target_size * sizeof(double));
    batch->weights = calloc(rows, (size_t)target_size * sizeof(double));
    return batch->inputs && batch->targets && batch->weights
               ? 0
               : FAIL(SHERD_ERR_MEMORY, "out of memory for the batch");
}

static void free_batch(struct batch *batch)
{
    free(batch->inputs);
    free(batch->targets);
    free(batch->weights);
}

/* Turns the first channel, which has a class's number in each cell, into probabilities. */
static int spread_classes(const struct pairs *pairs, int64_t sample, double *targets)
{
    int64_t cells = pairs->targets.cells, classes = pairs->target_size / cells;
    for (int64_t cell = 0; cell < cells; cell++) {
        double number = targets[cell];
        if (!isnan(number) && (number < 0 || number >= (double)classes || number != floor(number)))
            return FAIL(SHERD_ERR_FORMAT,
                        "%s has the class %g in sample %" PRId64 ", but the classes are 0 to %" PRId64,
                        pairs->targets.file.path, number, sample, classes - 1);
        for (int64_t i = 0; i < classes; i++)
            targets[i * cells + cell] = isnan(number) ? number : (double)((double)i == number);
    }
    return 0;
}

static int read_batch(struct batch *batch, const struct pairs *pairs, struct order order, int64_t first,
                      int64_t count)
{
    batch->pairs = pairs;
    shape_of(&pairs->inputs, count, batch->shape);
    for (int64_t i = 0; i < count; i++) {
        int64_t sample = order_sample(order, first + i);
        double *targets = batch->targets + i * pairs->target_size;
        TRY(fields_read(&pairs->inputs, sample, batch->inputs + i * pairs->input_size));
        TRY(fields_read(&pairs->targets, sample, targets));
        if (pairs->targets.channels * pairs->targets.cells < pairs->target_size)
            TRY(spread_classes(pairs, sample, targets));
    }
    return 0;
}

/* A missing target gets the weight 0, and a missing input its channel's mean. */
static int mask_batch(struct network_run *network)
{
    struct batch *batch = &network->batch;
    const struct pairs *pairs = batch->pairs;
    int64_t channels = network->model.inputs;
    TRY(sherd_net_scales(network->model.net, SHERD_INPUTS, network->scales, network->scales + channels));
    batch->counted = batch->gaps = 0;
    for (int64_t i = 0; i < batch->shape[0] * pairs->input_size; i++)
        if (isnan(batch->inputs[i])) {
            batch->inputs[i] = network->scales[i / pairs->inputs.cells % channels];
            batch->gaps++;
        }
    for (int64_t i = 0; i < batch->shape[0] * pairs->target_size; i++) {
        batch->weights[i] = !isnan(batch->targets[i]);
        batch->counted += !isnan(batch->targets[i]);
    }
    return 0;
}

static int pass_batch(const struct network_run *network, bool training, double *loss)
{
    const struct batch *batch = &network->batch;
    bool is_whole = !batch->pairs || batch->counted == batch->shape[0] * batch->pairs->target_size;
    return (training ? sherd_net_train : sherd_net_evaluate)(
        network->model.net, 2 + network->model.dimensions, batch->shape, SHERD_F64, batch->inputs,
        batch->targets, is_whole ? NULL : batch->weights, loss);
}

/* ---- Weights and scales ---- */

static int allocate_buffers(const struct run *run)
{
    struct network_run *network = run->network;
    network->scales = calloc(2 * (size_t)network->model.inputs, sizeof(double));
    if (!network->scales)
        return FAIL(SHERD_ERR_MEMORY, "out of memory for the scales");
    return allocate_batch(&network->batch, run->micro_batch,
                          larger(network->data.input_size, network->eval_data.input_size),
                          larger(network->data.target_size, network->eval_data.target_size));
}

static int build(struct run *run)
{
    struct network_run *network = run->network;
    int64_t shape[MOST_AXES];
    shape_of(&network->data.inputs, run->micro_batch, shape);
    TRY(job_agree(allocate_buffers(run)));
    blas_set_threads(1); /* the model shares out its products itself */
    TRY(network_model_build(&network->model, run->config, 2 + network->model.dimensions, shape));
    run->engine = network->model.engine;
    return 0;
}

/* On a random choice of samples that does not depend on the ranks, which share it. */
static int fit_scales(struct run *run, struct batch *batch)
{
    enum { FEWEST_SAMPLES = 8, MOST_SAMPLES = 1 << 14, USUAL_VALUES = 1 << 24 };
    struct network_run *network = run->network;
    const struct pairs *data = &network->data;
    int64_t all = smaller(smaller(run->samples, MOST_SAMPLES),
                          larger(FEWEST_SAMPLES, USUAL_VALUES / (data->input_size + data->target_size)));
    int64_t first = all * run->job.rank / run->job.ranks,
            count = all * (run->job.rank + 1) / run->job.ranks - first;
    int status = allocate_batch(batch, count, data->input_size, data->target_size);
    if (!status)
        status = read_batch(batch, data,
                            (struct order){.samples = run->samples, .sequential = all == run->samples}, first,
                            count);
    TRY(sherd_agree(run->engine, status));
    status = sherd_net_fit_scales(network->model.net, 2 + network->model.dimensions, batch->shape, SHERD_F64,
                                  batch->inputs, batch->targets);
    network->has_fitted = true;
    return status ? FAIL(status, "%s. With --scales keep, none are fitted", sherd_last_error()) : 0;
}

/* Weights from a file may have been trained, and new scales would undo that. */
static int start_afresh(struct run *run)
{
    const char *scales = run->options.scales;
    if (!run->options.training ||
        (scales ? strcmp(scales, "keep") == 0 : run->has_weights || has_scales(run->network)))
        return 0;
    struct batch batch = {0};
    int status = fit_scales(run, &batch);
    free_batch(&batch);
    return status;
}

static int load(struct run *run)
{
    return network_model_load(&run->network->model, run->options.checkpoint, run->options.tag,
                              run->options.training ? 0 : SHERD_LOAD_WEIGHTS_ONLY);
}

static int export_model(const struct run *run)
{
    int type = engine_stat(run, "working_type") == SHERD_F64 ? SHERD_F64 : SHERD_F32;
    return sherd_export_weights(run->engine, run->options.export_dir, type, 0);
}

/* ---- Passes ---- */

static int tell_of_gaps(struct run *run, int64_t own)
{
    double gaps = 0;
    if (!run->network->has_told_of_gaps)
        TRY(sherd_sum(run->engine, &(double){(double)own}, 1, &gaps));
    if (gaps > 0)
        run_say(run, SHERD_LOG_NOTICE,
                "some inputs are missing; each counts as the mean in its channel's scales, which is 0 "
                "without any");
    run->network->has_told_of_gaps |= gaps > 0;
    return 0;
}

static int pass(struct run *run, struct stretch stretch, int64_t micro_steps, bool training,
                struct score *score)
{
    struct network_run *network = run->network;
    const struct pairs *pairs = stretch.is_validation ? &network->eval_data : &network->data;
    double sum = 0, counted = 0;
    int64_t gaps = 0;
    for (int64_t micro_step = 0; micro_step < micro_steps; micro_step++) {
        int64_t first, count = micro_batch_of(run, stretch, micro_step, &first);
        int status = read_batch(&network->batch, pairs, stretch.order, first, count);
        TRY(sherd_agree(run->engine, status ? status : mask_batch(network)));
        double loss, weight;
        TRY(pass_batch(network, training, &loss));
        TRY(sherd_sum(run->engine, &(double){(double)network->batch.counted}, 1, &weight));
        sum += weight * loss;
        counted += weight;
        gaps += network->batch.gaps;
    }
    *score = (struct score){.loss = counted > 0 ? sum / counted : NAN, .counted = (int64_t)counted};
    return tell_of_gaps(run, gaps);
}

/* The last micro-step may have been an empty one, so each rank takes a sample of its own. */
static int try_weights(struct run *run, double *loss)
{
    struct network_run *network = run->network;
    struct order order = {.samples = run->samples, .sequential = true};
    int status = read_batch(&network->batch, &network->data, order, run->job.rank, 1);
    TRY(sherd_agree(run->engine, status ? status : mask_batch(network)));
    return pass_batch(network, false, loss);
}

static int close_all(struct run *run)
{
    struct network_run *network = run->network;
    if (!network)
        return 0;
    int status = network_model_close(&network->model);
    fields_close(&network->data.inputs);
    fields_close(&network->data.targets);
    fields_close(&network->eval_data.inputs);
    fields_close(&network->eval_data.targets);
    free_batch(&network->batch);
    free(network->scales);
    free(network);
    return status;
}

const struct task network_task = {.open = open_inputs,
                                  .compare = compare_inputs,
                                  .check = check_data,
                                  .fingerprint = fingerprint,
                                  .build = build,
                                  .start = start_afresh,
                                  .load = load,
                                  .print = print_inputs,
                                  .pass = pass,
                                  .try_weights = try_weights,
                                  .export = export_model,
                                  .close = close_all};
