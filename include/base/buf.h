/*
 * buf.h - a byte queue: append at the end, consume from the front
 *
 * A zeroed buf is empty and owns nothing. It grows as asked; each user states its own bound.
 * Appending may move the bytes, so it voids earlier pointers into them.
 */
#pragma once

#include <stdarg.h>
#include <string.h>

#include "base/util.h"

struct buf {
    uint8_t *data;
    uint32_t start, end, capacity;
};

void buf_grow(struct buf *b, size_t room);
void buf_free(struct buf *b);
void buf_prepend(struct buf *b, const void *bytes, size_t len);
/* Leaves a NUL after the end, not counted in the length. */
void buf_printf(struct buf *b, const char *format, ...) PRINTF_LIKE(2, 3);
void buf_vprintf(struct buf *b, const char *format, va_list args) PRINTF_LIKE(2, 0);
/* The contents as a C string, valid until the next change. */
const char *buf_text(struct buf *b);

static inline size_t
buf_len(const struct buf *b)
{
    return b->end - b->start;
}

static inline uint8_t *
buf_head(const struct buf *b)
{
    return b->data ? b->data + b->start : NULL;
}

/* Returns room for len more bytes. buf_commit() says how many were filled. */
static inline uint8_t *
buf_reserve(struct buf *b, size_t len)
{
    if (!b->data || len > b->capacity - b->end)
        buf_grow(b, len);
    return b->data + b->end;
}

static inline void
buf_commit(struct buf *b, size_t len)
{
    b->end += (uint32_t)len;
}

static inline void
buf_append(struct buf *b, const void *bytes, size_t len)
{
    if (len == 0)
        return;
    memcpy(buf_reserve(b, len), bytes, len);
    buf_commit(b, len);
}

/* The consumed bytes stay readable until the next append or buf_free(). */
static inline void
buf_consume(struct buf *b, size_t len)
{
    b->start += (uint32_t)len;
}

/* Keeps the first len bytes. */
static inline void
buf_truncate(struct buf *b, size_t len)
{
    b->end = b->start + (uint32_t)len;
}
