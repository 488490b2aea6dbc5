/* The pool, swap files and streams, with real files and the kernel's own io_uring. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/status.h"
#include "offload/pool.h"
#include "offload/stream.h"
#include "offload/swap.h"
#include "test/support/harness.h"

static int count_entries(const char *path)
{
    DIR *directory = opendir(path);
    REQUIRE(directory != NULL);
    int count = -2;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void loans_never_overlap_and_a_repeated_pattern_stops_growing(void)
{
    enum { LOANS = 8 };
    struct sherd_ledger ledger = {0};
    struct sherd_pool pool;
    REQUIRE_OK(sherd_pool_init(&pool, (struct sherd_pool_shape){2, 1, 2048, 5888, false, false}, LOANS,
                               (struct sherd_slot_source){0}, &ledger));
    int64_t after_first_round = 0;
    for (int round = 0; round < 3; round++) {
        uint64_t state = 4;
        char *buffers[LOANS] = {0};
        size_t sizes[LOANS] = {0};
        for (int turn = 0; turn < 500 + LOANS; turn++) {
            int i = turn < 500 ? (int)(test_random(&state) % LOANS) : turn - 500;
            if (buffers[i]) {
                CHECK(sizes[i] == 0 ||
                      (buffers[i][0] == i && !memcmp(buffers[i], buffers[i] + 1, sizes[i] - 1)));
                sherd_pool_give(&pool, buffers[i]);
                buffers[i] = NULL;
            } else if (turn < 500) {
                sizes[i] = test_random(&state) % 5000;
                REQUIRE_OK(sherd_pool_take(&pool, (int64_t)sizes[i], &buffers[i]));
                CHECK((uintptr_t)buffers[i] % 64 == 0);
                memset(buffers[i], i, sizes[i]);
            }
        }
        CHECK_EQUAL(pool.lent_bytes, 0);
        after_first_round = round == 0 ? ledger.host.now : after_first_round;
    }
    CHECK(after_first_round > 10000);
    CHECK_EQUAL(ledger.host.now, after_first_round);
    sherd_pool_destroy(&pool);
    CHECK_EQUAL(ledger.host.now, 0);
}

static void any_two_loans_fit_a_two_ended_slot(void)
{
    static const int64_t sizes[] = {5888, 2048, 2048, 1024, 64};
    struct sherd_ledger ledger = {0};
    struct sherd_pool pool;
    struct sherd_pool_shape shape = {
        .large_slots = 1, .small_bytes = 2048, .large_bytes = 5888 + 2048, .two_ended = true};
    REQUIRE_OK(sherd_pool_init(&pool, shape, 2, (struct sherd_slot_source){0}, &ledger));
    char *buffers[2] = {0};
    uint64_t state = 5, held[2] = {1, 2};
    for (int turn = 0; turn < 500; turn++) {
        uint64_t hand = test_random(&state) % 2;
        if (buffers[hand])
            sherd_pool_give(&pool, buffers[hand]);
        held[hand] = (held[!hand] + 1 + test_random(&state) % 4) % 5;
        buffers[hand] = sherd_pool_try(&pool, sizes[held[hand]]);
        REQUIRE(buffers[hand] != NULL);
        CHECK(!buffers[!hand] || buffers[0] + sizes[held[0]] <= buffers[1] ||
              buffers[1] + sizes[held[1]] <= buffers[0]);
    }
    sherd_pool_destroy(&pool);
}

/* A gather scope has a loan for each unit. If each searched the others, this would outlast the deadline. */
static void a_million_loans_take_the_first_gaps(void)
{
    enum { LOANS = 1000000 };
    const int64_t size = SHERD_LOAN_ALIGNMENT;
    struct sherd_ledger ledger = {0};
    struct sherd_pool pool;
    struct sherd_pool_shape shape = {.small_slots = 1, .small_bytes = LOANS * size};
    REQUIRE_OK(sherd_pool_init(&pool, shape, LOANS, (struct sherd_slot_source){0}, &ledger));
    char *start = sherd_pool_try(&pool, size);
    int misplaced = 0;
    for (int i = 1; i < LOANS; i++)
        misplaced += sherd_pool_try(&pool, size) != start + i * size;
    for (int i = 0; i < LOANS; i += 10)
        sherd_pool_give(&pool, start + i * size);
    CHECK(sherd_pool_try(&pool, 2 * size) == NULL);
    for (int i = 0; i < LOANS; i += 10)
        misplaced += sherd_pool_try(&pool, size) != start + i * size;
    CHECK_EQUAL(misplaced, 0);
    sherd_pool_destroy(&pool);
}

