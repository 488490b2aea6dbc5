/* Stacks that one thread of the host switches between. */
#ifndef SHERD_TEST_EMULATOR_FIBER_H
#define SHERD_TEST_EMULATOR_FIBER_H

#include <setjmp.h>

/* Where one is suspended. The thread's own stack needs no start. */
struct fiber {
    jmp_buf context;
};

/* Suspends `from`, and calls `function` on a new stack. It must never return. */
void fiber_start(struct fiber *from, void (*function)(void));

void fiber_switch(struct fiber *from, struct fiber *to);

#endif
