/*
 * route_unit.c - where the client's next message goes
 *
 * A client converses with one server at a time. While it is owed replies, later units follow on the
 * same connection or wait, so each is routed on the state that the earlier ones have left.
 */
#include "cluster/cluster.h"
#include "config/config.h"
#include "session/fast/fast_path.h"

/* A client that pipelines without a pause lets others have the connection after this long. */
#define TURN_LIMIT (50 * MSEC)
#define REPLAY_WINDOW (64 * 1024)
#define PINS_THAT_READS_SEE (PIN_OPAQUE | PIN_LASTING | PIN_STATEMENT)

struct choice {
    enum run_mode run;
    int node; /* NO_NODE means the primary */
    uint32_t len;
    enum route_reason reason;
};

enum isolation
transaction_isolation(const struct client *c, const struct sql_facts *begin)
{
    uint32_t flags = begin ? begin->flags : 0;

    if (flags & SQL_READ_COMMITTED)
        return ISOLATION_READ_COMMITTED;
    if (flags & SQL_REPEATABLE_READ)
        return ISOLATION_REPEATABLE_READ;
    return flags & SQL_SERIALIZABLE ? ISOLATION_SERIALIZABLE : c->isolation;
}

enum route_reason
route_unit_obstacle(struct client *c)
{
    if (!route_can_balance(&c->route))
        return conf->load_balance_mode ? REASON_NO_STANDBY : REASON_BALANCING_OFF;
    if (client_pins(c) & PINS_THAT_READS_SEE || c->dedicated)
        return REASON_PINNED;
    /* A standby refuses every statement of a session whose default is SERIALIZABLE. */
    if (c->isolation == ISOLATION_SERIALIZABLE || c->isolation == ISOLATION_UNKNOWN)
        return REASON_TRANSACTION;
    return REASON_BALANCED;
}

static bool
in_open_transaction(const struct client *c)
{
    return c->primary && c->primary->status != 'I';
}

static bool
may_read_beside_transaction(const struct client *c)
{
    return c->plain_transaction && c->primary->status == 'T' && !c->settings_moving &&
           (conf->disable_load_balance_on_write == ON_WRITE_OFF ||
            conf->disable_load_balance_on_write == ON_WRITE_DML_ADAPTIVE);
}

/* Why not even to look at the unit; REASON_BALANCED if there is no such reason. */
static enum route_reason
reason_to_stay(struct client *c)
{
    if (c->retried || c->active_at < MAX(c->no_standby_before, c->account->no_standby_before))
        return REASON_RETRY;
    if (c->early.failed || (in_open_transaction(c) && !may_read_beside_transaction(c)))
        return REASON_TRANSACTION;
    return route_unit_obstacle(c);
}

static void
choose_for_reads(struct client *c, struct lookahead *plan, struct choice *choice)
{
    const struct sql_facts *begin = c->early.begin ? c->early.begin->facts : NULL;
    bool one_snapshot = transaction_isolation(c, begin) != ISOLATION_READ_COMMITTED;
    bool stands_alone = plan->whole && !begin && !in_open_transaction(c);

    choice->reason = REASON_TRANSACTION;
    if ((one_snapshot && !begin && !stands_alone) ||
        (in_open_transaction(c) && plan->verdict.own_writes))
        return;
    if (one_snapshot && begin)
        route_widen(&c->route, &plan->verdict);

    int node = route_choose(&c->route, &plan->verdict, c->server ? c->server->node : NO_NODE,
                            &choice->reason);
    if (node == cluster_primary(c->account->database->cluster) || node == NO_NODE) {
        /* A function can hide a write. A standby would refuse that, but here it would commit. */
        if (begin && !one_snapshot && !plan->verdict.user_function)
            *choice = (struct choice){RUN_STANDALONE, NO_NODE, plan->len, choice->reason};
        return;
    }
    choice->run = stands_alone ? RUN_STANDBY : one_snapshot ? RUN_SNAPSHOT : RUN_STANDALONE;
    choice->node = node;
    choice->len = plan->len;
}

/* Returns false if more input or replies are needed to decide. */
static bool
choose(struct client *c, const struct client_message *o, struct choice *choice)
{
    const struct statement *begin = c->early.begin;
    bool read_committed =
        begin && transaction_isolation(c, begin->facts) == ISOLATION_READ_COMMITTED;
    struct lookahead plan;

    route_set_in_transaction(&c->route, begin || in_open_transaction(c));
    *choice = (struct choice){RUN_PRIMARY, NO_NODE, o->r.m.size, reason_to_stay(c)};
    if (choice->reason != REASON_BALANCED)
        return true;
    lookahead_unit(c, o, read_committed || in_open_transaction(c), &plan);
    choice->reason = plan.verdict.reason;
    if (plan.kind == UNIT_READS)
        choose_for_reads(c, &plan, choice);
    else if (plan.kind == UNIT_PARSES && read_committed)
        *choice = (struct choice){RUN_STANDALONE, NO_NODE, plan.len, choice->reason};
    return plan.kind != UNIT_UNDECIDED;
}