static void swap_files_have_no_name_and_bad_paths_are_named(void)
{
    char path[4096];
    struct sherd_ledger ledger = {0};
    struct sherd_swap swap;
    snprintf(path, sizeof path, "%s/new/folder", test_scratch_dir());
    REQUIRE_OK(sherd_swap_open(&swap, path, 1 << 20, &ledger));
    CHECK_EQUAL(count_entries(path), 0);
    CHECK_EQUAL(ledger.nvme.now, 1 << 20);
    CHECK_EQUAL(swap.direct, (fcntl(swap.file.fd, F_GETFL) & O_DIRECT) != 0);
    sherd_swap_close(&swap, &ledger);

    int descriptors = count_entries("/proc/self/fd");
    CHECK_FAILS(sherd_swap_open(&swap, path, INT64_C(1) << 60, &ledger), SHERD_ERR_IO, "bytes free");
    CHECK_FAILS(sherd_swap_open(&swap, "/dev/null/swap", 1, &ledger), SHERD_ERR_IO,
                "\"/dev/null/swap\": Not a directory");
    CHECK_EQUAL(count_entries("/proc/self/fd"), descriptors);
    CHECK_EQUAL(ledger.nvme.now, 0);
}

enum { TILES = 40, TILE_BYTES = 2 * 65536 /* whole pages on any machine */ };

/* Checks that tile t holds the byte t * factor, and sets it to t * (factor + 1). */
static void stream_pass(struct sherd_stream *stream, const struct sherd_swap *swap, int factor)
{
    char expected[TILE_BYTES];
    for (int64_t pushed = 0, done = 0; done < TILES || !sherd_stream_is_empty(stream);) {
        for (; pushed < TILES && sherd_stream_has_room(stream); pushed++) {
            struct sherd_span spans[SHERD_STREAM_LANES] = {[2] = {.file = &swap->file,
                                                                  .offset = pushed * TILE_BYTES,
                                                                  .bytes = TILE_BYTES,
                                                                  .read = true,
                                                                  .written = true}};
            sherd_stream_push(stream, spans);
        }
        REQUIRE_OK(sherd_stream_poll(stream));
        const struct sherd_span *spans = sherd_stream_front(stream);
        if (!spans) {
            sherd_io_queue_sleep(stream->queue);
            continue;
        }
        memset(expected, (int)done * factor, sizeof expected);
        CHECK(memcmp(spans[2].data, expected, sizeof expected) == 0);
        memset(spans[2].data, (int)done++ * (factor + 1), sizeof expected);
        sherd_stream_pop(stream);
    }
}

static void tiles_stream_through_io_uring(void)
{
    const struct sherd_io_options shapes[] = {
        {.depth = 1, .request_bytes = sherd_page_size()},
        {.depth = 3, .request_bytes = 2L * sherd_page_size(), .single_submit = true, .whole_batches = true},
        {.depth = 64, .request_bytes = 1 << 20}};
    for (int i = 0; i < 3; i++) {
        struct sherd_ledger ledger = {0};
        struct sherd_swap swap;
        struct sherd_stream stream = {0};
        REQUIRE_OK(sherd_swap_open(&swap, test_scratch_dir(), (int64_t)TILES * TILE_BYTES, &ledger));
        REQUIRE_OK(sherd_stream_init(&stream, 1 + 2 * i, TILE_BYTES, i == 2, &shapes[i], &ledger));
        if (sherd_io_queue_fallback(stream.queue))
            test_skip("io_uring is unavailable here, so this ran on pread and pwrite");
        for (int factor = 0; factor < 3; factor++)
            stream_pass(&stream, &swap, factor);
        CHECK_EQUAL(sherd_io_queue_bytes(stream.queue, true), 3 * TILES * TILE_BYTES);
        CHECK_EQUAL(sherd_io_queue_bytes(stream.queue, false), 3 * TILES * TILE_BYTES);
        sherd_stream_destroy(&stream, &ledger);
        sherd_swap_close(&swap, &ledger);
        CHECK_EQUAL(ledger.host.now, 0);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(loans_never_overlap_and_a_repeated_pattern_stops_growing),
        TEST_CASE(any_two_loans_fit_a_two_ended_slot),
        TEST_CASE(a_million_loans_take_the_first_gaps),
        TEST_CASE(swap_files_have_no_name_and_bad_paths_are_named),
        TEST_CASE(tiles_stream_through_io_uring),
        {0}};
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
