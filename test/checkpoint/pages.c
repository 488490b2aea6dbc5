/* Swapping, saving and loading on a mock of Lustre with 64 KiB pages, where direct I/O needs whole pages. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "offload/ring.h"
#include "test/checkpoint/folders.h"
#include "test/checkpoint/subject.h"

enum { LARGE_PAGE = 65536, INVALID_OFFSET = -2 };

static bool system_tells;
static _Atomic int accepted, refused;

// NOLINTBEGIN(bugprone-reserved-identifier)
long __real_sysconf(int name);
void __real_sherd_ring_prepare(struct sherd_ring *ring, bool writing, int fd, void *buffer, int64_t bytes,
                               int64_t offset, void *request);

long __wrap_sysconf(int name)
{
    return name == _SC_PAGESIZE && system_tells ? LARGE_PAGE : __real_sysconf(name);
}

/* The kernel itself answers an invalid offset with EINVAL. */
void __wrap_sherd_ring_prepare(struct sherd_ring *ring, bool writing, int fd, void *buffer, int64_t bytes,
                               int64_t offset, void *request)
{
    bool is_direct = fcntl(fd, F_GETFL) & O_DIRECT, is_refused = is_direct && (offset | bytes) % LARGE_PAGE;
    accepted += is_direct && !is_refused;
    refused += is_refused;
    __real_sherd_ring_prepare(ring, writing, fd, buffer, bytes, is_refused ? INVALID_OFFSET : offset,
                              request);
}
// NOLINTEND(bugprone-reserved-identifier)

/* Compares with an engine that uses no file. Returns false if there was no direct I/O to watch. */
static bool swap_save_and_load(void)
{
    struct job plain = job_in(SHERD_BF16, 2);
    plain.stage = 3;
    struct job swapping = plain;
    swapping.optimizer_tier = swapping.weight_tier = "nvme";
    accepted = refused = 0;
    sherd_engine *expected = make_subject(&plain, "", 1), *engine = make_subject(&swapping, "", 1);
    train(expected, 2);
    train(engine, 1);
    CHECK_OK(sherd_save(engine, scratch_path("paged").text, NULL, 0));
    train(engine, 1);
    CHECK_OK(sherd_load(engine, scratch_path("paged").text, NULL, 0));
    CHECK_OK(sherd_suspend(engine));
    CHECK_OK(sherd_resume(engine));
    train(engine, 1);
    CHECK(digest_state(engine) == digest_state(expected));
    REQUIRE_OK(sherd_free(engine));
    REQUIRE_OK(sherd_free(expected));
    if (accepted + refused == 0)
        test_skip("there is no io_uring or no direct I/O here");
    return accepted + refused > 0;
}

static void transfers_are_whole_pages_of_the_system(void)
{
    system_tells = true;
    if (swap_save_and_load())
        CHECK_EQUAL(refused, 0);
    system_tells = false;
}

static void the_page_cache_serves_a_file_system_that_wants_more_than_pages(void)
{
    if (sysconf(_SC_PAGESIZE) >= LARGE_PAGE)
        test_skip("pages are large here");
    else if (swap_save_and_load())
        CHECK(refused > 0);
}

static void a_checkpoint_loads_with_another_page_size(void)
{
    struct job job = job_in(SHERD_F32, 2);
    for (int saved_with_large = 0; saved_with_large < 2; saved_with_large++) {
        system_tells = saved_with_large;
        sherd_engine *engine = make_subject(&job, "", 1 + saved_with_large);
        CHECK_OK(sherd_save(engine, scratch_path("moved").text, NULL, 0));
        uint64_t saved = digest_state(engine);
        REQUIRE_OK(sherd_free(engine));

        system_tells = !saved_with_large;
        engine = make_subject(&job, "", 3);
        CHECK_OK(sherd_load(engine, scratch_path("moved").text, NULL, 0));
        CHECK(digest_state(engine) == saved);
        REQUIRE_OK(sherd_free(engine));
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(transfers_are_whole_pages_of_the_system),
        TEST_CASE(the_page_cache_serves_a_file_system_that_wants_more_than_pages),
        TEST_CASE(a_checkpoint_loads_with_another_page_size),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.ranks = "2", .cases = cases});
}
