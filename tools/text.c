#include "tools/text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void set_message(const char *format, ...)
{
    char *message;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&message, format, arguments) < 0)
        message = NULL;
    va_end(arguments);
    sherd_set_error(SHERD_ERR_MEMORY, message);
    free(message);
}

/* The bytes of the character at the start of `text`; 0 if it is malformed or a control character. */
static size_t printable_size(const unsigned char *text, size_t available)
{
    if (text[0] < 0x80)
        return (text[0] >= ' ' && text[0] != 0x7f) || text[0] == '\n' || text[0] == '\t';
    size_t size = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc2 || text[0] > 0xf4 || size > available)
        return 0;
    uint32_t point = text[0] & 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        if (text[i] >> 6 != 2)
            return 0;
        point = point << 6 | (text[i] & 0x3fU);
    }
    static const uint32_t lowest[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    bool reorders_text = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    return point < lowest[size] || point > 0x10ffff || surrogate || reorders_text ? 0 : size;
}

void print_safely(FILE *stream, const char *text, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t done = 0; done < size;) {
        size_t printable = printable_size(bytes + done, size - done);
        if (printable)
            fwrite(bytes + done, 1, printable, stream);
        else
            fprintf(stream, "\\x%02x", bytes[done]);
        done += printable ? printable : 1;
    }
}

void print_message(const char *label, const char *message)
{
    fflush(stdout);
    fprintf(stderr, "sherd: %s", label);
    print_safely(stderr, message, strlen(message));
    fputc('\n', stderr);
    fflush(stderr);
}

int finish_alone(int status)
{
    if (!status && (fflush(stdout) != 0 || ferror(stdout)))
        status = FAIL(SHERD_ERR_IO, "cannot write to standard output");
    if (status)
        print_message("error: ", sherd_last_error());
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}

void ignore_message(void *context, int level, const char *message)
{
    (void)context, (void)level, (void)message;
}

bool is_help_flag(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

size_t count_texts(const char *const *texts)
{
    size_t count = 0;
    while (texts && texts[count])
        count++;
    return count;
}
