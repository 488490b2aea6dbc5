/* What the tests of offload share: plain models, and the kernel's own view of a process. */
#ifndef SHERD_TEST_OFFLOAD_SUPPORT_H
#define SHERD_TEST_OFFLOAD_SUPPORT_H

#include <sys/types.h>

#include "test/config/support.h"
#include "test/engine/twin.h"

#define MIB (1024. * 1024)

/* In place of the rig's tiny buffers. It ends with a comma. */
#define DEFAULT_BUFFERS                                                                                      \
    "zero_optimization: {sub_group_size: 1e9, reduce_bucket_size: 5e8, allgather_bucket_size: 5e8},"         \
    "aio: {block_size: 4194304},"
#define MESSAGES_ONLY "sherd: {shared_memory: false},"
#define WITH_ADAMW    "optimizer: {type: 'AdamW'},"

/* A job in fp32 at stage 3 on all ranks of the launch, with weights and optimizer on `tier`. */
struct job sharded_job(const char *tier);

/* Units of one vector each, for a twin or for a bare engine. */
struct model_spec equal_layers(int units, int64_t count);
void add_layers(sherd_engine *engine, int units, int64_t count);

/* Forward through such layers, then backward with `gradient` in every element, and a step. */
void step_through(sherd_engine *engine, int units, double gradient);

/* Waits for the update behind the caller. */
void settle(sherd_engine *engine);

double job_total(const struct job *job, double own);

/* A line of /proc/self/status: a count such as "Threads", or a size such as "RssAnon". */
double process_number(const char *name);
double process_bytes(const char *name);

struct open_files {
    int count;
    int direct, exposed; /* those opened with O_DIRECT; those with a name, or that others may open */
    double bytes, allocated_bytes;
};

/* The files that a process has open in `folder`. */
struct open_files files_open_in(pid_t process, const char *folder);

#endif
