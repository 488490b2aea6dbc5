/* Seeded mutations of the files in seeds/. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "test/config/fuzz_target.h"
#include "test/config/support.h"

enum { ROUNDS = 3000, MAX_EDITS = 3, CAPACITY = 4096 };

static const char *const pieces[] = {"",   "{",    "}",    "[",     "]",      ",",      ":",    "\"",   "'''",
                                     "\\", "\\u",  "\n",   "\r",    "#",      "/*",     "*/",   "-",    "0",
                                     "9",  "e999", "null", "false", "'auto'", "1e-320", "\xFF", "\xC2", "."};

/* Replaces a few bytes with a piece of syntax. */
static void mutate(char *text, uint64_t *random)
{
    size_t length = strlen(text);
    size_t start = test_random(random) % (length + 1);
    size_t end = (size_t)sherd_min((int64_t)(start + test_random(random) % 4), (int64_t)length);
    char mutant[CAPACITY];
    snprintf(mutant, sizeof mutant, "%.*s%s%s", (int)start, text,
             pieces[test_random(random) % SHERD_COUNT_OF(pieces)], text + end);
    memcpy(text, mutant, sizeof mutant);
}

static void fuzz_seed(const char *name)
{
    char text[CAPACITY];
    snprintf(text, sizeof text, "%s/test/config/seeds/%s", test_source_dir(), name);
    char *seed = read_file(text);
    REQUIRE(seed);
    CHECK_EQUAL(fuzz_config((const uint8_t *)seed, strlen(seed)), FUZZ_RESOLVED);
    for (size_t length = 0; length < strlen(seed); length++) {
        test_context("%s, cut to %zu bytes", name, length);
        CHECK(fuzz_config((const uint8_t *)seed, length) != FUZZ_BROKEN);
    }

    uint64_t random = 1;
    int outcomes[FUZZ_BROKEN + 1] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        snprintf(text, sizeof text, "%s", seed);
        for (int edit = 0; edit <= round % MAX_EDITS; edit++)
            mutate(text, &random);
        test_context("%s", text);
        enum fuzz_outcome outcome = fuzz_config((const uint8_t *)text, strlen(text));
        CHECK(outcome != FUZZ_BROKEN);
        outcomes[outcome]++;
    }
    test_context("the mutations of %s must reach every outcome", name);
    CHECK(outcomes[FUZZ_UNREADABLE] > 0 && outcomes[FUZZ_REFUSED] > 0 && outcomes[FUZZ_RESOLVED] > 0);
    free(seed);
}

static void mutated_json_is_read_or_explained(void)
{
    fuzz_seed("strict.json");
}

static void mutated_hjson_is_read_or_explained(void)
{
    fuzz_seed("relaxed.hjson");
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(mutated_json_is_read_or_explained),
        TEST_CASE(mutated_hjson_is_read_or_explained),
        {0},
    };
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
