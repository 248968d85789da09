/*
 * backend_auth_check.c - the server's part in a login
 *
 * A warm pool says nothing about whether a password is still good, so once in login_check_interval
 * a login is tried with it, on a connection that closes at once. A client with no stored secret
 * gets a connection of its own, and the server's questions are passed on to it.
 */
#include <stdlib.h>

#include "auth/keyring.h"
#include "cluster/cluster.h"
#include "session/login/login.h"

#define POLL_PERIOD (10 * MSEC)
#define PAUSE_PERIOD (50 * MSEC)
/* Server logins that one child has under way for clients who have proved nothing yet. */
#define UNVERIFIED_LIMIT 16
#define CONFIRMATION_QUEUES 16

static struct semaphore unverified;
/* Clients with the same user and database share a batch, so one's answer serves the rest. */
static struct semaphore batches[CONFIRMATION_QUEUES];

static void
wake_first(struct semaphore *semaphore)
{
    if (!TAILQ_EMPTY(&semaphore->queue))
        client_advance_later(TAILQ_FIRST(&semaphore->queue)->client);
}

/* A client that a pause holds gives up its place, since others may not be held. */
static bool
hold(struct client_auth *t)
{
    struct client *c = t->client;

    c->active_at = clock_now(); /* a pause can run out while the client says nothing */
    if (t->relaying || admin_is_admin_user(c) || !admin_paused_until(c, NO_NODE))
        return false;
    backend_auth_end(t);
    t->held_until = c->active_at;
    client_wake_at(c, c->active_at + PAUSE_PERIOD);
    return true;
}

bool
backend_auth_enter(struct client_auth *t, struct semaphore *semaphore, unsigned limit)
{
    if (hold(t))
        return false;
    if (!t->semaphore) {
        if (TAILQ_EMPTY(&semaphore->queue))
            TAILQ_INIT(&semaphore->queue);
        t->semaphore = semaphore;
        TAILQ_INSERT_TAIL(&semaphore->queue, t, link);
    }
    if (!t->inside && semaphore->inside < limit && TAILQ_FIRST(&semaphore->queue) == t) {
        TAILQ_REMOVE(&semaphore->queue, t, link);
        t->inside = true;
        if (++semaphore->inside < limit)
            wake_first(semaphore);
    }
    return t->inside;
}

void
backend_auth_end(struct client_auth *t)
{
    if (!t->semaphore)
        return;
    pool_leave(&t->client->wait.waiter);
    auth_query_abandon(t);
    if (t->inside)
        t->semaphore->inside--;
    else
        TAILQ_REMOVE(&t->semaphore->queue, t, link);
    wake_first(t->semaphore);
    buf_free(&t->packet);
    free(t->last_failure);
    t->last_failure = NULL;
    t->semaphore = NULL;
    t->inside = false;
    t->attempts = 0;
}

/* A standby can answer for the primary, but cannot be a client's own connection. */
static int
node_to_ask(const struct client_auth *t)
{
    int primary = cluster_primary(t->client->account->database->cluster);
    struct node_view view;

    if (t->step == AUTH_OPEN_DEDICATED || (primary != NO_NODE && t->attempts % 2 == 0))
        return primary;
    for (int node = 0; node < cluster_node_count(t->client->account->database->cluster); node++) {
        cluster_node(node, &view);
        if (node != primary && view.readable)
            return node;
    }
    return primary;
}

static void
time_out(struct client_auth *t)
{
    struct waiter *w = &t->client->wait.waiter;
    struct error err;

    if (t->last_failure)
        err = *t->last_failure;
    else if (w->pool)
        pool_explain_wait(w, &err);
    else
        error_set(&err, SQLSTATE_CANNOT_CONNECT_NOW, "there is no primary to connect to");
    client_fatal(t->client, &err);
}

