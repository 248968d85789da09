/*
 * login.c - from the gate's verdict to the first ReadyForQuery
 *
 * A login is good once a server has accepted its user, database and settings. recall.c keeps
 * that answer, so most logins need no round trip. Whatever a pooled connection cannot
 * take on is left to a connection of the client's own, where the server gives its own verdict.
 */
#include <ctype.h>
#include <openssl/rand.h>
#include <stdlib.h>

#include "cluster/cluster.h"
#include "config/config.h"
#include "session/login/login.h"
#include "shared/clients.h"

#define STARTUP_SETTINGS_LIMIT 256
/* Above any real process id. */
#define MADE_UP_PID 0x40000000U

/* The only place that says it. */
static MUST_CHECK bool
put_authentication_ok(struct client *c)
{
    const struct client_auth *t = c->login->auth;

    if (!t || t->verdict == LOGIN_UNDECIDED)
        return false;
    put_auth_request(&c->stream.out, ASK_NOTHING, NULL, 0);
    return true;
}

/* A call to the generator costs about the same for many bytes as for few. Only children draw. */
static void
draw_random(void *out, size_t len)
{
    static uint8_t stock[4096];
    static size_t left;

    if (left < len) {
        if (RAND_bytes(stock, sizeof stock) != 1)
            abort();
        left = sizeof stock;
    }
    left -= len;
    memcpy(out, stock + left, len);
}

/* A client that keeps its backend sees that one's process id. The key is always the proxy's. */
static void
put_cancel_key(struct client *c)
{
    struct client_entry *entry = client_entry(c->entry);
    uint32_t random_pid;

    entry->key_len = c->minor >= 2 ? CLIENT_KEY_SIZE : 4;
    draw_random(entry->key, entry->key_len);
    draw_random(&random_pid, sizeof random_pid);
    entry->pid = c->primary && (c->session_mode || c->dedicated)
                     ? server_pid(c->primary)
                     : MADE_UP_PID | random_pid % MADE_UP_PID;

    size_t mark = put_begin(&c->stream.out, 'K');
    put_u32(&c->stream.out, entry->pid);
    buf_append(&c->stream.out, entry->key, entry->key_len);
    put_end(&c->stream.out, mark);
}

static void
finish(struct client *c)
{
    carry_set_settings(c, c->settings);
    if (!put_authentication_ok(c)) {
        client_end(c);
        return;
    }
    client_auth_free(c);
    if (c->dedicated && c->primary) /* it will never borrow from the pool */
        client_auth_leave_guests(c);
    settings_sync_parameters(c, c->login_report);
    put_cancel_key(c);
    put_ready(&c->stream.out, 'I');
    stream_send(&c->stream);
    buf_free(&c->startup_packet);
    c->phase = c->replication ? PHASE_RELAY : PHASE_READY;
    c->logged_in = true;
    if (conf->log_connections)
        log_about(LEVEL_LOG, &c->subject, "connection authorized: user=%s database=%s host=%s",
                  c->subject.user, c->subject.database, c->host);
}

static void
take_report(struct client *c, const struct server *s)
{
    c->default_isolation = s->traits.default_isolation;
    settings_assign(&c->login_report, s->reported);
    if (s != c->primary && settings_get(s->reported, "in_hot_standby"))
        settings_change(&c->login_report, "in_hot_standby", "off");
    if (s == c->primary && !c->dedicated)
        login_cache_store(c);
}

static bool
is_fresh(const struct client *c, const struct server *s)
{
    return s->traits.born >= c->login_began;
}

void
login_granted(struct client *c)
{
    struct server *s = c->server;

    c->run = s == c->primary ? RUN_PRIMARY : RUN_STANDBY;
    c->only_reads = true;
    if (c->dedicated) {
        if (s == c->primary && !c->replication)
            login_trigger_note(c, s);
        take_report(c, s);
        finish(c);
        return;
    }
    if (login_trigger_note(c, s)) {
        lease_drop(c, s);
        server_release(s);
        login_go_dedicated(c);
        return;
    }
    settings_sync_connection(c);
    /* In a burst of logins, one that was ahead in the queue has had the answer by now. */
    if (c->login_report || (s == c->primary && login_cache_find(c))) {
        /* Its settings are known to be good, so they can be applied behind its back. */
        if (s->unsynced)
            pipeline_sync(c, EFFECT_NONE);
        finish(c);
        return;
    }
    settle_begin(c, CHORE_LOGIN);
    if (!is_fresh(c, s) && s->traits.login_digest)
        pipeline_run_own(c, login_digest_query, OWN_NAME, FATE_HIDE, EFFECT_CHORE);
    pipeline_sync(c, EFFECT_CHORE);
}

void
login_try_again(struct client *c)
{
    struct server *s = c->server ? c->server : c->primary;
    struct error err;

    /* What the server admitted was that connection, and not the client. */
    if (c->login->auth->verdict == LOGIN_DIRECT) {
        error_set(&err, SQLSTATE_CONNECTION_FAILURE, "node %d went down during the login", s->node);
        client_fatal(c, &err);
        return;
    }
    readback_abandon(c);
    lease_drop(c, s);
    server_close(s);
    recover_forget(c);
    lease_acquire(c, PURPOSE_LOGIN, NO_NODE);
}

