/* state_readback.c - reading settings, types, pins and unknown names back from the server */
#include "session/exec/state_readback.h"

#include <stdlib.h>
#include <strings.h>

#include "changes/relcache.h"
#include "session/client/client.h"
#include "session/exec/admin_control.h"
#include "session/exec/background_lookup.h"
#include "session/exec/catalog_query.h"
#include "session/exec/forward.h"
#include "session/exec/side_effects.h"
#include "session/exec/sql_text.h"
#include "twophase/twophase.h"

#define UNRESOLVED_LIMIT 1024
#define TEMP_NAMES_LIMIT 4096
#define LOOKUP_POLL (3 * MSEC)
/* A client keeps its connection for this long while a locked catalog blocks its look-up. */
#define LOCKED_CATALOG_LIMIT (5 * SECOND)

/* Each yields rows of a pin's bit and, for a temporary relation with a plain name, that name. */
static const struct {
    enum pin pin;
    const char *source;
} pin_queries[] = {
    {PIN_TEMP, "(SELECT relname::text FROM pg_class c WHERE d.classid = 'pg_class'::regclass"
               " AND c.oid = d.objid AND relname::text ~ '^[ -~]*$') FROM pg_depend d"
               " WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema()"},
    {PIN_ADVISORY_LOCK, "NULL::text WHERE EXISTS (SELECT FROM pg_locks"
                        " WHERE locktype = 'advisory' AND pid = pg_backend_pid())"},
    {PIN_CURSOR, "NULL::text WHERE EXISTS (SELECT FROM pg_cursors WHERE is_holdable)"},
    {PIN_LISTEN, "NULL::text WHERE EXISTS (SELECT FROM pg_listening_channels())"},
};

struct readback_question {
    struct internal_query query;
    struct client *client;
    /* What the answer has said so far */
    const struct settings *found; /* the settings, or the names of temporary relations */
    uint32_t found_pins;
    bool found_unnamed_temp;
    struct lookup *lookup;
    enum catalog_timeout timeout;
};

static void take_row(struct internal_query *q, struct reader *row, unsigned columns);
static void take_error(struct internal_query *q, const struct message *m);
static enum read_step end_step(struct internal_query *q, struct server *s);

static struct internal_query *
begin_question(struct client *c, enum readback_step step)
{
    struct readback_question *question = recycled_alloc(sizeof *question);

    *question = (struct readback_question){
        .query = {.row = take_row, .error = take_error, .done = end_step}, .client = c};
    c->readback.step = step;
    c->readback.question = question;
    return &question->query;
}

static void
end_question(struct client *c)
{
    struct readback_question *question = c->readback.question;

    c->readback.step = READBACK_NONE;
    c->readback.question = NULL;
    if (!question)
        return;
    if (question->lookup)
        lookup_free(question->lookup);
    settings_unref(question->found);
    recycled_free(question, sizeof *question);
}

static void
adopt_settings(struct client *c, const struct settings *settings)
{
    if (settings_size(settings) > SETTINGS_LIMIT) {
        pins_add(&c->state.pins, PIN_OPAQUE);
        return;
    }
    session_settings_set_current(&c->state.settings, settings);
    settings_assign(&c->lease.server->settings, settings);
}

/* After a RESET that cannot have been rolled back, the value is known. Returns false if nothing is
 * left to ask. */
static bool
ask_settings(struct client *c)
{
    const struct settings *changed = settings_ref(c->state.settings.changed);
    const struct settings *known = settings_ref(c->state.settings.current);
    struct buf sql = {0};

    for (const char *name = NULL, *how = NULL; settings_next(changed, &name, &how);) {
        if (!c->state.settings.changes_in_doubt && strcmp(how, "reset") == 0) {
            settings_change(&known, name, settings_get(c->state.settings.startup, name));
            session_settings_forget_change(&c->state.settings, name);
            continue;
        }
        buf_printf(&sql, "%s pg_catalog.encode(pg_catalog.convert_to(pg_catalog.current_setting(",
                   buf_len(&sql) ? "," : "SELECT");
        put_literal(&sql, name);
        buf_printf(&sql, ", true), pg_catalog.getdatabaseencoding()), 'hex')");
    }
    adopt_settings(c, known);
    settings_unref(known);
    settings_unref(changed);
    if (c->state.settings.changed) {
        struct internal_query *q = begin_question(c, READBACK_SETTINGS);

        internal_query_select(q, c->lease.server, buf_text(&sql));
        internal_query_finish(q, c->lease.server);
    }
    buf_free(&sql);
    return c->state.settings.changed != NULL;
}

