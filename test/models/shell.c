#include "test/models/shell.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Stands between the launcher and each rank. It records the rank's status and succeeds, so that the launcher
   kills no rank. */
static const char rank_script[] =
    "if [ -d elsewhere ] && mkdir elsewhere/taken 2>/dev/null; then\n"
    "    cd elsewhere\n"
    "fi\n"
    "\"$TEST_BUILDDIR/${TEST_COMMAND:-sherd}\" \"$@\" &\n"
    "if mv signal signal.taken 2>/dev/null; then\n"
    "    read -r name words file <signal.taken\n"
    "    while ! grep -qs \"$words\" \"$file\" && kill -0 $!; do sleep 0.02; done\n"
    "    kill -s \"$name\" $!\n"
    "fi\n"
    "wait $!\n"
    "echo $? >>\"$TEST_DIR/statuses\"\n";

char *output, *errors;

void run(int ranks, int expected, const char *arguments)
{
    test_context("sherd %s", arguments);
    if (!output) {
        write_text("rank.sh", rank_script);
        REQUIRE(symlink(fixture_path("").text, scratch_path("fixture").text) == 0);
    }
    char launcher[64] = "", command[1024];
    if (ranks)
        snprintf(launcher, sizeof launcher, "$MPIEXEC $MPIEXEC_NP %d", ranks);
    snprintf(command, sizeof command,
             "cd \"$TEST_DIR\" && rm -f statuses && %s sh rank.sh %s </dev/null >output 2>errors", launcher,
             arguments);
    CHECK_EQUAL(system(command), 0);

    free(output);
    free(errors);
    output = read_file(scratch_path("output").text, NULL);
    errors = read_file(scratch_path("errors").text, NULL);
    char *statuses = read_file(scratch_path("statuses").text, NULL), *cursor = statuses;
    for (int rank = 0; rank < (ranks ? ranks : 1); rank++)
        if (!CHECK(*cursor && cursor[1] && strtol(cursor, &cursor, 10) == expected))
            fputs(errors, stderr);
    free(statuses);
}

int occurrences(const char *text, const char *words)
{
    int count = 0;
    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}

void check_refused(int expected, const char *arguments, const char *cause)
{
    run(2, expected, arguments);
    const char *message = strstr(errors, "sherd: error: ");
    if (!CHECK(message && strstr(message, cause) && occurrences(errors, "error: ") == 1))
        fputs(errors, stderr);
}

json_t *read_metrics(const char *name)
{
    char *text = read_file(scratch_path(name).text, NULL), *rest;
    json_t *lines = json_array();
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        CHECK(json_array_append_new(lines, json_loads(line, 0, NULL)) == 0);
    free(text);
    return lines;
}

double metric(const json_t *lines, int line, const char *name)
{
    const json_t *value = json_object_get(json_array_get(lines, (size_t)line), name);
    return json_is_number(value) ? json_number_value(value) : NAN;
}
