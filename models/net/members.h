/* Reading the members of one JSON object in a description. The first refusal stays in `status`, and later
   reads give harmless values, so that a reader checks once at its end. */
#ifndef SHERD_MODELS_NET_MEMBERS_H
#define SHERD_MODELS_NET_MEMBERS_H

#include <jansson.h>

#include "models/support.h"

struct sherd_members {
    const char *file, *subject; /* messages start with these */
    json_t *object;
    int status;
};

/* As `usual`: the member must be there. */
enum { SHERD_REQUIRED = -1 };

/* A text in quotes, cut if long, and with no control character. */
struct sherd_quotation {
    char text[256];
} sherd_quotation(const char *text);

/* Returns the status. */
int sherd_refuse(struct sherd_members *members, const char *format, ...) SHERD_PRINTF(2, 3);

/* Refuses a word that is none of `known`, a list with spaces between its words, and suggests one. */
int sherd_refuse_word(struct sherd_members *members, const char *what, const char *word, const char *known);

/* Refuses any key that is not in such a list. */
int sherd_check_keys(struct sherd_members *members, const char *known);

int64_t sherd_integer_member(struct sherd_members *members, const char *key, int64_t usual, int64_t low,
                             int64_t high);
double sherd_real_member(struct sherd_members *members, const char *key, double usual, bool is_positive);
bool sherd_flag_member(struct sherd_members *members, const char *key, bool usual);

/* The place of a string in such a list, or 0 if the member is absent. */
int sherd_choice_member(struct sherd_members *members, const char *key, const char *choices);

/* Element `index` of a list of `count` values, or one value that stands for all. */
int64_t sherd_listed_member(struct sherd_members *members, const char *key, int index, int count,
                            int64_t usual, int64_t low, int64_t high);
int sherd_listed_choice(struct sherd_members *members, const char *key, int index, int count,
                        const char *choices);

#endif
