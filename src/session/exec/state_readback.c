/*
 * state_readback.c - chores between two of the client's transactions
 *
 * Before a connection may leave a client, the proxy asks the server what the last transaction did
 * to the session. Asking needs no model of rollbacks, savepoints or functions. Whatever cannot be
 * found out pins the client.
 */
#include <stdlib.h>
#include <strings.h>

#include "session/client/client.h"
#include "twophase/twophase.h"

#define PROVABLE_PINS (PIN_TEMP | PIN_ADVISORY_LOCK | PIN_CURSOR | PIN_LISTEN)
#define TEMP_NAMES_LIMIT 4096
#define LOOKUP_POLL (2 * MSEC)
#define LOOKUP_COLUMNS 16

static const char neutral_settings[] =
    "SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),"
    " pg_catalog.set_config('statement_timeout', '5s', true),"
    " pg_catalog.set_config('jit', 'off', true)";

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

void
settle_begin(struct client *c, enum chore kind)
{
    c->chore.kind = kind;
    c->chore.failed = false;
    c->chore.value = 0;
    c->chore.answered = false;
}

static void
ask(struct client *c, enum chore kind, const char *query)
{
    settle_begin(c, kind);
    if (kind != CHORE_SETTINGS)
        pipeline_run_own(c, neutral_settings, OWN_NAME, FATE_HIDE, EFFECT_NONE);
    pipeline_run_own(c, query, OWN_NAME, FATE_HIDE, EFFECT_CHORE);
    pipeline_sync(c, EFFECT_CHORE);
}

static void
adopt_settings(struct client *c, const struct settings *settings)
{
    if (settings_size(settings) > SETTINGS_LIMIT) {
        c->pins |= PIN_OPAQUE;
        return;
    }
    carry_set_settings(c, settings);
    settings_assign(&c->server->settings, settings);
}

/* A RESET that surely held needs no question. Returns false if nothing is left to ask. */
static bool
ask_settings(struct client *c)
{
    const struct settings *touched = settings_ref(c->touched);
    const struct settings *known = settings_ref(c->settings);
    struct buf sql = {0};

    for (const char *name = NULL, *how = NULL; settings_next(touched, &name, &how);) {
        if (!c->touch_in_doubt && strcmp(how, "reset") == 0) {
            settings_change(&known, name, settings_get(c->startup, name));
            settings_change(&c->touched, name, NULL);
            continue;
        }
        buf_printf(&sql, "%s pg_catalog.encode(pg_catalog.convert_to(pg_catalog.current_setting(",
                   buf_len(&sql) ? "," : "SELECT");
        put_literal(&sql, name);
        buf_printf(&sql, ", true), pg_catalog.getdatabaseencoding()), 'hex')");
    }
    adopt_settings(c, known);
    settings_unref(known);
    settings_unref(touched);
    if (c->touched)
        ask(c, CHORE_SETTINGS, buf_text(&sql));
    buf_free(&sql);
    return c->touched != NULL;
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
    return strcasecmp(name, "session_authorization") == 0 && !settings_get(c->startup, name) &&
           strcmp(value, c->account->key.user) == 0;
}

static void
take_settings(struct client *c, struct reader *row)
{
    settings_assign(&c->chore.found, c->settings);
    for (const char *name = NULL, *how = NULL; settings_next(c->touched, &name, &how);) {
        struct buf decoded = {0};
        size_t len;
        const uint8_t *hex = read_value(row, &len);
        const char *value = hex ? decode_hex(hex, len, &decoded) : NULL;

        if (value && is_default_identity(c, name, value))
            value = NULL;
        settings_change(&c->chore.found, name, value);
        buf_free(&decoded);
    }
}

static void
ask_descriptions(struct client *c)
{
    settle_begin(c, CHORE_DESCRIBE);
    for (struct name *name = c->names.table; name; name = name->hh.next) {
        if (name->statement && name->statement->from_sql && !name->statement->described)
            forward_describe_own(c, name, name->statement, FATE_HIDE);
    }
    pipeline_sync(c, EFFECT_CHORE);
    c->undescribed = false;
}

