/* connection_wait.c - getting a connection for a client */
#include "session/exec/connection_wait.h"

#include "session/client/client.h"
#include "session/exec/admin_control.h"
#include "session/exec/route_unit.h"

#define REFUSED_STANDBY_PAUSE SECOND

static bool
wants_standby(const struct client *c)
{
    return c->wait.acquisition.target >= 0;
}

void
connection_wait_end(struct client *c)
{
    acquire_end(&c->wait.acquisition);
    wait_timer_stop(c);
    c->wait.purpose = PURPOSE_NONE;
    c->wait.paused = c->wait.vouching = false;
}

bool
connection_wait_is_brief(const struct client *c)
{
    const struct acquisition *a = &c->wait.acquisition;

    return c->wait.purpose == PURPOSE_UNIT && acquire_is_queued(a) && !pool_is_full(&a->waiter);
}

static void
grant(struct client *c, struct server *s)
{
    enum wait_purpose purpose = c->wait.purpose;
    bool vouching = c->wait.vouching;
    /* A login may have been sent to a standby. */
    bool is_primary = !wants_standby(c) &&
                      (purpose == PURPOSE_UNIT || s->node == cluster_primary(client_cluster(c)));

    connection_wait_end(c);
    if (purpose == PURPOSE_TERMINATION_CHECK) {
        termination_check_done(c, s);
    } else if (vouching) {
        activity_note_loan(s);
        login_vouched(c, s);
        server_close(s);
    } else {
        lease_begin(c, s, is_primary);
        if (purpose == PURPOSE_LOGIN)
            login_granted(c);
        else
            route_unit_granted(c);
    }
}

static void
give_up(struct client *c, const struct refusal *why)
{
    enum wait_purpose purpose = c->wait.purpose;

    connection_wait_end(c);
    if (purpose == PURPOSE_LOGIN)
        login_refused(c, why);
    else if (purpose == PURPOSE_TERMINATION_CHECK)
        termination_check_done(c, NULL);
    else
        dispatch_fail(c, &why->error, "");
}

/* Nothing has been sent, so the unit is simply routed again, to the primary. */
static void
route_again(struct client *c)
{
    connection_wait_end(c);
    input_set_segment(c, 0);
    attempt_set_rerun(c, RERUN_ON_PRIMARY);
    client_advance_later(c);
}

static void
avoid_standby(struct client *c)
{
    route_avoid(c->wait.acquisition.target);
    route_again(c);
}

static bool
is_admin_login(const struct client *c)
{
    return c->wait.purpose == PURPOSE_LOGIN && identity_is_admin(c);
}

/*
 * An admin user's login does not wait behind a pause or a full pool: it is put to the server on a
 * connection of its own, which counts against no limit and is closed at once.
 */
static void
vouch_if_blocked(struct client *c)
{
    struct acquisition *a = &c->wait.acquisition;

    if (!is_admin_login(c) || c->wait.vouching || c->identity.dedicated ||
        !(pool_is_full(&a->waiter) || admin_paused_until(c, CURRENT_PRIMARY)))
        return;
    acquire_leave(a);

    struct waiter request = a->waiter;
    request.startup = &c->identity.startup_packet;
    request.exempt_from_limits = request.login_only = true;
    acquire_request(a, a->target, &request);
    c->wait.vouching = true;
}

/* Returns whether a pause keeps the client from the node that it wants. If so, that is seen to. */
static bool
obey_pause(struct client *c)
{
    int target = c->wait.acquisition.target;

    if (c->wait.purpose == PURPOSE_TERMINATION_CHECK || !admin_paused_until(c, target) ||
        is_admin_login(c))
        return false;
    if (wants_standby(c) && !admin_paused_until(c, CURRENT_PRIMARY)) {
        avoid_standby(c);
        return true;
    }

    usec_t until = admin_held_until(c, target);
    if (!until)
        return false;
    acquire_leave(&c->wait.acquisition);
    c->wait.paused = true;
    client_wake_at(c, MIN(until, c->active_at + ACQUIRE_CHECK_PERIOD));
    return true;
}

/* Anything may have happened during a pause or a hold, even to a kept connection. */
static void
start_afresh(struct client *c)
{
    enum wait_purpose purpose = c->wait.purpose;

    connection_wait_end(c);
    input_set_segment(c, 0);
    if (purpose == PURPOSE_LOGIN)
        connection_wait_begin(c, purpose, c->wait.acquisition.target);
}

static void
take_refusal(struct client *c, const struct refusal *why)
{
    if (why->queue_full) {
        give_up(c, why);
    } else if (wants_standby(c) && starts_with(why->error.sqlstate, "28")) {
        /* One user's password says nothing about the node. */
        c->identity.account->no_standby_before = c->active_at + REFUSED_STANDBY_PAUSE;
        route_again(c);
    } else if (wants_standby(c)) {
        avoid_standby(c);
    } else if (c->wait.purpose != PURPOSE_TERMINATION_CHECK &&
               acquire_retries(&c->wait.acquisition, why, c->active_at)) {
        client_wake_at(c, c->active_at + ACQUIRE_POLL_PERIOD);
    } else {
        give_up(c, why);
    }
}

static void
on_answer(struct waiter *w, struct server *s, const struct refusal *why)
{
    struct client *c = CONTAINER_OF(w, struct client, wait.acquisition.waiter);

    client_prefetch(c);
    client_note_activity(c, clock_now());
    fence_waits_note_dequeue();
    if (!s) {
        take_refusal(c, why);
    } else if (!wants_standby(c) &&
               !acquire_wants(&c->wait.acquisition, c->identity.account, s->node)) {
        server_release(s); /* the primary has changed meanwhile */
        client_wake_at(c, c->active_at);
    } else if (obey_pause(c)) {
        server_release(s);
    } else {
        grant(c, s);
    }
    client_advance(c);
}