static const char *
decode_hex(const uint8_t *hex, size_t len, struct buf *out)
{
    for (size_t i = 0; i + 1 < len; i += 2) {
        char pair[] = {(char)hex[i], (char)hex[i + 1], '\0'};

        put_u8(out, (uint8_t)strtoul(pair, NULL, 16));
    }
    return buf_text(out);
}

/*
 * Naming the identity that a session has anyway would only keep it from matching others. A role of
 * "none" is not such a one, since ALTER ROLE and ALTER DATABASE can give sessions another.
 */
static bool
is_default_identity(const struct client *c, const char *name, const char *value)
{
    return strcasecmp(name, "session_authorization") == 0 &&
           !settings_get(c->state.settings.startup, name) &&
           strcmp(value, c->identity.account->key.user) == 0;
}

static void
take_settings(struct client *c, struct reader *row)
{
    settings_assign(&c->readback.question->found, c->state.settings.current);
    for (const char *name = NULL, *how = NULL;
         settings_next(c->state.settings.changed, &name, &how);) {
        struct buf decoded = {0};
        size_t len;
        const uint8_t *hex = read_value(row, &len);
        const char *value = hex ? decode_hex(hex, len, &decoded) : NULL;

        if (value && is_default_identity(c, name, value))
            value = NULL;
        settings_change(&c->readback.question->found, name, value);
        buf_free(&decoded);
    }
}

static void
ask_descriptions(struct client *c)
{
    struct internal_query *q = begin_question(c, READBACK_DESCRIBE);

    for (struct name *name = c->state.names.table; name; name = name->hh.next) {
        if (name->statement && name->statement->from_sql && !name->statement->described)
            forward_describe_own(c, name, name->statement, FATE_HIDE);
    }
    internal_query_finish(q, c->lease.server);
    names_set_undescribed(&c->state.names, false);
}

static void
ask_pins(struct client *c)
{
    struct buf sql = {0};

    for (size_t i = 0; i < ARRAY_LEN(pin_queries); i++) {
        if (c->state.pins.held & pin_queries[i].pin)
            buf_printf(&sql, "%sSELECT %d, %s", buf_len(&sql) ? " UNION ALL " : "",
                       pin_queries[i].pin, pin_queries[i].source);
    }
    catalog_query_send(begin_question(c, READBACK_PINS), c->lease.server, buf_text(&sql));
    buf_free(&sql);
}

static void
take_pin(struct client *c, const char *bit, const char *name)
{
    unsigned long pin = strtoul(bit, NULL, 10);

    c->readback.question->found_pins |= (uint32_t)pin;
    if (name && settings_size(c->readback.question->found) < TEMP_NAMES_LIMIT)
        settings_change(&c->readback.question->found, name, "");
    else
        c->readback.question->found_unnamed_temp |= pin == PIN_TEMP;
}

static void
take_row(struct internal_query *q, struct reader *row, unsigned columns)
{
    struct client *c = CONTAINER_OF(q, struct readback_question, query)->client;

    if (c->readback.step == READBACK_SETTINGS) {
        take_settings(c, row);
    } else if (c->readback.step == READBACK_LOOKUP) {
        catalog_lookup_row(c->readback.question->lookup, row, columns);
    } else if (c->readback.step == READBACK_PINS) {
        char *values[CATALOG_COLUMNS] = {0};
        size_t count = catalog_split_row(row, columns, values);

        if (values[0])
            take_pin(c, values[0], values[1]);
        for (size_t i = 0; i < count; i++)
            free(values[i]);
    }
}