static void
ask_pins(struct client *c)
{
    struct buf sql = {0};

    for (size_t i = 0; i < ARRAY_LEN(pin_queries); i++) {
        if (c->pins & pin_queries[i].pin)
            buf_printf(&sql, "%sSELECT %d, %s", buf_len(&sql) ? " UNION ALL " : "",
                       pin_queries[i].pin, pin_queries[i].source);
    }
    ask(c, CHORE_PINS, buf_text(&sql));
    c->temp_unnamed = false;
    buf_free(&sql);
}

/* Returns the count. The values are freed by the caller. */
static size_t
split_row(struct reader *row, size_t count, char *values[LOOKUP_COLUMNS])
{
    count = MIN(count, LOOKUP_COLUMNS);
    for (size_t i = 0; i < count; i++) {
        size_t len;
        const uint8_t *value = read_value(row, &len);

        values[i] = value ? xstrndup((const char *)value, len) : NULL;
    }
    return count;
}

static void
take_pin(struct client *c, const char *bit, const char *name)
{
    unsigned long pin = strtoul(bit, NULL, 10);

    c->chore.value |= pin;
    if (name && settings_size(c->chore.found) < TEMP_NAMES_LIMIT)
        settings_change(&c->chore.found, name, "");
    else
        c->temp_unnamed |= pin == PIN_TEMP;
}

void
settle_row(struct client *c, const struct message *m)
{
    struct reader row = message_body(m);
    size_t count = read_u16(&row);
    char *values[LOOKUP_COLUMNS] = {0};

    if (c->chore.kind == CHORE_SETTINGS) {
        take_settings(c, &row);
    } else {
        count = split_row(&row, count, values);
        if (c->chore.kind == CHORE_LOOKUP && !row.bad)
            lookup_row(c->chore.lookup, (const char *const *)values, count);
        else if (c->chore.kind == CHORE_PINS && values[0])
            take_pin(c, values[0], values[1]);
        else if (c->chore.kind == CHORE_LOGIN && values[0])
            c->chore.value = (uint64_t)strtoll(values[0], NULL, 10);
        for (size_t i = 0; i < count; i++)
            free(values[i]);
    }
    c->chore.answered = true;
    c->chore.failed |= row.bad;
}

static const struct sql_facts **
missed_facts(const struct client *c, size_t *count)
{
    *count = buf_len(&c->missed) / sizeof(void *);
    return (const struct sql_facts **)(void *)buf_head(&c->missed);
}

/*
 * Statements ran before their names were known. Takes the pins of those that now are. Returns false
 * if one has left state on a connection that the client no longer has.
 */
static bool
judge_missed(struct client *c)
{
    size_t count, kept = 0, elsewhere = c->missed_elsewhere;
    bool intact = true;
    const struct sql_facts **missed = missed_facts(c, &count);

    for (size_t i = 0; i < count; i++) {
        struct verdict v;

        route_judge(&c->route, missed[i], "", 0, &v);
        if (v.changes_schema || v.changes_logins)
            twophase_add_effects(server_pid(c->server), v.changes_schema, v.changes_logins);
        role_commands_judged_late(c, missed[i], &v);
        route_commit_late(&c->route, missed[i], &v);
        if (side_effects_hide_settings(&v))
            plan_cache_settings_change(c);
        c->pins |= v.pins;
        c->check_pins |= v.pins || v.may_unpin;
        if (i < elsewhere) {
            intact &= !v.pins;
            c->missed_elsewhere -= !v.missed;
        }
        if (v.missed)
            missed[kept++] = missed[i];
        else
            sql_facts_unref(missed[i]);
    }
    buf_truncate(&c->missed, kept * sizeof(void *));
    if (kept == 0)
        buf_free(&c->missed);
    return intact;
}

/*
 * A transaction on a standby has used names that only the primary can look up, so the next one goes
 * there. Until then nobody knows what a function has left on this connection.
 */
