/* SimGrid shares out all links anew whenever any message starts or ends, which is most of its work in a
   direct exchange. This makes its solver pause for SIM_PAUSE simulated seconds for each
   message in flight. Meanwhile new messages wait and freed bandwidth lies idle, so no link carries more than
   it could. */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

#include "bench/simulation/preload.h"

/* A variable of the network's system is a message. */
#define SOLVE         "_ZN7simgrid6kernel3lmm6System5solveEv"
#define NEW_VARIABLE  "_ZN7simgrid6kernel3lmm6System12variable_newEPNS0_8resource6ActionEddm"
#define FREE_VARIABLE "_ZN7simgrid6kernel3lmm6System13variable_freeEPNS1_8VariableE"
#define NEXT_EVENT    "_ZN7simgrid6kernel8resource5Model25next_occurring_event_lazyEd"

void solve(void *system) __asm__(SOLVE);
void *new_variable(void *system, void *action, double penalty, double bound,
                   size_t links) __asm__(NEW_VARIABLE);
void free_variable(void *system, void *variable) __asm__(FREE_VARIABLE);
double next_event(void *model, double now) __asm__(NEXT_EVENT);

static const double CLOCK_PRECISION = 1e-9;

static __typeof__(solve) *real_solve;
static __typeof__(new_variable) *real_new_variable;
static __typeof__(free_variable) *real_free_variable;
static __typeof__(next_event) *real_next_event;

static void *network;
static double pause_per_message, messages, pause_left, pause_ends;
static bool has_skipped;

__attribute__((constructor)) static void start(void)
{
    const char *text = getenv("SIM_PAUSE");
    pause_per_message = text ? strtod(text, NULL) : 0;
    *(void **)&real_solve = sim_original(SOLVE);
    *(void **)&real_new_variable = sim_original(NEW_VARIABLE);
    *(void **)&real_free_variable = sim_original(FREE_VARIABLE);
    *(void **)&real_next_event = sim_original(NEXT_EVENT);
}

void *new_variable(void *system, void *action, double penalty, double bound, size_t links)
{
    if (links > 1) /* nothing else uses several resources at once */
        network = system;
    messages += system == network;
    return real_new_variable(system, action, penalty, bound, links);
}

void free_variable(void *system, void *variable)
{
    messages -= system == network;
    real_free_variable(system, variable);
}

void solve(void *system)
{
    has_skipped = system == network && pause_left > CLOCK_PRECISION;
    if (has_skipped)
        return;
    real_solve(system);
    if (system == network)
        pause_ends += pause_per_message * messages - pause_left;
}

/* Solves, and returns the seconds until something happens, or -1 for never. */
double next_event(void *model, double now)
{
    pause_left = pause_ends - now;
    has_skipped = false;
    double seconds = real_next_event(model, now);
    return !has_skipped ? seconds : seconds < 0 ? pause_left : fmin(seconds, pause_left);
}
