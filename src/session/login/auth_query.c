/*
 * auth_query.c - a user's stored secret, from pool_passwd or else from auth_query
 *
 * Each child has at most one connection for the query. No client ever gets it, it carries none of a
 * client's settings, and the user's name reaches it only as a bound value.
 */
#include "auth/auth_cache.h"
#include "auth/files.h"
#include "session/login/login.h"

#define IDLE_LIMIT SECOND
#define QUERY_LIMIT (10 * SECOND)
#define MOST_ATTEMPTS 3
#define REPLY_LIMIT (64 * 1024)

static struct semaphore semaphore;

static struct {
    struct server *server;
    uint32_t generation; /* of the configuration that it was opened under */
    struct timer timer;
    struct client_auth
        *asker; /* the one inside the semaphore, which may have come after the question */
    bool busy;

    /* The question under way, or else the last one */
    char user[NAME_SIZE];
    usec_t asked_at; /* 0 if it went unanswered */
    unsigned rows;
    struct credential secret;
    struct error failure; /* if it has a message */
} query;

void
auth_query_abandon(const struct client_auth *t)
{
    if (query.asker == t)
        query.asker = NULL;
}

static void
wake_asker(void)
{
    query.busy = false;
    if (query.asker)
        client_advance_later(query.asker->client);
}

static void
on_gone(struct server *s)
{
    (void)s;
    query.server = NULL;
    timer_stop(&query.timer);
    if (query.busy) {
        query.asked_at = 0;
        wake_asker();
    }
}

static void
hang_up(void)
{
    struct server *s = query.server;

    s->on_gone = NULL;
    s->readies_owed = query.busy;
    on_gone(s);
    server_close(s);
}

static void
on_timer(struct timer *t)
{
    (void)t;
    hang_up();
}

static void
take_row(struct reader r)
{
    const uint8_t *value = NULL;
    char text[PASSWORD_SIZE];
    size_t len = 0;

    for (unsigned columns = read_u16(&r); columns > 0; columns--)
        value = read_value(&r, &len);
    if (++query.rows > 1)
        error_set(&query.failure, "", "auth_query gave more than one row");
    if (!value || r.bad || len >= sizeof text)
        return;
    memcpy(text, value, len);
    text[len] = '\0';
    /* What only resembles a digest must not become a password that its readers could use. */
    if (!credential_hashed(&query.secret, text) &&
        (strncmp(text, "SCRAM-", 6) == 0 || !credential_plain(&query.secret, text)))
        credential_wipe(&query.secret);
    explicit_bzero(text, sizeof text);
}

static void
take_reply(const struct message *m)
{
    if (m->type == 'D') {
        take_row(message_body(m));
    } else if (m->type == 'E' && !error_is_fatal(m)) {
        error_set(&query.failure, "", "auth_query failed: %s", error_field(m, 'M'));
    } else if (m->type == 'Z') {
        if (!query.failure.message[0])
            auth_cache_store_secret(query.user, &query.secret, query.asked_at);
        timer_start(&query.timer, IDLE_LIMIT, on_timer);
        wake_asker();
    }
}

static void
on_input(struct stream *stream)
{
    struct message m = {0};
    enum frame frame;

    while ((frame = message_peek(&stream->in, &m)) == FRAME_WHOLE) {
        if (query.busy)
            take_reply(&m);
        buf_consume(&stream->in, m.size);
    }
    stream_consumed(stream);
    if (stream->ended || frame == FRAME_BAD || (frame == FRAME_PART && m.size > REPLY_LIMIT))
        hang_up();
}

