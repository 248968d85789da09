/*
 * batch.c - which reads share a connection, and with whom
 *
 * Nothing waits for a batch: a read joins a lane that is already running, or starts one. All that
 * join in one turn of the event loop reach the server in one write.
 */
#include "config/config.h"
#include "session/lane.h"
#include "shared/cluster.h"
#include "shared/stats.h"

/* Beyond either of these a read gets another connection, which the server can run in parallel. */
#define RIDER_LIMIT 8
#define BACKLOG_LIMIT (2 * MSEC)
/*
 * A lane takes riders for this long. One that was refilled for ever would keep its connection from
 * those who wait in the pool, and its backend would never give up the CPU to another lane's.
 */
#define BOARDING_TIME MSEC

/* How a unit would ride. */
struct ticket {
    usec_t cost;
    struct promotion *promotion;
    struct statement *promoted;
};

static bool
is_shareable(const struct client *c, const struct simple_unit *u)
{
    const struct statement *st = u->first->view.statement;

    if (u->is_query || u->parses)
        return true;
    return st->alias[0] && st->type_count == u->bind.count &&
           st->parsed_under == settings_for_parsing(c->settings);
}

static bool
may_batch(const struct client *c, const struct order *o)
{
    return conf->read_batching && !c->session_mode && o->facts && o->facts->kind == SQL_READ &&
           (!c->primary || c->primary == c->server) && !c->early.begin && !c->early.read &&
           !c->retried;
}

static bool
get_ticket(struct client *c, const struct simple_unit *u, struct ticket *t)
{
    const struct sql_facts *facts = u->first->facts;
    struct verdict v;

    t->cost = pace_cost(c, facts->id);
    if (!t->cost || !is_shareable(c, u) || stream_backlogged(&c->stream))
        return false;
    route_judge(&c->route, facts, u->text, u->text_len, &v);
    /* A rider may run twice, and a function can hide a write. */
    if (!v.read || v.user_function ||
        (v.reason != REASON_BALANCED && v.reason != REASON_BALANCING_OFF))
        return false;
    t->promotion = promotion_find(c, u);
    t->promoted = promotion_ready(t->promotion, c);
    if (t->promotion && !t->promoted) {
        bool on_trial = promotion_wants_trial(t->promotion, c->active_at);

        promotion_unref(t->promotion);
        t->promotion = NULL;
        return !on_trial;
    }
    return true;
}

static bool
has_room(struct lane *lane, usec_t cost, usec_t now)
{
    /* However long a turn takes, its reads share the write that the first of them began. */
    bool filling = lane->rescue || lane->server->stream.queued;

    if ((now - lane->opened_at > BOARDING_TIME && !filling) || !server_is_current(lane->server))
        lane->closed = true;
    if (lane->closed)
        return false;
    return lane->rescue ||
           (lane->rider_count < RIDER_LIMIT && lane->backlog + cost <= BACKLOG_LIMIT);
}

static struct lane *
lane_with_room(struct convoy *convoy, usec_t cost, usec_t now)
{
    struct lane *best = NULL;

    for (struct lane *lane = convoy ? LIST_FIRST(&convoy->lanes) : NULL; lane;
         lane = LIST_NEXT(lane, link)) {
        if (has_room(lane, cost, now) &&
            (!best || lane->rescue || (!best->rescue && lane->backlog < best->backlog)))
            best = lane;
    }
    return best;
}

static void
write_statement(struct rider *rider, struct statement *st)
{
    struct server *s = rider->lane->server;
    const struct prepared *there = prepared_find(&s->prepared, st->alias);

    if (there && there->id == st->id)
        return;
    put_target(&s->stream.out, 'C', 'S', st->alias);
    put_parse(&s->stream.out, st->alias, st->text, st->types, st->type_count);
    put_target(&s->stream.out, 'D', 'S', st->alias);
    prepared_put(&s->prepared, st->alias, PLACEHOLDER_ID, true);
    lane_expect(rider, 'C', FATE_HIDE, EFFECT_NONE, NULL);
    lane_expect(rider, 'P', FATE_HIDE, EFFECT_NONE, NULL);
    lane_expect(rider, 'D', FATE_HIDE, EFFECT_RECHECK, st);
}

