/* With clipping, no weight is known before backward ends, and all must be by the end of the next forward
   pass. So a step is backward and then a window, in which the GPU updates some share of the parameters and
   the host the rest. Each resource needs its time for that, and the best share gives the bound. The room is
   granted in full to each use that it could have, so no schedule can do better. */
#include "test/clock/bound.h"

#include <math.h>

#include "test/clock/clock.h"

enum { WEIGHT = 2, GRADIENT = 2, SHARES = 1000 };

static double seconds_to_move(double up, double down, double by_cores)
{
    return fmax(fmax(up, down) / clock_rates.bus, (up + down + by_cores) / clock_rates.host_memory);
}

static double beyond(double bytes, double room)
{
    return fmax(bytes - room, 0);
}

static double seconds_with(const struct clock_problem *problem, double on_gpu)
{
    double on_host = problem->parameters - on_gpu, state = problem->state_bytes, room = problem->room;
    double update_bytes = GRADIENT + 2 * state + WEIGHT;
    double results = (state + (problem->offloads_weights ? WEIGHT : 0)) * on_gpu;

    /* What fits goes up before the window, and comes down after it. */
    double window = seconds_to_move(beyond((state + GRADIENT) * on_gpu, room) + WEIGHT * on_host,
                                    beyond(results, room), update_bytes * on_host);
    window = fmax(window, on_host / clock_rates.host_update);
    window = fmax(window, problem->forward + update_bytes * on_gpu / clock_rates.gpu_memory);
    if (problem->state_may_stay)
        return problem->backward + window;

    /* But it does go, at some time in the step. */
    double spilled = beyond(GRADIENT * on_gpu, room);
    double again = problem->offloads_weights ? beyond(WEIGHT * problem->parameters, room) : 0;
    return fmax(problem->backward + window,
                seconds_to_move(state * on_gpu + spilled + WEIGHT * on_host + again,
                                results + spilled + GRADIENT * on_host, update_bytes * on_host));
}

struct clock_bound clock_bound(const struct clock_problem *problem)
{
    struct clock_bound best = {INFINITY, 0};
    for (int i = 0; i <= SHARES; i++) {
        double share = (double)i / SHARES, seconds = seconds_with(problem, share * problem->parameters);
        if (seconds < best.seconds)
            best = (struct clock_bound){seconds, share};
    }
    return best;
}
