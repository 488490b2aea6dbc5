#include "test/emulator/shared.h"

#include <string.h>

#include "test/emulator/runtime.h"

/* NaN in every floating-point type, and far from any valid index. */
#define GARBAGE UINT64_C(0x7fff7fff7fff7fff)

enum { MOST_ARRAYS = 1024, MOST_BYTES = 48 << 10 };

static struct array {
    void *data;
    size_t bytes;
    bool in_use;
} arrays[MOST_ARRAYS];
static int array_count;
static uint64_t garbage[MOST_BYTES / sizeof(uint64_t)];

/* How GCC and Clang describe a variable to AddressSanitizer. */
struct global {
    char *data;
    size_t bytes, bytes_with_redzone;
    const char *name;
    uintptr_t others[4];
};

__attribute__((weak)) void __asan_register_globals(const struct global *globals, size_t count);

extern char __bss_start[], _end[];

static void spoil(const struct array *array)
{
    memcpy(array->data, garbage, array->bytes);
}

/* Each .cu file calls this at start-up, in place of __asan_register_globals. */
void emulator_register_globals(const struct global *globals, size_t count)
{
    for (size_t i = 0; i < sizeof garbage / sizeof *garbage; i++)
        garbage[i] = GARBAGE;
    for (const struct global *global = globals; global < globals + count; global++) {
        if ((uintptr_t)global->data < (uintptr_t)__bss_start || (uintptr_t)global->data >= (uintptr_t)_end)
            continue;
        EMULATOR_DEMAND(global->bytes <= MOST_BYTES, "the shared array %s exceeds 48 KiB", global->name);
        EMULATOR_DEMAND(array_count < MOST_ARRAYS, "there are too many shared arrays");
        arrays[array_count] = (struct array){global->data, global->bytes, false};
        spoil(&arrays[array_count++]);
    }
    __asan_register_globals(globals, count); /* last, since it forbids reading them */
}

void emulator_spoil_shared_memory(bool thoroughly)
{
    size_t used_bytes = 0;
    for (struct array *array = arrays; array < arrays + array_count; array++) {
        if (thoroughly)
            array->in_use = memcmp(array->data, garbage, array->bytes) != 0;
        if (array->in_use) {
            spoil(array);
            used_bytes += array->bytes;
        }
    }
    EMULATOR_DEMAND(used_bytes <= MOST_BYTES, "a kernel uses %zu bytes of shared memory, more than 48 KiB",
                    used_bytes);
}
