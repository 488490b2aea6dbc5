/* Loops that are spread over threads. */
#include "base/parallel.h"

#include <sched.h>
#include <stdatomic.h>

#include "test/support/harness.h"

enum { MOST_ITERATIONS = 8192 };

struct visits {
    atomic_int counts[MOST_ITERATIONS];
    _Atomic int64_t total;
    int64_t first_part; /* its size */
};

static void visit(void *context, struct sherd_range part)
{
    struct visits *visits = context;
    for (int64_t i = part.first; i < part.end; i++)
        visits->counts[i]++;
    visits->total += sherd_range_size(part);
}

static void every_iteration_runs_once(void)
{
    static struct visits visits;
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++) {
        int threads = 1 + (int)(test_random(&seed) % 5);
        int64_t first = (int64_t)(test_random(&seed) % 100);
        int64_t end = first + (int64_t)(test_random(&seed) % (8000U >> round % 8));
        test_context("%lld to %lld on %d threads", (long long)first, (long long)end, threads);
        sherd_parallel_for(threads, (struct sherd_range){first, end}, visit, &visits);
        int wrong = 0;
        for (int64_t i = 0; i < MOST_ITERATIONS; i++)
            wrong += atomic_exchange(&visits.counts[i], 0) != (i >= first && i < end);
        CHECK_EQUAL(wrong, 0);
    }
}

/* Never returns if other parts are kept for this thread. */
static void stall_in_the_first_part(void *context, struct sherd_range part)
{
    struct visits *visits = context;
    visit(visits, part);
    if (part.first > 0)
        return;
    visits->first_part = sherd_range_size(part);
    while (visits->total < MOST_ITERATIONS)
        sched_yield();
}

static int size_of_a_team_of_two(void)
{
    atomic_int size = 0;
#ifdef _OPENMP
#pragma omp parallel num_threads(2)
#endif
    size++;
    return size;
}

static void others_take_over_from_a_stalled_thread(void)
{
    static struct visits visits;
    if (size_of_a_team_of_two() < 2) {
        test_skip("it needs OpenMP, and two threads");
        return;
    }
    sherd_parallel_for(2, (struct sherd_range){0, MOST_ITERATIONS}, stall_in_the_first_part, &visits);
    CHECK(visits.first_part > 0 && visits.first_part <= MOST_ITERATIONS / 16);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(every_iteration_runs_once), TEST_CASE(others_take_over_from_a_stalled_thread), {0}};
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
