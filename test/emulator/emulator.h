/* CUDA on the host, as unforgiving as CUDA's documentation allows. include/ has the part of CUDA that it
   provides, and this is what tests and stand-ins for NVIDIA's libraries can do besides.

   Device memory starts as NaN, and faults when the host touches it. Work runs only when the host insists on
   something that depends on it, so a missing wait gives a wrong result. Whatever breaks a rule aborts. */
#ifndef SHERD_TEST_EMULATOR_EMULATOR_H
#define SHERD_TEST_EMULATOR_EMULATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- For tests ---- */

/* False in a program that was linked for a real GPU. There the settings do nothing, the counts stay 0, no
   memory is the emulator's, and the other calls abort. */
bool device_is_emulated(void);

enum { EMULATOR_GPUS = 2 };

extern struct emulator_settings {
    int64_t capacity; /* bytes */
    bool has_no_driver, lacks_cublaslt, launches_fail;
    bool gpus_are_slices; /* of one, as with MIG */
    bool mpi_is_aware;    /* the answer of MPIX_Query_cuda_support */
} emulator;

int64_t emulator_allocated_bytes(void);

/* How often a real GPU could have made the host wait: by synchronising, by freeing, by a copy to pageable
   memory or of more than 64 KiB from it, or by being asked about a stream until that is idle. Questions about
   events do not count, since the engine asks those in passing; emulator_hold exposes a wait for one. */
int64_t emulator_waits(void);

/* Queues work that lasts until emulator_let_go. */
void emulator_hold(void *stream);
void emulator_let_go(void);

/* ---- For stand-ins ---- */

/* Whether the address is a device's, and whether all those bytes lie in one allocation of the selected GPU.
 */
bool emulator_is_device_address(const void *data);
bool emulator_is_allocated(const void *data, int64_t bytes);

/* Where the host can reach those bytes, which must lie in one allocation. */
void *emulator_translate(const void *data, int64_t bytes);

/* Queues a call of `function` with a copy of the argument, in the default floating-point environment. */
void emulator_enqueue(void *stream, void (*function)(void *argument), const void *argument, size_t size);

/* Prints the rule that was broken, and aborts. */
__attribute__((noreturn, format(printf, 1, 2))) void emulator_violation(const char *format, ...);

#define EMULATOR_DEMAND(condition, ...) ((condition) ? (void)0 : emulator_violation(__VA_ARGS__))

#ifdef __cplusplus
}
#endif

#endif
