/* util.c - allocation */
#include "base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SMALLEST_CLASS 6 /* 64 bytes */
#define LARGEST_CLASS 18 /* 256 kB */
#ifdef __SANITIZE_ADDRESS__
#define KEPT_BYTES 0 /* recycling would hide a use after free */
#else
#define KEPT_BYTES (1 << 20)
#endif

struct spare {
    struct spare *next;
};

static struct {
    struct spare *first;
    long bytes;
} spares[LARGEST_CLASS + 1];

static void *
checked(void *block)
{
    if (!block) {
        fputs("pgproxy: out of memory\n", stderr);
        abort();
    }
    return block;
}

void *
xmalloc(size_t size)
{
    return checked(malloc(size ? size : 1));
}

void *
xcalloc(size_t count, size_t size)
{
    return checked(calloc(count ? count : 1, size ? size : 1));
}

char *
xstrdup(const char *text)
{
    return checked(strdup(text));
}

char *
xstrndup(const char *text, size_t len)
{
    return checked(strndup(text, len));
}

bool
copy_text(char *dest, size_t size, const char *text)
{
    size_t len = bounded_length(text, size - 1);

    memcpy(dest, text, len);
    dest[len] = '\0';
    return text[len] == '\0';
}

static int
size_class(size_t size)
{
    return size <= (1U << SMALLEST_CLASS) ? SMALLEST_CLASS : 64 - __builtin_clzll(size - 1);
}

void *
recycled_alloc(size_t size)
{
    int class = size_class(size);

    if (class > LARGEST_CLASS || !KEPT_BYTES)
        return xmalloc(size);

    struct spare *block = spares[class].first;
    if (!block)
        return xmalloc((size_t)1 << class);
    spares[class].first = block->next;
    spares[class].bytes -= 1L << class;
    return block;
}

void *
recycled_zeroed(size_t size)
{
    return memset(recycled_alloc(size), 0, size);
}

void
recycled_free(void *block, size_t size)
{
    int class = size_class(size);

    if (!block || class > LARGEST_CLASS || spares[class].bytes >= KEPT_BYTES) {
        free(block);
        return;
    }
    ((struct spare *)block)->next = spares[class].first;
    spares[class].first = block;
    spares[class].bytes += 1L << class;
}
