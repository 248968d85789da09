/* client.c - a client's coming and going, its timer, and the loop that moves it along */
#include "session/client/client.h"

#include <stdlib.h>
#include <unistd.h>

#include "config/config.h"
#include "session/fast/fast_path.h"
#include "session/session.h"
#include "shared/clients.h"
#include "shared/control.h"
#include "shared/slots.h"
#include "wire/startup.h"

/* Enough for a short statement. */
#define PREFETCHED_TEXT 128
/* For a last error to be read. */
#define LAST_WRITE_LIMIT (5 * SECOND)
/* A client that has closed only its sending side still wants its rows, if they come soon. */
#define ABANDONED_READ_LIMIT SECOND

static LIST_HEAD(, client) clients;
static struct client **by_entry;
static unsigned client_count;
static void (*on_departure)(void);

uint32_t
client_pins(const struct client *c)
{
    const struct statement *unnamed = c->names.unnamed.statement;
    bool stuck = c->names.immovable > 0 || (c->unnamed_unbound && unnamed && !unnamed->movable);

    return c->pins | (stuck ? PIN_STATEMENT : 0);
}

char
client_status(const struct client *c)
{
    if (transaction_is_deferred(c))
        return c->early.failed ? 'E' : 'T';
    if (c->abort_due)
        return 'E';
    if (c->server && c->run == RUN_SNAPSHOT)
        return c->server->status;
    return c->primary ? c->primary->status : 'I';
}

struct client *
client_by_entry(int entry)
{
    return by_entry[entry];
}

bool
client_admit(struct client *c)
{
    struct error err;

    if (control_stopping()) {
        error_set(&err, SQLSTATE_CANNOT_CONNECT_NOW, "the database system is shutting down");
        client_fatal(c, &err);
        return false;
    }
    c->entry = client_entry_take(slots_own_child(), ADMIN_ENTRIES + conf->reserved_connections);
    if (c->entry < 0 && admin_is_admin_user(c))
        c->entry = client_entry_take(slots_own_child(), 0);
    if (c->entry < 0)
        return false;
    by_entry[c->entry] = c;
    activity_open(c);
    return true;
}

static void
client_free(struct deferred *d)
{
    struct client *c = CONTAINER_OF(d, struct client, later);
    const struct settings *sets[] = {c->startup, c->settings, c->login_report,
                                     c->told,    c->touched,  c->temp_names};

    /* Closing costs as much as a write, and nobody waits for it. */
    stream_flush_all();
    if (c->spent_socket >= 0)
        close(c->spent_socket);
    for (size_t i = 0; i < ARRAY_LEN(sets); i++)
        settings_unref(sets[i]);
    transaction_forget_deferred(c);
    detached_portal_forget(c);
    portals_clear(c);
    names_drop(&c->names, 0);
    statement_unref(c->names.unnamed.statement);
    sql_facts_unref(c->suspect);
    login_free(c);
    buf_free(&c->inquest.farewell);
    buf_free(&c->replay);
    buf_free(&c->described_types);
    account_put(c->account);
    recycled_free(c, sizeof *c);
    on_departure();
}

/* Gives up all but the socket. */
static void
withdraw(struct client *c)
{
    if (c->phase == PHASE_CLOSING)
        return;
    c->phase = PHASE_CLOSING;
    lease_end_all(c);
    if (c->entry >= 0) {
        activity_close(c);
        by_entry[c->entry] = NULL;
        client_entry_free(c->entry);
    }
    if (c->logged_in && conf->log_disconnections)
        log_about(LEVEL_LOG, &c->subject,
                  "disconnection: session time: %.3f s user=%s database=%s host=%s",
                  (double)(clock_now() - c->connected_at) / SECOND, c->subject.user,
                  c->subject.database, c->host);
}

void
client_end(struct client *c)
{
    if (c->phase == PHASE_GONE)
        return;
    withdraw(c);
    c->phase = PHASE_GONE;
    c->spent_socket = stream_finish(&c->stream);
    timer_stop(&c->timer);
    LIST_REMOVE(c, link);
    client_count--;
    defer(&c->later, client_free);
}

void
client_close(struct client *c)
{
    if (c->phase == PHASE_GONE)
        return;
    withdraw(c);
    stream_release(&c->stream);
    reply_buffer_flush(c);
    stream_send_now(&c->stream);
    c->active_at = clock_now();
    if (buf_len(&c->stream.out) == 0)
        client_end(c);
    else
        client_wake_at(c, c->active_at + LAST_WRITE_LIMIT);
}

