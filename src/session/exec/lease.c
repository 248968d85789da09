/* lease.c - getting connections from the pools, and giving them back */
#include <stdlib.h>

#include "cluster/cluster.h"
#include "config/config.h"
#include "session/fast/fast_path.h"
#include "wire/startup.h"

#define REFUSED_STANDBY_PAUSE SECOND

void
lease_stop_waiting(struct client *c)
{
    pool_leave(&c->wait.waiter);
    wait_timer_stop(c);
    c->wait.purpose = PURPOSE_NONE;
    c->wait.held = c->wait.vouching = false;
    if (c->wait.last_failure) {
        free(c->wait.last_failure);
        c->wait.last_failure = NULL;
    }
}

/* The server has accepted an admin user's own startup packet, and that is all it was for. */
static void
take_voucher(struct client *c, struct server *s)
{
    c->server = s;
    c->dedicated = true;
    login_granted(c);
    c->dedicated = false;
    if (c->server == s) {
        lease_drop(c, s);
        server_close(s);
    }
}

static void
grant(struct client *c, struct server *s)
{
    enum wait_purpose purpose = c->wait.purpose;
    bool vouching = c->wait.vouching;

    lease_stop_waiting(c);
    if (purpose == PURPOSE_TERMINATION_CHECK) {
        termination_check_done(c, s);
        return;
    }
    if (vouching) {
        take_voucher(c, s);
        return;
    }
    activity_note_loan(s);
    s->borrower = c;
    s->stream.handler = reply_on_server_event;
    c->server = s;
    c->flushed = true;
    c->leased_at = c->active_at;
    if (c->wait.node == NO_NODE &&
        (purpose == PURPOSE_UNIT || s->node == cluster_primary(c->account->database->cluster)))
        c->primary = s;
    if (purpose == PURPOSE_LOGIN)
        login_granted(c);
    else
        route_unit_granted(c);
}

static void
give_up(struct client *c, const struct refusal *why)
{
    enum wait_purpose purpose = c->wait.purpose;

    lease_stop_waiting(c);
    if (purpose == PURPOSE_LOGIN)
        login_refused(c, why);
    else if (purpose == PURPOSE_TERMINATION_CHECK)
        termination_check_done(c, NULL);
    else
        dispatch_fail(c, &why->error, "");
}

/* Nothing has been sent, so the unit is simply routed again. */
static void
route_again(struct client *c)
{
    lease_stop_waiting(c);
    c->segment_left = 0;
    c->retried = true;
    client_advance_later(c);
}

static void
shun_standby(struct client *c)
{
    route_avoid(c->wait.node);
    route_again(c);
}

static bool
wants_node(const struct client *c, int node)
{
    struct node_view view;

    if (c->wait.node == NO_NODE && node == cluster_primary(c->account->database->cluster))
        return true;
    cluster_node(node, &view);
    return view.readable && (c->wait.node == node || c->wait.purpose == PURPOSE_LOGIN);
}

static bool
is_admin_login(const struct client *c)
{
    return c->wait.purpose == PURPOSE_LOGIN && admin_is_admin_user(c);
}

/*
 * An admin user's login does not wait behind a pause or a full pool: it is put to the server on a
 * connection of its own, which counts against no limit and is closed at once.
 */
static void
start_vouching(struct client *c)
{
    struct waiter *w = &c->wait.waiter;

    if (!is_admin_login(c) || c->wait.vouching || c->dedicated ||
        !(pool_is_full(w) || admin_paused_until(c, NO_NODE)))
        return;
    pool_leave(w);
    w->startup = &c->startup_packet;
    w->replication = c->wait.vouching = true;
}

/* Returns whether a pause keeps the client from the node that it wants. */
static bool
hold(struct client *c)
{
    if (c->wait.purpose == PURPOSE_TERMINATION_CHECK || !admin_paused_until(c, c->wait.node) ||
        is_admin_login(c))
        return false;
    if (c->wait.node != NO_NODE && !admin_paused_until(c, NO_NODE)) {
        shun_standby(c);
        return true;
    }

    usec_t until = admin_held_until(c, c->wait.node);
    if (!until)
        return false;
    pool_leave(&c->wait.waiter);
    c->wait.held = true;
    client_wake_at(c, MIN(until, c->active_at + WAIT_CHECK_PERIOD));
    return true;
}

/* Anything may have happened during the pause, even to a kept connection, so start afresh. */
static void
release_hold(struct client *c)
{
    enum wait_purpose purpose = c->wait.purpose;

    lease_stop_waiting(c);
    c->segment_left = 0;
    if (purpose == PURPOSE_LOGIN)
        lease_acquire(c, PURPOSE_LOGIN, NO_NODE);
}

