/* Threads become fibers, of which the one that is due first runs. The linker sends the library's calls here,
   and leaves MPI's alone. */
#include "test/clock/threads.h"

#include <math.h>
#include <pthread.h>
#include <time.h>

#include "test/clock/machine.h"
#include "test/emulator/emulator.h"
#include "test/emulator/fiber.h"

enum { MOST_THREADS = 256 };

/* One turn of a loop that polls. A shorter one would only make the simulation slower. */
#define POLL_SECONDS 5e-6

static struct thread {
    struct fiber fiber;
    double due;
    const void *sleeps_on;
    void *(*function)(void *argument), *argument;
    bool has_started, has_ended;
} threads[MOST_THREADS] = {{.has_started = true}}, *current = threads;
static int thread_count = 1;

/* ---- Taking turns ---- */

static void run_thread(void)
{
    current->function(current->argument);
    current->has_ended = true;
    clock_wake(current);
    clock_sleep_on(NULL);
}

/* Among equals, the current one comes last. */
static struct thread *first_due(void)
{
    struct thread *first = current;
    for (struct thread *thread = threads; thread < threads + thread_count; thread++)
        if (thread->due < first->due || (thread->due == first->due && first == current))
            first = thread;
    return first;
}

static void sleep_until(double due)
{
    struct thread *sleeper = current, *next;
    sleeper->due = due;
    while ((next = first_due())->due > clock_now())
        clock_advance(next->due);
    current = next;
    if (!next->has_started) {
        next->has_started = true;
        fiber_start(&sleeper->fiber, run_thread);
    } else if (next != sleeper) {
        fiber_switch(&sleeper->fiber, &next->fiber);
    }
}

void clock_spend(double seconds)
{
    sleep_until(clock_now() + seconds);
}

void clock_sleep_on(const void *address)
{
    current->sleeps_on = address;
    sleep_until(INFINITY);
}

static bool wake(const void *address)
{
    bool any = false;
    for (struct thread *thread = threads; thread < threads + thread_count; thread++) {
        if (thread->sleeps_on == address) {
            thread->sleeps_on = NULL;
            thread->due = clock_now();
            any = true;
        }
    }
    return any;
}

void clock_wake(void *address)
{
    wake(address);
}

/* ---- Time ---- */

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    double seconds, fraction = modf(clock_now(), &seconds);
    *time = (struct timespec){(time_t)seconds, (long)(1e9 * fraction)};
    return 0;
}

int __wrap_nanosleep(const struct timespec *time, struct timespec *left)
{
    (void)left;
    clock_spend((double)time->tv_sec + 1e-9 * (double)time->tv_nsec + clock_rates.oversleep);
    return 0;
}

int __wrap_sched_yield(void)
{
    clock_spend(POLL_SECONDS);
    return 0;
}

/* ---- POSIX threads ---- */

int __wrap_pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*function)(void *),
                          void *argument)
{
    (void)attributes;
    EMULATOR_DEMAND(thread_count < MOST_THREADS, "there are too many threads");
    threads[thread_count] = (struct thread){.due = clock_now(), .function = function, .argument = argument};
    *id = (pthread_t)thread_count++;
    return 0;
}

int __wrap_pthread_join(pthread_t id, void **result)
{
    EMULATOR_DEMAND(!result, "the clock keeps no thread's result");
    while (!threads[id].has_ended)
        clock_sleep_on(&threads[id]);
    return 0;
}

int __real_pthread_mutex_unlock(pthread_mutex_t *mutex);

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
    while (pthread_mutex_trylock(mutex) != 0)
        clock_sleep_on(mutex);
    return 0;
}

/* Whoever has waited gets its turn at once, or a thread that polls under the lock would starve it. */
int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex)
{
    int error = __real_pthread_mutex_unlock(mutex);
    if (wake(mutex))
        clock_spend(0);
    return error;
}

int __wrap_pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex)
{
    __real_pthread_mutex_unlock(mutex);
    wake(mutex);
    clock_sleep_on(condition);
    return __wrap_pthread_mutex_lock(mutex);
}

int __wrap_pthread_cond_broadcast(pthread_cond_t *condition)
{
    wake(condition);
    return 0;
}

int __wrap_pthread_cond_signal(pthread_cond_t *condition)
{
    wake(condition);
    return 0;
}
