/* Numbers and words as text, the same in every locale. */
#ifndef SHERD_BASE_TEXT_H
#define SHERD_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

/* Returned by value, so that sherd_real_text(x).text can be an argument. */
struct sherd_phrase {
    char text[128];
};

/* Reads the decimal number at the start of `text`, such as "-1.5e3", ".5" or Fortran's "1d-3". Returns its
   length, or 0 if there is none. One that is too large becomes infinite. */
size_t sherd_scan_real(const char *text, double *value);

/* A short form that reads back as the same number. */
struct sherd_phrase sherd_real_text(double value);

/* The number to so many significant digits. */
struct sherd_phrase sherd_rounded_text(double value, int digits);

/* A user's text made fit for a message: cut if long, and without control characters. */
struct sherd_phrase sherd_excerpt(const char *text);

char sherd_lower_case(char letter);

/* Equality apart from the case of ASCII letters. */
bool sherd_same_word(const char *a, const char *b);

/* Adds to the string in `buffer`, as far as it fits. */
void sherd_append(char *buffer, size_t size, const char *format, ...) SHERD_PRINTF(3, 4);

#endif