static struct server *
take_idle(struct client *c)
{
    const struct acquisition *a = &c->wait.acquisition;
    int node = acquire_node(a, c->identity.account);

    if (node == NO_NODE || a->waiter.startup)
        return NULL;
    return pool_take(c->identity.account, node, wants_standby(c) ? 0 : c->lease.sequence_mark,
                     c->state.settings.current);
}

/* At the limit of its database or user, a read takes what the primary has. */
static bool
is_standby_out_of_reach(const struct client *c)
{
    return wants_standby(c) &&
           account_cannot_grow(c->identity.account, c->wait.acquisition.target, c->lease.primary);
}

static void
try_acquire(struct client *c)
{
    struct server *s = take_idle(c);
    struct refusal why;

    if (s) {
        grant(c, s);
        return;
    }
    if (is_standby_out_of_reach(c)) {
        route_again(c);
        return;
    }

    usec_t limit = account_limits(c->identity.account)->query_wait_timeout;
    why = (struct refusal){0};
    switch (acquire_try(&c->wait.acquisition, c->identity.account, c->active_at, &why.error)) {
    case ACQUIRE_QUEUED:
        if (limit && limit < ACQUIRE_CHECK_PERIOD)
            client_wake_at(c, c->active_at + limit);
        else
            wait_timer_start(c);
        break;
    case ACQUIRE_LATER:
        if (c->wait.purpose == PURPOSE_TERMINATION_CHECK)
            give_up(c, &why);
        else
            client_wake_at(c, clock_now() + ACQUIRE_POLL_PERIOD);
        break;
    case ACQUIRE_REFUSED:
        give_up(c, &why);
    }
}

static struct waiter
request_for(struct client *c, enum wait_purpose purpose, int target)
{
    const struct client_identity *id = &c->identity;
    bool own_packet = id->dedicated || purpose == PURPOSE_TERMINATION_CHECK;

    return (struct waiter){
        .done = on_answer,
        .since = c->active_at,
        .session_mode = id->session_mode,
        .keeps = id->session_mode && target < 0,
        .logged_in = purpose == PURPOSE_UNIT && target < 0,
        .startup = own_packet ? identity_startup_packet(c) : NULL,
        .credential = purpose == PURPOSE_LOGIN ? login_credential(c) : NULL,
        .is_client = purpose == PURPOSE_UNIT || (purpose == PURPOSE_LOGIN && !identity_is_admin(c)),
        .exempt_from_limits = id->replication,
        .login_only = id->replication,
    };
}

static void
await_kept_primary(struct client *c, int target)
{
    acquire_request(&c->wait.acquisition, target, &(struct waiter){.since = c->active_at});
    if (obey_pause(c))
        return;
    if (cluster_write_hold(client_cluster(c)) == HOLD_NONE)
        grant(c, c->lease.primary);
    else
        client_wake_at(c, c->active_at + ACQUIRE_POLL_PERIOD);
}

void
connection_wait_begin(struct client *c, enum wait_purpose purpose, int target)
{
    if (target < 0 && c->lease.primary && server_is_cut_off(c->lease.primary))
        recover_from_loss(c, c->lease.primary, NULL);
    if (c->phase != PHASE_READY && c->phase != PHASE_LOGIN)
        return;
    c->wait.purpose = purpose;
    if (target < 0 && c->lease.primary) {
        await_kept_primary(c, target);
        return;
    }

    struct waiter request = request_for(c, purpose, target);
    acquire_request(&c->wait.acquisition, target, &request);
    vouch_if_blocked(c);
    if (!obey_pause(c))
        try_acquire(c);
    /* The pool may turn out to be full, and then it must vouch. */
    if (is_admin_login(c))
        client_wake_at(c, c->active_at + ACQUIRE_POLL_PERIOD);
}

static void
time_out(struct client *c)
{
    struct refusal why = {0};

    acquire_report_timeout(&c->wait.acquisition, c->identity.account, &c->identity.subject,
                           &why.error);
    /* An open transaction cannot be rolled back in good order while writes are held. */
    if (!wants_standby(c) && transaction_is_on_primary(c))
        client_fatal(c, &why.error);
    else
        give_up(c, &why);
}

/* The client has its connection to the primary, and waits only because writes are held. */
static void
check_kept_primary(struct client *c, usec_t now)
{
    if (cluster_write_hold(client_cluster(c)) == HOLD_NONE || c->lease.primary->stream.ended)
        start_afresh(c);
    else if (now >= acquire_deadline(&c->wait.acquisition, c->identity.account))
        time_out(c);
    else
        client_wake_at(c, now + ACQUIRE_POLL_PERIOD);
}

static void
check_acquisition(struct client *c, usec_t now)
{
    struct acquisition *a = &c->wait.acquisition;

    vouch_if_blocked(c);
    if (is_standby_out_of_reach(c)) {
        route_again(c);
        return;
    }
    if (acquire_is_queued(a) && !acquire_wants(a, c->identity.account, a->node)) {
        if (wants_standby(c)) {
            avoid_standby(c);
            return;
        }
        acquire_leave(a);
    }
    if (now >= acquire_deadline(a, c->identity.account)) {
        time_out(c);
        return;
    }
    client_wake_at(c, MIN(acquire_deadline(a, c->identity.account), now + ACQUIRE_CHECK_PERIOD));
    if (!acquire_is_queued(a))
        try_acquire(c);
}

void
connection_wait_check(struct client *c, usec_t now)
{
    if (obey_pause(c))
        return;
    if (c->wait.paused)
        start_afresh(c);
    else if (!wants_standby(c) && c->lease.primary)
        check_kept_primary(c, now);
    else
        check_acquisition(c, now);
}
