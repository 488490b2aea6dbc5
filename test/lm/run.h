/* Trains the fixture's models in many ways, and compares that with what transformers recorded.

   Each folder of fixture/ is a Hugging Face model, with an expected.json from make_fixture.py. That records
   several courses of training on the same batches. */
#ifndef SHERD_TEST_LM_RUN_H
#define SHERD_TEST_LM_RUN_H

#include "sherd_models.h"
#include "test/models/files.h"

/* As in make_fixture.py. */
enum { LENGTH = 47, BATCH = 6, STEPS = 4, PROMPT = 42, CONTINUATION = 9 };
enum course { PLAIN, LABELLED, FROZEN_BELOW, LABELLED_AND_FROZEN, COURSES };

enum { MODELS = 9, MOST_TENSORS = 64 };
extern const char *const model_names[MODELS];

/* Values of sherd.unit_size that cut nothing, the largest matrices, nearly all, and each row from the next.
 */
extern const int unit_sizes[4];

/* How ranks and micro-steps divide a batch. */
enum division {
    EVENLY,
    LOPSIDED, /* the first rank takes most samples, and the last of several takes none */
    SINGLY,   /* micro-batches of one */
    RAGGED,   /* three micro-steps, of which the second has no sample on any rank */
    DIVISIONS
};

enum precision { FP32, BF16, FP16, PRECISIONS };

struct variant {
    const char *model;
    const char *source; /* a folder to load in place of the model's own */
    const char *config; /* read last; apostrophes become double quotes */
    enum course course;
    enum division division;
    enum precision precision;
    int stage, flags, threads, unit_size;
    bool alone; /* on MPI_COMM_SELF */
    bool on_nvme, on_gpu, reproducible;
};

struct run {
    struct variant variant;
    sherd_engine *engine;
    sherd_gpt2 *model;
    json_t *expected, *course;
    int rank, ranks;
    int32_t tokens[STEPS][BATCH][LENGTH + 1], labels[STEPS][BATCH][LENGTH + 1];
};

struct history {
    double loss[STEPS], grad_norm[STEPS];
    /* How far each tensor has moved, and that move's dot product with cos(i^2). */
    double distance[MOST_TENSORS], projection[MOST_TENSORS];
};

int world_rank(void);
int world_size(void);
struct path model_path(const char *model, const char *file);

/* All ranks call this, for a new scratch folder with a config.json. Apostrophes become double quotes. */
struct path folder_with_config(const char *json);

/* Creates the engine and the model. Starting also attaches them, and loads the weights. */
void create_run(struct run *run, struct variant variant);
void start_run(struct run *run, struct variant variant);
void finish_run(struct run *run);

double engine_stat(const struct run *run, const char *name);
double model_stat(const struct run *run, const char *name);

/* The weights of the tensor of that name, for the caller to free. */
double *read_weights(const struct run *run, const char *name, int64_t *count);

/* Each returns the mean loss of that step's whole batch. */
double train_step(const struct run *run, int step);
double evaluate_step(const struct run *run, int step);

/* A whole run, which must agree with transformers within the rounding of its precision. */
struct history train_and_check(struct variant variant);
double tolerance_of(struct variant variant);

void check_same_bits(const struct history *a, const struct history *b);
void check_continuation(const struct run *run);

/* Element i of the array of that name. */
double recorded(const json_t *object, const char *name, int i);

#endif
