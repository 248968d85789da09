/* forward.c - one of the client's messages, on its way to the server in conversation */
#include <stdlib.h>

#include "changes/relcache.h"
#include "cluster/cluster.h"
#include "config/config.h"
#include "session/client/client.h"

/* Of a streamed message, dispatch.c passes on the bytes. */
static void
copy(struct client *c, const struct request *r)
{
    if (!r->streamed)
        buf_append(&c->server->stream.out, r->m.bytes, r->m.size);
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

    return c->run != RUN_SNAPSHOT || !side_effects_need_primary(c, facts, text, len, &err) ||
           refuse(c, &err);
}

struct statement *
forward_new_statement(struct client *c, const struct client_message *o)
{
    const struct settings *settings = carry_parse_settings(c);
    struct statement *st = statement_new(&(struct statement_source){
        .text = o->r.text,
        .text_len = o->r.text_len,
        .types = o->r.rest.next,
        .type_count = o->r.count,
        .facts = o->facts,
        .parsed_under = settings,
        .generation = relcache_generation(c->account->database),
        .movable = !o->r.streamed,
        .unshared = c->settings_moving || route_changed_schema(&c->route),
    });

    settings_unref(settings);
    return st;
}

bool
forward_within_limits(struct client *c, size_t len, struct error *err)
{
    if (conf->max_client_statements && c->names.count >= (size_t)conf->max_client_statements)
        error_set(err, SQLSTATE_LIMIT_EXCEEDED,
                  "too many prepared statements: max_client_statements is %d",
                  conf->max_client_statements);
    else if (conf->max_client_statement_bytes &&
             c->names.bytes + len > (size_t)conf->max_client_statement_bytes)
        error_set(err, SQLSTATE_LIMIT_EXCEEDED,
                  "prepared statements are too large: max_client_statement_bytes is %lld",
                  (long long)conf->max_client_statement_bytes);
    else
        return true;
    error_hint(err, "Close or DEALLOCATE those that are no longer needed.");
    return false;
}

/* Parses in flight count against the limits only once answered, so not too many may be. */
static bool
may_prepare(struct client *c, size_t len)
{
    struct error err;
    size_t unanswered = HASH_COUNT(c->names.table) - c->names.count;
    size_t room = (size_t)conf->max_client_statements - c->names.count;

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
        st = names_view(&c->names, facts->steps[0].name, c->unit).statement;
    if (!st || st->type_count > 0 || !st->movable)
        return NULL;
    return utility_needs_tracking(st->facts) || st->facts->flags & SQL_COPY_IN ? st : NULL;
}

static void
expect_query(struct client *c, const struct sql_facts *facts, struct utility_run *progress)
{
    name_send(&c->names.unnamed, NULL, c->unit);
    pipeline_expect(c, (struct pending){.kind = 'Q',
                                        .effect = EFFECT_QUERY,
                                        .subject = &c->names.unnamed,
                                        .object = progress});
    portal_remove(c, "");
    detached_portal_forget(c);
    /* After unfinished extended messages, only the reply tells whether it has ended the unit. */
    c->barrier |= facts->flags & (SQL_COPY_IN | SQL_UNPARSED) || c->server->unsynced ||
                  (c->run == RUN_SNAPSHOT && facts->kind != SQL_READ);
}

static bool
forward_query(struct client *c, struct client_message *o)
{
    const struct statement *utility = executed_utility(c, o->facts);
    struct utility_run *progress = NULL;
    struct client_message instead;

    if (utility) {
        instead = (struct client_message){.r = o->r, .facts = utility->facts};
        instead.r.text = utility->text;
        instead.r.text_len = utility->text_len;
        o = &instead;
    }
    /* Within a unit, how the plans are discarded depends on the status that earlier ones leave. */
    if (!may_run(c, o->facts, o->r.text, o->r.text_len) ||
        (c->unit_started && c->readies_owed > 0 && !pipeline_drained(c)))
        return false;
    plan_cache_protect(c, o->facts, true);
    if (!may_run_sql(c, o->facts, true))
        return false;
    if (o->r.streamed)
        plan_cache_settings_change(c); /* its text is read only as it passes */
    else
        side_effects_note(c, o->facts, o->r.text, o->r.text_len);
    plan_cache_use(c, o->facts, true);
    if (o->r.streamed)
        return true;
    if (o->facts->step_count > 0 && o->facts->kind != SQL_EXECUTE)
        progress = utility_send_query(c, o);
    else
        copy(c, &o->r);
    expect_query(c, o->facts, progress);
    return true;
}

