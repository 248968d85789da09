/*
 * client_auth.c - what a client must prove, and its proof
 *
 * A client that need prove nothing to the proxy is a guest for as long as the server asks nothing
 * either. Any other proves the stored secret; or, if there is none, the server examines it.
 */
#include "session/session.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "auth/files.h"
#include "auth/keyring.h"
#include "cluster/cluster.h"
#include "session/login/login.h"
#include "shared/regions.h"

static _Atomic bool *advice_given;

void
session_create(void)
{
    keys_init();
    advice_given = region_create(REGION_AUTH_ADVICE, sizeof *advice_given);
}

void
client_auth_free(struct client *c)
{
    struct client_auth *t = c->login->auth;

    if (!t)
        return;
    backend_auth_end(t);
    pace_cancel(&t->examination);
    scram_free(&t->examiner.scram);
    credential_wipe(&t->secret);
    recycled_free(t, sizeof *t);
    c->login->auth = NULL;
}

void
client_auth_leave_guests(struct client *c)
{
    if (c->login->is_guest)
        LIST_REMOVE(&c->login->guest, link);
    c->login->is_guest = false;
}

void
client_auth_deny(struct client_auth *t, const char *reason)
{
    struct client *c = t->client;
    struct error err;

    if (t->looked_up) /* it may have just been changed */
        keyring_doubt_secret(c->subject.user);
    error_set(&err, SQLSTATE_INVALID_PASSWORD, "password authentication failed for user \"%s\"",
              c->subject.user);
    put_error_from(&c->stream.out, "FATAL", &err, "auth_failed");
    error_detail(&err, "Host %s: %s.", c->host, reason);
    log_failure(LEVEL_LOG, &c->subject, &err);
    client_close(c);
}

static void
ask(struct client_auth *t, enum auth_request method)
{
    struct stream *stream = &t->client->stream;

    t->step = AUTH_ASK_CLIENT;
    t->examiner.scram.binding_len = tls_binding(stream->tls, t->examiner.scram.binding);
    examiner_ask(&t->examiner, method, &stream->out);
}

void
client_auth_defer_failure(struct client_auth *t, const char *reason)
{
    if (t->collecting || t->relaying) {
        client_auth_deny(t, reason);
        return;
    }
    credential_wipe(&t->secret);
    t->deferred_failure = reason;
    ask(t, ASK_SASL);
}

bool
client_auth_next_message(struct client_auth *t, struct message *m)
{
    enum frame frame = message_peek(&t->client->stream.in, m);
    struct error err;

    if (frame == FRAME_SHORT)
        return false;
    if (m->type == 'p' && frame != FRAME_BAD && m->size <= AUTH_MESSAGE_LIMIT)
        return frame == FRAME_WHOLE;
    if (m->type == 'X') {
        client_end(t->client);
        return false;
    }
    error_set(&err, SQLSTATE_PROTOCOL_VIOLATION, "%s",
              m->type == 'p' ? "invalid password packet size" : "expected a password response");
    client_fatal(t->client, &err);
    return false;
}

static void
collect(struct client_auth *t, const struct message *m)
{
    const char *password = password_in(m);

    if (password && credential_plain(&t->secret, password))
        t->step = t->client->dedicated ? AUTH_OPEN_DEDICATED : AUTH_ASK_SERVER;
    else
        client_auth_deny(t, "the password is empty, too long or malformed");
}

static void
pass(struct client_auth *t)
{
    t->verified = true;
    t->step = AUTH_ASK_SERVER;
    /* The server will see the password anyway. */
    if (t->client->dedicated)
        login_enter(t->client, LOGIN_PROVEN);
}