static void
take_error(struct internal_query *q, const struct message *m)
{
    CONTAINER_OF(q, struct readback_question, query)->timeout = catalog_timeout_of(m);
}

static const struct sql_facts **
unresolved_facts(const struct client *c, size_t *count)
{
    *count = buf_len(&c->readback.unresolved) / sizeof(void *);
    return (const struct sql_facts **)(void *)buf_head(&c->readback.unresolved);
}

void
readback_note_unresolved(struct client *c, const struct sql_facts *facts)
{
    size_t count;
    const struct sql_facts **known = unresolved_facts(c, &count);

    if (c->readback.hidden_ddl == HIDDEN_DDL_NONE &&
        (facts->function_count > 0 || facts->flags & SQL_WRITES))
        c->readback.hidden_ddl = HIDDEN_DDL_UNCHECKED;
    for (size_t i = count; i > 0; i--) {
        if (known[i - 1] == facts)
            return;
    }
    if (count < UNRESOLVED_LIMIT) {
        sql_facts_ref(facts);
        buf_append(&c->readback.unresolved, (const void *)&facts, sizeof(void *));
    } else if (facts->function_count > 0) {
        /* It will not be classified later, so its functions may have left any state. */
        pins_add(&c->state.pins, PIN_OPAQUE);
    }
}

static void
publish_late(struct client *c, const struct sql_facts *facts, const struct verdict *v)
{
    if (v->changes_schema || v->changes_logins)
        twophase_add_effects(server_pid(c->lease.server), v->changes_schema, v->changes_logins);
    role_commands_classified_late(c, facts, v);
    route_commit_late(&c->route, facts, v);
}

/*
 * Statements ran before their names were known. Takes the pins of those that now are. Returns false
 * if one has left state on a connection that the client no longer has.
 */
static bool
resolve_late(struct client *c)
{
    size_t count, kept = 0, on_standby = c->readback.unresolved_on_standby;
    bool intact = true;
    const struct sql_facts **unresolved = unresolved_facts(c, &count);

    for (size_t i = 0; i < count; i++) {
        struct verdict v;

        route_classify(&c->route, unresolved[i], "", 0, &v);
        publish_late(c, unresolved[i], &v);
        if (side_effects_hide_settings(&v))
            plan_cache_settings_change(c);
        pins_add(&c->state.pins, v.pins);
        if (v.pins || v.may_unpin)
            pins_request_check(&c->state.pins);
        if (i < on_standby) {
            intact &= !v.pins;
            c->readback.unresolved_on_standby -= !v.missed;
        }
        if (v.missed)
            unresolved[kept++] = unresolved[i];
        else
            sql_facts_unref(unresolved[i]);
    }
    buf_truncate(&c->readback.unresolved, kept * sizeof(void *));
    if (kept == 0)
        buf_free(&c->readback.unresolved);
    return intact;
}

/*
 * A transaction on a standby has used names that only the primary can look up, so the next one goes
 * there. Until then nobody knows what a function has left on this connection.
 */
static void
leave_unresolved(struct client *c)
{
    size_t count;
    const struct sql_facts **unresolved = unresolved_facts(c, &count);

    for (size_t i = 0; i < count; i++)
        c->lease.server->spoiled |= unresolved[i]->function_count > 0;
    c->readback.unresolved_on_standby = (uint32_t)count;
    if (count > 0)
        attempt_set_rerun(c, RERUN_ON_PRIMARY);
}

static void
end_for_lost_state(struct client *c)
{
    struct error err;

    error_set(&err, SQLSTATE_CONNECTION_FAILURE,
              "a read-only transaction left session state on a standby, and it has been lost");
    error_hint(&err, "Connect again: such transactions will now run on the primary.");
    c->identity.account->snapshots_need_primary = true;
    input_set_owes_ready(c, false);
    client_fatal(c, &err);
}

