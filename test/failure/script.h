/* A training job as a list of calls, so that one rank's can be changed. */
#ifndef SHERD_TEST_SCRIPT_H
#define SHERD_TEST_SCRIPT_H

#include <stddef.h>

#include "base/status.h"
#include "test/failure/toy.h"

enum { SCRIPT_COUNT = 9001, SCRIPT_MOST_CALLS = 128 };

struct call {
    int action, unit;
};

struct script {
    struct call calls[SCRIPT_MOST_CALLS];
    int length;
};

/* Three updates, with a save, a load, a suspension, a gather and a background save between them. */
struct script script_whole(void);

/* Changes the script at random, and says how in `text`. */
void script_perturb(struct script *script, uint64_t *random, char *text, size_t size);

struct ending {
    int status; /* 0 if the job ran to its end */
    char message[SHERD_MESSAGE_SIZE];
    int retries; /* of calls whose failure left the engine usable */
};

/* Runs the job from sherd_create to sherd_free, saving in `dir`, with fault_survey counting. It checks each
   weight that the engine shows, and that an engine which has stopped refuses to save. */
struct ending script_run(const struct script *script, const char *settings, const char *dir);

#endif
