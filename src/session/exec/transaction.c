/* transaction.c - the transaction's state machine, and deferring a BEGIN */
#include "session/exec/transaction.h"

#include "base/invariant.h"
#include "session/client/client.h"
#include "session/exec/route_unit.h"
#include "session/exec/settings_sync.h"

/* The most by which postponing a BEGIN moves now(), and the server's own time limits. */
#define POSTPONE_LIMIT (10 * MSEC)

static enum transaction_state
state_for(char status)
{
    return status == 'I' ? TRANSACTION_NONE : status == 'T' ? TRANSACTION_OPEN : TRANSACTION_FAILED;
}

static bool
is_deferred_or_opening(enum transaction_state state)
{
    return state >= TRANSACTION_DEFERRED && state <= TRANSACTION_OPENING_FAILED;
}

enum transaction_state
transaction_next(enum transaction_state state, enum transaction_event event, char status)
{
    switch (event) {
    case ON_DEFER:
        return state <= TRANSACTION_DEFERRED ? TRANSACTION_DEFERRED : TRANSACTION_IMPOSSIBLE;
    case ON_SEND:
        return state == TRANSACTION_DEFERRED          ? TRANSACTION_OPENING
               : state == TRANSACTION_DEFERRED_FAILED ? TRANSACTION_OPENING_FAILED
                                                      : TRANSACTION_IMPOSSIBLE;
    case ON_TAKE_BACK:
        return state == TRANSACTION_OPENING          ? TRANSACTION_DEFERRED
               : state == TRANSACTION_OPENING_FAILED ? TRANSACTION_DEFERRED_FAILED
                                                     : state;
    case ON_END_DEFERRAL:
        return is_deferred_or_opening(state) ? state_for(status) : state;
    case ON_SERVER_STATUS:
        return is_deferred_or_opening(state) || state == TRANSACTION_FAILED_ELSEWHERE
                   ? state
                   : state_for(status);
    case ON_ERROR:
        return state == TRANSACTION_DEFERRED ? TRANSACTION_DEFERRED_FAILED
               : state == TRANSACTION_OPEN   ? TRANSACTION_FAILED_ELSEWHERE
                                             : state;
    case ON_ABORT_SENT:
        return state == TRANSACTION_FAILED_ELSEWHERE ? state_for(status) : TRANSACTION_IMPOSSIBLE;
    }
    return TRANSACTION_IMPOSSIBLE;
}

char
transaction_server_status(const struct client *c)
{
    if (c->lease.server && c->lease.run == RUN_SNAPSHOT)
        return c->lease.server->status;
    return c->lease.primary ? c->lease.primary->status : 'I';
}

/* The one place where the state changes. */
static void
transition(struct client *c, enum transaction_event event)
{
    static const char *const names[] = {
        [TRANSACTION_NONE] = "none",
        [TRANSACTION_DEFERRED] = "deferred",
        [TRANSACTION_DEFERRED_FAILED] = "deferred and failed",
        [TRANSACTION_OPENING] = "opening",
        [TRANSACTION_OPENING_FAILED] = "opening and failed",
        [TRANSACTION_OPEN] = "open",
        [TRANSACTION_FAILED] = "failed",
        [TRANSACTION_FAILED_ELSEWHERE] = "failed elsewhere",
    };
    struct transaction *t = &c->transaction;
    enum transaction_state next = transaction_next(t->state, event, transaction_server_status(c));

    invariant(next != TRANSACTION_IMPOSSIBLE);
    if (next == t->state || next == TRANSACTION_IMPOSSIBLE)
        return;
    client_log_transition(c, "transaction", names[t->state], names[next]);
    if (transaction_is_deferred(c) &&
        (next == TRANSACTION_NONE || next == TRANSACTION_DEFERRED_FAILED))
        local_settings_undo(c);
    t->state = next;
    if (!is_deferred_or_opening(next)) {
        local_settings_forget(c);
        statement_assign(&t->begin, NULL);
        t->has_read = t->begin_is_portal = t->postponed = false;
    }
}

bool
transaction_is_opening(const struct client *c)
{
    return c->transaction.state == TRANSACTION_OPENING ||
           c->transaction.state == TRANSACTION_OPENING_FAILED;
}

bool
transaction_is_deferred(const struct client *c)
{
    return c->transaction.begin && !transaction_is_opening(c);
}

bool
transaction_deferral_failed(const struct client *c)
{
    return c->transaction.state == TRANSACTION_DEFERRED_FAILED ||
           c->transaction.state == TRANSACTION_OPENING_FAILED;
}

bool
transaction_is_on_primary(const struct client *c)
{
    return c->lease.primary && c->lease.primary->status != 'I';
}

char
transaction_status(const struct client *c)
{
    switch (c->transaction.state) {
    case TRANSACTION_NONE:
        return 'I';
    case TRANSACTION_DEFERRED:
        return c->transaction.begin ? 'T' : 'I';
    case TRANSACTION_OPEN:
        return 'T';
    case TRANSACTION_OPENING:
    case TRANSACTION_OPENING_FAILED:
        return transaction_server_status(c);
    default:
        return 'E';
    }
}

enum isolation
transaction_isolation(const struct client *c, const struct sql_facts *begin)
{
    uint32_t flags = begin ? begin->flags : 0;

    if (flags & SQL_READ_COMMITTED)
        return ISOLATION_READ_COMMITTED;
    if (flags & SQL_REPEATABLE_READ)
        return ISOLATION_REPEATABLE_READ;
    return flags & SQL_SERIALIZABLE ? ISOLATION_SERIALIZABLE : c->state.settings.isolation;
}

