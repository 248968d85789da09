/* client_lookup.c - holding a client until its statements' names are known, and no longer */
#include "session/exec/client_lookup.h"

#include <stdlib.h>

#include "changes/relcache.h"
#include "session/client/client.h"
#include "session/exec/admin_control.h"
#include "session/exec/background_lookup.h"
#include "session/exec/catalog_query.h"
#include "session/exec/missed_statements.h"
#include "session/exec/pending_commits.h"
#include "session/exec/side_effects.h"

/* A look-up on a client's own connection waits this long for the client to pause. */
#define BUSY_CLIENT_WAIT (50 * MSEC)

struct lookup_state {
    LIST_ENTRY(lookup_state) link;
    struct client *client;
    struct missed_statements missed;
    const struct sql_facts *explained; /* a reference; it has not run */
    usec_t since;          /* when the client was first idle with statements listed, or 0 */
    uint32_t generation;   /* when the first was sent */
    bool runs_code;        /* the quick check has failed */
    bool hid_settings;     /* and the connection's plan cache has yet to be told */
    enum whereabouts lost; /* where state has been lost; ON_CONNECTION if none has */

    /* The query on the client's own connection */
    struct internal_query query;
    struct lookup *lookup;
    enum catalog_timeout timeout;
    usec_t in_the_way_since; /* or 0 */
    bool may_give_way, cancelled;
};

static LIST_HEAD(, lookup_state) states;

static struct lookup_state *
state_of(struct client *c)
{
    if (!c->lookup.state) {
        c->lookup.state = xmalloc(sizeof *c->lookup.state);
        *c->lookup.state = (struct lookup_state){
            .client = c, .generation = relcache_generation(client_database(c))};
        LIST_INSERT_HEAD(&states, c->lookup.state, link);
    }
    return c->lookup.state;
}

static usec_t
time_waited(const struct lookup_state *state)
{
    return state->since ? clock_now() - state->since : 0;
}

static void
poll_later(struct client *c)
{
    client_wake_at(c, clock_now() + LOOKUP_POLL);
}

/* Returns false if only the client's own connection can run the look-up. */
static bool
request_lookup(const struct client *c, bool pool_wanted)
{
    const struct lookup_state *state = c->lookup.state;
    const struct lookup_request request = {.account = c->identity.account,
                                           .session_mode = c->identity.session_mode,
                                           .pool_wanted = pool_wanted,
                                           .waited = time_waited(state),
                                           .facts = missed_facts(&state->missed),
                                           .count = missed_count(&state->missed)};

    /* A dedicated client's login may be the only kind that works, or may run a trigger. */
    return !c->identity.dedicated && !admin_may_hold(c, CURRENT_PRIMARY) &&
           background_lookup_request(&request);
}

void
client_lookup_note(struct client *c, const struct sql_facts *facts, bool unresolved)
{
    uint32_t generation = relcache_generation(client_database(c));

    if (!missed_add(&state_of(c)->missed, facts, generation, unresolved)) {
        /* It will not be classified later, so it may have done anything. */
        route_note_writes(&c->route, sql_facts_unknown(), &(struct verdict){0});
        route_note_schema_change(&c->route);
        if (facts->function_count > 0)
            pins_add(&c->state.pins, PIN_OPAQUE);
    }
    /* The standby's connection is not kept, so the answer should be there by the end. */
    if (c->lease.run == RUN_SNAPSHOT)
        request_lookup(c, false);
}

void
client_lookup_commit(struct client *c)
{
    const struct lookup_state *state = c->lookup.state;

    route_commit(&c->route);
    if (!state || !c->lease.primary || c->lease.server != c->lease.primary)
        return;
    for (size_t i = 0; i < missed_count(&state->missed); i++) {
        const struct missed_statement *st = missed_at(&state->missed, i);

        if (!st->open || !st->unresolved)
            continue;

        struct late_commit commit = route_late_commit(&c->route, st->facts, st->generation);
        commit.backend = server_pid(c->lease.primary);
        commit.succeeded = role_commands_may_have_committed(c) || st->facts->flags & SQL_MAY_COMMIT;
        /* A function that was created behind the proxy's back may not have been searched yet. */
        commit.may_change_logins =
            commit.succeeded && (commit.may_hide_ddl || st->facts->function_count > 0);
        pending_commits_add(c->identity.account, &commit, !c->identity.dedicated,
                            c->identity.session_mode);
    }
    pending_commits_resolve(c->identity.account);
}

/*
 * Applies what is known of the statement by now. Returns true if that is all. A finding is applied
 * once: it causes a read-back, after which this is called again, perhaps with names still unknown.
 */
