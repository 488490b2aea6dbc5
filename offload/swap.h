/* A swap file: private, reserved in full, and nameless, so that it vanishes however the process ends. */
#ifndef SHERD_OFFLOAD_SWAP_H
#define SHERD_OFFLOAD_SWAP_H

#include "offload/io_queue.h"
#include "offload/memory.h"

struct sherd_swap {
    struct sherd_file file; /* its path is the directory, or NULL while closed */
    bool direct;            /* false if the file system has no direct I/O */
};

/* Creates `directory`, which must outlive the file, if it is missing. The file reads as zeros. */
int sherd_swap_open(struct sherd_swap *swap, const char *directory, int64_t bytes,
                    struct sherd_ledger *ledger);
void sherd_swap_close(struct sherd_swap *swap, struct sherd_ledger *ledger);

#endif
