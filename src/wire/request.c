/* request.c - a client's messages after login */
#include "wire/request.h"

/* PostgreSQL's own limits on the length word. */
#define SMALL_LIMIT 10000
#define LARGE_LIMIT 0x3ffffffe

static uint32_t
length_limit(char type)
{
    switch (type) {
    case 'Q':
    case 'P':
    case 'B':
    case 'F':
    case 'd':
        return LARGE_LIMIT;
    case 'E':
    case 'D':
    case 'C':
    case 'S':
    case 'H':
    case 'X':
    case 'c':
    case 'f':
        return SMALL_LIMIT;
    default:
        return 0;
    }
}

static void
read_fields(struct request *r, struct reader *body)
{
    switch (r->m.type) {
    case 'Q':
        r->text = read_string(body, &r->text_len);
        break;
    case 'P':
        r->statement = read_string(body, NULL);
        r->text = read_string(body, &r->text_len);
        r->count = read_u16(body);
        r->rest = *body;
        read_bytes(body, (size_t)r->count * 4);
        break;
    case 'B':
        r->portal = read_string(body, NULL);
        r->statement = read_string(body, NULL);
        r->rest = *body;
        read_bytes(body, (size_t)read_u16(body) * 2);
        r->count = read_u16(body);
        read_bytes(body, body->left); /* skip the values: the server checks them */
        break;
    case 'E':
        r->portal = read_string(body, NULL);
        r->max_rows = read_u32(body);
        break;
    case 'D':
    case 'C':
        r->what = (char)read_u8(body);
        *(r->what == 'S' ? &r->statement : &r->portal) = read_string(body, NULL);
        body->bad |= r->what != 'S' && r->what != 'P';
        break;
    case 'S':
    case 'H':
        break;
    default:
        read_bytes(body, body->left);
    }
}

static enum request_status
read_streamed(struct request *r, struct error *err)
{
    struct reader body = message_body(&r->m);

    r->streamed = true;
    if (r->m.type == 'B')
        r->portal = read_string(&body, NULL);
    if (r->m.type == 'B' || r->m.type == 'P')
        r->statement = read_string(&body, NULL);
    r->rest = body;
    if (body.bad && r->m.have < SMALL_LIMIT)
        return REQUEST_INCOMPLETE;
    if (!body.bad && r->m.have - body.left < SMALL_LIMIT)
        return REQUEST_READY;
    error_set(err, SQLSTATE_PROTOCOL_VIOLATION, "statement or portal name is too long");
    return REQUEST_INVALID;
}

enum request_status
request_read(const uint8_t *bytes, size_t len, struct request *r, struct error *err)
{
    if (len == 0)
        return REQUEST_INCOMPLETE;
    /* Field by field, since clearing the whole is slow enough to show in a profile. */
    r->streamed = r->malformed = false;
    r->what = '\0';
    r->statement = r->portal = r->text = "";
    r->text_len = r->max_rows = r->count = 0;
    r->rest = (struct reader){0};

    uint32_t limit = length_limit((char)bytes[0]);
    enum frame frame = message_frame(bytes, len, &r->m);

    if (limit == 0) {
        error_set(err, SQLSTATE_PROTOCOL_VIOLATION, "invalid frontend message type %d", bytes[0]);
        return REQUEST_INVALID;
    }
    if (frame == FRAME_SHORT)
        return REQUEST_INCOMPLETE;
    if (frame == FRAME_BAD || r->m.size - 1 > limit) {
        error_set(err, SQLSTATE_PROTOCOL_VIOLATION, "invalid message length");
        error_detail(err, "A message of type \"%c\" has a length of 4 to %u, not %u.", bytes[0],
                     limit, load_u32(bytes + 1));
        return REQUEST_INVALID;
    }
    if (r->m.size > WHOLE_MESSAGE_LIMIT)
        return read_streamed(r, err);
    if (frame == FRAME_PART)
        return REQUEST_INCOMPLETE;

    struct reader body = message_body(&r->m);
    read_fields(r, &body);
    r->malformed = !read_finished(&body);
    if (r->malformed && (r->m.type == 'S' || r->m.type == 'H')) {
        error_set(err, SQLSTATE_PROTOCOL_VIOLATION, "invalid message format");
        return REQUEST_INVALID;
    }
    return REQUEST_READY;
}

static bool
take_if_next(struct reader *r, const uint8_t *message, size_t size)
{
    return r->left >= size && memcmp(r->next, message, size) == 0 && read_bytes(r, size);
}

struct tail
request_tail(const uint8_t *bytes, size_t len)
{
    static const uint8_t describe[] = {'D', 0, 0, 0, 6, 'P', 0};
    static const uint8_t execute[] = {'E', 0, 0, 0, 9, 0, 0, 0, 0, 0};
    static const uint8_t sync[] = {'S', 0, 0, 0, 4};
    struct reader r = {bytes, len, false};
    struct tail tail = {.describes = take_if_next(&r, describe, sizeof describe)};

    if (take_if_next(&r, execute, sizeof execute)) {
        tail.syncs = take_if_next(&r, sync, sizeof sync);
        tail.len = (uint32_t)(len - r.left);
    }
    return tail;
}

const uint8_t *
request_value(const struct request *bind, unsigned n, size_t *len)
{
    struct reader r = bind->rest;
    const uint8_t *value = NULL;

    if (bind->streamed || n > bind->count)
        return NULL;
    read_bytes(&r, (size_t)read_u16(&r) * 2);
    read_u16(&r);
    while (n-- > 0)
        value = read_value(&r, len);
    return value;
}
