/*
 * early.c - transactions that are held back
 *
 * Under READ COMMITTED each read has its own snapshot, so the reads at the start of a transaction
 * can run by themselves, anywhere. The real transaction opens when something could tell the
 * difference, and is first brought to the state that those reads would have left.
 */
#include "config/config.h"
#include "session/client.h"

bool
early_can_hold(struct client *c, const struct sql_facts *begin)
{
    enum isolation level = place_isolation(c, begin);
    /* A server delivers no notification inside a transaction, and times an idle one. */
    bool observable = c->pins & PIN_LISTEN ||
                      settings_get(c->settings, "idle_in_transaction_session_timeout") ||
                      settings_get(c->settings, "transaction_timeout");

    if (c->early.read || place_obstacle(c) != REASON_BALANCED || observable)
        return false;
    return level == ISOLATION_READ_COMMITTED ||
           (level == ISOLATION_REPEATABLE_READ && begin->flags & SQL_READ_ONLY && !c->pins &&
            !c->account->snapshots_need_primary);
}

bool
early_is_held(const struct client *c)
{
    return c->early.begin && !c->early.opening;
}

void
early_open(struct client *c)
{
    struct early *e = &c->early;

    if (!e->begin && !e->read)
        return;
    if (e->begin)
        send_own(c, e->begin->text, e->begin_is_portal ? "" : OWN_NAME, FATE_HIDE, EFFECT_PREAMBLE);
    if (e->read)
        send_own(c, "SELECT", OWN_NAME, FATE_HIDE, EFFECT_PREAMBLE);
    carry_end_preamble(c);
    if (e->failed)
        send_abort(c);
    e->opening = true;
    c->unit_started = !e->begin;
    c->plain_transaction =
        e->begin && place_isolation(c, e->begin->facts) == ISOLATION_READ_COMMITTED;
}

void
early_clear(struct client *c)
{
    statement_unref(c->early.begin);
    c->early = (struct early){0};
}

void
early_fail(struct client *c)
{
    struct server *s = c->server;

    early_forget_portal(c);
    if (early_is_held(c))
        c->early.failed = true;
    else if (!c->early.opening)
        early_clear(c);
    if (s && !pending_head(&s->pending) && (s->unsynced || s->status == 'T')) {
        send_abort(c);
        c->unit_started = false;
    }
    if (s != c->primary && c->primary && c->primary->status == 'T') {
        c->abort_due = true;
        c->barrier = true;
    }
}

void
early_forget_portal(struct client *c)
{
    if (c->ghost.statement) {
        statement_assign(&c->ghost.statement, NULL);
        buf_free(&c->ghost.bind);
    }
}

void
early_note_portal(struct client *c, const struct order *o)
{
    bool may_end_transaction = o->facts && o->facts->kind != SQL_READ;

    if (!o->r.portal[0] || may_end_transaction)
        early_forget_portal(c);
    if (c->run != RUN_ASIDE)
        return;
    c->ghost.statement = statement_ref(o->view.statement);
    c->ghost.in_block = c->route.in_transaction;
    buf_append(&c->ghost.bind, o->r.rest.next, o->r.rest.left);
}

/* The client uses a portal that ran aside. Running its read again, unseen, leaves the same one. */
void
early_revive_portal(struct client *c)
{
    const struct statement *st = c->ghost.statement;

    if (!st || c->run == RUN_ASIDE)
        return;
    send_own_bind(c, st->text, st, "", buf_head(&c->ghost.bind), buf_len(&c->ghost.bind));
    put_execute(&c->server->stream.out, "");
    send_entry(c, (struct pending){.kind = 'E', .fate = FATE_ASSIST});
    early_forget_portal(c);
}
