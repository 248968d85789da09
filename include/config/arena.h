/* arena.h - the owner of everything that one configuration points to */
#pragma once

#include "config/config.h"

/* Start from zero. */
struct arena {
    struct arena_block *blocks;
};

void *arena_alloc(struct arena *arena, size_t size) __attribute__((returns_nonnull)); /* zeroed */
char *arena_strndup(struct arena *arena, const char *text, size_t len);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
/* path itself if it is absolute, and otherwise its place under directory. */
const char *arena_path(struct arena *arena, const char *directory, const char *path);
const char *arena_dirname(struct arena *arena, const char *path);
/* Compiles expression, and remembers text as its spelling. NULL if it is not valid. */
const struct pattern *arena_pattern(struct arena *arena, const char *text, const char *expression,
                                    struct error *err);
void arena_on_free(struct arena *arena, void (*release)(void *), void *object);
void arena_free(struct arena *arena);
