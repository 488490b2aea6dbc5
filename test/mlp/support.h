/* MLPs for tests, and a serial fp64 MLP to compare them with. With TEST_DEVICE=cuda they run on a GPU. */
#ifndef SHERD_TEST_MLP_SUPPORT_H
#define SHERD_TEST_MLP_SUPPORT_H

#include "sherd_models.h"
#include "test/engine/rig.h"

enum { MOST_WIDTHS = 6, MOST_FEATURES = 5, SAMPLES = 11, MOST_TENSORS = 4 * MOST_WIDTHS };

struct design {
    int count;
    int64_t widths[MOST_WIDTHS];
    const char *activation, *loss;
    bool layer_norm, residual;
};

/* On the job's ranks, with make_config's settings and then `extra`. */
sherd_config *design_config(const struct job *job, const struct design *design, const char *extra);
sherd_mlp *make_mlp(const struct job *job, const struct design *design, const char *extra);

/* The same on every rank. Inputs lie far from 0, so they need their scales. */
struct data {
    double inputs[SAMPLES * MOST_FEATURES], targets[SAMPLES * MOST_FEATURES];
};

struct data make_data(const struct design *design, uint64_t seed);

/* This rank's samples: uneven, and none for rank 1. */
struct part {
    int64_t count;
    const double *inputs, *targets;
};

struct part part_of(const struct job *job, const struct design *design, const struct data *data);

struct serial {
    struct design design;
    double *tensors[MOST_TENSORS];
    int64_t sizes[MOST_TENSORS];
    int tensor_count;
    double mean[2][MOST_FEATURES], deviation[2][MOST_FEATURES]; /* inputs, outputs */
};

/* (C) With the model's present weights and scales. */
struct serial copy_mlp(const struct job *job, const struct design *design, sherd_mlp *model);
void free_serial(struct serial *serial);

double serial_loss(const struct serial *serial, const struct data *data);

/* Checks predictions of `count` samples. */
void check_outputs(const struct serial *serial, int64_t count, const double *inputs, const double *outputs,
                   double tolerance);

double mlp_statistic(const sherd_mlp *model, const char *name);

#endif
