/* output.c - what is written to a client, and when */
#include "session/client/output.h"

#include "session/client/client.h"

struct buf *
output_buffer(struct client *c)
{
    return &c->stream.out;
}

size_t
output_relay(struct client *c, struct stream *from, size_t len)
{
    return stream_relay(from, &c->stream, len);
}

bool
output_is_backlogged(struct client *c)
{
    return stream_backlogged(&c->stream);
}

bool
output_is_empty(const struct client *c)
{
    return buf_len(&c->stream.out) == 0;
}

/* Lets go of the whole buffers that a server would have written by now. */
static void
overflow(struct stream *s)
{
    size_t kept = s->corked ? buf_len(&s->out) - s->cork_at : 0;

    /* A server writes a full buffer only when it has one more byte to add. */
    if (kept > SERVER_SEND_BUFFER)
        s->cork_at += (uint32_t)((kept - 1) / SERVER_SEND_BUFFER * SERVER_SEND_BUFFER);
}

void
output_send(struct client *c)
{
    overflow(&c->stream);
    stream_send(&c->stream);
}

void
output_send_all(struct client *c)
{
    output_release(c);
    output_flush(c);
    stream_send_now(&c->stream);
}

void
output_hold(struct client *c)
{
    stream_hold(&c->stream);
}

void
output_release(struct client *c)
{
    stream_release(&c->stream);
}

void
output_take_back(struct client *c)
{
    stream_take_back(&c->stream);
}

bool
output_is_held(const struct client *c)
{
    return c->stream.holding;
}

size_t
output_held_length(const struct client *c)
{
    return c->stream.holding ? buf_len(&c->stream.out) - c->stream.hold_at : 0;
}

void
output_note_unflushed(struct client *c, unsigned entries)
{
    c->output.unflushed_entries += entries;
}

void
output_request(struct client *c)
{
    c->output.unflushed_entries = 0;
    output_flush(c);
}

bool
output_is_requested(const struct client *c)
{
    const struct server *s = c->lease.server;

    return s && pending_count(&s->pending) > c->output.unflushed_entries;
}

void
output_keep(struct client *c)
{
    stream_cork(&c->stream);
}

void
output_flush(struct client *c)
{
    c->stream.corked = false;
}

void
output_drop_kept(struct client *c)
{
    overflow(&c->stream);
    if (c->stream.corked)
        buf_truncate(&c->stream.out, c->stream.cork_at);
}