void
login_checked(struct client *c)
{
    struct server *s = c->server;
    bool unchanged =
        s->traits.login_digest && !c->chore.failed && c->chore.value == s->traits.login_digest;

    /* The role or database may have changed since the connection was made: let the server judge. */
    if (!is_fresh(c, s) && !unchanged) {
        server_retire_pool(s);
        login_try_again(c);
        return;
    }
    take_report(c, s);
    finish(c);
}

void
login_go_dedicated(struct client *c)
{
    readback_abandon(c);
    c->dedicated = true;
    settings_assign(&c->startup, NULL);
    settings_assign(&c->settings, NULL);
    lease_acquire(c, PURPOSE_LOGIN, NO_NODE);
}

const struct credential *
login_credential(const struct client *c)
{
    const struct client_auth *t = c->login->auth;

    return t->verdict == LOGIN_PROVEN ? &t->secret : NULL;
}

void
login_refused(struct client *c, const struct refusal *why)
{
    bool unanswered = why->challenged && why->reply.size == 0 && !why->unreachable;

    if (unanswered && c->login->is_guest) {
        client_auth_challenge(c, c->wait.asked);
        return;
    }
    /* The pool uses no password while it has guests. */
    bool needs_own = unanswered ? !LIST_EMPTY(&c->account->guests) : login_trigger_refused(why);

    if (needs_own && c->phase == PHASE_LOGIN && !c->dedicated) {
        login_go_dedicated(c);
        return;
    }
    if (why->reply.size == 0 || (why->authenticated && !put_authentication_ok(c))) {
        client_fatal(c, &why->error);
        return;
    }
    buf_append(&c->stream.out, why->reply.bytes, why->reply.size);
    log_failure(LEVEL_INFO, &c->subject, &why->error);
    client_close(c);
}

/* What a startup packet asks for. */
struct requested_settings {
    const struct settings *settings;
    unsigned count;
    bool dedicated; /* some cannot be applied to a backend that is already running */
};

static void
gather_setting(void *context, const char *name, const char *value)
{
    struct requested_settings *requested = context;
    char lower[NAME_SIZE * 2];
    bool fits = copy_text(lower, sizeof lower, name);

    for (char *p = lower; *p; p++)
        *p = (char)tolower((unsigned char)*p);
    if (!fits || ++requested->count > STARTUP_SETTINGS_LIMIT ||
        strstr(lower, "_preload_libraries") || strcmp(lower, "seed") == 0)
        requested->dedicated = true;
    else
        settings_change(&requested->settings, lower, value);
}

/* Valid until the next call. An application sends the same packet each time, so one is kept. */
static const struct requested_settings *
requested_by(const struct startup *startup)
{
    static struct buf pairs;
    static struct requested_settings requested;

    if (buf_len(&pairs) == startup->pairs.left &&
        memcmp(buf_head(&pairs), startup->pairs.next, startup->pairs.left) == 0)
        return &requested;
    buf_truncate(&pairs, 0);
    buf_append(&pairs, startup->pairs.next, startup->pairs.left);
    settings_unref(requested.settings);
    requested = (struct requested_settings){0};
    if (!startup_settings(startup, gather_setting, &requested))
        requested.dedicated = true;
    return &requested;
}

void
login_identify(struct client *c, const struct startup *startup)
{
    const struct requested_settings *requested = requested_by(startup);
    const char *application = settings_get(requested->settings, "application_name");

    settings_assign(&c->startup, requested->settings);
    c->replication = startup->replication;
    c->dedicated |= c->replication || requested->dedicated;
    c->account = account_get(startup->database, startup->user);
    copy_text(c->application, sizeof c->application, application ? application : "");
    c->subject =
        (struct log_subject){c->account->key.user, c->account->key.database, c->application};
    c->session_mode =
        config_pool_mode(c->subject.database, c->subject.user, c->application) == POOL_SESSION;
    route_client_init(&c->route, c->account->database, c->subject.user, c->application);
    settings_assign(&c->settings, c->startup);
    startup_copy(startup, &c->startup_packet);
}

void
login_enter(struct client *c, enum auth_result verdict)
{
    struct client_auth *t = c->login->auth;
    struct error err;

    t->verdict = verdict;
    t->step = AUTH_DONE;
    if (c->entry < 0 && !client_admit(c)) {
        error_set(&err, SQLSTATE_TOO_MANY_CONNECTIONS, "sorry, too many clients already");
        error_detail(&err, "The proxy's max_client_conn is %d.", conf->max_client_conn);
        client_fatal(c, &err);
        return;
    }
    c->phase = PHASE_LOGIN;
    c->login_began = c->active_at;
    c->stream.input_limit = STREAM_INPUT_LIMIT;

    bool recalled = !c->dedicated && login_cache_find(c);
    if (c->dedicated || (!recalled && login_trigger_is_known(c)))
        login_go_dedicated(c);
    else if (recalled && !c->session_mode)
        finish(c);
    else
        lease_acquire(c, PURPOSE_LOGIN, NO_NODE);
}