/* On the client's own connection. Returns false if others have claimed all the names. */
static bool
ask_lookup(struct client *c, const struct sql_facts *const *facts, size_t count)
{
    struct lookup *lookup = route_begin_lookup(&c->route, facts, count);

    if (!lookup)
        return false;
    catalog_lookup_send(begin_question(c, READBACK_LOOKUP), c->lease.server, lookup);
    c->readback.question->lookup = lookup;
    return true;
}

static void
await_lookup(struct client *c, const struct sql_facts *const *facts, size_t count)
{
    if (ask_lookup(c, facts, count))
        return;
    c->readback.step = READBACK_AWAIT_LOOKUP;
    client_wake_at(c, clock_now() + LOOKUP_POLL);
}

static void
ask_hidden_ddl(struct client *c, const struct sql_facts *const *facts, size_t count)
{
    struct buf sql = {0};

    catalog_put_ddl_check(&sql, facts, count);
    catalog_query_send(begin_question(c, READBACK_HIDDEN_DDL), c->lease.server, buf_text(&sql));
    buf_free(&sql);
}

static bool
lookup_is_overdue(const struct client *c)
{
    return c->readback.held_since && clock_now() - c->readback.held_since > LOCKED_CATALOG_LIMIT;
}

/* Returns false if only the client's own connection can run the look-up. */
static bool
request_lookup(const struct client *c, const struct sql_facts *const *facts, size_t count)
{
    const struct lookup_request request = {.account = c->identity.account,
                                           .session_mode = c->identity.session_mode,
                                           .pool_wanted = server_is_wanted(c->lease.server),
                                           .overdue = lookup_is_overdue(c),
                                           .facts = facts,
                                           .count = count};

    /* A dedicated client's login may be the only kind that works, or may run a trigger. */
    return !c->identity.dedicated && !admin_may_hold(c, CURRENT_PRIMARY) &&
           background_lookup_request(&request);
}

/* The client goes on, and keeps its connection until the names are known. */
static void
begin_hold(struct client *c)
{
    if (c->readback.held_since)
        return;
    c->readback.held_since = clock_now();
    c->readback.held_generation = relcache_generation(client_database(c));
}

static void
end_hold(struct client *c)
{
    /* The trigger or function that left some state may have been dropped since. */
    if (c->readback.held_since &&
        c->readback.held_generation != relcache_generation(client_database(c))) {
        pins_add(&c->state.pins, CHECKABLE_PINS);
        pins_request_check(&c->state.pins);
    }
    c->readback.held_since = 0;
    c->readback.hidden_ddl = HIDDEN_DDL_NONE;
}

/* Returns true if the client must wait for an answer. */
static bool
ask_unresolved(struct client *c)
{
    struct readback *r = &c->readback;
    size_t count;

    /* Its transaction is over, so its own DDL no longer sets it apart from the relation cache. */
    route_forget_writes(&c->route);
    if (!resolve_late(c)) {
        end_for_lost_state(c);
        return true;
    }

    const struct sql_facts **unresolved = unresolved_facts(c, &count);
    bool paused = clock_now() < c->identity.account->no_lookup_before;

    if (count == 0) {
        end_hold(c);
        return false;
    }
    if (!paused && (!conf->background_lookups || r->hidden_ddl == HIDDEN_DDL_POSSIBLE ||
                    r->unresolved_on_standby > 0)) {
        await_lookup(c, unresolved, count);
        return true;
    }
    if (r->hidden_ddl == HIDDEN_DDL_UNCHECKED) {
        ask_hidden_ddl(c, unresolved, count);
        return true;
    }
    /* The look-up has timed out and the reply is due, so the DDL counts as having run. */
    for (size_t i = 0; r->hidden_ddl == HIDDEN_DDL_POSSIBLE && i < count; i++)
        publish_late(c, unresolved[i],
                     &(struct verdict){.changes_schema = true, .changes_logins = true});
    r->hidden_ddl = HIDDEN_DDL_NONE;
    /* Even with no connection to spare, the first reply goes out before the look-up begins. */
    if (!paused && !request_lookup(c, unresolved, count) && r->held_since &&
        ask_lookup(c, unresolved, count))
        return true;
    begin_hold(c);
    client_wake_at(c, clock_now() + LOOKUP_POLL);
    return false;
}

