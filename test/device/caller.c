#include "test/device/caller.h"

#include <stdlib.h>
#include <string.h>

#include "lib/api/engine.h"
#include "test/support/harness.h"

enum { MOST_ENGINES = 8, MOST_MIRRORS = 256, MOST_PARCELS = 512, ALIGNMENT = 64 };

/* Declares a function's real name under the linker's --wrap, and begins the definition of its stand-in. */
#define WRAP(type, name, ...)                                                                                \
    type __real_##name(__VA_ARGS__);                                                                         \
    type __wrap_##name(__VA_ARGS__)

/* ---- Which device ---- */

static bool imposing = true;

bool device_is_imposed(void)
{
    return imposing && getenv("TEST_DEVICE");
}

void stop_imposing_the_device(void)
{
    imposing = false;
}

WRAP(int, sherd_create, MPI_Comm comm, const sherd_config *config, sherd_engine **engine)
{
    if (config && device_is_imposed()) {
        emulator.mpi_is_aware = getenv("TEST_DIRECT") != NULL;
        REQUIRE_OK(sherd_config_set((sherd_config *)config, "sherd.device", "cuda"));
        REQUIRE_OK(sherd_config_set((sherd_config *)config, "sherd.cuda_aware_mpi",
                                    emulator.mpi_is_aware ? "true" : "false"));
    }
    /* Scanning the bus for each of a thousand engines is slow in a virtual machine. The example scans it. */
    bool skips_bus = !getenv("HWLOC_XMLFILE") && !getenv("HWLOC_COMPONENTS");
    if (skips_bus)
        setenv("HWLOC_COMPONENTS", "-pci,-linux:pci", 1);
    int status = __real_sherd_create(comm, config, engine);
    if (skips_bus)
        unsetenv("HWLOC_COMPONENTS");
    return status;
}

/* An MPI that is aware of the device still ignores its streams. */
static void *as_mpi_sees(const void *data, int bytes)
{
    return emulator.mpi_is_aware && emulator_is_device_address(data) ? emulator_translate(data, bytes)
                                                                     : (void *)data;
}

WRAP(int, MPI_Isend, const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
     MPI_Request *request)
{
    return __real_MPI_Isend(as_mpi_sees(data, count), count, type, peer, tag, comm, request);
}

WRAP(int, MPI_Irecv, void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
     MPI_Request *request)
{
    return __real_MPI_Irecv(as_mpi_sees(data, count), count, type, peer, tag, comm, request);
}

/* ---- Copies in the caller's stream ---- */

enum role { READ, ADDED_TO, EDITED };

struct mirror {
    enum role role;
    int unit;
    void *original, *copy;
    int64_t bytes;
};

/* Host memory that the stream has yet to read, or to fill with what `expected` holds. */
struct parcel {
    void *data, *expected;
    int64_t bytes;
};

static struct caller {
    sherd_engine *engine;
    const struct sherd_device_calls *calls;
    int gpu;
    void *stream, *event;
    struct mirror mirrors[MOST_MIRRORS];
    struct parcel parcels[MOST_PARCELS];
    int mirror_count, parcel_count;
} callers[MOST_ENGINES];

static struct caller *find_caller(const sherd_engine *engine)
{
    for (struct caller *caller = callers; caller < callers + MOST_ENGINES; caller++)
        if (caller->engine == engine)
            return caller;
    return NULL;
}

static struct caller *caller_of(const sherd_engine *engine)
{
    return engine ? find_caller(engine) : NULL;
}

void *callers_stream(const sherd_engine *engine)
{
    const struct caller *caller = caller_of(engine);
    return caller ? caller->stream : NULL;
}

/* Returns the GPU that was selected, so that the engine goes on finding one that may not be its own. */
static int select_gpu(const struct caller *caller, int gpu)
{
    int before = 0;
    REQUIRE(caller->calls->selected(&before) == 0 && caller->calls->select(gpu) == 0);
    return before;
}

static void queue_copy(const struct caller *caller, void *to, const void *from, int64_t bytes)
{
    int before = select_gpu(caller, caller->gpu);
    REQUIRE(bytes == 0 || caller->calls->copy(caller->stream, to, from, bytes) == 0);
    select_gpu(caller, before);
}

