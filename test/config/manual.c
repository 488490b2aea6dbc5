/* Writes the KEYS section of sherd-config(5) from the table of keys, and checks that the page has it.
   With --update it rewrites that section of the page in the source tree. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/config/value.h"
#include "test/config/support.h"

static const char begin_mark[] =
    ".\\\" BEGIN generated from lib/config/keys.def by make update-config-manual\n";
static const char end_mark[] = ".\\\" END generated\n";

static const char *const introductions[] = {
    [SHERD_NEEDLESS] = "Sherd always allows or does what these ask for, and accepts them silently.",
    [SHERD_IGNORED] =
        "These concern speed, PyTorch, or the caller's own model and data. They are checked and "
        "shown, and change nothing. One notice lists those that are neither off nor at their "
        "default. A section may hold any keys.",
    [SHERD_EXACT] = "Sherd keeps fp32 state and sends exact messages whatever these say, with a notice.",
    [SHERD_REFUSED] = "Each is an error when it is switched on, or above 1, because ignoring it would change "
                      "the result. A section is on if a member named enabled says so or, where there is "
                      "none, if it asks for anything."};

static void put_line(FILE *page, const char *text)
{
    for (; *text; text++) {
        if (*text == '-' && text[1] >= '0' && text[1] <= '9')
            fputc('\\', page); /* a minus sign, not a hyphen */
        fputc(*text, page);
    }
    fputc('\n', page);
}

static void append_owners(char *text, size_t size, unsigned owners, enum sherd_key_id type)
{
    const char *separator = "; for ";
    struct sherd_choice choice;
    for (int i = 0; (choice = sherd_key_choice(&sherd_keys[type], i)).name; i++) {
        if (owners >> choice.meaning & 1) {
            sherd_append(text, size, "%s%s", separator, choice.name);
            separator = ", ";
        }
    }
}

static void put_key(FILE *page, const struct sherd_key *key)
{
    if (key->heading)
        fprintf(page, ".SS %s\n", key->heading);
    if (key->heading && introductions[key->effect])
        put_line(page, introductions[key->effect]);
    fprintf(page, ".TP\n.B %s\n", key->name);

    char facts[1024] = "";
    sherd_append(facts, sizeof facts, "(%s", sherd_allowed_values(key).text);
    if (key->fallback)
        sherd_append(facts, sizeof facts, key->type == SHERD_TYPE_TEXT ? "; default \"%s\"" : "; default %s",
                     key->fallback);
    if (key->flags & SHERD_REQUIRED)
        sherd_append(facts, sizeof facts, "; required");
    if (key->flags & SHERD_ZERO_IS_DEFAULT)
        sherd_append(facts, sizeof facts, "; 0 means the default");
    if (key->flags & SHERD_MINUS_ONE_IS_AUTO)
        sherd_append(facts, sizeof facts, "; -1 means \"auto\"");
    append_owners(facts, sizeof facts, sherd_key_optimizers(key), SHERD_KEY_OPTIMIZER_TYPE);
    append_owners(facts, sizeof facts, key->schedulers, SHERD_KEY_SCHEDULER_TYPE);
    if (key->alias)
        sherd_append(facts, sizeof facts, "; also spelt %s", key->alias);
    sherd_append(facts, sizeof facts, "%s)", key->effect == SHERD_LOCAL ? "; ranks may differ" : "");
    put_line(page, facts);
    if (key->help)
        put_line(page, key->help);
}

static const char *page_path(void)
{
    static char path[SHERD_PATH_SIZE];
    snprintf(path, sizeof path, "%s/man/sherd-config.5", test_source_dir());
    return path;
}

/* The page with its generated part renewed, or NULL if it has no such part. The caller frees it. */
static char *renewed(const char *old)
{
    const char *begin = old ? strstr(old, begin_mark) : NULL;
    const char *end = begin ? strstr(begin, end_mark) : NULL;
    char *text = NULL;
    size_t length;
    FILE *page = end ? open_memstream(&text, &length) : NULL;
    if (!page)
        return NULL;
    fprintf(page, "%.*s%s", (int)(begin - old), old, begin_mark);
    for (int id = 0; id < SHERD_KEY_COUNT; id++)
        put_key(page, &sherd_keys[id]);
    fputs(end, page);
    fclose(page);
    return text;
}

static int update_page(void)
{
    char *old = read_file(page_path());
    char *current = renewed(old);
    FILE *page = current ? fopen(page_path(), "w") : NULL;
    bool written = page && fputs(current, page) != EOF;
    written = page && fclose(page) == 0 && written;
    if (!written)
        fprintf(stderr, "cannot update %s\n", page_path());
    free(old);
    free(current);
    return written ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void the_page_matches_the_table(void)
{
    char *old = read_file(page_path());
    char *current = renewed(old);
    test_context("run make update-config-manual");
    CHECK(old && current && strcmp(old, current) == 0);
    free(old);
    free(current);
}

static void each_key_is_unique_and_explained(void)
{
    for (int id = 0; id < SHERD_KEY_COUNT; id++) {
        const struct sherd_key *key = &sherd_keys[id];
        test_context("%s", key->name);
        CHECK_EQUAL(sherd_find_key(key->name), id);
        CHECK(!key->alias || sherd_find_key(key->alias) == id);
        CHECK(key->help || introductions[key->effect]);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        TEST_CASE(the_page_matches_the_table),
        TEST_CASE(each_key_is_unique_and_explained),
        {0},
    };
    if (argc == 2 && strcmp(argv[1], "--update") == 0)
        return update_page();
    return test_main(argc, argv, &(struct test_program){.cases = cases});
}
