/* detached_portal.c - keeping, and making again, a portal that no server has any more */
#include "session/exec/detached_portal.h"

#include "session/client/client.h"

void
detached_portal_forget(struct client *c)
{
    if (c->detached_portal.statement) {
        statement_assign(&c->detached_portal.statement, NULL);
        buf_free(&c->detached_portal.values);
    }
}

void
detached_portal_end_implicit(struct client *c)
{
    if (!c->detached_portal.in_block)
        detached_portal_forget(c);
}

void
detached_portal_take_back(struct client *c)
{
    if (c->detached_portal.attempt == c->attempt.serial)
        detached_portal_forget(c);
}

/* In a failed transaction the server refuses a read before it touches the portal. */
void
detached_portal_note_statement(struct client *c, const struct sql_facts *facts)
{
    if (c->detached_portal.statement && (transaction_status(c) != 'E' || facts->kind != SQL_READ))
        detached_portal_forget(c);
}

void
detached_portal_note_bind(struct client *c, const struct client_message *bind)
{
    /* The Bind fails before it touches the portal, unless code has prepared that name. */
    if (!bind->facts) {
        if (!bind->r.portal[0])
            c->detached_portal.use = PORTAL_IF_FAILED;
        return;
    }
    if (!bind->r.portal[0] || bind->facts->kind != SQL_READ)
        detached_portal_note_statement(c, bind->facts);
    if (c->lease.run != RUN_STANDALONE)
        return;
    detached_portal_forget(c);
    c->detached_portal.statement = statement_ref(bind->view.statement);
    c->detached_portal.use = PORTAL_CURRENT;
    c->detached_portal.attempt = c->attempt.serial;
    c->detached_portal.in_block = route_in_transaction(&c->route);
    buf_append(&c->detached_portal.values, bind->r.rest.next, bind->r.rest.left);
}

/*
 * The portal had run to its end. Running its read again, with the rows hidden, leaves it so. In a
 * failed transaction that is refused, with the error that the client's own message is due.
 */
void
detached_portal_restore(struct client *c)
{
    const struct statement *st = c->detached_portal.statement;
    const struct buf *values = &c->detached_portal.values;

    if (!st || c->lease.run == RUN_STANDALONE ||
        (c->detached_portal.use == PORTAL_IF_FAILED && transaction_status(c) != 'E'))
        return;
    pipeline_bind_own(c, st->text, st, "", buf_head(values), buf_len(values));
    put_execute(&c->lease.server->stream.out, "");
    pipeline_expect(c, (struct pending){.kind = 'E', .fate = FATE_ASSIST});
    c->detached_portal.use = PORTAL_IF_FAILED;
}
