#include "base/text.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

enum { MAX_DIGITS = 100, MAX_EXPONENT = 100000 };

static const char decimal_digits[] = "0123456789";

/* The host may trap overflow or round upwards, and the C library's conversions would follow it. */
static void use_plain_arithmetic(fenv_t *saved)
{
    feholdexcept(saved);
    fesetround(FE_TONEAREST);
}

static size_t sign_length(const char *text)
{
    return *text == '-' || *text == '+';
}

static size_t scan_exponent(const char *text, int64_t *exponent)
{
    if (!*text || !strchr("eEdD", *text))
        return 0;
    size_t start = 1 + sign_length(text + 1);
    size_t digits = strspn(text + start, decimal_digits);
    if (digits == 0)
        return 0;
    *exponent = sherd_clamp(strtoll(text + 1, NULL, 10), -MAX_EXPONENT, MAX_EXPONENT);
    return start + digits;
}

size_t sherd_scan_real(const char *text, double *value)
{
    size_t sign = sign_length(text);
    size_t whole = strspn(text + sign, decimal_digits);
    const char *fraction = text + sign + whole + (text[sign + whole] == '.');
    size_t decimals = strspn(fraction, decimal_digits);
    if (whole + decimals == 0 || whole + decimals > MAX_DIGITS)
        return 0;
    int64_t exponent = 0;
    const char *end = fraction + decimals + scan_exponent(fraction + decimals, &exponent);

    /* The decimal point is all that depends on the locale, so strtod gets 15e2 for 1.5e3. */
    char pointless[MAX_DIGITS + 32];
    snprintf(pointless, sizeof pointless, "%.*s%.*se%d", (int)(sign + whole), text, (int)decimals, fraction,
             (int)exponent - (int)decimals);
    fenv_t saved;
    use_plain_arithmetic(&saved);
    *value = strtod(pointless, NULL);
    fesetenv(&saved);
    return (size_t)(end - text);
}

struct sherd_phrase sherd_rounded_text(double value, int digits)
{
    struct sherd_phrase number;
    fenv_t saved;
    use_plain_arithmetic(&saved);
    snprintf(number.text, sizeof number.text, "%.*g", digits, value);
    fesetenv(&saved);

    char *point = number.text + strspn(number.text, "-0123456789");
    if (isfinite(value) && *point && *point != 'e') {
        const char *rest = point + strcspn(point, decimal_digits); /* a locale's point may be several bytes */
        memmove(point + 1, rest, strlen(rest) + 1);
        *point = '.';
    }
    return number;
}

struct sherd_phrase sherd_real_text(double value)
{
    for (int digits = DBL_DIG; digits < DBL_DECIMAL_DIG; digits++) {
        struct sherd_phrase number = sherd_rounded_text(value, digits);
        double read_back;
        if (sherd_scan_real(number.text, &read_back) && read_back == value)
            return number;
    }
    return sherd_rounded_text(value, DBL_DECIMAL_DIG);
}

struct sherd_phrase sherd_excerpt(const char *text)
{
    struct sherd_phrase excerpt = {0};
    size_t length = strnlen(text, sizeof excerpt.text - sizeof "...");
    while (length > 0 && ((unsigned char)text[length] & 0xC0) == 0x80)
        length--; /* not inside a UTF-8 character */
    for (size_t i = 0; i < length; i++)
        excerpt.text[i] = (char)((unsigned char)text[i] < ' ' || text[i] == 0x7F ? '?' : text[i]);
    if (text[length])
        memcpy(excerpt.text + length, "...", sizeof "...");
    return excerpt;
}

char sherd_lower_case(char letter)
{
    return (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
}

bool sherd_same_word(const char *a, const char *b)
{
    for (; sherd_lower_case(*a) == sherd_lower_case(*b); a++, b++)
        if (!*a)
            return true;
    return false;
}

void sherd_append(char *buffer, size_t size, const char *format, ...)
{
    size_t used = strlen(buffer);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(buffer + used, size - used, format, arguments);
    va_end(arguments);
}
