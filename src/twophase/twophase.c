/* twophase.c - follows each two-phase statement from its sending to its reply, or to its loss */
#include "twophase/twophase.h"

#include "cluster/cluster.h"
#include "shared/slots.h"
#include "twophase/ledger_writer.h"

#define SQLSTATE_UNDEFINED_OBJECT "42704"

struct twophase {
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
begin_prepare(const struct twophase_sender *s, struct ledger_operation *op)
{
    struct node_details node;
    struct ledger_record r = {
        .xact = {.client_port = s->port, .node = s->node, .prepared_at = clock_realtime()},
        .backend = s->backend,
    };

    cluster_node_details(s->node, &node);
    r.timeline = node.timeline;
    r.flags |= s->changes_schema ? RECORD_CHANGES_SCHEMA : 0;
    r.flags |= s->changes_logins ? RECORD_CHANGES_LOGINS : 0;
    copy_text(r.xact.gid, sizeof r.xact.gid, op->gid);
    r.xact.cluster = (int16_t)op->cluster;
    copy_text(r.xact.database, sizeof r.xact.database, s->database);
    copy_text(r.xact.user, sizeof r.xact.user, s->user);
    copy_text(r.xact.client, sizeof r.xact.client, s->host);
    copy_text(r.xact.application, sizeof r.xact.application, s->application);
    ledger_begin_prepare(op, slots_own_child(), &r);
}

void
twophase_add_effects(uint32_t backend, bool changes_schema, bool changes_logins)
{
    ledger_add_flags(backend, (changes_schema ? RECORD_CHANGES_SCHEMA : 0) |
                                  (changes_logins ? RECORD_CHANGES_LOGINS : 0));
}

/* A transaction that has no record may have changed the schema. */
static void
begin_finish(struct twophase_sender *s, struct ledger_operation *op)
{
    uint32_t flags = ledger_begin_finish(op, slots_own_child(), s->backend);

    if (op->success != LEDGER_COMMITTED)
        return;
    s->changes_schema |= !flags || flags & RECORD_CHANGES_SCHEMA;
    if (flags & RECORD_CHANGES_LOGINS)
        s->changes_logins = s->commits_login_changes = true;
}

uint32_t
twophase_count_steps(const struct sql_facts *facts)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < facts->step_count; i++)
        count += step_is_twophase(&facts->steps[i]);
    return count;
}

struct twophase *
twophase_send(struct twophase_sender *sender, const struct sql_facts *facts)
{
    uint32_t count = twophase_count_steps(facts);
    struct twophase *t = recycled_alloc(size_for(count));

    *t = (struct twophase){0};
    for (const struct sql_step *step = facts->steps; t->count < count; step++) {
        if (!step_is_twophase(step))
            continue;

        struct sent *sent = &t->sent[t->count++];
        *sent = (struct sent){step->statement,
                              {.gid = step->name,
                               .cluster = cluster_id(cluster_of_node(sender->node)),
                               .success = LEDGER_PREPARED}};
        if (step->action == STEP_PREPARE_TRANSACTION) {
            begin_prepare(sender, &sent->operation);
        } else {
            sent->operation.success =
                step->action == STEP_COMMIT_PREPARED ? LEDGER_COMMITTED : LEDGER_ROLLED_BACK;
            begin_finish(sender, &sent->operation);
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
twophase_free(struct twophase *t, bool replies_lost)
{
    end_rest(t, replies_lost ? OUTCOME_LOST : OUTCOME_FAILED);
    recycled_free(t, size_for(t->count));
}
