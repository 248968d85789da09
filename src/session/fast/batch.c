/*
 * batch.c - which reads share a connection, and with whom
 *
 * Nothing waits to fill a batch: a read joins one that is already running, or starts one. All that
 * join in one turn of the event loop reach the server in one write.
 */
#include "session/fast/batch.h"

#include "session/client/client.h"
#include "session/exec/accounting.h"
#include "session/exec/settings_sync.h"
#include "session/exec/statement_log.h"
#include "session/fast/batch_connection.h"
#include "session/fast/batch_messages.h"
#include "session/fast/read_cost.h"
#include "shared/stats.h"

/* Beyond either of these a read gets another connection, which the server can run in parallel. */
#define ITEM_LIMIT 8
#define BACKLOG_LIMIT (2 * MSEC)
/*
 * A batch takes items for this long. One that was refilled for ever would keep its connection from
 * those who wait in the pool, and its backend would never give up the CPU to another batch's.
 */
#define JOINING_TIME MSEC

/* How a unit would run in a batch. */
struct item_plan {
    usec_t cost;
    struct auto_statement *auto_statement;
    struct cached_statement *cached;
};

/* Whether it can run on a shared connection without being auto-prepared. */
static bool
is_shareable(const struct client *c, const struct simple_unit *u)
{
    const struct statement *st = u->first->view.statement;

    if (u->is_query || u->parses)
        return true;
    return st->alias[0] && st->type_count == u->bind.count &&
           st->parsed_under == settings_for_parsing(c->state.settings.current);
}

/* An item is a transaction of its own on the server, under the session's own settings. */
static bool
is_own_transaction(const struct client *c)
{
    if (c->lease.run == RUN_STANDALONE)
        return transaction_is_deferred(c) && !c->local_settings.setters && !c->state.portals.first;
    return c->transaction.state == TRANSACTION_NONE;
}

static bool
may_batch(const struct client *c, const struct client_message *msg)
{
    return conf->read_batching && !c->identity.session_mode && msg->facts &&
           msg->facts->kind == SQL_READ &&
           (!c->lease.primary || c->lease.primary == c->lease.server) && is_own_transaction(c) &&
           !c->attempt.next_on_primary;
}

static enum miss_reason
plan_item(struct client *c, const struct simple_unit *u, struct item_plan *t)
{
    const struct sql_facts *facts = u->first->facts;
    struct verdict v;

    t->cost = read_cost_of(c, facts->id);
    if (!t->cost)
        return read_cost_obstacle(c, facts->id);
    if (output_is_backlogged(c))
        return MISS_PROTOCOL;
    route_classify(&c->route, facts, u->text, u->text_len, &v);
    /* An item may run twice, and a function can hide a write. */
    if (!v.read || v.user_function ||
        (v.reason != REASON_BALANCED && v.reason != REASON_BALANCING_OFF))
        return v.user_function ? MISS_FUNCTION : MISS_NOT_A_READ;
    t->auto_statement = auto_prepare_find(c, u);
    t->cached = auto_prepare_ready(t->auto_statement, c);
    if (t->cached)
        return MISS_NONE;

    bool on_trial = t->auto_statement && auto_prepare_wants_trial(t->auto_statement, c->active_at);
    if (!on_trial && is_shareable(c, u))
        return MISS_NONE;
    auto_prepare_unref(t->auto_statement);
    return on_trial ? MISS_WARMING_UP : MISS_PROTOCOL;
}

static bool
has_room(struct batch *batch, usec_t cost, usec_t now)
{
    /* While its write has yet to be made, more reads can join that, however long the turn takes. */
    bool filling = batch->rescue || batch->server->stream.queued;

    if ((now - batch->opened_at > JOINING_TIME && !filling) || !server_is_current(batch->server))
        batch->closed = true;
    if (batch->closed)
        return false;
    return batch->rescue ||
           (batch->item_count < ITEM_LIMIT && batch->backlog + cost <= BACKLOG_LIMIT);
}

static struct batch *
batch_with_room(struct batch_group *group, usec_t cost, usec_t now)
{
    struct batch *best = NULL;

    for (struct batch *batch = group ? LIST_FIRST(&group->batches) : NULL; batch;
         batch = LIST_NEXT(batch, link)) {
        if (has_room(batch, cost, now) &&
            (!best || batch->rescue || (!best->rescue && batch->backlog < best->backlog)))
            best = batch;
    }
    return best;
}

/* To the client, the read is part of its transaction, and so is the portal that it leaves. */
static void
note_standalone(const struct batch_item *item, const struct simple_unit *u)
{
    struct client *c = item->client;
    struct client_message bind = {.r = u->bind, .facts = u->first->facts};

    transaction_note_standalone_read(c);
    bind.view.statement = u->parses ? item->unnamed : u->first->view.statement;
    if (u->is_query)
        detached_portal_forget(c);
    else
        detached_portal_note_bind(c, &bind);
}