static void
send_query(const char *user)
{
    struct buf *out = &query.server->stream.out;

    copy_text(query.user, sizeof query.user, user);
    credential_wipe(&query.secret);
    query.failure.message[0] = '\0';
    query.rows = 0;
    query.asked_at = clock_now();
    query.busy = true;
    put_parse(out, "", conf->auth_query, NULL, 0);

    size_t mark = put_begin(out, 'B');
    put_string(out, "");
    put_string(out, "");
    put_u16(out, 0);
    put_u16(out, 1);
    put_u32(out, (uint32_t)strlen(user));
    buf_append(out, user, strlen(user));
    put_u16(out, 0);
    put_end(out, mark);
    put_execute(out, "");
    put_empty(out, 'S');
    stream_send(&query.server->stream);
    timer_start(&query.timer, QUERY_LIMIT, on_timer);
}

/* The client has proved nothing, so only the log gets the server's words. */
static void
fail(struct client *c, const struct error *cause, bool own_words)
{
    struct error err;

    error_set(&err, SQLSTATE_CONNECTION_FAILURE, "the proxy could not look up the user's password");
    error_detail(&err, "%s", own_words ? cause->message : "The proxy's log says why.");
    put_error(&c->stream.out, "FATAL", &err);
    error_detail(&err, "%s", cause->message);
    error_hint(&err, "Check auth_user, auth_password, auth_database and auth_query.");
    log_failure(LEVEL_ERROR, &c->subject, &err);
    client_close(c);
}

static void
on_connection(struct waiter *w, struct server *s, const struct refusal *why)
{
    struct client_auth *t = auth_of(w);

    if (s) {
        query.server = s;
        query.generation = conf->generation;
        s->stream.handler = on_input;
        s->on_gone = on_gone;
        timer_start(&query.timer, IDLE_LIMIT, on_timer);
    } else if (!backend_auth_retries(t, why)) {
        fail(t->client, &why->error, why->reply.size == 0);
    }
    client_advance(t->client);
}

static void
put_startup(struct buf *out)
{
    const char *const words[] = {
        "user",        conf->auth_user,       "database",         conf->auth_database,
        "search_path", "pg_catalog, pg_temp", "application_name", "pgproxy auth_query",
    };
    size_t mark = put_begin(out, 0);

    put_u32(out, PROTOCOL_3_0);
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        put_string(out, words[i]);
    put_u8(out, 0);
    put_end(out, mark);
}

static void
connect_for(struct client_auth *t)
{
    static struct credential credential; /* a copy, since a reload frees the original */
    struct account *account = account_get(conf->auth_database, conf->auth_user);

    credential = conf->logins->lookup;
    if (buf_len(&t->packet) == 0)
        put_startup(&t->packet);
    backend_auth_connect(t, account,
                         &(struct waiter){.done = on_connection,
                                          .startup = &t->packet,
                                          .replication = true,
                                          .credential = &credential});
    account_put(account);
}

/* Returns whether the trial has its answer. */
static bool
ask_server(struct client_auth *t)
{
    const char *user = t->client->subject.user;
    struct error err;

    query.asker = t;
    if (query.busy)
        return false;
    if (query.asked_at >= t->began && strcmp(query.user, user) == 0) {
        t->secret = query.secret;
        if (query.failure.message[0])
            fail(t->client, &query.failure, false);
        return !query.failure.message[0];
    }
    if (query.server && (query.generation != conf->generation || server_is_cut_off(query.server)))
        hang_up();
    if (!query.server) {
        connect_for(t);
    } else if (++t->queries > MOST_ATTEMPTS) {
        error_set(&err, "", "auth_query got no answer");
        fail(t->client, &err, true);
    } else {
        send_query(user);
    }
    return false;
}

bool
auth_query_find_secret(struct client_auth *t)
{
    const char *user = t->client->subject.user;

    if (!t->looked_up && !passwd_find(&conf->logins->passwd, user, &t->secret) &&
        conf->auth_user[0]) {
        t->looked_up =
            (!t->client->wait.waiter.pool &&
             auth_cache_find_secret(user, t->began - conf->login_check_interval, &t->secret)) ||
            (backend_auth_enter(t, &semaphore, 1) && ask_server(t));
        if (!t->looked_up)
            return false;
    }
    backend_auth_end(t);
    return true;
}
