/* startup.c - a client's first packets: encryption, then a cancel request or a login */
#include <stdlib.h>

#include "config/config.h"
#include "net/tls_config.h"
#include "session/login/login.h"

#define TLS_HANDSHAKE_RECORD 0x16

static struct login *
begin_login_state(struct client *c)
{
    c->login = recycled_zeroed(sizeof *c->login);
    c->login->client = c;
    return c->login;
}

static void
answer_encryption(struct client *c, const struct startup *startup, bool *asked, bool accept)
{
    struct error err;

    buf_consume(&c->stream.in, startup->size);
    if (*asked) {
        error_set(&err, SQLSTATE_FEATURE_NOT_SUPPORTED, "encryption has already been negotiated");
        client_fatal(c, &err);
        return;
    }
    if (accept && buf_len(&c->stream.in) > 0) {
        error_set(&err, SQLSTATE_PROTOCOL_VIOLATION, "received unencrypted data after SSL request");
        client_fatal(c, &err);
        return;
    }
    *asked = true;
    put_u8(&c->stream.out, accept ? 'S' : 'N');
    if (accept) {
        c->declined_gss = true;
        stream_encrypt(&c->stream, tls_accept());
    }
}

/* Returns whether packets can be read. TLS that no request has announced needs ALPN. */
static bool
mind_direct_tls(struct client *c)
{
    const struct tls *tls = c->stream.tls;

    if (!tls && !c->declined_tls && !c->declined_gss && conf->tls->for_clients &&
        buf_len(&c->stream.in) > 0 && buf_head(&c->stream.in)[0] == TLS_HANDSHAKE_RECORD)
        stream_encrypt(&c->stream, tls_accept());
    if (!tls || !tls->established || c->declined_tls)
        return true;
    c->declined_tls = c->declined_gss = true;
    if (tls_has_alpn(tls))
        return true;
    log_at(LEVEL_LOG, "host %s began TLS directly without the ALPN name \"" TLS_ALPN "\"", c->host);
    client_end(c);
    return false;
}

struct cancel_watch {
    struct stream stream;
    struct client *client;
};

static void
on_cancel_done(struct stream *stream)
{
    client_end(CONTAINER_OF(stream, struct cancel_watch, stream)->client);
}

/* TLS cannot travel to another child, so a socket pair stands in for the requester. */
static void
cancel_by_tls(struct client *c, const struct startup *startup)
{
    struct stream stand_in;
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
        cancel_request(&c->stream, startup->pid, startup->key, startup->key_len);
        client_end(c);
        return;
    }

    struct cancel_watch *watch = xcalloc(1, sizeof *watch);
    watch->client = c;
    stream_open(&watch->stream, pair[0], on_cancel_done);
    begin_login_state(c)->cancel_done = &watch->stream;
    stream_open(&stand_in, pair[1], NULL);
    cancel_request(&stand_in, startup->pid, startup->key, startup->key_len);
    stream_close(&stand_in);
}

static void
begin_login(struct client *c, const struct startup *startup)
{
    bool physical = startup->replication && !startup->logical;

    c->minor = startup_negotiate(startup, &c->stream.out);
    login_identify(c, startup);
    buf_consume(&c->stream.in, startup->size);
    begin_login_state(c);
    client_auth_begin(c, physical);
}

/* Returns whether to go on. */
static bool
take_packet(struct client *c)
{
    struct startup startup;
    struct error err;

    switch (startup_read(buf_head(&c->stream.in), buf_len(&c->stream.in), &startup, &err)) {
    case STARTUP_INCOMPLETE:
        if (c->stream.tls && c->stream.tls->failure)
            log_at(LEVEL_LOG, "could not accept host %s: %s", c->host, stream_failure(&c->stream));
        if (c->stream.ended)
            client_end(c);
        return false;
    case STARTUP_INVALID:
        client_fatal(c, &err);
        break;
    case STARTUP_TLS:
        answer_encryption(c, &startup, &c->declined_tls,
                          conf->tls->for_clients && c->port != 0); /* not on a Unix socket */
        break;
    case STARTUP_GSS:
        answer_encryption(c, &startup, &c->declined_gss, false);
        break;
    case STARTUP_CANCEL:
        if (c->stream.tls) {
            cancel_by_tls(c, &startup);
        } else {
            cancel_request(&c->stream, startup.pid, startup.key, startup.key_len);
            client_end(c);
        }
        break;
    case STARTUP_LOGIN:
        begin_login(c, &startup);
    }
    return true;
}

void
startup_advance(struct client *c)
{
    while (c->phase == PHASE_STARTUP && !c->login && mind_direct_tls(c) && take_packet(c))
        continue;
    if (c->phase == PHASE_STARTUP && c->login && c->login->auth)
        client_auth_advance(c);
}

void
login_free(struct client *c)
{
    struct login *h = c->login;

    buf_free(&c->startup_packet);
    if (!h)
        return;
    if (h->cancel_done) {
        stream_close(h->cancel_done);
        free(CONTAINER_OF(h->cancel_done, struct cancel_watch, stream));
    }
    client_auth_free(c);
    client_auth_leave_guests(c);
    recycled_free(h, sizeof *h);
    c->login = NULL;
}
