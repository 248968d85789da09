/* forward.c - one of the client's messages, on its way to the server in conversation */
#include "session/exec/forward.h"

#include <stdlib.h>

#include "session/client/client.h"
#include "session/exec/accounting.h"
#include "session/exec/settings_sync.h"
#include "session/exec/side_effects.h"
#include "session/exec/statement_sync.h"
#include "session/exec/utility_tracking.h"

/* Of a streamed message, input.c passes on the bytes. */
static void
copy(struct client *c, const struct request *r)
{
    if (!r->streamed)
        buf_append(&c->lease.server->stream.out, r->m.bytes, r->m.size);
}

static void
copy_and_expect(struct client *c, const struct request *r)
{
    copy(c, r);
    pipeline_expect(c, (struct pending){.kind = r->m.type});
}

static bool
refuse(struct client *c, const struct error *err)
{
    if (pipeline_drained(c))
        dispatch_fail(c, err, "");
    return false;
}

static bool
may_run(struct client *c, const struct sql_facts *facts, const char *text, size_t len)
{
    struct error err;

    return c->lease.run != RUN_SNAPSHOT || !side_effects_need_primary(c, facts, text, len, &err) ||
           refuse(c, &err);
}

struct statement *
forward_new_statement(struct client *c, const struct client_message *msg)
{
    const struct settings *settings = session_settings_for_parse(&c->state.settings);
    struct statement *st = statement_new(&(struct statement_source){
        .text = msg->r.text,
        .text_len = msg->r.text_len,
        .types = msg->r.rest.next,
        .type_count = msg->r.count,
        .facts = msg->facts,
        .parsed_under = settings,
        .generation = plan_cache_generation(c),
        .movable = !msg->r.streamed,
        .dialect = c->state.settings.dialect,
        .unshared = c->state.settings.inexact || route_changed_schema(&c->route),
    });

    settings_unref(settings);
    return st;
}

bool
forward_within_limits(struct client *c, size_t len, struct error *err)
{
    if (conf->max_client_statements && c->state.names.count >= (size_t)conf->max_client_statements)
        error_set(err, SQLSTATE_LIMIT_EXCEEDED,
                  "too many prepared statements: max_client_statements is %d",
                  conf->max_client_statements);
    else if (conf->max_client_statement_bytes &&
             c->state.names.bytes + len > (size_t)conf->max_client_statement_bytes)
        error_set(err, SQLSTATE_LIMIT_EXCEEDED,
                  "prepared statements are too large: max_client_statement_bytes is %lld",
                  (long long)conf->max_client_statement_bytes);
    else
        return true;
    error_hint(err, "Close or DEALLOCATE those that are no longer needed.");
    return false;
}

/* A Parse counts against the limits only once it is answered, so few may be in flight at once. */
static bool
may_prepare(struct client *c, size_t len)
{
    struct error err;
    size_t unanswered = HASH_COUNT(c->state.names.table) - c->state.names.count;
    size_t room = (size_t)conf->max_client_statements - c->state.names.count;

    if (unanswered >= MIN(room, 64) && !pipeline_drained(c))
        return false;
    return forward_within_limits(c, len, &err) || refuse(c, &err);
}

static bool
may_run_sql(struct client *c, const struct sql_facts *facts, bool is_query)
{
    for (uint32_t i = 0; i < facts->step_count; i++) {
        const struct sql_step *step = &facts->steps[i];

        if (step->action == STEP_PREPARE && !may_prepare(c, step->end - step->body_start))
            return false;
    }
    return statement_sync_for_sql(c, facts, is_query);
}

/* EXECUTE can run any statement that a Parse made, a SET or a COPY too. Returns such a one. */
static struct statement *
executed_utility(struct client *c, const struct sql_facts *facts)
{
    struct statement *st = NULL;

    if (facts->kind == SQL_EXECUTE)
        st = names_view(&c->state.names, facts->steps[0].name, c->pipeline.unit).statement;
    if (!st || st->type_count > 0 || !st->movable)
        return NULL;
    return utility_needs_tracking(st->facts) || st->facts->flags & SQL_COPY_IN ? st : NULL;
}

