#include "lib/config/arena.h"

#include <stdlib.h>
#include <string.h>

#include "base/status.h"

struct sherd_arena_block {
    struct sherd_arena_block *next;
    _Atomic size_t users; /* arenas and later blocks that point here */
    max_align_t bytes[];
};

void *sherd_arena_allocate(struct sherd_arena *arena, size_t size)
{
    struct sherd_arena_block *block = calloc(1, sizeof *block + size);
    if (!block) {
        sherd_format_error("out of memory for the config");
        return NULL;
    }
    block->next = arena->blocks;
    block->users = 1;
    arena->blocks = block;
    return block->bytes;
}

char *sherd_arena_copy(struct sherd_arena *arena, const char *text, size_t length)
{
    char *copy = sherd_arena_allocate(arena, length + 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

struct sherd_arena sherd_arena_share(const struct sherd_arena *arena)
{
    if (arena->blocks)
        arena->blocks->users++;
    return *arena;
}

void sherd_arena_free(struct sherd_arena *arena)
{
    for (struct sherd_arena_block *block = arena->blocks, *next; block && --block->users == 0; block = next) {
        next = block->next;
        free(block);
    }
    arena->blocks = NULL;
}