static void
on_answer(struct waiter *w, struct server *s, const struct refusal *why)
{
    struct client *c = CONTAINER_OF(w, struct client, wait.waiter);

    client_prefetch(c);
    c->active_at = clock_now();
    if (s && c->wait.node == NO_NODE && !wants_node(c, s->node)) {
        server_release(s);
        client_wake_at(c, c->active_at);
    } else if (s && hold(c)) {
        server_release(s);
    } else if (s) {
        grant(c, s);
    } else if (c->wait.node != NO_NODE && strncmp(why->error.sqlstate, "28", 2) == 0) {
        /* One user's password says nothing about the node. */
        c->account->no_standby_before = c->active_at + REFUSED_STANDBY_PAUSE;
        route_again(c);
    } else if (c->wait.node != NO_NODE) {
        shun_standby(c);
    } else if (why->unreachable && c->wait.purpose != PURPOSE_TERMINATION_CHECK) {
        if (!c->wait.last_failure)
            c->wait.last_failure = xmalloc(sizeof(struct error));
        *c->wait.last_failure = why->error;
        client_wake_at(c, c->active_at + POLL_PERIOD);
    } else {
        give_up(c, why);
    }
    client_advance(c);
}

/* Reads go on while there is no primary, so a standby may vouch for a login. */
static int
node_to_ask(const struct client *c)
{
    int primary = cluster_primary(c->account->database->cluster);
    struct node_view view;

    if (c->wait.node != NO_NODE)
        return c->wait.node;
    if (c->wait.purpose != PURPOSE_LOGIN || c->dedicated ||
        (primary != NO_NODE && !c->wait.last_failure))
        return primary;
    for (int node = 0; node < cluster_node_count(c->account->database->cluster); node++) {
        cluster_node(node, &view);
        if (node != primary && view.readable && !(c->wait.attempts % 2 && primary != NO_NODE))
            return node;
    }
    return primary;
}

static void
try_acquire(struct client *c)
{
    struct waiter *w = &c->wait.waiter;
    struct refusal why;
    struct server *s = NULL;

    c->wait.attempts++;

    int node = node_to_ask(c);
    if (node == NO_NODE && c->wait.purpose == PURPOSE_TERMINATION_CHECK) {
        give_up(c, NULL);
        return;
    }
    if (node == NO_NODE) {
        client_wake_at(c, clock_now() + POLL_PERIOD);
        return;
    }
    if (!w->startup)
        s = pool_take(c->account, node, c->wait.node == NO_NODE ? c->sequence_mark : 0,
                      c->settings);
    if (s) {
        grant(c, s);
        return;
    }
    c->wait.asked = node;
    why = (struct refusal){0};
    if (!pool_wait(c->account, node, w, &why.error))
        give_up(c, &why);
    else if (conf->query_wait_timeout && conf->query_wait_timeout < WAIT_CHECK_PERIOD)
        client_wake_at(c, c->active_at + conf->query_wait_timeout);
    else
        wait_timer_start(c);
}

void
lease_acquire(struct client *c, enum wait_purpose purpose, int node)
{
    bool own_packet = c->dedicated || purpose == PURPOSE_TERMINATION_CHECK;

    if (node == NO_NODE && c->primary && server_is_cut_off(c->primary))
        recover_from_loss(c, c->primary, NULL);
    if (c->phase != PHASE_READY && c->phase != PHASE_LOGIN)
        return;
    c->wait.purpose = purpose;
    c->wait.node = node;
    if (node == NO_NODE && c->primary) {
        c->wait.waiter.since = c->active_at;
        if (hold(c))
            return;
        if (cluster_write_hold(c->account->database->cluster) == HOLD_NONE)
            grant(c, c->primary);
        else
            client_wake_at(c, c->active_at + POLL_PERIOD);
        return;
    }
    if (purpose == PURPOSE_TERMINATION_CHECK && buf_len(&c->startup_packet) == 0)
        startup_put(&c->startup_packet, c->account->key.user, c->account->key.database);
    c->wait.attempts = 0;
    c->wait.waiter =
        (struct waiter){.done = on_answer,
                        .since = c->active_at,
                        .session_mode = c->session_mode,
                        .keeps = c->session_mode && node == NO_NODE,
                        .logged_in = purpose == PURPOSE_UNIT && node == NO_NODE,
                        .startup = own_packet ? &c->startup_packet : NULL,
                        .credential = purpose == PURPOSE_LOGIN ? login_credential(c) : NULL,
                        .replication = c->replication};
    start_vouching(c);
    if (!hold(c))
        try_acquire(c);
    if (is_admin_login(c))
        client_wake_at(c, c->active_at + POLL_PERIOD);
}

static void
time_out(struct client *c)
{
    struct refusal why = {0};

    if (c->wait.last_failure) {
        why.error = *c->wait.last_failure;
    } else if (c->wait.waiter.pool) {
        pool_explain_wait(&c->wait.waiter, &why.error);
    } else {
        write_hold_describe(c->account->database->cluster, &why.error);
    }
    /* An open transaction cannot be rolled back in good order while writes are held. */
    if (c->wait.node == NO_NODE && c->primary && c->primary->status != 'I')
        client_fatal(c, &why.error);
    else
        give_up(c, &why);
}

