/* Allocations that are freed together. Copies of an arena share its blocks, which therefore never change once
   they are filled. */
#ifndef SHERD_LIB_CONFIG_ARENA_H
#define SHERD_LIB_CONFIG_ARENA_H

#include <stddef.h>

/* All zero is empty. */
struct sherd_arena {
    struct sherd_arena_block *blocks;
};

/* Zeroed memory. These two set the last error when they return NULL. */
void *sherd_arena_allocate(struct sherd_arena *arena, size_t size);
char *sherd_arena_copy(struct sherd_arena *arena, const char *text, size_t length);

/* A copy, which can grow and be freed by itself. */
struct sherd_arena sherd_arena_share(const struct sherd_arena *arena);

void sherd_arena_free(struct sherd_arena *arena);

#endif
