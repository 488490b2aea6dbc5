#include "models/net/members.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/spelling.h"

struct sherd_quotation sherd_quotation(const char *text)
{
    struct sherd_quotation quotation = {"\""};
    size_t length = 1;
    for (; *text && length + 2 < sizeof quotation.text; text++)
        quotation.text[length++] = (char)((unsigned char)*text < ' ' || *text == '\x7f' ? '?' : *text);
    quotation.text[length] = '"';
    return quotation;
}

int sherd_refuse(struct sherd_members *members, const char *format, ...)
{
    if (members->status)
        return members->status;
    char reason[SHERD_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    return members->status = FAIL(SHERD_ERR_FORMAT, "%s: %s %s", members->file, members->subject, reason);
}

/* ---- Lists of words ---- */

struct word {
    char text[SHERD_LONGEST_SPELLING + 1];
};

static bool next_word(const char **list, struct word *word)
{
    *list += strspn(*list, " ");
    size_t length = strcspn(*list, " ");
    snprintf(word->text, sizeof word->text, "%.*s", (int)length, *list);
    *list += length;
    return length > 0;
}

static int place_of(const char *text, const char *list)
{
    struct word word;
    for (int place = 0; next_word(&list, &word); place++)
        if (strcmp(word.text, text) == 0)
            return place;
    return -1;
}

int sherd_refuse_word(struct sherd_members *members, const char *what, const char *word, const char *known)
{
    struct sherd_guess guess = {.word = word};
    struct word candidate, best;
    for (const char *rest = known; next_word(&rest, &candidate);) {
        sherd_consider(&guess, candidate.text);
        if (guess.best == candidate.text) {
            best = candidate;
            guess.best = best.text;
        }
    }
    if (guess.best)
        return sherd_refuse(members, "has the unknown %s %s" SHERD_GUESS_FORMAT, what,
                            sherd_quotation(word).text, SHERD_GUESS(guess));
    return sherd_refuse(members, "has the unknown %s %s; these are known: %s", what,
                        sherd_quotation(word).text, known);
}

int sherd_check_keys(struct sherd_members *members, const char *known)
{
    if (!json_is_object(members->object))
        return sherd_refuse(members, "must be an object in braces");
    for (void *member = json_object_iter(members->object); member;
         member = json_object_iter_next(members->object, member))
        if (place_of(json_object_iter_key(member), known) < 0)
            return sherd_refuse_word(members, "key", json_object_iter_key(member), known);
    return members->status;
}

/* ---- Values ---- */

static int64_t as_integer(struct sherd_members *members, const char *key, const json_t *value, int64_t usual,
                          int64_t low, int64_t high)
{
    if (!value && usual != SHERD_REQUIRED)
        return usual;
    double number = json_number_value(value);
    if (json_is_number(value) && number >= (double)low && number <= (double)high &&
        number == (double)(int64_t)number)
        return (int64_t)number;
    sherd_refuse(members, "needs \"%s\" to be an integer from %lld to %lld", key, (long long)low,
                 (long long)high);
    return low;
}

int64_t sherd_integer_member(struct sherd_members *members, const char *key, int64_t usual, int64_t low,
                             int64_t high)
{
    return as_integer(members, key, json_object_get(members->object, key), usual, low, high);
}

static const json_t *element_of(struct sherd_members *members, const char *key, int index, int count)
{
    const json_t *value = json_object_get(members->object, key);
    if (json_is_array(value) && json_array_size(value) != (size_t)count)
        sherd_refuse(
            members,
            "has %zu values in \"%s\", but its grid has %d dimensions; give one for each, or one for all",
            json_array_size(value), key, count);
    return json_is_array(value) ? json_array_get(value, (size_t)index) : value;
}

int64_t sherd_listed_member(struct sherd_members *members, const char *key, int index, int count,
                            int64_t usual, int64_t low, int64_t high)
{
    return as_integer(members, key, element_of(members, key, index, count), usual, low, high);
}

double sherd_real_member(struct sherd_members *members, const char *key, double usual, bool is_positive)
{
    const json_t *value = json_object_get(members->object, key);
    if (value && (!json_is_number(value) || (is_positive && json_number_value(value) <= 0)))
        sherd_refuse(members, "needs \"%s\" to be a%s number", key, is_positive ? " positive" : "");
    return value ? json_number_value(value) : usual;
}

bool sherd_flag_member(struct sherd_members *members, const char *key, bool usual)
{
    const json_t *value = json_object_get(members->object, key);
    if (value && !json_is_boolean(value))
        sherd_refuse(members, "needs \"%s\" to be true or false", key);
    return value ? json_is_true(value) : usual;
}

static int as_choice(struct sherd_members *members, const char *key, const json_t *value, const char *choices)
{
    if (!value)
        return 0;
    const char *text = json_string_value(value);
    int place = text ? place_of(text, choices) : -1;
    if (!text)
        sherd_refuse(members, "needs \"%s\" to be one of these strings: %s", key, choices);
    else if (place < 0)
        sherd_refuse_word(members, key, text, choices);
    return place < 0 ? 0 : place;
}

int sherd_choice_member(struct sherd_members *members, const char *key, const char *choices)
{
    return as_choice(members, key, json_object_get(members->object, key), choices);
}

int sherd_listed_choice(struct sherd_members *members, const char *key, int index, int count,
                        const char *choices)
{
    return as_choice(members, key, element_of(members, key, index, count), choices);
}
