/* message.c - reading and writing messages */
#include "wire/message.h"

const uint8_t *
read_value(struct reader *r, size_t *len)
{
    uint32_t count = read_u32(r);
    const uint8_t *value = count == UINT32_MAX || r->bad ? NULL : read_bytes(r, count);

    *len = value ? count : 0;
    return value;
}

const char *
error_field(const struct message *m, char code)
{
    struct reader r = message_body(m);

    for (uint8_t found; (found = read_u8(&r)) != 0;) {
        const char *text = read_string(&r, NULL);

        if (found == (uint8_t)code)
            return text;
    }
    return "";
}

bool
error_is_fatal(const struct message *m)
{
    const char *severity = error_field(m, 'V');

    if (!severity[0])
        severity = error_field(m, 'S');
    return strcmp(severity, "FATAL") == 0 || strcmp(severity, "PANIC") == 0;
}

static void
store_u32(uint8_t *p, uint32_t value)
{
    p[0] = (uint8_t)(value >> 24);
    p[1] = (uint8_t)(value >> 16);
    p[2] = (uint8_t)(value >> 8);
    p[3] = (uint8_t)value;
}

size_t
put_begin(struct buf *b, char type)
{
    if (type)
        put_u8(b, (uint8_t)type);
    put_u32(b, 0);
    return buf_len(b) - 4;
}

void
put_end(struct buf *b, size_t mark)
{
    store_u32(b->data + b->start + mark, (uint32_t)(buf_len(b) - mark));
}

void
put_u8(struct buf *b, uint8_t value)
{
    buf_append(b, &value, 1);
}

void
put_u16(struct buf *b, uint16_t value)
{
    uint8_t bytes[2] = {(uint8_t)(value >> 8), (uint8_t)value};

    buf_append(b, bytes, 2);
}

void
put_u32(struct buf *b, uint32_t value)
{
    store_u32(buf_reserve(b, 4), value);
    buf_commit(b, 4);
}

void
put_string(struct buf *b, const char *text)
{
    buf_append(b, text, strlen(text) + 1);
}

void
put_empty(struct buf *b, char type)
{
    put_end(b, put_begin(b, type));
}

void
put_text(struct buf *b, char type, const char *text)
{
    size_t mark = put_begin(b, type);

    put_string(b, text);
    put_end(b, mark);
}

void
put_target(struct buf *b, char type, char what, const char *name)
{
    size_t mark = put_begin(b, type);

    put_u8(b, (uint8_t)what);
    put_string(b, name);
    put_end(b, mark);
}

void
put_parse(struct buf *b, const char *name, const char *text, const uint8_t *types,
          uint16_t type_count)
{
    size_t mark = put_begin(b, 'P');

    put_string(b, name);
    put_string(b, text);
    put_u16(b, type_count);
    buf_append(b, types, (size_t)type_count * 4);
    put_end(b, mark);
}

void
put_bind_values(struct buf *b, const char *portal, const char *statement, const uint8_t *values,
                size_t len)
{
    size_t mark = put_begin(b, 'B');

    put_string(b, portal);
    put_string(b, statement);
    buf_append(b, values, len);
    put_end(b, mark);
}

void
put_bind(struct buf *b, const char *portal, const char *statement)
{
    static const uint8_t three_zero_counts[6];

    put_bind_values(b, portal, statement, three_zero_counts, sizeof three_zero_counts);
}

void
put_execute(struct buf *b, const char *portal)
{
    size_t mark = put_begin(b, 'E');

    put_string(b, portal);
    put_u32(b, 0);
    put_end(b, mark);
}

void
put_ready(struct buf *b, char status)
{
    const uint8_t message[] = {'Z', 0, 0, 0, 5, (uint8_t)status};

    buf_append(b, message, sizeof message);
}

void
put_parameter(struct buf *b, const char *name, const char *value)
{
    size_t name_size = strlen(name) + 1, value_size = strlen(value) + 1;
    size_t size = HEADER_SIZE + name_size + value_size;
    uint8_t *message = buf_reserve(b, size);

    message[0] = 'S';
    store_u32(message + 1, (uint32_t)size - 1);
    memcpy(message + HEADER_SIZE, name, name_size);
    memcpy(message + HEADER_SIZE + name_size, value, value_size);
    buf_commit(b, size);
}

static void
put_field(struct buf *b, char code, const char *text)
{
    if (text[0]) {
        put_u8(b, (uint8_t)code);
        put_string(b, text);
    }
}

void
put_error_from(struct buf *b, const char *severity, const struct error *err, const char *routine)
{
    bool is_error = strcmp(severity, "ERROR") == 0 || strcmp(severity, "FATAL") == 0;
    size_t mark = put_begin(b, is_error ? 'E' : 'N');

    put_field(b, 'S', severity);
    put_field(b, 'V', severity);
    put_field(b, 'C', err->sqlstate);
    put_field(b, 'M', err->message);
    put_field(b, 'D', err->detail);
    put_field(b, 'H', err->hint);
    put_field(b, 'R', routine);
    put_u8(b, 0);
    put_end(b, mark);
}

void
put_error(struct buf *b, const char *severity, const struct error *err)
{
    put_error_from(b, severity, err, "");
}