void
backend_auth_connect(struct client_auth *t, struct account *account, const struct waiter *wish)
{
    struct client *c = t->client;
    struct waiter *w = &c->wait.waiter;
    usec_t now = clock_now();
    int node = node_to_ask(t);
    struct error err;

    if (t->relaying)
        return;
    if (conf->query_wait_timeout &&
        now - MAX(t->began, t->held_until) >= conf->query_wait_timeout) {
        time_out(t);
        return;
    }
    if (w->pool && node != c->wait.asked)
        pool_leave(w);
    if (!w->pool && node != NO_NODE && now >= t->retry_at) {
        *w = *wish;
        w->since = t->asked_at = now;
        w->session_mode = c->session_mode;
        c->wait.asked = node;
        if (!pool_wait(account, node, w, &err)) {
            client_fatal(c, &err);
            return;
        }
    }
    client_wake_at(c, now + (w->pool ? WAIT_CHECK_PERIOD : POLL_PERIOD));
}

bool
backend_auth_retries(struct client_auth *t, const struct refusal *why)
{
    if (!why->unreachable || t->relaying)
        return false;
    if (!t->last_failure)
        t->last_failure = xmalloc(sizeof *t->last_failure);
    *t->last_failure = why->error;
    t->attempts++;
    t->retry_at = clock_now() + POLL_PERIOD;
    return true;
}

/* Whether the client may come in, given that a server has let its connection in. */
static bool
is_enough(const struct client_auth *t, bool server_checked)
{
    return t->verified || server_checked || t->method == HBA_TRUST;
}

static void
fail_unchecked(struct client_auth *t)
{
    client_auth_defer_failure(
        t, "the client needs a password, but no secret is stored for the user, and the "
           "server does not ask for one by as strong a method");
}

static void
take_refusal(struct client_auth *t, const struct refusal *why)
{
    if (backend_auth_retries(t, why))
        return;
    backend_auth_end(t);
    if (strcmp(why->error.sqlstate, SQLSTATE_INVALID_PASSWORD) == 0) {
        client_auth_deny(t, why->reply.size ? "the server has refused the password"
                                            : why->error.message);
    } else if (t->deferred_failure || (why->authenticated && !is_enough(t, why->challenged))) {
        fail_unchecked(t);
    } else {
        t->verdict = why->authenticated ? LOGIN_DIRECT : LOGIN_UNDECIDED;
        login_refused(t->client, why);
    }
}

static void
confirmed(struct client_auth *t, bool server_checked)
{
    struct client *c = t->client;

    backend_auth_end(t);
    if (t->verified || server_checked) {
        c->account->credential = t->secret;
        login_enter(c, LOGIN_PROVEN);
    } else if (is_enough(t, false)) {
        t->step = AUTH_OPEN_DEDICATED;
    } else {
        fail_unchecked(t);
    }
}

static void
on_confirmation(struct waiter *w, struct server *s, const struct refusal *why)
{
    struct client_auth *t = auth_of(w);
    struct client *c = t->client;
    bool checked = s ? s->traits.with_password : why->challenged;

    /* A role's limit on connections is applied after its password, and the pool may be warm. */
    if (s || login_trigger_refused(why) ||
        (why->authenticated && checked &&
         strcmp(why->error.sqlstate, SQLSTATE_TOO_MANY_CONNECTIONS) == 0)) {
        if (s)
            server_close(s);
        keyring_store_login(c->account->database, c->subject.user, &t->secret, checked,
                            t->asked_at);
        confirmed(t, checked);
    } else {
        take_refusal(t, why);
    }
    client_advance(c);
}

void
backend_auth_confirm(struct client_auth *t)
{
    struct client *c = t->client;
    const struct account_key *key = &c->account->key;
    bool checked;

    if (!c->wait.waiter.pool &&
        keyring_find_login(c->account->database, key->user, &t->secret,
                           t->began - conf->login_check_interval, &checked)) {
        confirmed(t, checked);
        return;
    }
    if (t->verified ? !backend_auth_enter(
                          t, &batches[hash_bytes(key, sizeof *key) % CONFIRMATION_QUEUES], 1)
                    : !backend_auth_enter(t, &unverified, UNVERIFIED_LIMIT))
        return;
    if (buf_len(&t->packet) == 0)
        startup_put(&t->packet, key->user, key->database);
    backend_auth_connect(t, c->account,
                         &(struct waiter){.done = on_confirmation,
                                          .startup = &t->packet,
                                          .replication = true,
                                          .credential = &t->secret});
}