/* Only a statement that may be parsed again elsewhere needs its types and shape on record. */
static bool
may_move(const struct client *c, const struct name *name, const struct statement *st)
{
    /* Describing an EXECUTE checks the statement that it names, which its Parse does not. */
    if (st->facts->kind == SQL_EXECUTE)
        return false;
    return st->movable &&
           (name->text[0] || !c->session_mode || c->timing.promotion ||
            (st->facts->kind == SQL_READ && cluster_node_count(c->account->database->cluster) > 1));
}

/* Takes the reference. */
static void
expect_parse(struct client *c, const char *text, struct statement *st)
{
    struct name *name = names_add(&c->names, text);

    name_send(name, st, c->unit);
    pipeline_expect(
        c, (struct pending){.kind = 'P', .effect = EFFECT_NAME, .subject = name, .object = st});
    if (may_move(c, name, st))
        forward_describe_own(c, name, st, FATE_ASSIST);
    if (!text[0])
        c->unnamed_unbound = true;
}

void
forward_describe_own(struct client *c, struct name *name, struct statement *st, enum fate fate)
{
    name_send(name, st, c->unit);
    put_target(&c->server->stream.out, 'D', 'S', name->text);
    pipeline_expect(c, (struct pending){.kind = 'D',
                                        .fate = fate,
                                        .effect = EFFECT_DESCRIBE,
                                        .subject = name,
                                        .object = statement_ref(st)});
}

static bool
forward_parse(struct client *c, struct client_message *o)
{
    bool named = o->r.statement[0];
    bool duplicate = named && o->view.statement;

    if (named && !duplicate && !may_prepare(c, o->r.text_len))
        return false;
    if ((o->facts->step_count > 0 && !statement_sync_for_sql(c, o->facts, false)) ||
        !statement_sync_for_parse(c, o))
        return false;
    if (o->r.streamed) {
        c->passing.name = duplicate ? NULL : xstrdup(o->r.statement);
    } else if (duplicate) {
        copy_and_expect(c, &o->r);
    } else {
        copy(c, &o->r);
        expect_parse(c, o->r.statement, forward_new_statement(c, o));
    }
    return true;
}

/* Called once the last byte is in the output buffer, so before the server can act on it. */
void
forward_streamed_end(struct client *c)
{
    const struct sql_facts *facts = c->passing.facts;
    static const char unkept[] = "(a statement too long to keep)";

    if (c->passing.type == 'Q') {
        side_effects_note(c, facts, unkept, sizeof unkept - 1);
        expect_query(c, facts, NULL);
    } else if (c->passing.name) {
        struct client_message o = {
            .r = {.text = unkept, .text_len = sizeof unkept - 1, .streamed = true}, .facts = facts};

        expect_parse(c, c->passing.name, forward_new_statement(c, &o));
    } else if (c->passing.type != 'd') {
        pipeline_expect(c, (struct pending){.kind = c->passing.type});
    }
}

static bool
needs_portal(const struct client *c, const struct sql_facts *facts)
{
    return facts->flags & (SQL_COPY_IN | SQL_UNPARSED) || utility_needs_tracking(facts) ||
           (c->run == RUN_SNAPSHOT && facts->kind != SQL_READ);
}

static bool
may_bind(struct client *c, const struct statement *st)
{
    struct error err;

    if (needs_portal(c, st->facts) && portals_full(c)) {
        error_set(&err, SQLSTATE_LIMIT_EXCEEDED, "too many portals of utility statements");
        return refuse(c, &err);
    }
    return may_run(c, st->facts, st->text, st->text_len) && may_run_sql(c, st->facts, false);
}

static bool
forward_bind(struct client *c, struct client_message *o)
{
    struct statement *st = o->view.statement;
    const char *name;

    /* First, since a discard undoes a Parse that was made under the statement's own settings. */
    if (st)
        plan_cache_protect(c, st->facts, false);
    if ((st && !may_bind(c, st)) || !statement_sync_for_use(c, o, &name))
        return false;
    if (st && executed_utility(c, st->facts)) {
        st = executed_utility(c, st->facts);
        if (!may_bind(c, st))
            return false;
    }
    if (st)
        side_effects_note(c, st->facts, st->text, st->text_len);
    else if (c->pins & PIN_OPAQUE)
        side_effects_note(c, sql_facts_unknown(), "", 0);
    if (st || c->pins & PIN_OPAQUE)
        plan_cache_use(c, st ? st->facts : sql_facts_unknown(), false);

    if (st && needs_portal(c, st->facts))
        utility_bind(c, &o->r, portal_add(c, o->r.portal, st));
    else if (c->portals)
        portal_remove(c, o->r.portal);
    detached_portal_note(c, o);
    c->unnamed_unbound &= o->r.statement[0] != '\0';

    if (name == o->r.statement)
        copy(c, &o->r);
    else
        put_bind_values(&c->server->stream.out, o->r.portal, name, o->r.rest.next, o->r.rest.left);
    if (!o->r.streamed)
        pipeline_expect(c, (struct pending){.kind = 'B'});
    return true;
}

