/* twophase.c - follows each two-phase statement from its sending to its reply, or to its loss */
#include "session/exec/twophase.h"

#include "shared/ledger_writer.h"
#include "shared/slots.h"

#define SQLSTATE_UNDEFINED_OBJECT "42704"

struct twophase {
    const struct server *server;
    uint32_t count, answered;
    struct sent {
        uint32_t statement;
        struct ledger_operation operation;
    } sent[];
};

static size_t
size_for(uint32_t count)
{
    return sizeof(struct twophase) + count * sizeof(struct sent);
}

static void
begin_prepare(const struct client *c, struct ledger_operation *op)
{
    const struct server *s = c->lease.server;
    struct node_details node;
    struct record r = {
        .xact = {.client_port = c->identity.port, .node = s->node, .prepared_at = ledger_clock()},
        .backend = server_pid(s),
    };

    cluster_node_details(s->node, &node);
    r.timeline = node.timeline;
    r.flags |= route_changed_schema(&c->route) ? RECORD_CHANGES_SCHEMA : 0;
    r.flags |= role_commands_were_sent(c) ? RECORD_CHANGES_LOGINS : 0;
    copy_text(r.xact.gid, sizeof r.xact.gid, op->gid);
    copy_text(r.xact.database, sizeof r.xact.database, c->identity.account->key.database);
    copy_text(r.xact.user, sizeof r.xact.user, c->identity.account->key.user);
    copy_text(r.xact.client, sizeof r.xact.client, c->identity.host);
    copy_text(r.xact.application, sizeof r.xact.application, c->identity.application);
    ledger_begin_prepare(op, slots_own_child(), &r);
}

void
twophase_judged_late(const struct client *c, const struct verdict *v)
{
    uint32_t flags = (v->changes_schema ? RECORD_CHANGES_SCHEMA : 0) |
                     (v->changes_logins ? RECORD_CHANGES_LOGINS : 0);

    if (flags)
        ledger_add_flags(server_pid(c->lease.server), flags);
}

/* Another client's DDL takes effect with this one's COMMIT PREPARED, so it counts as this one's. */
static void
begin_finish(struct client *c, struct ledger_operation *op)
{
    uint32_t flags = ledger_begin_finish(op, slots_own_child(), server_pid(c->lease.server));

    if (op->success != LEDGER_COMMITTED)
        return;
    if (!flags || flags & RECORD_CHANGES_SCHEMA)
        route_note_schema_change(&c->route);
    if (flags & RECORD_CHANGES_LOGINS)
        role_commands_send_unknown(c);
}

struct twophase *
twophase_send(struct client *c, const struct sql_facts *facts)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < facts->step_count; i++)
        count += step_is_twophase(&facts->steps[i]);
    if (count == 0)
        return NULL;

    struct twophase *t = recycled_alloc(size_for(count));
    *t = (struct twophase){.server = c->lease.server};
    for (const struct sql_step *step = facts->steps; t->count < count; step++) {
        if (!step_is_twophase(step))
            continue;

        struct sent *sent = &t->sent[t->count++];
        *sent = (struct sent){step->statement, {.gid = step->name, .success = LEDGER_PREPARED}};
        if (step->action == STEP_PREPARE_TRANSACTION) {
            begin_prepare(c, &sent->operation);
        } else {
            sent->operation.success =
                step->action == STEP_COMMIT_PREPARED ? LEDGER_COMMITTED : LEDGER_ROLLED_BACK;
            begin_finish(c, &sent->operation);
        }
    }
    return t;
}

static enum ledger_outcome
outcome_of(const struct ledger_operation *op, const struct message *m)
{
    struct reader r = message_body(m);

    if (m->type == 'E')
        return strcmp(error_field(m, 'C'), SQLSTATE_UNDEFINED_OBJECT) == 0 ? OUTCOME_NO_SUCH
                                                                           : OUTCOME_FAILED;
    /* With no transaction, or a failed one, PREPARE TRANSACTION completes as ROLLBACK. */
    if (op->success == LEDGER_PREPARED && strcmp(read_string(&r, NULL), "ROLLBACK") == 0)
        return OUTCOME_FAILED;
    return OUTCOME_SUCCEEDED;
}

static void
end_rest(struct twophase *t, enum ledger_outcome outcome)
{
    while (t->answered < t->count)
        ledger_end(&t->sent[t->answered++].operation, outcome);
}

void
twophase_reply(struct twophase *t, uint32_t statement, const struct message *m)
{
    if (t->answered < t->count && t->sent[t->answered].statement == statement) {
        const struct ledger_operation *op = &t->sent[t->answered++].operation;

        ledger_end(op, outcome_of(op, m));
    }
    if (m->type == 'E')
        end_rest(t, OUTCOME_FAILED);
}

void
twophase_free(struct twophase *t, bool lost)
{
    if (!t)
        return;
    end_rest(t, lost ? OUTCOME_LOST : OUTCOME_FAILED);
    recycled_free(t, size_for(t->count));
}
