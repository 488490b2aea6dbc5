/* Adds the GPU's calls to those that can fail. What the emulator itself asks of the system never does. */
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#include <errno.h>
#include <string.h>

#include "offload/device_calls.h"
#include "test/failure/faults.h"

enum { INJECTED = -1 };

const struct sherd_device_calls *__real_sherd_cuda_calls(void);

/* The test's own use of the GPU comes through here too, so the calls that it makes cannot fail. */
#define CALL(name, may_fail, parameters, arguments)                                                          \
    static int gpu_##name parameters                                                                         \
    {                                                                                                        \
        if (may_fail && fault_strikes("__wrap_gpu_" #name, __builtin_return_address(0), EIO))                \
            return INJECTED;                                                                                 \
        fault_is_shielded = true;                                                                            \
        int code = __real_sherd_cuda_calls()->name arguments;                                                \
        fault_is_shielded = false;                                                                           \
        return code;                                                                                         \
    }

// clang-format off
#define CALLS                                                                                                \
    CALL(allocate, true, (void **data, int64_t bytes), (data, bytes))                                        \
    CALL(pin, true, (void *data, int64_t bytes), (data, bytes))                                              \
    CALL(wait, true, (void *stream, void *event), (stream, event))                                           \
    CALL(zero, true, (void *stream, void *data, int64_t bytes), (stream, data, bytes))                       \
    CALL(launch, true, (void *stream, const struct sherd_launch *launch), (stream, launch))                  \
    CALL(release, false, (void *data), (data))                                                               \
    CALL(unpin, false, (void *data), (data))                                                                 \
    CALL(create_stream, false, (void **stream), (stream))                                                    \
    CALL(destroy_stream, false, (void *stream), (stream))                                                    \
    CALL(create_event, false, (void **event), (event))                                                       \
    CALL(destroy_event, false, (void *event), (event))                                                       \
    CALL(has_occurred, false, (void *event, bool *answer), (event, answer))                                  \
    CALL(record, false, (void *stream, void *event), (stream, event))                                        \
    CALL(copy, false, (void *stream, void *to, const void *from, int64_t bytes), (stream, to, from, bytes))
// clang-format on

CALLS

static const char *explain(int code)
{
    return code == INJECTED ? strerror(EIO) : __real_sherd_cuda_calls()->explain(code);
}

const struct sherd_device_calls *__wrap_sherd_cuda_calls(void)
{
    static struct sherd_device_calls calls;
    if (calls.explain)
        return &calls;
    calls = *__real_sherd_cuda_calls();
    calls.explain = explain;
#undef CALL
#define CALL(name, ...) calls.name = gpu_##name;
    CALLS
    return &calls;
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