static void
expect_query(struct client *c, const struct sql_facts *facts, struct utility_run *utility)
{
    name_send(names_unnamed(&c->state.names), NULL, c->pipeline.unit);
    pipeline_expect(c,
                    (struct pending){.kind = 'Q',
                                     .action = utility ? REPLY_UTILITY_QUERY : REPLY_DROP_UNNAMED,
                                     .utility = utility});
    portal_remove(&c->state.portals, "");
    detached_portal_note_statement(c, facts);
    /* A Query behind extended messages with no Sync is skipped if one failed: await the reply. */
    if (facts->flags & (SQL_COPY_IN | SQL_UNPARSED) || c->lease.server->unsynced ||
        (c->lease.run == RUN_SNAPSHOT && facts->kind != SQL_READ))
        input_block(c);
}

static bool
forward_query(struct client *c, struct client_message *msg)
{
    const struct statement *utility = executed_utility(c, msg->facts);
    struct utility_run *run = NULL;
    struct client_message instead;

    if (utility) {
        instead = (struct client_message){.r = msg->r, .facts = utility->facts};
        instead.r.text = utility->text;
        instead.r.text_len = utility->text_len;
        msg = &instead;
    }
    /* Within a unit, how the plans are discarded depends on the status that earlier ones leave. */
    if (!may_run(c, msg->facts, msg->r.text, msg->r.text_len) ||
        (c->pipeline.unit_started && c->pipeline.readies_owed > 0 && !pipeline_drained(c)))
        return false;
    if (utility_needs_status(c, msg->facts) && !pipeline_drained(c))
        return false;
    plan_cache_protect(c, msg->facts, true);
    if (!may_run_sql(c, msg->facts, true))
        return false;

    struct client_message *sent =
        msg->facts->flags & SQL_USES_PIDS && !utility ? pid_statements_query(c, msg) : msg;
    if (!sent)
        return false;
    if (msg->r.streamed)
        plan_cache_settings_change(c); /* its text is read only as it passes */
    else
        side_effects_note(c, msg->facts, msg->r.text, msg->r.text_len);
    plan_cache_use(c, msg->facts, true);
    if (msg->r.streamed)
        return true;
    if (msg->facts->step_count > 0 && msg->facts->kind != SQL_EXECUTE)
        run = utility_send_query(c, sent);
    else
        copy(c, &sent->r);
    expect_query(c, msg->facts, run);
    return true;
}

/* Only a statement that may be parsed again elsewhere needs its types on record. */
static bool
may_move(const struct client *c, const struct name *name, const struct statement *st)
{
    /* Describing an EXECUTE checks the statement that it names, which its Parse does not. */
    if (st->facts->kind == SQL_EXECUTE)
        return false;
    return st->movable &&
           (name->text[0] || !c->identity.session_mode || conf->auto_prepare ||
            (st->facts->kind == SQL_READ &&
             (cluster_settings(client_cluster(c))->size > 1 || route_may_cache(&c->route))));
}

/* Takes the reference. */
static void
expect_parse(struct client *c, const char *text, struct statement *st)
{
    struct name *name = names_add(&c->state.names, text);

    name_send(name, st, c->pipeline.unit);
    pipeline_expect(c,
                    (struct pending){.kind = 'P', .action = REPLY_SET_NAME, .named = {name, st}});
    if (may_move(c, name, st))
        forward_describe_own(c, name, st, FATE_ASSIST);
    if (!text[0])
        names_set_unnamed_unbound(&c->state.names, true);
}

void
forward_describe_own(struct client *c, struct name *name, struct statement *st, enum fate fate)
{
    name_send(name, st, c->pipeline.unit);
    put_target(&c->lease.server->stream.out, 'D', 'S', name->text);
    pipeline_expect(c, (struct pending){.kind = 'D',
                                        .fate = fate,
                                        .action = REPLY_DESCRIBE,
                                        .named = {name, statement_ref(st)}});
}

