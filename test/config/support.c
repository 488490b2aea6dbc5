#include "test/config/support.h"

#include <fcntl.h>
#include <locale.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"

static void transcribe(void *context, int level, const char *message)
{
    struct transcript *transcript = context;
    sherd_append(transcript->text, sizeof transcript->text, "%c %s\n", "?WNI"[level], message);
    transcript->count++;
}

struct sherd_logger transcript_logger(struct transcript *transcript)
{
    *transcript = (struct transcript){0};
    return (struct sherd_logger){.function = transcribe, .context = transcript};
}

sherd_config *config_from(const char *text)
{
    test_context("%s", text);
    sherd_config *config;
    REQUIRE_OK(sherd_config_create(&config));
    CHECK_OK(sherd_config_read_string(config, text));
    return config;
}

int try_read(const char *text)
{
    sherd_config *config = config_from("");
    test_context("%s", text);
    int status = sherd_config_read_string(config, text);
    sherd_config_free(config);
    return status;
}

int try_resolve(const sherd_config *config, int ranks, struct transcript *messages,
                struct sherd_settings *settings)
{
    struct sherd_logger logger =
        messages ? transcript_logger(messages) : (struct sherd_logger){.muted = true};
    struct sherd_settings unwanted;
    char *shared_text;
    int status =
        sherd_settings_resolve(config, ranks, &logger, settings ? settings : &unwanted, &shared_text);
    free(shared_text);
    return status;
}

struct sherd_settings settings_from(const char *text)
{
    sherd_config *config = config_from(text);
    struct sherd_settings settings;
    REQUIRE_OK(try_resolve(config, 1, NULL, &settings));
    sherd_config_free(config);
    return settings;
}

const char *value_in(const sherd_config *config, int ranks, const char *key)
{
    static char text[SHERD_PATH_SIZE];
    return sherd_config_get(config, ranks, key, text, sizeof text) ? sherd_last_error() : text;
}

const char *value_from(const char *text, const char *key)
{
    sherd_config *config = config_from(text);
    const char *value = value_in(config, 1, key);
    sherd_config_free(config);
    return value;
}

const char *scratch_path(const char *name)
{
    static char path[SHERD_PATH_SIZE];
    snprintf(path, sizeof path, "%s/%s", test_scratch_dir(), name);
    return path;
}

void write_file(const char *path, const char *bytes, size_t length)
{
    FILE *file = fopen(path, "w");
    REQUIRE(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
}

char *read_file(const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file)
        return NULL;
    char *text = NULL;
    size_t size = 0;
    if (getdelim(&text, &size, '\0', file) < 0) {
        free(text);
        text = strdup("");
    }
    fclose(file);
    return text;
}

int run_program(const char *const *arguments)
{
    const int flags = O_WRONLY | O_CREAT | O_TRUNC;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, scratch_path("stdout"), flags, 0600);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, scratch_path("stderr"), flags, 0600);
    pid_t child;
    int status;
    int error = posix_spawnp(&child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return !error && waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static bool try_locale(const char *name)
{
    return setlocale(LC_ALL, name) && *localeconv()->decimal_point == ',';
}

bool use_comma_locale(void)
{
    if (try_locale("de_DE.UTF-8") || try_locale("fr_FR.UTF-8"))
        return true;
    char folder[SHERD_PATH_SIZE];
    snprintf(folder, sizeof folder, "%s", scratch_path("comma"));
    run_program((const char *[]){"localedef", "-i", "de_DE", "-f", "ISO-8859-1", folder, NULL});
    setenv("LOCPATH", test_scratch_dir(), 1);
    bool found = try_locale("comma");
    unsetenv("LOCPATH");
    return found;
}

bool check_text(const char *actual, const char *expected, bool whole, const char *file, int line)
{
    bool held = actual && (whole ? strcmp(actual, expected) == 0 : strstr(actual, expected) != NULL);
    char claim[2048] = "";
    if (!held)
        snprintf(claim, sizeof claim, "`%.1200s` %s `%s`", actual ? actual : "(nothing)",
                 whole ? "is" : "holds", expected);
    return test_check(held, claim, file, line);
}