static usec_t
wait_deadline(const struct client *c)
{
    usec_t since = c->wait.waiter.since;

    if (!c->wait.waiter.pool || c->wait.last_failure)
        return write_hold_deadline(since);
    return conf->query_wait_timeout ? since + conf->query_wait_timeout : INT64_MAX;
}

/* The client has its connection to the primary, and waits only because writes are held. */
static void
check_wait_for_kept_primary(struct client *c, usec_t now)
{
    if (cluster_write_hold(c->account->database->cluster) == HOLD_NONE || c->primary->stream.ended)
        release_hold(c);
    else if (now >= wait_deadline(c))
        time_out(c);
    else
        client_wake_at(c, now + POLL_PERIOD);
}

void
lease_check_wait(struct client *c, usec_t now)
{
    struct waiter *w = &c->wait.waiter;

    if (hold(c))
        return;
    if (c->wait.held) {
        release_hold(c);
        return;
    }
    if (c->wait.node == NO_NODE && c->primary) {
        check_wait_for_kept_primary(c, now);
        return;
    }
    start_vouching(c);
    if (w->pool && !wants_node(c, c->wait.asked)) {
        if (c->wait.node != NO_NODE) {
            shun_standby(c);
            return;
        }
        pool_leave(w);
    }
    if (now >= wait_deadline(c)) {
        time_out(c);
        return;
    }
    client_wake_at(c, MIN(wait_deadline(c), now + WAIT_CHECK_PERIOD));
    if (!w->pool)
        try_acquire(c);
}

static void
end_transaction(struct client *c)
{
    if (c->run == RUN_STANDALONE)
        return;
    if (c->portals)
        portals_clear(c);
    detached_portal_forget(c);
    c->settings_moving = (c->pins & PIN_OPAQUE) != 0;
    c->plain_transaction = c->touch_in_doubt = false;
    route_forget_writes(&c->route);
    role_commands_end(c);
}

static void
abort_open_transaction(struct client *c)
{
    c->abort_due = false;
    c->server = c->primary;
    c->run = RUN_PRIMARY;
    pipeline_abort(c);
}

/* The one place where a conversation ends in good order. */
void
lease_conclude(struct client *c)
{
    struct server *s = c->server;

    if (s && (pending_head(&s->pending) || s->unsynced || s->cancels > 0 || s->reply_left > 0 ||
              c->segment_left > 0 || c->passing.left > 0))
        return;
    if (s && s->status == 'I') {
        if (!readback_advance(c))
            return;
        end_transaction(c);
        c->server = NULL;
        if (s != c->primary || !(c->session_mode || c->dedicated || client_pins(c))) {
            c->primary = s == c->primary ? NULL : c->primary;
            stream_send(&s->stream);
            server_release(s);
        }
        /* Nobody listened to a kept primary meanwhile, and it will not say the same again. */
        if (c->primary && (buf_len(&c->primary->stream.in) > 0 || c->primary->stream.ended))
            client_advance_later(c);
    } else if (s == c->primary) {
        c->server = NULL;
    }
    if (c->abort_due && !c->server && c->primary)
        abort_open_transaction(c);
}

void
lease_drop(struct client *c, struct server *s)
{
    s->readies_owed = pending_head(&s->pending) != NULL;
    while (pending_head(&s->pending)) {
        struct pending entry = pending_pop(&s->pending);
        bool named = entry.effect == EFFECT_NAME && entry.subject != &c->names.unnamed;

        s->traits.statements_unknown |= named || entry.effect == EFFECT_REPARSE;
        s->unnamed = PLACEHOLDER_ID;
        reply_discard_entry(c, s, &entry);
    }
    if (s == c->primary)
        c->primary = NULL;
    if (s != c->server)
        return;
    c->server = NULL;
    c->segment_left = 0;
    c->preambles_owed = 0;
    fast_path_finish(c, false);
    c->barrier = c->query_waits = c->stale_result = c->unit_started = false;
}

static void
end_lease(struct client *c, struct server *s)
{
    bool primary = s == c->primary;
    bool busy = pending_head(&s->pending) || s->unsynced || s->reply_left > 0 ||
                (s == c->server && c->passing.left > 0);
    bool has_state = client_pins(c) || readback_is_due(c);
    bool cached = conf->connection_cache || !c->session_mode || !primary;

    s->copy_in |= busy; /* it may be in the middle of a message, so say no farewell */
    s->abandoned = busy && s == c->server && c->only_reads ? WORK_READS : WORK_ANY;
    lease_drop(c, s);
    if (busy || !cached || (primary && c->pins & PIN_LASTING))
        server_close(s);
    else
        server_reset(s, primary && c->session_mode, has_state);
}

void
lease_end_all(struct client *c)
{
    lease_stop_waiting(c);
    if (c->item)
        batch_leave(c);
    /* Whatever is in flight may yet commit. */
    if (c->server && pending_head(&c->server->pending) && !c->only_reads) {
        route_commit(&c->route);
        role_commands_lose(c);
    }
    role_commands_end(c);
    if (c->server)
        end_lease(c, c->server);
    if (c->primary)
        end_lease(c, c->primary);
    readback_abandon(c);
    dispatch_abandon(c);
}