void
client_fatal(struct client *c, const struct error *err)
{
    bool mid_message = c->phase == PHASE_RELAY || (c->server && c->server->reply_left > 0);

    if (c->phase >= PHASE_CLOSING)
        return;
    if (strcmp(err->sqlstate, SQLSTATE_ADMIN_SHUTDOWN) != 0)
        log_failure(LEVEL_LOG, &c->subject, err);
    if (c->item)
        batch_leave(c);
    if (!mid_message)
        put_error(&c->stream.out, "FATAL", err);
    client_close(c);
}

static bool
is_idle(const struct client *c)
{
    return !c->wait.purpose && !c->item && !(c->server && pending_head(&c->server->pending));
}

/* When the present state has lasted too long, or 0. err, if given, is what to say then. */
static usec_t
deadline(const struct client *c, struct error *err)
{
    const char *sqlstate = SQLSTATE_PROTOCOL_VIOLATION, *cause = NULL;
    usec_t since = c->active_at, limit = 0;

    if (c->phase == PHASE_STARTUP || (c->phase == PHASE_LOGIN && !c->wait.purpose)) {
        since = c->phase == PHASE_STARTUP ? c->connected_at : since;
        limit = conf->authentication_timeout;
        /* A probe that never says a word is dropped without one. */
        if (c->has_spoken)
            cause = "the login was not completed within authentication_timeout";
    } else if (c->phase == PHASE_CLOSING) {
        limit = LAST_WRITE_LIMIT;
    } else if (c->phase != PHASE_READY) {
        limit = 0;
    } else if (c->stream.ended && (c->only_reads || c->item) && !is_idle(c) && !c->wait.purpose) {
        limit = ABANDONED_READ_LIMIT;
    } else if (c->starved) {
        limit = conf->client_stall_timeout;
        cause = "the rest of a message did not arrive within client_stall_timeout";
    } else if (SESSION_SETTING(c, client_idle_limit) && is_idle(c)) {
        limit = SESSION_SETTING(c, client_idle_limit);
        sqlstate = SQLSTATE_IDLE_SESSION_TIMEOUT;
        cause = "terminating connection due to client_idle_limit";
    }
    if (err)
        error_set(err, sqlstate, "%s", cause ? cause : "");
    return limit ? since + limit : 0;
}

static void advance(struct client *c);

static void
on_timer(struct timer *t)
{
    struct client *c = CONTAINER_OF(t, struct client, timer);
    usec_t now = clock_now();
    struct error err;
    usec_t due = deadline(c, &err);

    c->timer_due = 0;
    if (due && now >= due) {
        if (err.message[0])
            client_fatal(c, &err);
        else
            client_end(c);
        return;
    }
    if (c->chore.kind == CHORE_AWAIT_LOOKUP)
        c->chore.kind = CHORE_NONE;
    if (c->wait.purpose) {
        c->active_at = now;
        lease_check_wait(c, now);
    }
    advance(c);
}

/* The timer is only ever brought forward, so a busy client seldom touches it. */
void
client_wake_at(struct client *c, usec_t when)
{
    if (c->phase != PHASE_GONE && (c->timer_due == 0 || when < c->timer_due)) {
        c->timer_due = when;
        timer_start(&c->timer, when - clock_now(), on_timer);
    }
}

static void
mind_deadline(struct client *c)
{
    usec_t due = deadline(c, NULL);

    if (due)
        client_wake_at(c, due);
}

static void
relay(struct client *c)
{
    struct stream *server = &c->server->stream;

    stream_relay(&c->stream, server, SIZE_MAX);
    stream_relay(server, &c->stream, SIZE_MAX);
    stream_consumed(server);
    stream_send_now(server);
    if (server->backlogged && buf_len(&server->out) == 0 && buf_len(&c->stream.in) > 0)
        client_advance_later(c);
    if ((server->ended && buf_len(&server->in) == 0) ||
        (c->stream.ended && buf_len(&c->stream.in) + buf_len(&server->out) == 0))
        client_close(c);
}

/* As on a server, what a client sent before it left still runs, unless it could not yet start. */
static bool
has_left(struct client *c)
{
    if (c->stream.broken)
        return true;
    if (c->wait.purpose)
        return c->stream.ended && (c->wait.purpose != PURPOSE_UNIT || !c->wait.waiter.pool ||
                                   pool_is_full(&c->wait.waiter));
    if (!c->leaving || c->chore.kind)
        return false;
    if (c->server && c->passing.left > 0)
        return c->readies_owed == 0 || c->server->copy_in;
    return (c->server && c->server->copy_in) || pipeline_drained(c);
}

