/*
 * tls_relay.c - relaying a TLS connection for the child that now has it
 *
 * TLS state cannot leave the child that made it, so the others get one end of a socket pair. They
 * pass that same end on, so there is never more than one hop. If it returns to this child, the
 * relay is removed. The slot belongs to whoever has that end. We close the pair only after the
 * server has closed, so the slot is not freed while the backend lives.
 */
#include <stdlib.h>
#include <sys/socket.h>

#include "pool/internal.h"

/* For the server to close, once the borrower has. */
#define CLOSING_LIMIT (5 * SECOND)

struct tls_relay {
    LIST_ENTRY(tls_relay) link;
    struct stream server, borrower;
    struct timer timer;
    int slot;
    usec_t born;
    bool shut;
};

static LIST_HEAD(, tls_relay) relays;
static unsigned count;

unsigned
pools_relay_count(void)
{
    return count;
}

static void
tls_relay_free(struct tls_relay *relay)
{
    LIST_REMOVE(relay, link);
    timer_stop(&relay->timer);
    stream_close(&relay->server);
    stream_close(&relay->borrower);
    free(relay);
    count--;
    maintenance_server_gone();
}

static void
on_overdue(struct timer *t)
{
    tls_relay_free(CONTAINER_OF(t, struct tls_relay, timer));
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
is_drained(const struct stream *from, struct stream *to)
{
    if (!from->ended || buf_len(&from->in) > 0)
        return false;
    stream_send_now(to);
    return buf_len(&to->out) == 0;
}

static void
pump(struct tls_relay *relay)
{
    pass(&relay->server, &relay->borrower);
    pass(&relay->borrower, &relay->server);
    if (is_drained(&relay->server, &relay->borrower)) {
        tls_relay_free(relay);
        return;
    }
    if (relay->borrower.ended && !timer_running(&relay->timer))
        timer_start(&relay->timer, CLOSING_LIMIT, on_overdue);
    if (!relay->shut && is_drained(&relay->borrower, &relay->server)) {
        relay->shut = true;
        stream_shut(&relay->server);
    }
}

static void
on_server(struct stream *stream)
{
    pump(CONTAINER_OF(stream, struct tls_relay, server));
}

static void
on_borrower(struct stream *stream)
{
    pump(CONTAINER_OF(stream, struct tls_relay, borrower));
}

void
tls_relay_open(struct server *s, int fd)
{
    struct tls_relay *relay = xcalloc(1, sizeof *relay);

    relay->slot = s->traits.slot;
    relay->born = s->traits.born;
    stream_move(&relay->server, &s->stream, on_server);
    stream_open(&relay->borrower, fd, on_borrower);
    LIST_INSERT_HEAD(&relays, relay, link);
    count++;
}

static bool
is_quiet(const struct stream *stream)
{
    return !stream->ended && !stream->broken && buf_len(&stream->in) + buf_len(&stream->out) == 0;
}

void
tls_relay_remove(struct server *s)
{
    struct tls_relay *relay;
    char unread;

    LIST_FOREACH (relay, &relays, link) {
        if (relay->slot == s->traits.slot && relay->born == s->traits.born)
            break;
    }
    /*
     * An idle server sends something only when it is closing. Keep the relay, which passes that on.
     */
    if (!relay || !is_quiet(&relay->server) || !is_quiet(&relay->borrower) ||
        recv(s->stream.fd, &unread, 1, MSG_PEEK) >= 0 ||
        recv(relay->borrower.fd, &unread, 1, MSG_PEEK) >= 0)
        return;
    stream_close(&s->stream);
    stream_move(&s->stream, &relay->server, NULL);
    s->traits.relayed_by = NO_CHILD;
    tls_relay_free(relay);
}