void
transaction_inform_router(struct client *c)
{
    route_set_in_transaction(&c->route, c->transaction.begin || transaction_is_on_primary(c));
}

bool
transaction_can_defer(struct client *c, const struct sql_facts *begin)
{
    enum isolation level = transaction_isolation(c, begin);
    /* A server delivers no notification inside a transaction, and times it from its BEGIN. */
    bool observable = c->state.pins.held & PIN_LISTEN ||
                      session_settings_timeouts(&c->state.settings).transaction;

    if (!conf->defer_begin || c->transaction.has_read || observable)
        return false;
    if (route_unit_obstacle(c) != REASON_BALANCED)
        return level == ISOLATION_READ_COMMITTED && route_unit_gains_by_deferring(c);
    /* What follows AND CHAIN, or a COMMIT in the same Query, would stay on a standby, with no
     * fence. */
    if (conf->read_your_writes == READ_YOUR_WRITES_CLUSTER)
        return level == ISOLATION_READ_COMMITTED;
    return level == ISOLATION_READ_COMMITTED ||
           (level == ISOLATION_REPEATABLE_READ && begin->flags & SQL_READ_ONLY &&
            !c->state.pins.held && !c->identity.account->snapshots_need_primary &&
            clock_now() >= c->identity.account->no_snapshots_before);
}

/* A preamble that fails costs its connection, which must therefore hold nothing of the client's. */
bool
transaction_can_postpone(const struct client *c)
{
    return conf->defer_begin && c->transaction.state == TRANSACTION_NONE && !client_pins(c) &&
           !client_is_held(c) && !c->identity.dedicated;
}

void
transaction_defer(struct client *c, struct statement *begin, bool is_portal)
{
    transition(c, ON_DEFER);
    statement_assign(&c->transaction.begin, begin);
    c->transaction.begin_is_portal = is_portal;
}

void
transaction_postpone(struct client *c, struct statement *begin, bool is_portal)
{
    transaction_defer(c, begin, is_portal);
    c->transaction.postponed = true;
    lease_reserve(c);
}

usec_t
transaction_postponed_until(const struct client *c)
{
    if (!c->transaction.postponed || c->transaction.state != TRANSACTION_DEFERRED ||
        !c->lease.reserved || c->wait.purpose || c->input.local_left > 0 || c->phase != PHASE_READY)
        return 0;
    return c->lease.since + POSTPONE_LIMIT;
}

void
transaction_open_postponed(struct client *c)
{
    lease_set_route(c, RUN_PRIMARY, REASON_TRANSACTION);
    lease_begin(c, c->lease.primary, true);
    transaction_inform_router(c);
    settings_sync_connection(c);
    transaction_open(c);
    pipeline_sync(c);
    input_block(c);
}

void
transaction_note_standalone_read(struct client *c)
{
    if (transaction_is_on_primary(c))
        return;
    transition(c, ON_DEFER);
    c->transaction.has_read = true;
    c->transaction.begin_is_portal = false;
}

void
transaction_note_portal_closed(struct client *c)
{
    c->transaction.begin_is_portal = false;
}

void
transaction_open(struct client *c)
{
    struct transaction *t = &c->transaction;

    if (!is_deferred_or_opening(t->state))
        return;
    if (t->begin)
        pipeline_run_own(c, t->begin->text, t->begin_is_portal ? "" : OWN_NAME, FATE_HIDE,
                         REPLY_PREAMBLE);
    if (t->state == TRANSACTION_DEFERRED)
        local_settings_send(c);
    /* After any query the server refuses SET TRANSACTION, as it would have after the client's. */
    if (t->has_read)
        pipeline_run_own(c, "SELECT", OWN_NAME, FATE_HIDE, REPLY_PREAMBLE);
    pipeline_end_preamble(c);
    if (t->state == TRANSACTION_DEFERRED_FAILED)
        pipeline_abort(c);
    transition(c, ON_SEND);
    pipeline_set_unit_started(c, !t->begin);
    t->plain = t->begin && !t->postponed &&
               transaction_isolation(c, t->begin->facts) == ISOLATION_READ_COMMITTED;
}

void
transaction_take_back(struct client *c)
{
    transition(c, ON_TAKE_BACK);
}

void
transaction_confirm_opening(struct client *c)
{
    if (transaction_is_opening(c))
        transition(c, ON_END_DEFERRAL);
}

void
transaction_forget_deferred(struct client *c)
{
    if (c->transaction.state != TRANSACTION_NONE)
        transition(c, ON_END_DEFERRAL);
}

void
transaction_follow_server(struct client *c)
{
    transition(c, ON_SERVER_STATUS);
}

void
transaction_fail(struct client *c)
{
    const struct server *s = c->lease.server;
    bool away_from_primary = c->lease.primary && s != c->lease.primary;

    detached_portal_end_implicit(c);
    if (c->transaction.state == TRANSACTION_DEFERRED)
        transition(c, c->transaction.begin ? ON_ERROR : ON_END_DEFERRAL);
    /* If replies are owed, the error was the server's own. */
    if (s && !pending_head(&s->pending) && (s->unsynced || s->status == 'T')) {
        pipeline_abort(c);
        pipeline_set_unit_started(c, false);
    }
    if (away_from_primary && c->lease.primary->status == 'T') {
        transition(c, ON_ERROR);
        input_block(c);
    }
}

void
transaction_send_abort(struct client *c)
{
    transition(c, ON_ABORT_SENT);
    pipeline_abort(c);
}

void
transaction_end_plain(struct client *c)
{
    c->transaction.plain = false;
}

void
transaction_free(struct client *c)
{
    statement_assign(&c->transaction.begin, NULL);
}