/* A client can bind to the server only if the proxy has shown it the server's own certificate. */
static void
relay_offer(struct client_auth *t, const struct server *s, struct reader mechanisms)
{
    uint8_t near[TLS_DIGEST_LIMIT], far[TLS_DIGEST_LIMIT];
    size_t len = tls_binding(t->client->stream.tls, near);
    bool offered = sasl_is_offered(mechanisms, SCRAM_PLUS);
    bool same = len > 0 && tls_binding(s->stream.tls, far) == len && memcmp(near, far, len) == 0;

    t->binding_lost = offered && !same;
    put_sasl_offer(&t->client->stream.out, offered && same);
}

static bool
is_strong_enough(const struct client_auth *t, uint32_t code)
{
    if (!t->by_rule || t->method == HBA_TRUST)
        return true;
    return code >= ASK_SASL || (code == ASK_MD5 && t->method == HBA_MD5);
}

static bool
on_question(struct waiter *w, const struct message *m, struct error *err)
{
    struct client_auth *t = auth_of(w);
    struct client *c = t->client;
    struct reader r = message_body(m);
    uint32_t code = read_u32(&r);

    if (code != ASK_CLEAR_TEXT && code != ASK_MD5 && (code < ASK_SASL || code > ASK_SASL_FINAL))
        return error_set(err, SQLSTATE_INVALID_AUTHORIZATION,
                         "asks for a login method that the proxy lacks, such as GSSAPI");
    if (!is_strong_enough(t, code)) {
        t->deferred_failure = "";
        return error_set(err, SQLSTATE_INVALID_AUTHORIZATION, "asks for too weak a method");
    }
    if (!t->relaying && !c->replication)
        keyring_store_demand(c->account->database, c->subject.user, t->asked_at);
    t->relaying = true;
    t->answer_due = code != ASK_SASL_FINAL;
    if (code == ASK_SASL)
        relay_offer(t, w->opening, r);
    else
        buf_append(&c->stream.out, m->bytes, m->size);
    client_advance_later(c);
    return true;
}

/* Its 'y' says that it would have bound, which a server that offered to takes for an attack. */
static bool
misses_binding(const struct message *initial)
{
    struct reader r = message_body(initial);

    read_string(&r, NULL);
    read_u32(&r);
    return read_u8(&r) == 'y';
}

static void
relay_answer(struct client_auth *t)
{
    struct client *c = t->client;
    struct server *s = c->wait.waiter.opening;
    struct message m = {0};
    struct error err;

    if (!s || !client_auth_next_message(t, &m))
        return;
    if (t->binding_lost && misses_binding(&m)) {
        error_set(
            &err, SQLSTATE_INVALID_AUTHORIZATION,
            "SCRAM cannot be relayed between two TLS connections with different certificates");
        error_hint(&err, "Give the proxy auth_user or an entry in pool_passwd, or connect with "
                         "channel_binding=disable.");
        client_fatal(c, &err);
        return;
    }
    t->answer_due = t->binding_lost = false;
    buf_append(&s->stream.out, m.bytes, m.size);
    buf_consume(&c->stream.in, m.size);
    stream_send(&s->stream);
}

/* A pause has come between the server's greeting and the client's, and the server has left. */
static void
on_early_input(struct stream *stream)
{
    login_try_again(CONTAINER_OF(stream, struct server, stream)->borrower);
}

static void
on_own_connection(struct waiter *w, struct server *s, const struct refusal *why)
{
    struct client_auth *t = auth_of(w);
    struct client *c = t->client;

    if (!s) {
        take_refusal(t, why);
    } else if (!is_enough(t, s->traits.with_password)) {
        server_close(s);
        backend_auth_end(t);
        fail_unchecked(t);
    } else {
        backend_auth_end(t);
        c->dedicated = true;
        c->primary = s;
        s->borrower = c;
        s->stream.handler = on_early_input;
        login_enter(c, LOGIN_DIRECT);
    }
    client_advance(c);
}

void
backend_auth_direct(struct client_auth *t)
{
    struct client *c = t->client;

    if (t->answer_due)
        relay_answer(t);
    else if (backend_auth_enter(t, &unverified, UNVERIFIED_LIMIT))
        backend_auth_connect(t, c->account,
                             &(struct waiter){.done = on_own_connection,
                                              .keeps = true,
                                              .startup = &c->startup_packet,
                                              .replication = c->replication,
                                              .credential = &t->secret,
                                              .relay = t->collecting ? NULL : on_question});
}