static bool
apply_findings(struct client *c, struct missed_statement *st)
{
    struct verdict v;

    route_classify(&c->route, st->facts, "", 0, &v);
    if (v.unread_code && st->where == ON_CONNECTION && c->lease.primary)
        c->lease.primary->traits.ran_unread_code = true;
    if (st->where != ON_CONNECTION) {
        if (v.pins || v.settings)
            c->lookup.state->lost = st->where;
    } else if (missed_note_findings(st, &v)) {
        c->lookup.state->hid_settings |= side_effects_hide_settings(&v);
        pins_add(&c->state.pins, v.pins);
        pid_watch_note_lookup(c, &v);
        if (v.settings)
            session_settings_note_code(&c->state.settings, &c->state.pins, v.settings);
        if (v.pins || v.may_unpin)
            pins_request_check(&c->state.pins);
    }
    return st->unresolved ? !v.unresolved : !v.missed;
}

static bool
is_closed_and_known(struct missed_statement *st, void *client)
{
    return !st->open && apply_findings(client, st);
}

static void
review_statements(struct lookup_state *state)
{
    missed_remove_if(&state->missed, is_closed_and_known, state->client);
}

void
client_lookup_review_all(const struct database *database)
{
    for (struct lookup_state *state = LIST_FIRST(&states); state; state = LIST_NEXT(state, link))
        if (client_database(state->client) == database)
            review_statements(state);
}

static void
take_row(struct internal_query *q, struct reader *row, unsigned columns)
{
    struct lookup *lookup = CONTAINER_OF(q, struct lookup_state, query)->lookup;

    if (lookup)
        catalog_lookup_row(lookup, row, columns);
}

static void
take_error(struct internal_query *q, const struct message *m)
{
    struct lookup_state *state = CONTAINER_OF(q, struct lookup_state, query);

    state->timeout = catalog_timeout_of(m, state->cancelled);
}

static void
end_check(struct client *c, struct lookup_state *state)
{
    state->runs_code = state->query.failed || state->query.rows > 0;
    if (state->runs_code)
        return;
    for (size_t i = 0; i < missed_count(&state->missed); i++)
        pending_commits_note_plain(c->identity.account, missed_at(&state->missed, i)->facts);
    missed_clear(&state->missed);
}

static enum read_step
end_query(struct internal_query *q, struct server *s)
{
    struct lookup_state *state = CONTAINER_OF(q, struct lookup_state, query);
    struct client *c = state->client;
    struct account *account = c->identity.account;

    if (c->lookup.step == LOOKUP_STEP_CHECK) {
        end_check(c, state);
    } else {
        catalog_lookup_end(state->lookup, q->failed, state->timeout,
                           time_waited(state) > LOOKUP_OVERDUE);
        state->lookup = NULL;
        if (state->timeout != TIMEOUT_NONE)
            account->slow_lookups_until = clock_now() + LOOKUP_PAUSE;
        /* Unless it gave way, trying again at once would only fail again. */
        if (state->timeout != TIMEOUT_NONE && state->timeout != TIMEOUT_GAVE_WAY)
            account->no_lookup_before = clock_now() + LOOKUP_PAUSE;
    }
    /* A cancel that is still on its way must not meet the client's next statement. */
    c->lookup.step = s->cancels > 0 ? LOOKUP_STEP_AWAIT : LOOKUP_STEP_NONE;
    poll_later(c);
    transaction_follow_server(c); /* its ReadyForQuery has set the server's status too */
    return READ_ON;
}

static struct internal_query *
begin_query(struct client *c, enum lookup_step step)
{
    struct lookup_state *state = c->lookup.state;

    state->query = (struct internal_query){.row = take_row, .error = take_error, .done = end_query};
    state->timeout = TIMEOUT_NONE;
    state->in_the_way_since = 0;
    state->may_give_way = state->cancelled = false;
    c->lookup.step = step;
    return &state->query;
}

/* Returns false if others have claimed all the names. */
static bool
ask_lookup(struct client *c, const struct sql_facts *const *facts, size_t count)
{
    struct lookup *lookup = lookup_create(client_database(c), facts, count);

    if (!lookup)
        return false;
    catalog_lookup_send(begin_query(c, LOOKUP_STEP_QUERY), c->lease.server, lookup);
    c->lookup.state->lookup = lookup;
    return true;
}

/* Returns false if the answer is known without asking. */
static bool
ask_check(struct client *c)
{
    struct lookup_state *state = c->lookup.state;
    struct buf sql = {0};

    state->runs_code =
        !catalog_put_plain_check(&sql, missed_facts(&state->missed), missed_count(&state->missed));
    if (!state->runs_code)
        catalog_query_send(begin_query(c, LOOKUP_STEP_CHECK), c->lease.server, buf_text(&sql));
    buf_free(&sql);
    return !state->runs_code;
}

