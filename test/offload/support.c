#include "test/offload/support.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct job sharded_job(const char *tier)
{
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    struct job job = job_on(ranks);
    job.stage = 3;
    job.optimizer_tier = job.weight_tier = tier;
    return job;
}

struct model_spec equal_layers(int units, int64_t count)
{
    struct model_spec model = {.units = units, .tensors = units};
    for (int unit = 0; unit < units; unit++)
        model.specs[unit] = (struct tensor_spec){unit, count, SHERD_WORKING, 0};
    return model;
}

void add_layers(sherd_engine *engine, int units, int64_t count)
{
    for (int unit = 0; unit < units; unit++) {
        char name[32];
        snprintf(name, sizeof name, "layer %d", unit);
        add_vector(engine, name, SHERD_WORKING, count, 0);
    }
}

void step_through(sherd_engine *engine, int units, double gradient)
{
    for (int unit = 0; unit < units; unit++) {
        REQUIRE_OK(sherd_acquire(engine, unit, SHERD_FORWARD));
        REQUIRE_OK(sherd_release(engine, unit));
    }
    for (int unit = units - 1; unit >= 0; unit--)
        hand_in(engine, unit, gradient);
    REQUIRE_OK(sherd_step(engine));
}

void settle(sherd_engine *engine)
{
    REQUIRE_OK(sherd_read(engine, 0, "weights", 0, 0, tensor_type(engine, 0), NULL));
}

double job_total(const struct job *job, double own)
{
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_DOUBLE, MPI_SUM, job->comm);
    return own;
}

/* The number after "name:" in a file of /proc. */
static long long read_field_of(const char *path, const char *name, int base)
{
    char *text = read_file(path);
    const char *line = text ? strstr(text, name) : NULL;
    REQUIRE(line != NULL);
    long long value = line ? strtoll(line + strlen(name) + 1, NULL, base) : 0;
    free(text);
    return value;
}

double process_number(const char *name)
{
    return (double)read_field_of("/proc/self/status", name, 10);
}

double process_bytes(const char *name)
{
    return 1024 * process_number(name);
}

struct open_files files_open_in(pid_t process, const char *folder)
{
    struct open_files files = {0};
    char path[PATH_MAX], wanted[PATH_MAX];
    glob_t descriptors = {0};
    snprintf(path, sizeof path, "/proc/%d/fd/*", (int)process);
    if (realpath(folder, wanted))
        glob(path, 0, NULL, &descriptors);
    for (size_t i = 0; i < descriptors.gl_pathc; i++) {
        const char *link = descriptors.gl_pathv[i];
        char target[PATH_MAX] = "";
        struct stat file;
        if (readlink(link, target, sizeof target - 1) < 0 || strncmp(target, wanted, strlen(wanted)) != 0 ||
            target[strlen(wanted)] != '/' || stat(link, &file) != 0)
            continue;
        snprintf(path, sizeof path, "/proc/%d/fdinfo%s", (int)process, strrchr(link, '/'));
        files.count++;
        files.direct += (read_field_of(path, "flags", 8) & O_DIRECT) != 0;
        files.exposed += file.st_nlink > 0 || (file.st_mode & (S_IRWXG | S_IRWXO));
        files.bytes += (double)file.st_size;
        files.allocated_bytes += 512 * (double)file.st_blocks;
    }
    globfree(&descriptors);
    return files;
}
