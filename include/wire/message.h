/* message.h - PostgreSQL's framing, with the one checked reader and the one writer */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define HEADER_SIZE 5 /* a type byte and a length */

/* A message at the head of a buffer, of which only a part may have arrived. */
struct message {
    char type;
    uint32_t size; /* with its header */
    uint32_t have; /* how much of that is here */
    const uint8_t *bytes;
};

enum frame {
    FRAME_SHORT, /* not even a header */
    FRAME_BAD,   /* an impossible length */
    FRAME_PART,
    FRAME_WHOLE,
};

static inline uint32_t
load_u32(const uint8_t *p)
{
    return (uint32_t)p[0] << 24 | (uint32_t)p[1] << 16 | (uint32_t)p[2] << 8 | p[3];
}

static inline enum frame
message_frame(const uint8_t *bytes, size_t len, struct message *m)
{
    if (len < HEADER_SIZE)
        return FRAME_SHORT;

    uint32_t length = load_u32(bytes + 1);
    m->type = (char)bytes[0];
    m->bytes = bytes;
    if (length < 4 || length >= INT32_MAX)
        return FRAME_BAD;
    m->size = length + 1;
    m->have = (uint32_t)MIN(len, m->size);
    return m->have == m->size ? FRAME_WHOLE : FRAME_PART;
}

static inline enum frame
message_peek(const struct buf *b, struct message *m)
{
    return message_frame(buf_head(b), buf_len(b), m);
}

/* A read past the end yields zero or "" and sets bad, so callers check once, at the end. */
struct reader {
    const uint8_t *next;
    size_t left;
    bool bad;
};

static inline struct reader
message_body(const struct message *m)
{
    return (struct reader){m->bytes + HEADER_SIZE, m->have - HEADER_SIZE, false};
}

/* Borrows n bytes, or returns NULL. */
static inline const uint8_t *
read_bytes(struct reader *r, size_t n)
{
    const uint8_t *bytes = r->next;

    if (n > r->left) {
        r->bad = true;
        r->left = 0;
        return NULL;
    }
    r->next += n;
    r->left -= n;
    return bytes;
}

static inline uint8_t
read_u8(struct reader *r)
{
    const uint8_t *p = read_bytes(r, 1);

    return p ? p[0] : 0;
}

static inline uint16_t
read_u16(struct reader *r)
{
    const uint8_t *p = read_bytes(r, 2);

    return p ? (uint16_t)(p[0] << 8 | p[1]) : 0;
}

static inline uint32_t
read_u32(struct reader *r)
{
    const uint8_t *p = read_bytes(r, 4);

    return p ? load_u32(p) : 0;
}

/* len may be NULL. */
static inline const char *
read_string(struct reader *r, size_t *len)
{
    size_t found = r->left ? bounded_length((const char *)r->next, r->left) : 0;
    const char *text = (const char *)read_bytes(r, found + 1);

    if (len)
        *len = text ? found : 0;
    return text ? text : "";
}

/* A counted value, as in a row or a Bind. Returns NULL for SQL's NULL. */
const uint8_t *read_value(struct reader *r, size_t *len);

/* Whether all was read and nothing is left over. */
static inline MUST_CHECK bool
read_finished(const struct reader *r)
{
    return !r->bad && r->left == 0;
}

/* One field of an ErrorResponse or NoticeResponse, or "". */
const char *error_field(const struct message *m, char code);
/* Whether an ErrorResponse ends the connection. */
bool error_is_fatal(const struct message *m);

/* put_end() fills in the length. A type of 0 begins a packet with no type byte. */
size_t put_begin(struct buf *b, char type);
void put_end(struct buf *b, size_t mark);
void put_u8(struct buf *b, uint8_t value);
void put_u16(struct buf *b, uint16_t value);
void put_u32(struct buf *b, uint32_t value);
void put_string(struct buf *b, const char *text);

/* Whole messages. */
void put_empty(struct buf *b, char type);
void put_text(struct buf *b, char type, const char *text);
void put_target(struct buf *b, char type, char what, const char *name); /* Describe or Close */
void put_parse(struct buf *b, const char *name, const char *text, const uint8_t *types,
               uint16_t type_count);
void put_bind(struct buf *b, const char *portal, const char *statement); /* no values, text rows */
/* values is all that follows the two names. */
void put_bind_values(struct buf *b, const char *portal, const char *statement,
                     const uint8_t *values, size_t len);
void put_execute(struct buf *b, const char *portal);
void put_ready(struct buf *b, char status);
void put_parameter(struct buf *b, const char *name, const char *value);
/* A NoticeResponse unless the severity is ERROR or FATAL. */
void put_error(struct buf *b, const char *severity, const struct error *err);
/* Drivers recognise some errors by the server routine that raises them. */
void put_error_from(struct buf *b, const char *severity, const struct error *err,
                    const char *routine);