static void
leave_missed(struct client *c)
{
    size_t count;
    const struct sql_facts **missed = missed_facts(c, &count);

    for (size_t i = 0; i < count; i++)
        c->server->spoiled |= missed[i]->function_count > 0;
    c->missed_elsewhere = (uint32_t)count;
    c->retried |= count > 0;
}

static void
end_for_lost_state(struct client *c)
{
    struct error err;

    error_set(&err, SQLSTATE_CONNECTION_FAILURE,
              "a read-only transaction left session state on a standby, and it has been lost");
    error_hint(&err, "Connect again: such transactions will now run on the primary.");
    c->account->snapshots_need_primary = true;
    c->owes_ready = false;
    client_fatal(c, &err);
}

static bool
ask_relations(struct client *c, const struct sql_facts *const *facts, size_t count)
{
    if (count == 0)
        return false;
    c->chore.lookup = lookup_begin(&c->route, facts, count);
    if (c->chore.lookup) {
        ask(c, CHORE_LOOKUP, lookup_query(c->chore.lookup));
    } else {
        settle_begin(c, CHORE_AWAIT_LOOKUP);
        client_wake_at(c, clock_now() + LOOKUP_POLL);
    }
    return true;
}

static bool
ask_missed(struct client *c)
{
    size_t count;

    /* The end of a transaction that wrote is what makes the relation cache right again. */
    route_forget_writes(&c->route);
    if (!judge_missed(c)) {
        end_for_lost_state(c);
        return true;
    }

    const struct sql_facts **missed = missed_facts(c, &count);
    return ask_relations(c, missed, count);
}

static bool
ask_explained(struct client *c)
{
    struct verdict v;

    route_judge(&c->route, c->explained, "", 0, &v);
    if (v.missed)
        return ask_relations(c, &c->explained, 1);
    sql_facts_unref(c->explained);
    c->explained = NULL;
    return false;
}

bool
readback_is_due(const struct client *c)
{
    return c->touched || c->undescribed || buf_len(&c->missed) > 0;
}

bool
readback_advance(struct client *c)
{
    if (c->chore.kind)
        return false;
    if (c->touched && ask_settings(c))
        return false;
    if (c->undescribed) {
        ask_descriptions(c);
        return false;
    }
    if (c->run == RUN_SNAPSHOT)
        leave_missed(c);
    if (c->server != c->primary)
        return true;
    if ((buf_len(&c->missed) > 0 && ask_missed(c)) || (c->explained && ask_explained(c)))
        return false;
    if (c->check_pins && c->pins & PROVABLE_PINS) {
        c->check_pins = false;
        ask_pins(c);
        return false;
    }
    c->check_pins = false;
    return true;
}

void
settle_done(struct client *c)
{
    enum chore kind = c->chore.kind;
    bool failed = c->chore.failed;

    c->chore.kind = CHORE_NONE;
    if (kind == CHORE_SETTINGS) {
        if (failed || !c->chore.answered)
            c->pins |= PIN_OPAQUE;
        else
            adopt_settings(c, c->chore.found);
        settings_assign(&c->touched, NULL);
    } else if (kind == CHORE_PINS) {
        c->temp_unnamed |= failed;
        if (!failed)
            c->pins = (c->pins & ~(uint32_t)PROVABLE_PINS) | (uint32_t)c->chore.value;
        settings_assign(&c->temp_names, c->chore.found);
    } else if (kind == CHORE_LOOKUP) {
        lookup_end(c->chore.lookup, !failed);
        c->chore.lookup = NULL;
    }
    settings_assign(&c->chore.found, NULL);
    if (kind == CHORE_LOGIN)
        login_checked(c);
}

void
readback_abandon(struct client *c)
{
    size_t count;
    const struct sql_facts **missed = missed_facts(c, &count);

    for (size_t i = 0; i < count; i++)
        sql_facts_unref(missed[i]);
    buf_free(&c->missed);
    sql_facts_unref(c->explained);
    c->explained = NULL;
    if (c->chore.lookup)
        lookup_free(c->chore.lookup);
    settings_unref(c->chore.found);
    memset(&c->chore, 0, sizeof c->chore);
}
