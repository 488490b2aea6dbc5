#include "lib/config/problems.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

static const char indent[] = "\n  ";

void sherd_add_problem(struct sherd_problems *problems, int status, const char *format, ...)
{
    char line[sizeof problems->lines - sizeof indent];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    if (problems->count++ == 0)
        problems->status = status;
    if (strlen(problems->lines) + strlen(line) < sizeof line) {
        sherd_append(problems->lines, sizeof problems->lines, "%s%s", indent, line);
        problems->listed++;
    }
}

int sherd_report_problems(const struct sherd_problems *problems)
{
    if (problems->count == 0)
        return 0;
    if (problems->count == 1)
        return SHERD_FAIL(problems->status, "%s", problems->lines + strlen(indent));
    if (problems->listed == problems->count)
        return SHERD_FAIL(problems->status, "the config has %d problems:%s", problems->count,
                          problems->lines);
    return SHERD_FAIL(problems->status, "the config has %d problems, among them:%s", problems->count,
                      problems->lines);
}
