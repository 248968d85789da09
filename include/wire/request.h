/* request.h - a client's messages after login, taken apart */
#pragma once

#include "wire/message.h"

/* Longer messages are never held whole: they pass through in pieces. */
#define WHOLE_MESSAGE_LIMIT (256 * 1024)

/* Points into the buffer that it was read from. */
struct request {
    struct message m;
    bool streamed;  /* over the limit: only the names below were read */
    bool malformed; /* the server will answer with an error and do nothing */
    char what;      /* Describe and Close: 'S' or 'P' */
    const char *statement, *portal;
    const char *text; /* Query and Parse */
    size_t text_len;
    struct reader rest; /* Parse: the types, or if streamed the text. Bind: all after the names. */
    uint16_t count;     /* Parse: declared types. Bind: values, unless streamed. */
    uint32_t max_rows;
};

enum request_status {
    REQUEST_READY,
    REQUEST_INCOMPLETE,
    REQUEST_INVALID, /* the stream cannot be trusted any further: err says why */
};

enum request_status request_read(const uint8_t *bytes, size_t len, struct request *r,
                                 struct error *err);

/* "[Describe] Execute [Sync]" of the unnamed portal, with no row limit. */
struct tail {
    uint32_t len; /* 0 if the bytes begin with anything else */
    bool describes, syncs;
};

struct tail request_tail(const uint8_t *bytes, size_t len);

/* Value n, from 1, of a Bind that is not streamed. NULL if it is absent or SQL's NULL. */
const uint8_t *request_value(const struct request *bind, unsigned n, size_t *len);