static void
converse(struct client *c)
{
    do {
        reply_advance(c);
        if (c->phase != PHASE_READY)
            break;
        lease_conclude(c);
    } while (dispatch(c));
    if (c->phase < PHASE_CLOSING && has_left(c)) {
        reply_buffer_drop(c);
        client_close(c);
    }
}

static void
advance(struct client *c)
{
    if (c->phase == PHASE_STARTUP) {
        c->has_spoken |= buf_len(&c->stream.in) > 0;
        startup_advance(c);
    }
    if (c->phase == PHASE_LOGIN || c->phase == PHASE_READY)
        converse(c);
    if (c->phase == PHASE_RELAY)
        relay(c);
    if (control_stopping())
        admin_enforce(c);
    if (c->phase == PHASE_CLOSING && buf_len(&c->stream.out) == 0)
        client_end(c);
    if (c->phase == PHASE_GONE)
        return;
    activity_update(c);
    stream_consumed(&c->stream);
    reply_buffer_overflow(c);
    stream_send(&c->stream);
    if (c->server)
        stream_send(&c->server->stream);
    mind_deadline(c);
}

void
client_advance(struct client *c)
{
    if (c->phase < PHASE_CLOSING)
        c->active_at = clock_now();
    advance(c);
}

static void
on_later(struct deferred *d)
{
    client_advance(CONTAINER_OF(d, struct client, later));
}

void
client_advance_later(struct client *c)
{
    if (c->phase != PHASE_GONE)
        defer(&c->later, on_later);
}

void
client_prefetch(const struct client *c)
{
    const struct statement *last = c->names.unnamed.statement;

    prefetch(c, sizeof *c);
    prefetch(buf_head(&c->stream.in), MIN(buf_len(&c->stream.in), PREFETCHED_TEXT));
    if (last)
        prefetch(last, sizeof *last + PREFETCHED_TEXT);
    if (c->oversight.card)
        prefetch(c->oversight.card, offsetof(struct activity_record, statement) + PREFETCHED_TEXT);
}

static void
on_client_event(struct stream *stream)
{
    struct client *c = CONTAINER_OF(stream, struct client, stream);

    client_prefetch(c);
    client_advance(c);
}

void
session_accept(int fd, const struct sockaddr *peer, socklen_t peer_len)
{
    struct client *c = recycled_zeroed(sizeof *c);

    (void)peer_len;
    c->entry = -1;
    c->connected_at = c->active_at = clock_now();
    c->is_local = address_is_local(peer);
    c->port = address_text(peer, c->host);
    c->names.mark = unique_id();
    stream_open(&c->stream, fd, on_client_event);
    c->stream.input_limit = STARTUP_LIMIT;
    LIST_INSERT_HEAD(&clients, c, link);
    client_count++;
    /* Listeners defer the accept until the first packet has come. */
    stream_read_now(&c->stream);
    if (c->phase == PHASE_STARTUP)
        mind_deadline(c);
}

void
session_start(int child, void (*departure)(void))
{
    on_departure = departure;
    by_entry = xcalloc((size_t)client_entry_count(), sizeof(void *));
    sql_cache_limit((size_t)conf->statement_cache_size);
    cancel_start();
    pools_start(child);
}

unsigned
session_count(void)
{
    return client_count;
}

unsigned
session_server_count(void)
{
    return pools_server_count();
}

void
session_reload(void)
{
    struct client *c;

    sql_cache_limit((size_t)conf->statement_cache_size);
    LIST_FOREACH (c, &clients, link) {
        if (c->account)
            route_client_refresh(&c->route);
        mind_deadline(c);
    }
}

void
session_review(void)
{
    for (struct client *c = LIST_FIRST(&clients), *next; c; c = next) {
        next = LIST_NEXT(c, link);
        if (c->wait.purpose)
            client_wake_at(c, clock_now());
        admin_enforce(c);
    }
}

void
session_retire(void (*done)(void))
{
    pools_retire(done);
}

void
session_terminate(void)
{
    struct error err;

    error_set(&err, SQLSTATE_ADMIN_SHUTDOWN, "terminating connection due to administrator command");
    for (struct client *c; (c = LIST_FIRST(&clients));) {
        client_fatal(c, &err);
        client_end(c);
    }
    batch_stop();
    pools_stop();
}
