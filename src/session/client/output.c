/* output.c - replies wait in the proxy for as long as they would wait in a server */
#include "session/client/client.h"

void
reply_buffer_sent(struct client *c, const struct pending *entry)
{
    bool ends_with_ready = entry->kind == 'S' || entry->kind == 'Q' || entry->kind == 'F';

    if (ends_with_ready && entry->fate == FATE_FORWARD)
        reply_buffer_request(c);
    else
        c->reply_buffer.unflushed_entries++;
}

void
reply_buffer_request(struct client *c)
{
    c->reply_buffer.unflushed_entries = 0;
    reply_buffer_flush(c);
}

bool
reply_buffer_is_requested(const struct client *c)
{
    return c->server && pending_count(&c->server->pending) > c->reply_buffer.unflushed_entries;
}

void
reply_buffer_keep(struct client *c)
{
    stream_cork(&c->stream);
}

void
reply_buffer_flush(struct client *c)
{
    c->stream.corked = false;
}

void
reply_buffer_overflow(struct client *c)
{
    struct stream *s = &c->stream;
    size_t kept = s->corked ? buf_len(&s->out) - s->cork_at : 0;

    /* A server writes a full buffer only when it has one more byte to add. */
    if (kept > SERVER_SEND_BUFFER)
        s->cork_at += (uint32_t)((kept - 1) / SERVER_SEND_BUFFER * SERVER_SEND_BUFFER);
}

void
reply_buffer_drop(struct client *c)
{
    reply_buffer_overflow(c);
    if (c->stream.corked)
        buf_truncate(&c->stream.out, c->stream.cork_at);
}
