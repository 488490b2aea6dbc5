/* What every part of Sherd's interface shares: version, status codes, element types and logging.
   Programs include <sherd.h>, which includes this file. */
#ifndef SHERD_BASE_H
#define SHERD_BASE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHERD_VERSION_MAJOR 0
#define SHERD_VERSION_MINOR 1
#define SHERD_VERSION_PATCH 0

#if defined(__GNUC__)
#define SHERD_API __attribute__((visibility("default")))
#else
#define SHERD_API
#endif

typedef struct sherd_engine sherd_engine;

/* Every call that returns int returns 0 or one of these, and leaves a message for sherd_last_error. */
enum {
    SHERD_ERR_ARGUMENT = 1,       /* NULL, an unknown id or name, a value out of range */
    SHERD_ERR_STATE = 2,          /* the call is not allowed at this point */
    SHERD_ERR_CONFIG = 3,         /* the config is malformed, incomplete or contradictory */
    SHERD_ERR_UNSUPPORTED = 4,    /* a valid request that this build or machine cannot serve */
    SHERD_ERR_MEMORY = 5,         /* an allocation failed, or would exceed the budget */
    SHERD_ERR_IO = 6,             /* a file could not be opened, read or written */
    SHERD_ERR_FORMAT = 7,         /* a file is damaged, or does not hold what was asked for */
    SHERD_ERR_MPI = 8,            /* MPI reported an error */
    SHERD_ERR_MISMATCH = 9,       /* the ranks made different calls, or gave different arguments */
    SHERD_ERR_TIMEOUT = 10,       /* a rank did not make its call within sherd.timeout */
    SHERD_ERR_NONFINITE = 11,     /* gradients stay Inf or NaN, and no lower loss scale can cure it */
    SHERD_ERR_CALLBACK = 12,      /* a function supplied by the caller reported failure */
    SHERD_ERR_NO_CHECKPOINT = 13, /* the folder is missing, or nothing has been saved in it yet */
    SHERD_ERR_DEVICE = 14 /* the GPU reported an error, which the caller's own kernels may have caused */
};

/* Element types. SHERD_WORKING stands for the config's precision wherever an engine is at hand. */
enum {
    SHERD_WORKING = 0,
    SHERD_F64 = 1,
    SHERD_F32 = 2,
    SHERD_BF16 = 3,
    SHERD_F16 = 4,
    SHERD_I32 = 5,
    SHERD_I64 = 6
};

/* The message of this thread's latest failed call, or "". It holds until that thread's next failure. */
SHERD_API const char *sherd_last_error(void);

/* Makes a copy of `message` this thread's last error and returns `status`. For libraries built on Sherd, and
   for a failure that is about to be shared through sherd_agree. */
SHERD_API int sherd_set_error(int status, const char *message);

/* The name of a status code, such as "SHERD_ERR_IO". Never NULL. */
SHERD_API const char *sherd_status_name(int status);

enum {
    SHERD_LOG_WARNING = 1, /* probably not what the user meant */
    SHERD_LOG_NOTICE = 2,  /* a fallback or an ignored setting; results are unaffected */
    SHERD_LOG_INFO = 3     /* the start-up line, and reports that the config asks for */
};

/* Receives one message, without a final newline, on the thread that called into Sherd. */
typedef void (*sherd_log_function)(void *context, int level, const char *message);

#ifdef __cplusplus
}
#endif

#endif
