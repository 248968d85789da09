/*
 * transaction.c - transactions that are held back
 *
 * Under READ COMMITTED each read has its own snapshot, so the reads at the start of a transaction
 * can run by themselves, anywhere. The real transaction opens when something could tell the
 * difference, and is first brought to the state that those reads would have left.
 */
#include "config/config.h"
#include "session/client/client.h"

bool
transaction_can_defer(struct client *c, const struct sql_facts *begin)
{
    enum isolation level = transaction_isolation(c, begin);
    /* A server delivers no notification inside a transaction, and times an idle one. */
    bool observable = c->pins & PIN_LISTEN ||
                      settings_get(c->settings, "idle_in_transaction_session_timeout") ||
                      settings_get(c->settings, "transaction_timeout");

    if (c->early.read || route_unit_obstacle(c) != REASON_BALANCED || observable)
        return false;
    return level == ISOLATION_READ_COMMITTED ||
           (level == ISOLATION_REPEATABLE_READ && begin->flags & SQL_READ_ONLY && !c->pins &&
            !c->account->snapshots_need_primary);
}

bool
transaction_is_deferred(const struct client *c)
{
    return c->early.begin && !c->early.opening;
}

void
transaction_open(struct client *c)
{
    struct early *e = &c->early;

    if (!e->begin && !e->read)
        return;
    if (e->begin)
        pipeline_run_own(c, e->begin->text, e->begin_is_portal ? "" : OWN_NAME, FATE_HIDE,
                         EFFECT_PREAMBLE);
    if (e->read)
        pipeline_run_own(c, "SELECT", OWN_NAME, FATE_HIDE, EFFECT_PREAMBLE);
    carry_end_preamble(c);
    if (e->failed)
        pipeline_abort(c);
    e->opening = true;
    c->unit_started = !e->begin;
    c->plain_transaction =
        e->begin && transaction_isolation(c, e->begin->facts) == ISOLATION_READ_COMMITTED;
}

void
transaction_forget_deferred(struct client *c)
{
    statement_unref(c->early.begin);
    c->early = (struct early){0};
}

void
transaction_fail(struct client *c)
{
    struct server *s = c->server;

    detached_portal_forget(c);
    if (transaction_is_deferred(c))
        c->early.failed = true;
    else if (!c->early.opening)
        transaction_forget_deferred(c);
    if (s && !pending_head(&s->pending) && (s->unsynced || s->status == 'T')) {
        pipeline_abort(c);
        c->unit_started = false;
    }
    if (s != c->primary && c->primary && c->primary->status == 'T') {
        c->abort_due = true;
        c->barrier = true;
    }
}

void
detached_portal_forget(struct client *c)
{
    if (c->ghost.statement) {
        statement_assign(&c->ghost.statement, NULL);
        buf_free(&c->ghost.bind);
    }
}

void
detached_portal_note(struct client *c, const struct client_message *o)
{
    bool may_end_transaction = o->facts && o->facts->kind != SQL_READ;

    if (!o->r.portal[0] || may_end_transaction)
        detached_portal_forget(c);
    if (c->run != RUN_STANDALONE)
        return;
    c->ghost.statement = statement_ref(o->view.statement);
    c->ghost.in_block = route_in_transaction(&c->route);
    buf_append(&c->ghost.bind, o->r.rest.next, o->r.rest.left);
}

/* The client uses a portal that ran aside. Running its read again, unseen, leaves the same one. */
void
detached_portal_restore(struct client *c)
{
    const struct statement *st = c->ghost.statement;

    if (!st || c->run == RUN_STANDALONE)
        return;
    pipeline_bind_own(c, st->text, st, "", buf_head(&c->ghost.bind), buf_len(&c->ghost.bind));
    put_execute(&c->server->stream.out, "");
    pipeline_expect(c, (struct pending){.kind = 'E', .fate = FATE_ASSIST});
    detached_portal_forget(c);
}
