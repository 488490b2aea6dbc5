#include "mpi/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/pages.h"
#include "mpi/collective.h"

enum { NAME_SIZE = 32 };

struct sherd_neighbours sherd_find_neighbours(const struct sherd_group *group, const int *leaders)
{
    struct sherd_neighbours found = {.leader = leaders[group->rank]};
    for (int rank = found.leader; rank < group->ranks; rank++) {
        found.count += leaders[rank] == found.leader;
        found.index += leaders[rank] == found.leader && rank < group->rank;
    }
    return found;
}

static int64_t total_bytes(const struct sherd_segment *segment)
{
    return segment->part_bytes * segment->neighbours.count;
}

static const char *name_of(uint64_t key, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, "/sherd-%016" PRIx64, key);
    return name;
}

static int open_object(uint64_t key, int flags, int *fd)
{
    char name[NAME_SIZE];
    *fd = shm_open(name_of(key, name), O_RDWR | flags, 0600);
    return *fd < 0 ? SHERD_FAIL_ERRNO(SHERD_ERR_MEMORY, errno, "cannot open an object in /dev/shm") : 0;
}

/* Trying without room would fill /dev/shm for everyone else, MPI included; and passing the limit on a file's
   size raises a signal. */
static int check_room(int fd, int64_t bytes)
{
    struct statvfs file_system;
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)bytes)
        return SHERD_FAIL(SHERD_ERR_MEMORY, "ulimit -f forbids %lld bytes in /dev/shm", (long long)bytes);
    if (fstatvfs(fd, &file_system) != 0 || file_system.f_blocks == 0)
        return 0;
    double available = (double)file_system.f_bavail * (double)file_system.f_frsize;
    return available < (double)bytes
               ? SHERD_FAIL(SHERD_ERR_MEMORY, "/dev/shm has %.0f bytes free, and %lld more are needed",
                            available, (long long)bytes)
               : 0;
}

/* The object has a name only while it is empty and the neighbours are opening it, so even a job that is
   killed leaves no memory behind. */
static int open_together(struct sherd_group *group, struct sherd_neighbours neighbours, int64_t bytes,
                         int *fd, int *refusal)
{
    char name[NAME_SIZE];
    bool leads = neighbours.index == 0;
    uint64_t key = sherd_hash_real(sherd_hash_int(group->calls.history, getpid()), sherd_now());
    int opened = leads ? open_object(key, O_CREAT | O_EXCL, fd) : 0;
    int status = sherd_group_value_of(group, neighbours.leader, &key);
    if (!status && !leads)
        opened = open_object(key, 0, fd);
    if (!status)
        status = sherd_group_agree(group, opened ? opened : check_room(*fd, bytes), refusal);
    if (leads && !opened)
        shm_unlink(name_of(key, name));
    return status;
}

/* A page that is not reserved raises SIGBUS when /dev/shm fills up. */
static int reserve_own_part(const struct sherd_segment *segment, int fd)
{
    int error;
    do
        error = posix_fallocate(fd, segment->neighbours.index * segment->part_bytes, segment->part_bytes);
    while (error == EINTR);
    return error ? SHERD_FAIL_ERRNO(SHERD_ERR_MEMORY, error, "cannot reserve %lld bytes in /dev/shm",
                                    (long long)segment->part_bytes)
                 : 0;
}

/* At an address that allows huge pages. */
static int map_aligned(struct sherd_segment *segment, int fd)
{
    size_t size = (size_t)total_bytes(segment);
    char *room =
        mmap(NULL, size + SHERD_HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t before = -(uintptr_t)room % SHERD_HUGE_PAGE;
    if (room == MAP_FAILED ||
        mmap(room + before, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
        int status = SHERD_FAIL_ERRNO(SHERD_ERR_MEMORY, errno, "cannot map %zu bytes of /dev/shm", size);
        if (room != MAP_FAILED)
            munmap(room, size + SHERD_HUGE_PAGE);
        return status;
    }
    segment->data = room + before;
    if (before > 0)
        munmap(room, before);
    munmap(segment->data + size, SHERD_HUGE_PAGE - before);
    madvise(segment->data, size, MADV_DONTFORK);
    return 0;
}

static int take_own_part(struct sherd_segment *segment, int fd)
{
    SHERD_TRY(reserve_own_part(segment, fd));
    SHERD_TRY(map_aligned(segment, fd));
    sherd_collapse_pages(sherd_segment_part(segment, segment->neighbours.index), segment->part_bytes);
    return 0;
}

int sherd_segment_map(struct sherd_segment *segment, struct sherd_group *group,
                      struct sherd_neighbours neighbours, int64_t bytes, int *refusal)
{
    int fd = -1;
    *segment = (struct sherd_segment){.part_bytes = sherd_shared_part_bytes(bytes), .neighbours = neighbours};
    int status = open_together(group, neighbours, total_bytes(segment), &fd, refusal);
    if (!status && !*refusal)
        status = sherd_group_agree(group, take_own_part(segment, fd), refusal);
    if (fd >= 0)
        close(fd);
    if (status || *refusal)
        sherd_segment_unmap(segment);
    else
        sherd_collapse_pages(segment->data, total_bytes(segment));
    return status;
}

void sherd_segment_unmap(struct sherd_segment *segment)
{
    if (segment->data)
        munmap(segment->data, (size_t)total_bytes(segment));
    *segment = (struct sherd_segment){0};
}