static void synchronise(struct caller *caller)
{
    int before = select_gpu(caller, caller->gpu), code = caller->calls->record(caller->stream, caller->event);
    for (bool done = false; !code && !done;)
        code = caller->calls->has_occurred(caller->event, &done);
    REQUIRE(code == 0);
    select_gpu(caller, before);
    for (; caller->parcel_count > 0; caller->parcel_count--) {
        const struct parcel *parcel = &caller->parcels[caller->parcel_count - 1];
        bool weights_lasted =
            !parcel->expected || memcmp(parcel->data, parcel->expected, (size_t)parcel->bytes) == 0;
        CHECK(weights_lasted);
        free(parcel->data);
        free(parcel->expected);
    }
}

static void *allocate(int64_t bytes)
{
    void *data = aligned_alloc(ALIGNMENT, (size_t)sherd_round_up(bytes + 1, ALIGNMENT));
    if (!data)
        test_give_up();
    return data;
}

static void *duplicate(const struct mirror *mirror)
{
    return memcpy(allocate(mirror->bytes), mirror->copy, (size_t)mirror->bytes);
}

static void download(struct caller *caller, const struct mirror *mirror)
{
    queue_copy(caller, mirror->copy, mirror->original, mirror->bytes);
    synchronise(caller);
}

/* The last use of an array, which nobody waits for: a write, or a read that must still find the weights. */
static void queue_last_use(struct caller *caller, const struct mirror *mirror)
{
    if (caller->parcel_count == MOST_PARCELS)
        synchronise(caller);
    struct parcel *parcel = &caller->parcels[caller->parcel_count++];
    if (mirror->role == READ) {
        *parcel = (struct parcel){allocate(mirror->bytes), duplicate(mirror), mirror->bytes};
        queue_copy(caller, parcel->data, mirror->original, mirror->bytes);
    } else {
        *parcel = (struct parcel){duplicate(mirror), NULL, mirror->bytes};
        queue_copy(caller, mirror->original, parcel->data, mirror->bytes);
    }
}

/* ---- Mirrors ---- */

/* Replaces the address of a piece's array by that of its copy. */
static void reflect(sherd_engine *engine, int id, int piece, enum role role, void **address)
{
    struct caller *caller = caller_of(engine);
    if (!caller)
        return;
    const struct sherd_tensor *tensor = &engine->model.tensors[id];
    struct sherd_piece part = sherd_tensor_piece(tensor, piece);
    int64_t bytes = sherd_range_size(part.elements) * sherd_type_size(tensor->type);
    struct mirror *mirror = caller->mirrors, *end = mirror + caller->mirror_count;
    while (mirror < end && (mirror->original != *address || mirror->bytes != bytes))
        mirror++;
    if (mirror == end) {
        REQUIRE(caller->mirror_count++ < MOST_MIRRORS && (uintptr_t)*address % ALIGNMENT == 0);
        *mirror = (struct mirror){role, part.unit, *address, allocate(bytes), bytes};
        download(caller, mirror);
    }
    mirror->role = role == READ ? mirror->role : role;
    *address = mirror->copy;
}

static int implied_piece(const sherd_engine *engine, int tensor)
{
    int piece = 0;
    sherd_acquired_pieces(&engine->acquirer, &engine->model.tensors[tensor], &piece);
    return piece;
}

static bool is_valid(const sherd_engine *engine, const struct mirror *mirror)
{
    return mirror->role == ADDED_TO ? engine->acquirer.units[mirror->unit].gradient != NULL
                                    : sherd_holds(&engine->acquirer, mirror->unit);
}

static void forget_mirrors(struct caller *caller, bool all)
{
    int kept = 0;
    for (int i = 0; i < caller->mirror_count; i++) {
        if (!all && is_valid(caller->engine, &caller->mirrors[i]))
            caller->mirrors[kept++] = caller->mirrors[i];
        else
            free(caller->mirrors[i].copy);
    }
    caller->mirror_count = kept;
}

/* ---- The engine's calls ---- */

WRAP(int, sherd_commit, sherd_engine *engine)
{
    int status = __real_sherd_commit(engine);
    if (status || !engine->gpu.device)
        return status;
    struct caller *caller = find_caller(NULL);
    if (!caller)
        test_give_up();
    *caller = (struct caller){.engine = engine, .calls = engine->gpu.calls, .gpu = engine->gpu.chosen};
    int before = select_gpu(caller, caller->gpu);
    REQUIRE(caller->calls->create_stream(&caller->stream) == 0 &&
            caller->calls->create_event(&caller->event) == 0);
    select_gpu(caller, before);
    return sherd_set_stream(engine, caller->stream);
}

