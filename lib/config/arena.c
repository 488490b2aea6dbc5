#include "lib/config/arena.h"

#include <stdlib.h>
#include <string.h>

#include "base/status.h"

struct sherd_arena_block {
    struct sherd_arena_block *next;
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
    arena->blocks = block;
    return block->bytes;
}

char *sherd_arena_copy(struct sherd_arena *arena, const char *text, size_t length)
{
    char *copy = sherd_arena_allocate(arena, length + 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

void sherd_arena_adopt(struct sherd_arena *arena, struct sherd_arena *other)
{
    while (other->blocks) {
        struct sherd_arena_block *block = other->blocks;
        other->blocks = block->next;
        block->next = arena->blocks;
        arena->blocks = block;
    }
}

void sherd_arena_free(struct sherd_arena *arena)
{
    while (arena->blocks) {
        struct sherd_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}