/* Returns the name that the Bind is to use. */
static const char *
write_source(struct rider *rider, const struct simple_unit *u, const struct ticket *t)
{
    struct server *s = rider->lane->server;
    const struct order *o = u->first;

    if (!u->parses) {
        write_statement(rider, o->view.statement);
        return o->view.statement->alias;
    }
    if (t->promoted) {
        if (promotion_place(t->promotion, s, &o->r)) {
            lane_expect(rider, 'C', FATE_HIDE, EFFECT_NONE, NULL);
            lane_expect(rider, 'P', FATE_HIDE, EFFECT_NONE, NULL);
        }
        put_empty(&rider->client->stream.out, '1');
        rider->unnamed = statement_ref(t->promoted);
        return promotion_name(t->promotion);
    }
    rider->unnamed = forward_new_statement(rider->client, o);
    buf_append(&s->stream.out, o->r.m.bytes, o->r.m.size);
    put_target(&s->stream.out, 'D', 'S', "");
    lane_expect(rider, 'P', FATE_FORWARD, EFFECT_NONE, NULL);
    lane_expect(rider, 'D', FATE_HIDE, EFFECT_DESCRIBE, NULL);
    return "";
}

static void
board(struct lane *lane, struct client *c, const struct simple_unit *u, const struct ticket *t)
{
    struct rider *rider = lane_add(lane, c, u, t->cost);
    struct buf *out = &lane->server->stream.out;
    const uint8_t *bytes = u->first->r.m.bytes;

    rider->promotion = t->promotion;
    rider->sets_unnamed = u->is_query || u->parses;
    effects_count(c, lane->server, u->first->facts, c->reason, u->text, u->text_len);
    if (lane->rider_count > 1)
        stats_count_event(STAT_BATCHED_READ);
    if (u->is_query) {
        buf_append(out, bytes, u->len);
        lane_expect(rider, 'Q', FATE_FORWARD, EFFECT_NONE, NULL);
    } else {
        put_bind_values(out, "", write_source(rider, u, t), u->bind.rest.next, u->bind.rest.left);
        buf_append(out, u->tail_bytes, u->tail.len);
        for (const char *kind = u->tail.describes ? "BDES" : "BES"; *kind; kind++)
            lane_expect(rider, *kind, FATE_FORWARD, EFFECT_NONE, NULL);
    }
    /* The ordinary path evicts statements, so the connection has to pass through it. */
    lane->closed |= conf->max_prepared_statements &&
                    lane->server->prepared.count > (unsigned)conf->max_prepared_statements;
    stream_send(&lane->server->stream);
}

static bool
fits(const struct client *c, const struct server *s)
{
    return s->settings == c->settings && !s->traits.settings_unknown &&
           !s->traits.statements_unknown && plan_cache_is_common(s);
}

static bool
find_spare(struct client *c, struct convoy *convoy)
{
    struct server *s = convoy->spare ? NULL : pool_take(c->account, convoy->node, 0, c->settings);

    if (s && fits(c, s))
        lane_new(c, s);
    else if (s && !plan_cache_is_common(s))
        server_discard_plans(s); /* or it could stay idle, and unfit, for good */
    else if (s)
        server_release(s);
    return convoy->spare != NULL;
}

bool
batch_join(struct client *c, const struct order *o, int node)
{
    struct convoy *convoy;
    struct simple_unit u;
    struct ticket t;

    if (!may_batch(c, o))
        return false;
    convoy = convoy_find(c->account, node == NO_NODE ? cluster_primary() : node, c->settings);
    if (!convoy || !quick_unit(c, o, &u) || !get_ticket(c, &u, &t))
        return false;

    struct lane *lane = lane_with_room(convoy, t.cost, c->active_at);
    if (!lane || (!lane->rescue && !find_spare(c, convoy))) {
        promotion_unref(t.promotion);
        return false;
    }
    board(lane, c, &u, &t);
    return true;
}

bool
batch_begin(struct client *c, const struct simple_unit *u)
{
    struct server *s = c->server;
    struct ticket t;

    if (!may_batch(c, u->first) || c->run == RUN_ASIDE || pending_head(&s->pending) ||
        !get_ticket(c, u, &t))
        return false;
    /* This read runs alone, behind a preamble that makes the connection fit for the next batch. */
    if (!plan_cache_is_common(s)) {
        promotion_unref(t.promotion);
        plan_cache_disown(s);
        carry_state(c);
        return false;
    }
    lease_drop(c, s);
    recover_forget(c);

    struct convoy *convoy = convoy_find(c->account, s->node, c->settings);
    struct lane *lane = lane_with_room(convoy, t.cost, c->active_at);

    if (lane && convoy->spare) {
        server_release(s);
    } else if (lane) {
        lane_new(c, s);
    } else {
        struct lane *spare = convoy ? convoy->spare : NULL;

        lane = lane_new(c, s);
        lane_open(lane, c->active_at);
        lane->convoy->spare = spare;
    }
    board(lane, c, u, &t);
    return true;
}