void
route_unit_granted(struct client *c)
{
    struct server *s = c->server;

    if (s != c->primary)
        recover_arm(c);
    c->only_reads = true;
    c->last_write.facts = 0;
    c->unit_is_first = conf->auto_prepare || conf->read_batching;
    c->unit_started = false;
    settings_sync_connection(c);
    if (c->explained && c->segment_left == 0)
        pipeline_sync(c, EFFECT_NONE);
    else if (c->run == RUN_PRIMARY || c->run == RUN_SNAPSHOT)
        transaction_open(c);
    else if (c->run == RUN_STANDBY)
        transaction_forget_deferred(c);
    else if (!in_open_transaction(c))
        c->early = (struct early){.begin = c->early.begin, .read = true};
}

void
route_unit_segment_end(struct client *c, char last_type)
{
    c->retried = false;
    if (c->run == RUN_PRIMARY || !c->server)
        return;
    /* The reads are complete, so their own Sync lets the server go. The client's comes later. */
    if (last_type != 'S' && last_type != 'Q')
        pipeline_sync(c, EFFECT_NONE);
    pending_tail(&c->server->pending)->amount = c->unit_bytes;
    c->unit_bytes = 0;
    c->unit_started = false;
    c->barrier |= c->run != RUN_STANDBY;
}

static bool
should_yield(const struct client *c)
{
    return !c->session_mode && c->server->status == 'I' && server_is_wanted(c->server) &&
           clock_now() - c->leased_at > TURN_LIMIT;
}

/* At the start of a unit, while earlier ones are still running. */
static bool
may_follow(struct client *c, const struct client_message *o)
{
    struct choice choice;

    if (c->preambles_owed || !pending_head(&c->server->pending) || c->run == RUN_STANDALONE ||
        should_yield(c) || admin_may_hold(c, c->server->node) ||
        (c->server == c->primary && cluster_write_hold(c->account->database->cluster) != HOLD_NONE))
        return false;
    if (c->run != RUN_STANDBY) {
        c->reason = c->reason == REASON_RETRY ? REASON_PROTOCOL : c->reason;
        return true;
    }
    if (buf_len(&c->replay) >= REPLAY_WINDOW || !choose(c, o, &choice) ||
        choice.run != RUN_STANDBY || choice.node != c->server->node)
        return false;
    c->segment_left = choice.len;
    return true;
}

bool
route_unit(struct client *c, const struct client_message *o)
{
    const struct server *s = c->server;
    struct choice choice;

    if (c->segment_left > 0 || (s && s->unsynced))
        return true;
    if (s && c->run == RUN_SNAPSHOT && s->status != 'I' && !pending_head(&s->pending))
        return true;
    if (s)
        return may_follow(c, o);
    admin_avoid_paused_nodes(c);
    if (admin_forbids_start(c) || !choose(c, o, &choice))
        return false;
    c->run = choice.run;
    c->reason = choice.reason;
    if (!admin_may_hold(c, choice.node) && batch_join(c, o, choice.node))
        return false;
    c->segment_left = choice.len;
    lease_acquire(c, PURPOSE_UNIT, choice.node);
    return c->server != NULL;
}

int
route_unit_explain(struct client *c, const struct sql_facts *facts, const char *text, size_t len,
                   struct verdict *verdict, enum route_reason *reason)
{
    struct lookahead plan = {.kind = UNIT_READS, .whole = true};
    struct choice choice = {.node = NO_NODE};

    route_set_in_transaction(&c->route, c->early.begin || in_open_transaction(c));
    lookahead_classify(c, facts, text, len, verdict);
    plan.verdict = *verdict;
    if (c->server && c->run == RUN_SNAPSHOT) {
        *reason = REASON_TRANSACTION;
        return c->server->node;
    }
    choice.reason = verdict->reason == REASON_BALANCED ? reason_to_stay(c) : verdict->reason;
    if (choice.reason == REASON_BALANCED && verdict->shows_transaction &&
        route_in_transaction(&c->route))
        choice.reason = REASON_TRANSACTION;
    if (choice.reason == REASON_BALANCED)
        choose_for_reads(c, &plan, &choice);
    *reason = choice.reason;
    return choice.node == NO_NODE ? cluster_primary(c->account->database->cluster) : choice.node;
}