static void
add_item(struct batch *batch, struct client *c, const struct simple_unit *u,
         const struct item_plan *t)
{
    struct batch_item *item = batch_add(batch, c, u, t->cost);
    struct buf *out = &batch->server->stream.out;
    size_t unsent = buf_len(out);

    item->queued_at = batch->bytes_queued;
    if (t->cached) {
        item->auto_statement = t->auto_statement;
        item->cached = cached_statement_ref(t->cached);
    } else {
        auto_prepare_count_miss(t->auto_statement, c, u);
        auto_prepare_unref(t->auto_statement);
    }
    item->sets_unnamed = u->is_query || u->parses;
    statement_log_sent(c, batch->server, u->first->facts, c->lease.reason, u->text, u->text_len);
    if (batch->item_count > 1)
        stats_count_event(STAT_BATCHED_READ);
    batch_write_item(item, u);
    batch->bytes_queued += buf_len(out) - unsent;
    if (c->lease.run == RUN_STANDALONE)
        note_standalone(item, u);
    /* Only a client's own lease evicts statements, so a full connection goes back to the pool. */
    batch->closed |= conf->max_prepared_statements &&
                     batch->server->prepared.count > (unsigned)conf->max_prepared_statements;
    stream_send(&batch->server->stream);
}

static bool
fits(const struct client *c, const struct server *s)
{
    return s->settings == c->state.settings.current && !s->traits.settings_unknown &&
           !s->traits.statements_unknown && plan_cache_is_common(s);
}

static bool
find_spare(struct client *c, struct batch_group *group)
{
    struct server *s =
        group->spare ? NULL
                     : pool_take(c->identity.account, group->node, 0, c->state.settings.current);

    if (s && fits(c, s))
        batch_new(c, s);
    else if (s && !plan_cache_is_common(s))
        server_discard_plans(s); /* or it could stay idle, and unfit, for good */
    else if (s)
        server_release(s);
    return group->spare != NULL;
}

static bool
join_group(struct client *c, const struct simple_unit *u, struct batch_group *group)
{
    struct item_plan t = {0};

    if (plan_item(c, u, &t) != MISS_NONE)
        return false;

    struct batch *batch = batch_with_room(group, t.cost, c->active_at);
    if (!batch || (!batch->rescue && !find_spare(c, group))) {
        auto_prepare_unref(t.auto_statement);
        return false;
    }
    accounting_count(c, TRAFFIC_ASSIGNMENTS);
    add_item(batch, c, u, &t);
    return true;
}

bool
batch_join(struct client *c, const struct client_message *msg, int target)
{
    struct batch_group *group;
    struct simple_unit u;

    if (!may_batch(c, msg))
        return false;
    group = batch_group_find(c->identity.account,
                             target < 0 ? cluster_primary(client_cluster(c)) : target,
                             c->state.settings.current);
    if (!group || simple_unit_read(c, msg, &u) != MISS_NONE)
        return false;

    bool joined = join_group(c, &u, group);
    buf_free(&u.storage);
    return joined;
}

void
batch_count_miss(const struct client *c, const struct client_message *msg, enum miss_reason reason)
{
    if (conf->read_batching && !c->identity.session_mode && msg->facts &&
        msg->facts->kind == SQL_READ)
        stats_count_miss(FAST_BATCHING, reason);
}

bool
batch_begin(struct client *c, const struct simple_unit *u)
{
    struct server *s = c->lease.server;
    struct item_plan t = {0};
    enum miss_reason miss;

    if (!may_batch(c, u->first))
        miss = c->attempt.next_on_primary ? MISS_RERUN : MISS_TRANSACTION;
    else
        miss = pending_head(&s->pending) || s->unsynced ? MISS_CONNECTION : plan_item(c, u, &t);
    if (miss) {
        batch_count_miss(c, u->first, miss);
        return false;
    }
    /* This read runs alone, behind a preamble that makes the connection fit for the next batch. */
    if (!plan_cache_is_common(s)) {
        auto_prepare_unref(t.auto_statement);
        batch_count_miss(c, u->first, MISS_CONNECTION);
        plan_cache_disown(s);
        settings_sync_connection(c);
        return false;
    }
    lease_drop(c, s);
    attempt_end_all(c);

    struct batch_group *group =
        batch_group_find(c->identity.account, s->node, c->state.settings.current);
    struct batch *batch = batch_with_room(group, t.cost, c->active_at);

    if (batch && group->spare) {
        server_release(s);
    } else if (batch) {
        batch_new(c, s);
    } else {
        struct batch *spare = group ? group->spare : NULL;

        batch = batch_new(c, s);
        batch_open(batch, c->active_at);
        batch->group->spare = spare;
    }
    add_item(batch, c, u, &t);
    return true;
}
