/* The engine's state, shared by the files of lib/. */
#ifndef SHERD_LIB_ENGINE_H
#define SHERD_LIB_ENGINE_H

#include <fenv.h>

#include "lib/checkpoint/saver.h"
#include "lib/fetch.h"
#include "lib/gpu/gpu.h"
#include "lib/loss_scaler.h"
#include "lib/mappings.h"
#include "lib/monitor.h"
#include "lib/node.h"
#include "lib/prefetch.h"
#include "lib/progress.h"
#include "lib/reduce.h"
#include "lib/schedule.h"
#include "lib/second_sum.h"
#include "lib/site.h"
#include "lib/storage.h"
#include "lib/traffic.h"
#include "lib/update.h"

/* Apart from pointers, marks, sample weights, the update's ticket and being_saved, this follows from the
 * calls made and is the same on every rank. */
struct sherd_unit_state {
    int holds;
    int backward_hold; /* the value of `holds` in the outermost backward acquire, or 0 */
    char *gradient;    /* that acquire's buffer */
    int64_t handed_in; /* the serial number of the latest micro-step with a hand-in */
    int hand_ins;      /* in that one, counted up to 2 */
    int use_position;  /* in the engine's use_order */

    char *weights; /* the whole unit, or NULL */
    bool current;  /* they are up to date, once fetch_ticket jobs have completed */
    int64_t fetch_ticket;
    bool hinted, secondary_is_current;

    char *local_sum;     /* other ranks' slices that have not been sent, or NULL */
    double local_weight; /* the total sample weight in those */
    bool has_sum;        /* if not, the gradient is zero, whatever is stored */
    bool sum_is_scattered;
    bool has_group_sum; /* the rest of the shard has the shard group's sum, which the replicas have yet to get
                         */
    double group_weight;

    unsigned update_reads;
    int64_t update_ticket; /* the update has passed once this many tiles have retired */

    struct sherd_mark loaded, summed, updated; /* on a GPU: where this rank's latest such work ends */

    atomic_bool being_saved; /* a save has yet to read its weights and state, so they must not change */
};

struct sherd_tensor_state {
    bool trainable, updating;
    int64_t updates;
    _Atomic int nonfinite_rank; /* whose term first made this rank's slice Inf or NaN, or -1 */
    struct sherd_update update;
};

/* The micro-steps since the latest boundary. */
struct sherd_accumulation {
    int64_t micro_steps;            /* ended */
    struct sherd_exact_sum weights; /* this rank's, in those */
    double weight;                  /* in the current one */
    bool begun;                     /* it has a gradient */
    bool scale_fetched;
    int units_used;
};

/* A rank's part in a read or write. */
struct sherd_request {
    struct sherd_range range;
    double divisor; /* of the gradient that it stores: a local tensor's differs from rank to rank */
};

struct sherd_counters {
    int64_t steps, updates, skipped, samples;
    int64_t hopeless_skips; /* in a row, with no lower loss scale to try */
    bool applied;
    double grad_norm, lr;
};

enum sherd_phase {
    SHERD_PHASE_OTHER,
    SHERD_PHASE_FORWARD,
    SHERD_PHASE_BACKWARD,
    SHERD_PHASE_STEP,
    SHERD_PHASES
};

struct sherd_timers {
    double engine_seconds;
    enum sherd_phase phase;
    double phase_started, phase_seconds[SHERD_PHASES];
};

struct sherd_engine {
    struct sherd_group *group;
    struct sherd_settings settings;
    struct sherd_logger logger; /* muted except on rank 0 */
    const struct sherd_kernels *kernels;
    int threads;
    struct sherd_site site;
    struct sherd_node node;
    struct sherd_mappings mappings;
    struct sherd_gpu gpu;

    struct sherd_model model;
    bool planned, committed, suspended; /* a dry run is only ever planned */
    const char *state_names[SHERD_MAX_STATES];
    struct sherd_plan plan;
    struct sherd_traffic_plan traffic;
    struct sherd_storage storage;
    struct sherd_swap parked; /* the arrays of host memory, while suspended */
    struct sherd_unit_state *units;
    struct sherd_tensor_state *tensors;
    struct sherd_second_sum *second_sums; /* by unit; NULL until one is needed */
    int *use_order;                       /* units, by their first acquire since the latest boundary */

    struct sherd_prefetcher prefetcher;
    struct sherd_fetcher fetcher;
    struct sherd_reducer reducer;
    struct sherd_updater updater;
    struct sherd_progress_thread *progress_thread; /* may be NULL */
    struct sherd_saver saver;
    int64_t io_marker; /* tells whether tiles or I/O have moved */

    int open_acquires;
    bool in_gather_scope;
    int editor;
    bool *edited;                   /* by the plan's members */
    struct sherd_request *requests; /* by rank */

    int boundary_mode, summation;
    bool deferring;
    int64_t micro_step_serial;
    struct sherd_accumulation accumulation;
    struct sherd_loss_scaler scaler;
    struct sherd_counters counters;
    struct sherd_timers timers;
    struct sherd_monitor *monitor;

    fenv_t callers_fp_env; /* during a collective call */
    double call_started;
    bool failure_returned;
    bool was_idle; /* the last step had no samples */
};

/* Each unit has a tag for each kind of traffic, so messages of different units can never be mistaken. */
enum sherd_traffic {
    SHERD_TRAFFIC_WEIGHTS,
    SHERD_TRAFFIC_GRADIENTS,
    SHERD_TRAFFIC_SUMS,
    SHERD_TRAFFIC_KINDS
};

static inline int sherd_unit_tag(int unit, enum sherd_traffic traffic)
{
    return SHERD_FIRST_FREE_TAG + unit * SHERD_TRAFFIC_KINDS + (int)traffic;
}

/* (C) Makes any rank's failure stop the engine, with the same message everywhere. */
int sherd_succeed_together(sherd_engine *engine, int status);

/* (C) Stops the engine unless every rank has made the same text, with status 0. Frees the text. */
int sherd_compare_texts(sherd_engine *engine, int status, const char *what, char *text);

/* The rates of a parameter group's next update. */
struct sherd_rates sherd_next_rates(const sherd_engine *engine, int group);

bool sherd_at_boundary(const sherd_engine *engine);

/* (C) What the settled sum of gradients is divided by to give the unscaled mean; never 0. */
int sherd_gradient_divisor(sherd_engine *engine, bool is_local, double *divisor);

/* Charges the time since the previous switch to the phase that ends. */
void sherd_switch_phase(sherd_engine *engine, enum sherd_phase phase);

#endif
