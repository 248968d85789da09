/*
 * tls_relay.c - relaying a TLS connection for the child that now has it
 *
 * The others get one end of a socket pair (net/relay.h). If that returns to this child, the relay
 * is removed. The slot belongs to whoever has that end. We keep the pair open until the server has
 * closed, for a limited time, so that the slot is seldom freed while the backend lives.
 */
#include <sys/socket.h>

#include "net/relay.h"
#include "pool/internal.h"

unsigned
pools_relay_count(void)
{
    return relay_count();
}

void
tls_relay_open(struct server *s, int fd)
{
    struct relay *relay = relay_open(&s->stream, fd, RELAY_TO_SERVER);

    relay->slot = s->traits.slot;
    relay->born = s->traits.born;
}

static bool
is_quiet(const struct stream *stream)
{
    return !stream->ended && !stream->broken && buf_len(&stream->in) + buf_len(&stream->out) == 0;
}

void
tls_relay_remove(struct server *s)
{
    struct relay *relay = relay_first();
    char unread;

    while (relay && (relay->slot != s->traits.slot || relay->born != s->traits.born))
        relay = LIST_NEXT(relay, link);
    /*
     * An idle server sends something only when it is closing. Keep the relay, which passes that on.
     */
    if (!relay || !is_quiet(&relay->encrypted) || !is_quiet(&relay->plain) ||
        recv(s->stream.fd, &unread, 1, MSG_PEEK) >= 0 ||
        recv(relay->plain.fd, &unread, 1, MSG_PEEK) >= 0)
        return;
    stream_close(&s->stream);
    stream_move(&s->stream, &relay->encrypted, NULL);
    s->traits.relayed_by = NO_CHILD;
    relay_free(relay);
}
