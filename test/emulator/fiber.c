#undef _FORTIFY_SOURCE /* it refuses a jump to another stack */

#include "test/emulator/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include "test/emulator/emulator.h"

/* The compiler's jumps take a few nanoseconds, and AddressSanitizer does not intercept them. */
#if !defined __clang__ || defined __x86_64__
#define SAVE(fiber)   __builtin_setjmp((void **)(void *)(fiber)->context)
#define RESUME(fiber) __builtin_longjmp((void **)(void *)(fiber)->context, 1)
#else
#define SAVE(fiber)   _setjmp((fiber)->context)
#define RESUME(fiber) _longjmp((fiber)->context, 1)
#endif

#define UNWATCHED __attribute__((noinline, no_sanitize("address")))

/* A sanitizer's report is written on this stack too. */
enum { STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10, STAGGER = 448, STAGGERS = 64 };

UNWATCHED void fiber_start(struct fiber *from, void (*function)(void))
{
    static ucontext_t start;
    static size_t started;
    char *guard = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    EMULATOR_DEMAND(guard != MAP_FAILED && mprotect(guard, GUARD_BYTES, PROT_NONE) == 0 &&
                        getcontext(&start) == 0,
                    "the host has no room for a stack");
    /* Stacks that began at the same place in their pages would crowd each other out of the cache. */
    start.uc_stack =
        (stack_t){.ss_sp = guard + GUARD_BYTES, .ss_size = STACK_BYTES - started++ % STAGGERS * STAGGER};
    makecontext(&start, function, 0);
    if (!SAVE(from))
        setcontext(&start);
}

/* The built-in jump must not share a function with its target. */
UNWATCHED static void resume(struct fiber *fiber)
{
    RESUME(fiber);
}

UNWATCHED void fiber_switch(struct fiber *from, struct fiber *to)
{
    if (!SAVE(from))
        resume(to);
}
