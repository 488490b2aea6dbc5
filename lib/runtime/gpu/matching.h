/* Shares a node's GPUs among its ranks. This is a pure function, so every rank finds the same answer. */
#ifndef SHERD_LIB_RUNTIME_GPU_MATCHING_H
#define SHERD_LIB_RUNTIME_GPU_MATCHING_H

#include <stdint.h>

/* A GPU that a rank could use. */
struct sherd_gpu_offer {
    int rank, nearness;
    uint64_t identity;  /* the same on all ranks, however they number their GPUs */
    int users, choices; /* for the function's own use: the GPU's ranks so far, and the rank's offers */
};

/* Returns the offer that `rank` takes, which must have one. No GPU is shared while one that the ranks see is
   idle; apart from that, the nearest goes first. */
int sherd_match_gpus(struct sherd_gpu_offer *offers, int count, int rank);

#endif
