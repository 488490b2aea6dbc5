/* Guesses what an unknown key was meant to be. */
#ifndef SHERD_LIB_CONFIG_SUGGEST_H
#define SHERD_LIB_CONFIG_SUGGEST_H

#include "base/text.h"

/* The end of a message about the unknown dotted key `name`, such as "; did you mean aio?". It is empty if no
   key or section is close. */
struct sherd_phrase sherd_suggestion(const char *name);

/* Whether an unknown key seems to be meant as a learning rate. */
bool sherd_names_a_rate(const char *name);

#endif