static void
examine(struct paced *step)
{
    struct client_auth *t = CONTAINER_OF(step, struct client_auth, examination);
    struct client *c = t->client;
    enum proof proof = PROOF_GOOD;
    struct message m = {0};
    struct error err;

    if (c->phase != PHASE_STARTUP || !client_auth_next_message(t, &m))
        return;
    if (t->collecting)
        collect(t, &m);
    else
        proof = examiner_take(&t->examiner, &m, c->subject.user, &t->secret, &c->stream.out, &err);
    if (proof == PROOF_UNFINISHED) {
        pace(step, examine, true);
        return;
    }
    if (c->phase != PHASE_STARTUP)
        return;
    explicit_bzero(buf_head(&c->stream.in), m.size);
    buf_consume(&c->stream.in, m.size);
    if (proof == PROOF_BAD && err.message[0])
        client_fatal(c, &err);
    else if (proof == PROOF_BAD)
        client_auth_deny(t, t->deferred_failure ? t->deferred_failure
                                                : "the password does not match the stored secret");
    else if (!t->collecting && t->examiner.asked == ASK_NOTHING)
        pass(t);
    client_advance(c);
}

void
client_auth_challenge(struct client *c, int node)
{
    struct client_auth *t = c->login->auth;

    if (node == cluster_primary(c->account->database->cluster) && !c->replication)
        keyring_store_demand(c->account->database, c->subject.user, clock_now());
    lease_stop_waiting(c);
    client_auth_leave_guests(c);
    settings_assign(&c->login_report, NULL);
    c->phase = PHASE_STARTUP;
    c->stream.input_limit = STARTUP_LIMIT;
    t->verdict = LOGIN_UNDECIDED;
    t->challenged = true;
    t->step = AUTH_FIND_SECRET;
    client_advance_later(c);
}

static void
on_challenge(struct guest *guest, int node)
{
    struct client *c = CONTAINER_OF(guest, struct login, guest)->client;

    if (c->phase == PHASE_LOGIN && c->wait.purpose && c->wait.asked == node && !c->dedicated)
        client_auth_challenge(c, node);
}

static bool
enter_as_guest(struct client_auth *t)
{
    struct client *c = t->client;
    struct login *h = c->login;

    h->guest.challenged = on_challenge;
    if (!t->challenged &&
        (c->replication ||
         !login_cache_needs_password(c->account, t->began - conf->login_check_interval)))
        h->is_guest = account_admit_guest(c->account, &h->guest);
    t->challenged = !h->is_guest;
    if (!h->is_guest)
        return false;
    login_enter(c, LOGIN_GUEST);
    return true;
}

static void
advise_once(const struct client *c)
{
    struct error err;

    if (*advice_given || atomic_exchange(advice_given, true))
        return;
    error_set(&err, "",
              "no secret is known for user \"%s\", so its logins go to the primary, "
              "with no pooling or balancing",
              c->subject.user);
    error_hint(&err, "Set auth_user, add the user with \"pgproxy --set-password\", or set "
                     "allow_clear_text_frontend_auth. This is logged only once.");
    log_failure(LEVEL_WARNING, NULL, &err);
}

static void
choose_proof(struct client_auth *t)
{
    bool open_choice = !t->by_rule || t->method == HBA_TRUST;

    if (t->secret.kind == CREDENTIAL_MD5 && t->method == HBA_SCRAM) {
        client_auth_defer_failure(
            t, "the rule asks for SCRAM, and the stored secret is an md5 digest");
    } else if (t->secret.kind != CREDENTIAL_NONE) {
        bool md5 = t->secret.kind == CREDENTIAL_MD5 ||
                   (t->by_rule && t->method == HBA_MD5 && t->secret.kind == CREDENTIAL_PLAIN);

        ask(t, t->method == HBA_PASSWORD ? ASK_CLEAR_TEXT : md5 ? ASK_MD5 : ASK_SASL);
    } else if ((t->by_rule && t->method == HBA_PASSWORD) ||
               (open_choice && conf->allow_clear_text_frontend_auth)) {
        t->collecting = true;
        ask(t, ASK_CLEAR_TEXT);
    } else if (t->looked_up) {
        client_auth_defer_failure(t, "auth_query knows no valid password for the user");
    } else {
        advise_once(t->client);
        t->step = AUTH_OPEN_DEDICATED;
    }
}