static bool
forward_parse(struct client *c, struct client_message *msg)
{
    bool named = msg->r.statement[0];
    bool duplicate = named && msg->view.statement;

    if (named && !duplicate && !may_prepare(c, msg->r.text_len))
        return false;
    if ((msg->facts->step_count > 0 && !statement_sync_for_sql(c, msg->facts, false)) ||
        !statement_sync_for_parse(c, msg))
        return false;
    if (named) {
        accounting_count(c, TRAFFIC_CLIENT_PARSES);
        accounting_count(c, TRAFFIC_SERVER_PARSES);
    }
    if (msg->r.streamed) {
        if (!duplicate)
            input_name_streamed(c, msg->r.statement);
    } else if (duplicate) {
        copy_and_expect(c, &msg->r);
    } else {
        copy(c, &msg->r);
        expect_parse(c, msg->r.statement, forward_new_statement(c, msg));
    }
    return true;
}

/* Called once the last byte is in the output buffer, so before the server can act on it. */
void
forward_streamed_end(struct client *c)
{
    const struct sql_facts *facts = c->input.streamed.facts;
    static const char unkept[] = "(a statement too long to keep)";

    if (c->input.streamed.type == 'Q') {
        side_effects_note(c, facts, unkept, sizeof unkept - 1);
        expect_query(c, facts, NULL);
    } else if (c->input.streamed.name) {
        struct client_message msg = {
            .r = {.text = unkept, .text_len = sizeof unkept - 1, .streamed = true}, .facts = facts};

        expect_parse(c, c->input.streamed.name, forward_new_statement(c, &msg));
    } else if (c->input.streamed.type != 'd') {
        pipeline_expect(c, (struct pending){.kind = c->input.streamed.type});
    }
}

static bool
needs_portal(const struct client *c, const struct sql_facts *facts)
{
    return facts->flags & (SQL_COPY_IN | SQL_UNPARSED) || utility_needs_tracking(facts) ||
           (c->lease.run == RUN_SNAPSHOT && facts->kind != SQL_READ);
}

static bool
may_bind(struct client *c, const struct statement *st)
{
    struct error err;

    if (needs_portal(c, st->facts) && portals_full(&c->state.portals)) {
        error_set(&err, SQLSTATE_LIMIT_EXCEEDED, "too many portals of utility statements");
        return refuse(c, &err);
    }
    return may_run(c, st->facts, st->text, st->text_len) && may_run_sql(c, st->facts, false);
}

static bool
forward_bind(struct client *c, struct client_message *msg)
{
    struct statement *st = msg->view.statement;
    const char *name;

    /* First, since a discard undoes a Parse that was made under the statement's own settings. */
    if (st)
        plan_cache_protect(c, st->facts, false);
    if ((st && !may_bind(c, st)) || !statement_sync_for_use(c, msg, &name))
        return false;
    if (st && executed_utility(c, st->facts)) {
        st = executed_utility(c, st->facts);
        if (!may_bind(c, st))
            return false;
    }
    if (st)
        side_effects_note(c, st->facts, st->text, st->text_len);
    else if (client_is_opaque(c))
        side_effects_note(c, sql_facts_unknown(), "", 0);
    if (st || client_is_opaque(c))
        plan_cache_use(c, st ? st->facts : sql_facts_unknown(), false);

    if (st && needs_portal(c, st->facts))
        utility_bind(c, &msg->r, portal_add(&c->state.portals, msg->r.portal, st));
    else if (c->state.portals.first)
        portal_remove(&c->state.portals, msg->r.portal);
    detached_portal_note_bind(c, msg);
    if (!msg->r.statement[0])
        names_set_unnamed_unbound(&c->state.names, false);
    else
        accounting_count(c, TRAFFIC_BINDS);

    if (st && st->facts->flags & SQL_USES_PIDS && pid_statements_bind(c, msg, name))
        return true;
    if (name == msg->r.statement)
        copy(c, &msg->r);
    else
        put_bind_values(&c->lease.server->stream.out, msg->r.portal, name, msg->r.rest.next,
                        msg->r.rest.left);
    if (!msg->r.streamed)
        pipeline_expect(c, (struct pending){.kind = 'B'});
    return true;
}

static bool
forward_describe(struct client *c, struct client_message *msg)
{
    const char *name;

    if (msg->r.what == 'P') {
        if (!msg->r.portal[0])
            detached_portal_restore(c);
        copy_and_expect(c, &msg->r);
        return true;
    }
    if ((msg->facts && msg->facts->step_count > 0 &&
         !statement_sync_for_sql(c, msg->facts, false)) ||
        !statement_sync_for_use(c, msg, &name))
        return false;
    put_target(&c->lease.server->stream.out, 'D', 'S', name);
    pipeline_expect(c, (struct pending){.kind = 'D'});
    return true;
}