/* Whether another client waits for the connection that this one would otherwise give back. */
static bool
keeps_others_waiting(const struct client *c)
{
    return !c->identity.session_mode && !c->identity.dedicated && !client_pins(c) &&
           server_is_wanted(c->lease.primary);
}

static bool
has_unread_message(const struct client *c)
{
    return buf_len(&c->stream.in) > 0 && *buf_head(&c->stream.in) != 'X';
}

/* Cancels the look-up on the client's own connection once it has been in somebody's way. */
static void
watch_lookup(struct client *c, struct lookup_state *state)
{
    usec_t now = clock_now();

    if (!has_unread_message(c) && !keeps_others_waiting(c))
        state->in_the_way_since = 0;
    else if (!state->in_the_way_since)
        state->in_the_way_since = now;
    if (!state->in_the_way_since || now - state->in_the_way_since < LOOKUP_GRACE) {
        poll_later(c);
        return;
    }
    state->may_give_way = false;
    state->cancelled = true;
    server_cancel(c->lease.server, -1);
}

/* For a held client: returns true if it has sent a query that helps to end the hold. */
static bool
ask_own_connection(struct client *c, struct lookup_state *state)
{
    struct account *account = c->identity.account;
    usec_t now = clock_now(), waited = time_waited(state);
    bool wanted = keeps_others_waiting(c), lately_slow = now < account->slow_lookups_until;
    bool in_background = request_lookup(c, server_is_wanted(c->lease.server));

    /* A reply that is owed goes out first. */
    if (c->input.owes_ready)
        return false;
    if (!state->runs_code && (lately_slow || waited > LOOKUP_GRACE) &&
        (wanted || pending_commits_suspect_ddl(account)) && ask_check(c)) {
        if (!lately_slow)
            account->slow_lookups_until = now + LOOKUP_PAUSE;
        return true;
    }

    /* Nothing else can free the connection, or else giving way has got nowhere. */
    bool urgent = (wanted && state->runs_code) || lookup_is_urgent(account, waited, now);
    bool good_moment = wanted || c->identity.dedicated || waited > BUSY_CLIENT_WAIT ||
                       now - c->active_at >= LOOKUP_POLL / 2;

    if (in_background || now < account->no_lookup_before ||
        (!urgent && (lately_slow || !good_moment)) ||
        !ask_lookup(c, missed_facts(&state->missed), missed_count(&state->missed)))
        return false;
    state->may_give_way = !urgent;
    return true;
}

/* Returns true if the client must wait for an answer. */
static bool
ask_explained(struct client *c, struct lookup_state *state)
{
    struct verdict v;

    route_classify(&c->route, state->explained, "", 0, &v);
    if (v.missed && clock_now() >= c->identity.account->no_lookup_before) {
        if (ask_lookup(c, &state->explained, 1))
            return true;
        if (v.unresolved) {
            c->lookup.step = LOOKUP_STEP_AWAIT;
            poll_later(c);
            return true;
        }
    }
    sql_facts_unref(state->explained);
    state->explained = NULL;
    c->lookup.explaining = false;
    return false;
}

static void
end_for_lost_state(struct client *c, enum whereabouts where)
{
    struct error err;

    if (where == LEFT_ON_STANDBY) {
        error_set(&err, SQLSTATE_CONNECTION_FAILURE,
                  "a read-only transaction left session state on a standby, and it has been lost");
        error_hint(&err, "Connect again: such transactions will now run on the primary.");
        c->identity.account->snapshots_need_primary = true;
    } else {
        error_set(&err, SQLSTATE_CONNECTION_FAILURE,
                  "lost the connection to the primary, which may have had session state");
    }
    input_set_owes_ready(c, false);
    client_fatal(c, &err);
}

/* The connection is idle. One to a standby is about to be given back, whatever is on it. */
static void
close_statements(struct client *c, struct lookup_state *state)
{
    struct server *s = c->lease.server;

    /* The client's own DDL no longer sets it apart from the relation cache. */
    route_forget_writes(&c->route);
    for (size_t i = 0; i < missed_count(&state->missed); i++) {
        struct missed_statement *st = missed_at(&state->missed, i);

        if (st->open && s != c->lease.primary) {
            st->where = LEFT_ON_STANDBY;
            s->spoiled |= st->facts->function_count > 0;
        }
        st->open = false;
    }
    if (!state->since)
        state->since = clock_now();
}

static void
set_held(struct client *c, bool held)
{
    /* The trigger or function that left some state may have been dropped since. */
    if (c->lookup.held && !held &&
        c->lookup.state->generation != relcache_generation(client_database(c))) {
        pins_add(&c->state.pins, CHECKABLE_PINS);
        pins_request_check(&c->state.pins);
    }
    c->lookup.held = held;
}

