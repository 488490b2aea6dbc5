/* The records of TensorBoard's event files: each is a protocol buffer, framed by its length and checksums. */
#ifndef SHERD_LIB_OPTIM_EVENT_FILE_H
#define SHERD_LIB_OPTIM_EVENT_FILE_H

#include <stddef.h>
#include <stdint.h>

enum { SHERD_LONGEST_EVENT_TAG = 80 };

struct sherd_event {
    size_t size;
    unsigned char bytes[SHERD_LONGEST_EVENT_TAG + 64];
};

/* Each `time` is in seconds since 1970. A file begins with the version. */
struct sherd_event sherd_version_event(double time);

/* Tells the reader to forget what earlier files say about this step and later ones. */
struct sherd_event sherd_start_event(double time, int64_t step);

/* The format keeps the value in fp32. */
struct sherd_event sherd_scalar_event(double time, int64_t step, const char *tag, double value);

#endif