WRAP(int, sherd_free, sherd_engine *engine)
{
    struct caller *caller = caller_of(engine);
    if (!caller)
        return __real_sherd_free(engine);
    int status = __real_sherd_free(engine);
    synchronise(caller);
    forget_mirrors(caller, true);
    CHECK(caller->calls->destroy_event(caller->event) == 0 &&
          caller->calls->destroy_stream(caller->stream) == 0);
    caller->engine = NULL;
    return status;
}

WRAP(int, sherd_weights, sherd_engine *engine, int tensor, int type, const void **weights)
{
    SHERD_TRY(__real_sherd_weights(engine, tensor, type, weights));
    reflect(engine, tensor, implied_piece(engine, tensor), READ, (void **)weights);
    return 0;
}

int weights_on_device(sherd_engine *engine, int tensor, int type, const void **weights)
{
    return __real_sherd_weights(engine, tensor, type, weights);
}

WRAP(int, sherd_edit_weights, sherd_engine *engine, int tensor, int type, void **weights)
{
    SHERD_TRY(__real_sherd_edit_weights(engine, tensor, type, weights));
    reflect(engine, tensor, implied_piece(engine, tensor), EDITED, weights);
    return 0;
}

WRAP(int, sherd_gradient, sherd_engine *engine, int tensor, int type, void **gradient)
{
    SHERD_TRY(__real_sherd_gradient(engine, tensor, type, gradient));
    reflect(engine, tensor, implied_piece(engine, tensor), ADDED_TO, gradient);
    return 0;
}

WRAP(int, sherd_piece_weights, sherd_engine *engine, int tensor, int piece, int type, const void **weights)
{
    SHERD_TRY(__real_sherd_piece_weights(engine, tensor, piece, type, weights));
    reflect(engine, tensor, piece, READ, (void **)weights);
    return 0;
}

WRAP(int, sherd_edit_piece_weights, sherd_engine *engine, int tensor, int piece, int type, void **weights)
{
    SHERD_TRY(__real_sherd_edit_piece_weights(engine, tensor, piece, type, weights));
    reflect(engine, tensor, piece, EDITED, weights);
    return 0;
}

WRAP(int, sherd_piece_gradient, sherd_engine *engine, int tensor, int piece, int type, void **gradient)
{
    SHERD_TRY(__real_sherd_piece_gradient(engine, tensor, piece, type, gradient));
    reflect(engine, tensor, piece, ADDED_TO, gradient);
    return 0;
}

static void copy_gradients(const sherd_engine *engine, void (*copy)(struct caller *, const struct mirror *))
{
    struct caller *caller = caller_of(engine);
    for (int i = 0; caller && i < caller->mirror_count; i++)
        if (caller->mirrors[i].role == ADDED_TO)
            copy(caller, &caller->mirrors[i]);
}

WRAP(int, sherd_add_gradient, sherd_engine *engine, int tensor, int type, const void *values)
{
    copy_gradients(engine, queue_last_use);
    int status = __real_sherd_add_gradient(engine, tensor, type, values);
    copy_gradients(engine, download);
    return status;
}

WRAP(int, sherd_add_piece_gradient, sherd_engine *engine, int tensor, int piece, int type, const void *values)
{
    copy_gradients(engine, queue_last_use);
    int status = __real_sherd_add_piece_gradient(engine, tensor, piece, type, values);
    copy_gradients(engine, download);
    return status;
}

WRAP(int, sherd_release, sherd_engine *engine, int unit)
{
    struct caller *caller = caller_of(engine);
    for (int i = 0; caller && i < caller->mirror_count; i++)
        if (caller->mirrors[i].unit == unit)
            queue_last_use(caller, &caller->mirrors[i]);
    int status = __real_sherd_release(engine, unit);
    if (caller)
        forget_mirrors(caller, false);
    return status;
}

WRAP(int, sherd_end_gather, sherd_engine *engine)
{
    struct caller *caller = caller_of(engine);
    for (int i = 0; caller && i < caller->mirror_count; i++)
        queue_last_use(caller, &caller->mirrors[i]);
    int status = __real_sherd_end_gather(engine);
    if (caller)
        forget_mirrors(caller, false);
    return status;
}
