/* buf.c - a byte queue */
#include "base/buf.h"

#include <assert.h>
#include <stdio.h>

#define SMALLEST_CAPACITY 1024

void
buf_grow(struct buf *b, size_t room)
{
    size_t len = buf_len(b);
    size_t capacity = SMALLEST_CAPACITY;

    assert(room <= INT32_MAX - len);
    if (b->data && len + room <= b->capacity) {
        memmove(b->data, b->data + b->start, len);
    } else {
        while (capacity < len + room)
            capacity *= 2;
        uint8_t *data = recycled_alloc(capacity);
        if (b->data)
            memcpy(data, b->data + b->start, len);
        recycled_free(b->data, b->capacity);
        b->data = data;
        b->capacity = (uint32_t)capacity;
    }
    b->start = 0;
    b->end = (uint32_t)len;
}

void
buf_free(struct buf *b)
{
    if (b->data)
        recycled_free(b->data, b->capacity);
    *b = (struct buf){0};
}

void
buf_prepend(struct buf *b, const void *bytes, size_t len)
{
    if (len == 0)
        return;
    buf_reserve(b, len);
    memmove(b->data + b->start + len, b->data + b->start, buf_len(b));
    memcpy(b->data + b->start, bytes, len);
    buf_commit(b, len);
}

void
buf_vprintf(struct buf *b, const char *format, va_list args)
{
    va_list copy;

    va_copy(copy, args);
    int len = vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    if (len < 0)
        return;
    vsnprintf((char *)buf_reserve(b, (size_t)len + 1), (size_t)len + 1, format, args);
    buf_commit(b, (size_t)len);
}

void
buf_printf(struct buf *b, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    buf_vprintf(b, format, args);
    va_end(args);
}

const char *
buf_text(struct buf *b)
{
    *buf_reserve(b, 1) = '\0';
    return (const char *)b->data + b->start;
}