static bool
ask_explained(struct client *c)
{
    struct verdict v;

    route_classify(&c->route, c->readback.explained, "", 0, &v);
    if (v.missed && clock_now() >= c->identity.account->no_lookup_before) {
        await_lookup(c, &c->readback.explained, 1);
        return true;
    }
    sql_facts_unref(c->readback.explained);
    c->readback.explained = NULL;
    return false;
}

bool
readback_is_due(const struct client *c)
{
    return c->state.settings.changed || c->state.names.has_undescribed ||
           buf_len(&c->readback.unresolved) > 0;
}

bool
readback_advance(struct client *c)
{
    if (c->readback.step)
        return false;
    if (c->state.settings.changed && ask_settings(c))
        return false;
    if (c->state.names.has_undescribed) {
        ask_descriptions(c);
        return false;
    }
    if (c->lease.run == RUN_SNAPSHOT)
        leave_unresolved(c);
    if (c->lease.server != c->lease.primary)
        return true;
    if ((buf_len(&c->readback.unresolved) > 0 && ask_unresolved(c)) ||
        (c->readback.explained && ask_explained(c)))
        return false;
    if (!pins_take_check(&c->state.pins))
        return true;
    ask_pins(c);
    return false;
}

static enum read_step
end_step(struct internal_query *q, struct server *s)
{
    struct client *c = CONTAINER_OF(q, struct readback_question, query)->client;
    struct readback_question *r = c->readback.question;
    struct pins *pins = &c->state.pins;

    (void)s;
    if (c->readback.step == READBACK_SETTINGS) {
        if (q->failed || q->rows == 0)
            pins_add(pins, PIN_OPAQUE);
        else
            adopt_settings(c, r->found);
        session_settings_forget_change(&c->state.settings, NULL);
    } else if (c->readback.step == READBACK_PINS) {
        pins_checked(pins, q->failed ? pins->held : r->found_pins, r->found,
                     q->failed || r->found_unnamed_temp);
    } else if (c->readback.step == READBACK_LOOKUP) {
        catalog_lookup_end(r->lookup, q->failed, r->timeout, lookup_is_overdue(c));
        r->lookup = NULL;
        if (r->timeout != TIMEOUT_NONE)
            c->identity.account->no_lookup_before = clock_now() + LOOKUP_PAUSE;
    } else if (c->readback.step == READBACK_HIDDEN_DDL) {
        c->readback.hidden_ddl = q->failed || q->rows > 0 ? HIDDEN_DDL_POSSIBLE : HIDDEN_DDL_NONE;
    }
    end_question(c);
    transaction_follow_server(c); /* its ReadyForQuery has set the server's status too */
    return READ_ON;
}

void
readback_on_timer(struct client *c)
{
    if (c->readback.step == READBACK_AWAIT_LOOKUP)
        c->readback.step = READBACK_NONE;
}

void
readback_explain(struct client *c, const struct sql_facts *facts)
{
    c->readback.explained = facts;
    c->readback.explain_tried = true;
}

bool
readback_take_explain_tried(struct client *c)
{
    bool tried = c->readback.explain_tried;

    c->readback.explain_tried = false;
    return tried;
}

void
readback_abandon(struct client *c)
{
    struct readback *r = &c->readback;
    size_t count;
    const struct sql_facts **unresolved = unresolved_facts(c, &count);

    for (size_t i = 0; i < count; i++)
        sql_facts_unref(unresolved[i]);
    buf_free(&r->unresolved);
    r->held_since = 0;
    r->hidden_ddl = HIDDEN_DDL_NONE;
    sql_facts_unref(r->explained);
    r->explained = NULL;
    end_question(c);
}
