/* The library's threads. Each has a core of its own, and its code takes no time between these calls. */
#ifndef SHERD_TEST_CLOCK_THREADS_H
#define SHERD_TEST_CLOCK_THREADS_H

void clock_spend(double seconds);

/* Sleeps until someone wakes the sleepers on that address. */
void clock_sleep_on(const void *address);
void clock_wake(void *address);

#endif
