/* Finding the word that a misspelt one was meant to be. */
#ifndef SHERD_BASE_SPELLING_H
#define SHERD_BASE_SPELLING_H

#include <string.h>

#include "base/arith.h"

enum { SHERD_LONGEST_SPELLING = 96 };

static inline int sherd_folded(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

/* Insertions, deletions, replacements and swaps of neighbours, whatever the case. Neither word is
   longer than SHERD_LONGEST_SPELLING. */
static inline int64_t sherd_edit_distance(const char *a, const char *b)
{
    int64_t rows[3][SHERD_LONGEST_SPELLING + 1] = {{0}};
    size_t height = strlen(a);
    size_t width = strlen(b);
    for (size_t j = 0; j <= width; j++)
        rows[0][j] = (int64_t)j;
    for (size_t i = 1; i <= height; i++) {
        int64_t *row = rows[i % 3];
        const int64_t *above = rows[(i - 1) % 3];
        row[0] = (int64_t)i;
        for (size_t j = 1; j <= width; j++) {
            bool differ = sherd_folded(a[i - 1]) != sherd_folded(b[j - 1]);
            row[j] = sherd_min(above[j - 1] + differ, sherd_min(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = sherd_min(row[j], rows[(i - 2) % 3][j - 2] + 1);
        }
    }
    return rows[height % 3][width];
}

/* Starts with only `word` set. `best` stays NULL until a candidate is alike. */
struct sherd_guess {
    const char *word, *best;
    int64_t distance;
};

static inline void sherd_consider(struct sherd_guess *guess, const char *candidate)
{
    size_t length = strlen(candidate);
    if (length > SHERD_LONGEST_SPELLING || strlen(guess->word) > SHERD_LONGEST_SPELLING)
        return;
    int64_t distance = sherd_edit_distance(guess->word, candidate);
    if (guess->best ? distance < guess->distance : distance <= (int64_t)(length + 2) / 2)
        *guess = (struct sherd_guess){guess->word, candidate, distance};
}

/* The end of a message, as a format and its arguments. */
#define SHERD_GUESS_FORMAT "%s%s%s"
#define SHERD_GUESS(guess)                                                                                   \
    (guess).best ? "; did you mean \"" : "", (guess).best ? (guess).best : "", (guess).best ? "\"?" : ""

#endif
