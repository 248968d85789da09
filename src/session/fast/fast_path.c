/* fast_path.c - choosing how a simple unit runs on its client's own connection, and timing it */
#include "session/fast/fast_path.h"

#include "session/client/client.h"
#include "session/exec/forward.h"
#include "session/exec/savepoint.h"
#include "session/fast/auto_prepare.h"
#include "session/fast/batch.h"
#include "session/fast/cached_query.h"
#include "session/fast/guarded_bind.h"
#include "session/fast/query_source.h"
#include "session/fast/read_cost.h"
#include "shared/stats.h"

/* Why the transaction that the conversation is part of rules auto_prepare out. */
static enum miss_reason
transaction_obstacle(const struct client *c)
{
    /* A standby ends the session for a recovery conflict inside a savepoint. */
    if (c->lease.run == RUN_SNAPSHOT)
        return MISS_TRANSACTION;
    if (!savepoint_is_needed(c))
        return MISS_NONE;
    if (transaction_is_opening(c) ? !c->transaction.begin || transaction_deferral_failed(c)
                                  : c->lease.server->status != 'T')
        return MISS_TRANSACTION;
    /* A Parse may depend on its own DDL, or on a setting that an unknown function has set. */
    if (route_changed_schema(&c->route))
        return MISS_TRANSACTION;
    return client_lookup_is_due(c) ? MISS_WARMING_UP : MISS_NONE;
}

/* All of the reply is held until the Bind has succeeded, so that the original can still be run. */
static void
send_auto_prepared(struct client *c, const struct simple_unit *u)
{
    struct statement *st = u->parses ? c->fast.cached->described : u->first->view.statement;
    struct client_message bind = {.r = u->bind, .facts = st->facts, .view.statement = st};
    struct request whole = {.m = u->first->r.m};

    guarded_bind(c, u, FATE_FORWARD);
    if (u->parses) {
        put_empty(output_buffer(c), '1');
        names_set_unnamed(&c->state.names, st);
    }
    names_set_unnamed_unbound(&c->state.names, false);
    detached_portal_note_bind(c, &bind);
    forward_tail(c, u->tail_bytes, u->tail);
    whole.m.type = 'S';
    whole.m.size = u->len;
    input_consume(c, &whole, true);
    input_block(c);
}

/*
 * A write's literals must be known to fit their columns. Those are certain only on a connection
 * whose guard has described them, and fails if they change. Any other first gets a dry run. If the
 * Query then meets yet another connection, it is sent as it came.
 */
static bool
try_cached_query(struct client *c, const struct simple_unit *u, struct cached_statement *cs,
                 bool after_dry_run)
{
    bool needs_dry_run = cs->wants_columns && (buf_len(&cs->columns) == 0 ||
                                               !cached_statement_is_on(cs, c->lease.server));

    if (needs_dry_run ? after_dry_run
                      : cs->wants_columns && !query_source_fits(c, u, &cs->columns)) {
        stats_count_miss(FAST_AUTO_PREPARE, needs_dry_run ? MISS_CONNECTION : MISS_SIMPLE_QUERY);
        return false;
    }
    c->fast.cached = cached_statement_ref(cs);
    if (needs_dry_run)
        cached_query_dry_run(c, u);
    else
        cached_query_send(c, u);
    return true;
}

/* parsed is the id of the cached statement whose Parse this unit has waited for, or 0. */
static bool
try_auto_prepare(struct client *c, const struct simple_unit *u, uint64_t parsed, bool after_dry_run)
{
    struct auto_statement *p = auto_prepare_find(c, u);
    struct cached_statement *cs = auto_prepare_ready(p, c);

    c->fast.statement = p;
    if (!cs) {
        auto_prepare_count_miss(p, c, u);
        if (p)
            auto_prepare_trial_sent(p);
        return false;
    }
    /* Where clients with different settings take turns, its guards would be parsed every time. */
    if (plan_cache_is_discarding(c)) {
        stats_count_miss(FAST_AUTO_PREPARE, MISS_CONNECTION);
        return false;
    }
    if (u->is_query)
        return try_cached_query(c, u, cs, after_dry_run);
    c->fast.cached = cached_statement_ref(cs);
    if (cs->kind != SOURCE_BIND || !guarded_bind_must_wait(c, u, cs->id == parsed))
        send_auto_prepared(c, u);
    return true;
}

bool
fast_path_start(struct client *c, const struct client_message *msg)
{
    uint64_t parsed = c->fast.cached ? c->fast.cached->id : 0;
    enum miss_reason miss = transaction_obstacle(c);
    bool after_dry_run = c->attempt.next_after_dry_run;
    struct simple_unit u = {0};

    /* Left by this unit's wait for a Parse, or by an earlier unit that the proxy itself failed. */
    if (c->fast.began)
        fast_path_finish(c, false);
    if (!miss)
        miss = simple_unit_read(c, msg, &u);
    attempt_clear_rerun(c, RERUN_ORDINARY);
    attempt_clear_rerun(c, RERUN_AFTER_DRY_RUN);
    if (miss) {
        batch_count_miss(c, msg, savepoint_is_needed(c) ? MISS_TRANSACTION : miss);
        if (auto_prepare_applies(c, msg))
            stats_count_miss(FAST_AUTO_PREPARE, miss);
        return false;
    }
    if (!parsed && batch_begin(c, &u)) {
        buf_free(&u.storage);
        return true;
    }
    c->fast.began = c->active_at;
    c->fast.shape = msg->facts->kind == SQL_READ ? msg->facts->id : 0;
    c->fast.reply_bytes = 0;
    c->fast.generation = plan_cache_generation(c);

    bool taken = try_auto_prepare(c, &u, parsed, after_dry_run);
    buf_free(&u.storage);
    return taken;
}

void
fast_path_note_reply(struct client *c, size_t len)
{
    c->fast.reply_bytes = (uint32_t)MIN(c->fast.reply_bytes + len, UINT32_MAX);
}

void
fast_path_finish(struct client *c, bool clean)
{
    struct fast_path *f = &c->fast;

    if (clean && f->shape && conf->read_batching)
        read_cost_record(c, f->shape, c->active_at - f->began, f->reply_bytes);
    if (clean && f->statement && attempt_has(c, ATTEMPT_AUTO_PREPARED))
        auto_prepare_ran(f->statement, f->began, c->active_at);
    else if (clean && f->statement && !f->cached)
        auto_prepare_trial_done(f->statement, c, f->generation, f->began, c->active_at);
    attempt_end(c, ATTEMPT_AUTO_PREPARED);
    auto_prepare_unref(f->statement);
    cached_statement_unref(f->cached);
    *f = (struct fast_path){.item = f->item};
}

void
fast_path_failed(struct client *c, const struct message *error)
{
    auto_prepare_failed(c->fast.statement, c->fast.cached, error);
}

void
fast_path_take_check(struct client *c, enum reply_action action, const struct message *m)
{
    if (!c->fast.cached)
        return;

    struct statement *unnamed = statement_ref(c->state.names.unnamed.statement);
    cached_statement_take_reply(c->fast.cached, c->lease.server, action, m, &unnamed);
    names_set_unnamed(&c->state.names, unnamed);
    statement_unref(unnamed);
}

void
fast_path_set_item(struct client *c, struct batch_item *item)
{
    c->fast.item = item;
}
