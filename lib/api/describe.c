/* Facts about the build, the machine and an engine, by name. */
#include "config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/pages.h"
#include "lib/api/call.h"

static int describe_isa(const sherd_engine *engine, char *text, size_t size)
{
    const struct sherd_kernels *kernels = engine ? engine->context.kernels : NULL;
    if (!kernels)
        SHERD_TRY(sherd_kernels_select(getenv("SHERD_ISA"), &kernels));
    snprintf(text, size, "%s", kernels->isa);
    return 0;
}

static int describe_io(const sherd_engine *engine, char *text, size_t size)
{
    struct sherd_io_queue *probe = NULL;
    const struct sherd_io_queue *queue = engine ? engine->storage.streams[SHERD_STREAM_UPDATE].queue : NULL;
    int status =
        queue ? 0
              : sherd_io_queue_create(
                    &(struct sherd_io_options){.depth = 1, .request_bytes = sherd_page_size()}, 1, &probe);
    const char *fallback = sherd_io_queue_fallback(queue ? queue : probe);
    if (fallback)
        snprintf(text, size, "pread (no io_uring: %s)", fallback);
    else
        snprintf(text, size, "io_uring");
    sherd_io_queue_free(probe);
    return status;
}

static void describe_mpi(char *text, size_t size)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length;
    MPI_Get_library_version(version, &length);
    snprintf(text, size, "%.*s", (int)strcspn(version, ",\n"), version);
}

static int describe_node(bool cpus, char *text, size_t size)
{
    struct sherd_topology node;
    int status = sherd_topology_load(&node, false);
    if (!status && cpus)
        hwloc_bitmap_list_snprintf(text, size, node.cpus);
    else if (!status)
        snprintf(text, size, "%d package%s, %d NUMA node%s, %d core%s", node.packages,
                 node.packages == 1 ? "" : "s", node.numa_nodes, node.numa_nodes == 1 ? "" : "s", node.cores,
                 node.cores == 1 ? "" : "s");
    sherd_topology_destroy(&node);
    return status;
}

static int describe_choice(const sherd_engine *engine, const char *name, char *text, size_t size)
{
    SHERD_TRY(sherd_check_pointer(engine, "engine"));
    if (engine->affinity.is_dry)
        return SHERD_FAIL(SHERD_ERR_STATE, "a dry run has no \"%s\"", name);
    if (strcmp(name, "numa_nodes") == 0)
        hwloc_bitmap_list_snprintf(text, size, engine->affinity.topology.memory);
    else
        snprintf(text, size, "%s", engine->settings.offload_optimizer.nvme_path);
    return 0;
}

#if defined(__GNUC__) && !defined(__clang__)
#define COMPILER "GCC " __VERSION__
#elif defined(__VERSION__)
#define COMPILER __VERSION__
#else
#define COMPILER "unknown"
#endif

int sherd_describe(sherd_engine *engine, const char *name, char *text, int64_t size)
{
    SHERD_TRY(sherd_check_pointer(name, "name"));
    SHERD_TRY(sherd_check_pointer(text, "text"));
    if (size < 1)
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "the size of the text is %lld", (long long)size);
    size_t room = (size_t)size;
    if (strcmp(name, "isa") == 0)
        return describe_isa(engine, text, room);
    if (strcmp(name, "io") == 0)
        return describe_io(engine, text, room);
    if (strcmp(name, "cpus") == 0 || strcmp(name, "machine") == 0)
        return describe_node(strcmp(name, "cpus") == 0, text, room);
    if (strcmp(name, "numa_nodes") == 0 || strcmp(name, "nvme_path") == 0)
        return describe_choice(engine, name, text, room);
    if (strcmp(name, "isas") == 0)
        sherd_kernels_list(text, room);
    else if (strcmp(name, "gpus") == 0)
        sherd_gpu_describe(text, room);
    else if (strcmp(name, "mpi") == 0)
        describe_mpi(text, room);
    else if (strcmp(name, "version") == 0)
        snprintf(text, room, "%s", PACKAGE_VERSION);
    else if (strcmp(name, "compiler") == 0)
        snprintf(text, room, "%s", COMPILER);
    else
        return SHERD_FAIL(SHERD_ERR_ARGUMENT, "there is no fact \"%s\"; sherd.h lists them", name);
    return 0;
}