static void
forward_execute(struct client *c, struct client_message *msg)
{
    /* Its Bind may have been in an earlier conversation of this transaction, and it may be COMMIT.
     */
    if (c->lease.server->status != 'I')
        pipeline_note_write(c);
    if (!msg->r.portal[0])
        detached_portal_restore(c);
    if (msg->portal && utility_needs_tracking(msg->facts))
        utility_send_execute(c, msg->portal, &msg->r.m);
    else
        copy_and_expect(c, &msg->r);
    if (!msg->portal)
        return;
    if ((msg->facts->flags & (SQL_COPY_IN | SQL_UNPARSED)) != 0)
        input_block(c);
    /* It may end the transaction, and what follows must not then run on the standby. */
    if (c->lease.run == RUN_SNAPSHOT && !(msg->facts->flags & SQL_COPY_IN)) {
        pipeline_sync(c);
        input_block(c);
    }
}

static void
forward_close(struct client *c, struct client_message *msg)
{
    copy(c, &msg->r);
    if (msg->r.what == 'P') {
        portal_remove(&c->state.portals, msg->r.portal);
        if (!msg->r.portal[0])
            detached_portal_forget(c);
        pipeline_expect(c, (struct pending){.kind = 'C'});
        return;
    }

    struct name *name = names_add(&c->state.names, msg->r.statement);
    name_send(name, NULL, c->pipeline.unit);
    pipeline_expect(c, (struct pending){.kind = 'C', .action = REPLY_SET_NAME, .named.name = name});
}

static bool
forward_extended(struct client *c, struct client_message *msg)
{
    switch (msg->r.malformed ? 0 : msg->r.m.type) {
    case 'P':
        return forward_parse(c, msg);
    case 'B':
        return forward_bind(c, msg);
    case 'D':
        return forward_describe(c, msg);
    case 'E':
        forward_execute(c, msg);
        return true;
    case 'C':
        forward_close(c, msg);
        return true;
    default:
        copy_and_expect(c, &msg->r);
        return true;
    }
}

/* The function is known only by its number. Those behind libpq's large objects leave no state. */
static bool
calls_large_object(const struct request *call)
{
    static const uint32_t numbers[] = {715, 952, 953,  954,  955,  956, 957,
                                       958, 964, 1004, 3170, 3171, 3172};
    struct reader body = message_body(&call->m);
    uint32_t number = read_u32(&body);

    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        if (numbers[i] == number)
            return true;
    }
    return false;
}

static void
expect_sync(struct client *c)
{
    pipeline_expect(c, (struct pending){.kind = 'S'});
    pipeline_set_unit_started(c, false);
    detached_portal_end_implicit(c);
}

void
forward_tail(struct client *c, const uint8_t *bytes, struct tail tail)
{
    buf_append(&c->lease.server->stream.out, bytes, tail.len);
    if (tail.describes)
        pipeline_expect(c, (struct pending){.kind = 'D'});
    pipeline_expect(c, (struct pending){.kind = 'E'});
    if (tail.syncs)
        expect_sync(c);
}

bool
forward(struct client *c, struct client_message *msg)
{
    char type = msg->r.m.type;

    if (type == 'H') {
        pipeline_flush(c);
        return true;
    }
    if (type == 'S') {
        copy(c, &msg->r);
        expect_sync(c);
        return true;
    }
    if (!settings_sync_after_discard(c))
        return false;
    if (type == 'Q' && !msg->r.malformed)
        return forward_query(c, msg);
    if (type == 'Q' || type == 'F') {
        if (type == 'F' && !calls_large_object(&msg->r))
            pins_add(&c->state.pins, PIN_OPAQUE);
        side_effects_note(c, sql_facts_unknown(), "", 0);
        if (client_is_opaque(c))
            plan_cache_settings_change(c);
        plan_cache_use(c, sql_facts_unknown(), true);
        if (!msg->r.streamed)
            copy_and_expect(c, &msg->r);
        input_block(c);
        return true;
    }
    if (!forward_extended(c, msg))
        return false;
    pipeline_set_unit_started(c, true);
    return true;
}
