/* arena.c - allocations that are freed together */
#include "config/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct arena_block {
    struct arena_block *next;
    void (*release)(void *); /* may be NULL */
    void *object;
    max_align_t data[];
};

void *
arena_alloc(struct arena *arena, size_t size)
{
    struct arena_block *block = xcalloc(1, sizeof *block + size);

    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

char *
arena_strndup(struct arena *arena, const char *text, size_t len)
{
    return memcpy(arena_alloc(arena, len + 1), text, len);
}

char *
arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int len = vsnprintf(NULL, 0, format, args);
    va_end(args);

    size_t size = (size_t)MAX(len, 0) + 1;
    char *text = arena_alloc(arena, size);
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

const char *
arena_path(struct arena *arena, const char *directory, const char *path)
{
    if (path[0] == '/')
        return arena_printf(arena, "%s", path);
    return arena_printf(arena, "%s/%s", strcmp(directory, "/") == 0 ? "" : directory, path);
}

const char *
arena_dirname(struct arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/');

    if (!slash)
        return ".";
    return slash == path ? "/" : arena_strndup(arena, path, (size_t)(slash - path));
}

void
arena_on_free(struct arena *arena, void (*release)(void *), void *object)
{
    arena_alloc(arena, 0);
    arena->blocks->release = release;
    arena->blocks->object = object;
}

static void
free_regex(void *regex)
{
    regfree(regex);
}

const struct pattern *
arena_pattern(struct arena *arena, const char *text, const char *expression, struct error *err)
{
    const char *anchored = arena_printf(arena, "^(%s)$", expression);
    struct pattern *pattern = arena_alloc(arena, sizeof *pattern);
    int code = regcomp(&pattern->regex, anchored, REG_EXTENDED | REG_ICASE | REG_NOSUB);

    if (code != 0) {
        char reason[128];

        regerror(code, &pattern->regex, reason, sizeof reason);
        error_set(err, SQLSTATE_CONFIG_FILE_ERROR, "\"%s\" is not a regular expression: %s", text,
                  reason);
        return NULL;
    }
    arena_on_free(arena, free_regex, &pattern->regex);
    pattern->text = arena_printf(arena, "%s", text);
    return pattern;
}

void
arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;

        arena->blocks = block->next;
        if (block->release)
            block->release(block->object);
        free(block);
    }
}