static bool
forward_describe(struct client *c, struct client_message *o)
{
    const char *name;

    if (o->r.what == 'P') {
        if (!o->r.portal[0])
            detached_portal_restore(c);
        copy_and_expect(c, &o->r);
        return true;
    }
    if ((o->facts && o->facts->step_count > 0 && !statement_sync_for_sql(c, o->facts, false)) ||
        !statement_sync_for_use(c, o, &name))
        return false;
    put_target(&c->server->stream.out, 'D', 'S', name);
    pipeline_expect(c, (struct pending){.kind = 'D'});
    return true;
}

static void
forward_execute(struct client *c, struct client_message *o)
{
    /* The portal may be from an earlier conversation of this transaction, and even its COMMIT. */
    c->only_reads &= c->server->status == 'I';
    if (!o->r.portal[0])
        detached_portal_restore(c);
    if (o->portal && utility_needs_tracking(o->facts))
        utility_send_execute(c, o->portal, &o->r.m);
    else
        copy_and_expect(c, &o->r);
    if (!o->portal)
        return;
    c->barrier |= (o->facts->flags & (SQL_COPY_IN | SQL_UNPARSED)) != 0;
    /* It may end the transaction, and what follows must not then run on the standby. */
    if (c->run == RUN_SNAPSHOT && !(o->facts->flags & SQL_COPY_IN)) {
        pipeline_sync(c, EFFECT_NONE);
        c->barrier = true;
    }
}

static void
forward_close(struct client *c, struct client_message *o)
{
    copy(c, &o->r);
    if (o->r.what == 'P') {
        portal_remove(c, o->r.portal);
        if (!o->r.portal[0])
            detached_portal_forget(c);
        pipeline_expect(c, (struct pending){.kind = 'C'});
        return;
    }

    struct name *name = names_add(&c->names, o->r.statement);
    name_send(name, NULL, c->unit);
    pipeline_expect(c, (struct pending){.kind = 'C', .effect = EFFECT_NAME, .subject = name});
}

static bool
forward_extended(struct client *c, struct client_message *o)
{
    switch (o->r.malformed ? 0 : o->r.m.type) {
    case 'P':
        return forward_parse(c, o);
    case 'B':
        return forward_bind(c, o);
    case 'D':
        return forward_describe(c, o);
    case 'E':
        forward_execute(c, o);
        return true;
    case 'C':
        forward_close(c, o);
        return true;
    default:
        copy_and_expect(c, &o->r);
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
    c->unit_started = false;
    if (c->ghost.statement && !c->ghost.in_block)
        detached_portal_forget(c);
}

void
forward_tail(struct client *c, const uint8_t *bytes, struct tail tail)
{
    buf_append(&c->server->stream.out, bytes, tail.len);
    if (tail.describes)
        pipeline_expect(c, (struct pending){.kind = 'D'});
    pipeline_expect(c, (struct pending){.kind = 'E'});
    if (tail.syncs)
        expect_sync(c);
}

bool
forward(struct client *c, struct client_message *o)
{
    char type = o->r.m.type;

    if (type == 'H') {
        pipeline_flush(c);
        return true;
    }
    if (type == 'S') {
        copy(c, &o->r);
        expect_sync(c);
        return true;
    }
    settings_sync_if_changed(c); /* after DISCARD ALL */
    if (type == 'Q' && !o->r.malformed)
        return forward_query(c, o);
    if (type == 'Q' || type == 'F') {
        if (type == 'F' && !calls_large_object(&o->r))
            c->pins |= PIN_OPAQUE;
        side_effects_note(c, sql_facts_unknown(), "", 0);
        if (c->pins & PIN_OPAQUE)
            plan_cache_settings_change(c);
        plan_cache_use(c, sql_facts_unknown(), true);
        if (!o->r.streamed)
            copy_and_expect(c, &o->r);
        c->barrier = true;
        return true;
    }
    if (!forward_extended(c, o))
        return false;
    c->unit_started = true;
    return true;
}
