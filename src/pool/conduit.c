/*
 * conduit.c - relaying a TLS connection for the child that now has it
 *
 * TLS state cannot leave the child that made it, so the others get one end of a socket pair. They
 * pass that same end on, and when it comes home the conduit is taken out: there is never more than
 * one hop. The slot travels with the end, and the end closes only after the server's has.
 */
#include <stdlib.h>
#include <sys/socket.h>

#include "pool/internal.h"

/* For the server to close, once the borrower has. */
#define CLOSING_LIMIT (5 * SECOND)

struct conduit {
    LIST_ENTRY(conduit) link;
    struct stream server, borrower;
    struct timer timer;
    int slot;
    usec_t born;
    bool shut;
};

static LIST_HEAD(, conduit) conduits;
static unsigned count;

unsigned
pools_relay_count(void)
{
    return count;
}

static void
conduit_free(struct conduit *c)
{
    LIST_REMOVE(c, link);
    timer_stop(&c->timer);
    stream_close(&c->server);
    stream_close(&c->borrower);
    free(c);
    count--;
    upkeep_server_gone();
}

static void
on_overdue(struct timer *t)
{
    conduit_free(CONTAINER_OF(t, struct conduit, timer));
}

static void
pass(struct stream *from, struct stream *to)
{
    stream_relay(from, to, SIZE_MAX);
    stream_consumed(from);
    stream_send(to);
}

/* Whether from has ended, and all that it said has been written. */
static bool
is_spent(const struct stream *from, struct stream *to)
{
    if (!from->ended || buf_len(&from->in) > 0)
        return false;
    stream_send_now(to);
    return buf_len(&to->out) == 0;
}

static void
pump(struct conduit *c)
{
    pass(&c->server, &c->borrower);
    pass(&c->borrower, &c->server);
    if (is_spent(&c->server, &c->borrower)) {
        conduit_free(c);
        return;
    }
    if (c->borrower.ended && !timer_running(&c->timer))
        timer_start(&c->timer, CLOSING_LIMIT, on_overdue);
    if (!c->shut && is_spent(&c->borrower, &c->server)) {
        c->shut = true;
        stream_shut(&c->server);
    }
}

static void
on_server(struct stream *stream)
{
    pump(CONTAINER_OF(stream, struct conduit, server));
}

static void
on_borrower(struct stream *stream)
{
    pump(CONTAINER_OF(stream, struct conduit, borrower));
}

void
conduit_open(struct server *s, int fd)
{
    struct conduit *c = xcalloc(1, sizeof *c);

    c->slot = s->traits.slot;
    c->born = s->traits.born;
    stream_move(&c->server, &s->stream, on_server);
    stream_open(&c->borrower, fd, on_borrower);
    LIST_INSERT_HEAD(&conduits, c, link);
    count++;
}

static bool
is_quiet(const struct stream *stream)
{
    return !stream->ended && !stream->broken && buf_len(&stream->in) + buf_len(&stream->out) == 0;
}

void
conduit_take_out(struct server *s)
{
    struct conduit *c;
    char unread;

    LIST_FOREACH (c, &conduits, link) {
        if (c->slot == s->traits.slot && c->born == s->traits.born)
            break;
    }
    /* A server that has spoken meanwhile is going away, which the pair will show. */
    if (!c || !is_quiet(&c->server) || !is_quiet(&c->borrower) ||
        recv(s->stream.fd, &unread, 1, MSG_PEEK) >= 0 ||
        recv(c->borrower.fd, &unread, 1, MSG_PEEK) >= 0)
        return;
    stream_close(&s->stream);
    stream_move(&s->stream, &c->server, NULL);
    s->traits.relayed_by = NO_CHILD;
    conduit_free(c);
}