bool
client_lookup_is_due(const struct client *c)
{
    return c->lookup.state && missed_any(&c->lookup.state->missed, ON_CONNECTION);
}

bool
client_lookup_advance(struct client *c)
{
    struct lookup_state *state = c->lookup.state;
    bool on_primary = c->lease.server == c->lease.primary;

    if (!state || (!on_primary && c->lease.run != RUN_SNAPSHOT))
        return true;
    close_statements(c, state);
    review_statements(state);
    if (state->lost) {
        end_for_lost_state(c, state->lost);
        return false;
    }
    pending_commits_resolve(c->identity.account);
    if (missed_count(&state->missed) > 0)
        poll_later(c);
    if (!on_primary)
        return true;
    if (state->hid_settings)
        plan_cache_settings_change(c);
    state->hid_settings = false;
    set_held(c, client_lookup_is_due(c));
    if ((c->lookup.held && ask_own_connection(c, state)) ||
        (state->explained && ask_explained(c, state)))
        return false;
    if (missed_count(&state->missed) == 0) {
        pending_commits_resolve(c->identity.account);
        client_lookup_end(c);
    }
    return true;
}

/* Follows the statements that ran on a connection which the client no longer has. */
static void
poll_without_connection(struct client *c, struct lookup_state *state)
{
    review_statements(state);

    bool must_wait = missed_any(&state->missed, LOST_WITH_PRIMARY) &&
                     (!c->stream.ended || has_unread_message(c));
    if (must_wait && time_waited(state) > LOOKUP_OVERDUE &&
        clock_now() > primary_wait_deadline(c->identity.account, state->since))
        state->lost = LOST_WITH_PRIMARY;
    if (state->lost) {
        end_for_lost_state(c, state->lost);
    } else if (must_wait || missed_any(&state->missed, LEFT_ON_STANDBY)) {
        c->lookup.step = must_wait ? LOOKUP_STEP_AWAIT : LOOKUP_STEP_NONE;
        request_lookup(c, false);
        poll_later(c);
    } else if (missed_count(&state->missed) == 0 && !c->lookup.held && !state->explained) {
        client_lookup_end(c);
    }
}

void
client_lookup_on_timer(struct client *c)
{
    struct lookup_state *state = c->lookup.state;

    if (!state || c->phase != PHASE_READY)
        return;
    if (c->lookup.step == LOOKUP_STEP_QUERY && state->may_give_way) {
        watch_lookup(c, state);
    } else if (c->lookup.step == LOOKUP_STEP_AWAIT && c->lease.server &&
               c->lease.server->cancels > 0) {
        poll_later(c);
    } else if (c->lookup.step == LOOKUP_STEP_AWAIT || c->lookup.step == LOOKUP_STEP_NONE) {
        c->lookup.step = LOOKUP_STEP_NONE;
        poll_without_connection(c, state);
    }
}

void
client_lookup_lose_connection(struct client *c)
{
    struct lookup_state *state = c->lookup.state;

    if (!state)
        return;
    if (state->lookup)
        lookup_free(state->lookup);
    state->lookup = NULL;
    sql_facts_unref(state->explained);
    state->explained = NULL;
    for (size_t i = 0; i < missed_count(&state->missed); i++) {
        struct missed_statement *st = missed_at(&state->missed, i);

        st->where = st->where == ON_CONNECTION ? LOST_WITH_PRIMARY : st->where;
        st->open = false;
    }
    route_forget_writes(&c->route);
    state->since = clock_now();
    c->lookup.held = c->lookup.explaining = false;
    c->lookup.step = LOOKUP_STEP_AWAIT;
    poll_later(c);
}

void
client_lookup_end(struct client *c)
{
    struct lookup_state *state = c->lookup.state;

    if (!state)
        return;
    if (state->lookup)
        lookup_free(state->lookup);
    sql_facts_unref(state->explained);
    missed_clear(&state->missed);
    LIST_REMOVE(state, link);
    free(state);
    route_give_up_unresolved(&c->route);
    c->lookup.state = NULL;
    c->lookup.step = LOOKUP_STEP_NONE;
    c->lookup.held = c->lookup.explaining = false;
}

void
client_lookup_explain(struct client *c, const struct sql_facts *facts)
{
    state_of(c)->explained = facts;
    c->lookup.explaining = c->lookup.explain_tried = true;
}

bool
client_lookup_take_explain_tried(struct client *c)
{
    bool tried = c->lookup.explain_tried;

    c->lookup.explain_tried = false;
    return tried;
}