static void
find_proof(struct client_auth *t)
{
    if (t->method == HBA_TRUST && t->by_rule && enter_as_guest(t))
        return;
    if (!auth_query_find_secret(t))
        return;
    if (!t->by_rule && t->client->is_local && t->secret.kind == CREDENTIAL_NONE) {
        t->method = HBA_TRUST;
        if (enter_as_guest(t))
            return;
    }
    choose_proof(t);
}

void
client_auth_advance(struct client *c)
{
    struct client_auth *t = c->login->auth;
    struct message m;

    /* Once the client has left this phase, the trial may be gone. */
    if (t->step == AUTH_FIND_SECRET)
        find_proof(t);
    if (c->phase == PHASE_STARTUP && t->step == AUTH_ASK_CLIENT && client_auth_next_message(t, &m))
        pace(&t->examination, examine, false);
    if (c->phase == PHASE_STARTUP && c->stream.ended && !t->examination.queued)
        client_end(c);
    if (c->phase == PHASE_STARTUP && t->step == AUTH_ASK_SERVER)
        backend_auth_confirm(t);
    if (c->phase == PHASE_STARTUP && t->step == AUTH_OPEN_DEDICATED)
        backend_auth_direct(t);
}

static bool
is_peer(const struct client *c)
{
    struct ucred peer;
    socklen_t len = sizeof peer;

    return getsockopt(c->stream.fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) == 0 &&
           login_files_has_account(conf->logins, peer.uid, c->subject.user);
}

static bool
satisfies(const struct client *c, const struct hba_rule *rule, struct error *err)
{
    const char *user = c->subject.user;

    if (!rule || rule->method == HBA_REJECT)
        return error_set(err, SQLSTATE_INVALID_AUTHORIZATION,
                         "%s for host \"%s\", user \"%s\", database \"%s\", %s",
                         rule ? "pool_hba.conf rejects connection" : "no pool_hba.conf entry",
                         c->host, user, c->subject.database,
                         c->stream.tls ? "SSL encryption" : "no encryption");
    if (rule->certificate && !tls_client_is(c->stream.tls, NULL))
        return error_set(err, SQLSTATE_INVALID_AUTHORIZATION,
                         "connection requires a valid client certificate");
    if (rule->certificate == CERTIFICATE_OF_USER && !tls_client_is(c->stream.tls, user))
        return error_set(err, SQLSTATE_INVALID_AUTHORIZATION,
                         "certificate authentication failed for user \"%s\"", user);
    return rule->method != HBA_PEER || is_peer(c) ||
           error_set(err, SQLSTATE_INVALID_AUTHORIZATION,
                     "Peer authentication failed for user \"%s\"", user);
}

static void
apply_rules(struct client_auth *t, bool physical_replication)
{
    struct client *c = t->client;
    struct sockaddr_storage address = {0};
    socklen_t len = sizeof address;
    struct hba_client who = {(struct sockaddr *)&address, c->subject.database, c->subject.user,
                             c->stream.tls != NULL, physical_replication};
    const struct hba_rule *rule = NULL;
    struct error err;

    if (getpeername(c->stream.fd, (struct sockaddr *)&address, &len) == 0)
        rule = hba_match(conf->logins->rules, &who);
    if (!satisfies(c, rule, &err) || !rule) {
        client_fatal(c, &err);
        return;
    }
    t->by_rule = true;
    t->method = rule->method == HBA_CERT || rule->method == HBA_PEER ? HBA_TRUST : rule->method;
}

void
client_auth_begin(struct client *c, bool physical_replication)
{
    struct client_auth *t = c->login->auth = recycled_zeroed(sizeof *t);

    t->client = c;
    t->began = c->active_at;
    t->method = HBA_MD5; /* with no rule, any password method will do */
    if (conf->enable_pool_hba)
        apply_rules(t, physical_replication);
}
