/*
 * settings_sync.c - bringing a connection into the client's state
 *
 * The preamble goes in the same write as the client's unit, with no Sync of its own: if it fails,
 * the server skips the unit, and recover.c plays it again elsewhere. It has its own transaction,
 * so it neither rolls back with the client's nor counts as that one's first statement.
 */
#include <strings.h>

#include "config/config.h"
#include "session/client/client.h"

static void
send_preamble_statement(struct client *c, const char *text)
{
    struct buf *out = &c->server->stream.out;

    put_parse(out, "", text, NULL, 0);
    put_bind(out, "", "");
    put_execute(out, "");
    for (const char *kind = "PBE"; *kind; kind++)
        pipeline_expect(
            c, (struct pending){.kind = *kind, .fate = FATE_HIDE, .effect = EFFECT_PREAMBLE});
    c->server->unnamed = PLACEHOLDER_ID;
}

void
carry_end_preamble(struct client *c)
{
    pending_tail(&c->server->pending)->amount++;
    c->preambles_owed++;
}

static bool
is_identity(const char *name)
{
    return strcasecmp(name, "role") == 0 || strcasecmp(name, "session_authorization") == 0;
}

static bool
differs(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) != 0 : a != b;
}

static void
put_identity(struct buf *sql, const struct settings *to, const char *name)
{
    if (settings_get(to, name))
        put_set_config(sql, name, settings_get(to, name), false);
}

/* As the login user, who may have rights that the role lacks; then the identity. */
static void
put_changes(struct buf *sql, const struct settings *from, const struct settings *to, bool unknown)
{
    if (unknown || settings_get(from, "session_authorization"))
        put_set_config(sql, "session_authorization", NULL, false);
    if (unknown || settings_get(from, "role") || settings_get(from, "session_authorization"))
        put_set_config(sql, "role", NULL, false);
    for (const char *name = NULL, *value = NULL; settings_next(from, &name, &value);) {
        const char *wanted = settings_get(to, name);
        /* A DateStyle that gives only the style keeps the field order that it finds. */
        bool merges = strcasecmp(name, "datestyle") == 0 && differs(value, wanted);

        if (!is_identity(name) && (!wanted || merges))
            put_set_config(sql, name, NULL, false);
    }
    for (const char *name = NULL, *value = NULL; settings_next(to, &name, &value);) {
        if (!is_identity(name) && differs(value, settings_get(from, name)))
            put_set_config(sql, name, value, false);
    }
    put_identity(sql, to, "session_authorization");
    put_identity(sql, to, "role");
}

static void
send_preamble(struct client *c, bool discard_sequences)
{
    struct server *s = c->server;
    struct server_traits *traits = &s->traits;
    bool discard_plans = plan_cache_is_foreign(c);
    struct buf sql = {0};

    if (s->settings != c->settings || traits->settings_unknown)
        put_changes(&sql, traits->settings_unknown ? NULL : s->settings, c->settings,
                    traits->settings_unknown);
    if (buf_len(&sql) > 0 || discard_sequences || discard_plans || traits->statements_unknown) {
        send_preamble_statement(c, "BEGIN ISOLATION LEVEL READ COMMITTED");
        if (traits->settings_unknown)
            send_preamble_statement(c, "RESET ALL");
        if (buf_len(&sql) > 0)
            send_preamble_statement(c, buf_text(&sql));
        if (discard_sequences)
            send_preamble_statement(c, "DISCARD SEQUENCES");
        if (discard_plans) {
            send_preamble_statement(c, "DISCARD PLANS");
            plan_cache_preamble_sent(c);
        }
        if (traits->statements_unknown) {
            send_preamble_statement(c, "DEALLOCATE ALL");
            prepared_clear(&s->prepared);
        }
        send_preamble_statement(c, "COMMIT");
        carry_end_preamble(c);
    }
    buf_free(&sql);
    /* The description may run ahead of the reply, since a failure closes the connection. */
    settings_assign(&s->settings, c->settings);
    traits->settings_unknown = traits->statements_unknown = false;
    traits->used_sequences &= !discard_sequences;
}

void
settings_sync_if_changed(struct client *c)
{
    if (c->server->settings != c->settings)
        send_preamble(c, false);
}

/* Afterwards every name on the server that is not an alias means what it means to the client. */
static void
close_foreign_names(struct client *c)
{
    struct server *s = c->server;

    for (struct prepared *p = TAILQ_FIRST(&s->prepared.by_use), *next;
         p && s->prepared.count > s->prepared.alias_count; p = next) {
        const struct name *own = p->alias ? NULL : names_find(&c->names, p->name);

        next = TAILQ_NEXT(p, link);
        if (!p->alias && !(own && own->statement && own->statement->id == p->id))
            statement_sync_evict(c, p->name);
    }
    s->names_mark = c->names.mark;
}

void
settings_sync_connection(struct client *c)
{
    struct server *s = c->server;
    const struct server_traits *traits = &s->traits;
    bool foreign_sequences =
        traits->used_sequences && (!c->sequence_mark || s->sequence_mark != c->sequence_mark);

    plan_cache_begin_lease(c);
    /* In a transaction, or with statements that exist only there, nothing may be swept away. */
    if (s->status == 'I' && c->names.immovable == 0 && !(c->pins & PIN_OPAQUE)) {
        if (foreign_sequences || traits->settings_unknown || traits->statements_unknown ||
            plan_cache_is_foreign(c))
            send_preamble(c, foreign_sequences);
    }
    if (s->status == 'I')
        settings_sync_if_changed(c);
    if (s->names_mark != c->names.mark)
        close_foreign_names(c);
    statement_sync_trim(c, 0);
}

void
carry_set_settings(struct client *c, const struct settings *settings)
{
    const char *isolation = settings_get(settings, "default_transaction_isolation");

    c->isolation = isolation ? isolation_named(isolation) : c->default_isolation;
    settings_assign(&c->settings, settings);
}

const struct settings *
carry_parse_settings(const struct client *c)
{
    static const char *const reported[] = {"client_encoding", "datestyle", "intervalstyle",
                                           "standard_conforming_strings", "timezone"};
    const struct settings *known = settings_ref(settings_for_parsing(c->settings));

    for (size_t i = 0; c->settings_moving && i < ARRAY_LEN(reported); i++)
        settings_change(&known, reported[i], settings_get(c->told, reported[i]));
    return known;
}

static void
note_told(struct client *c)
{
    const char *conforming = settings_get(c->told, "standard_conforming_strings");
    const char *encoding = settings_get(c->told, "client_encoding");
    const char *application = settings_get(c->told, "application_name");

    c->dialect.backslash_escapes = conforming && strcmp(conforming, "off") == 0;
    c->dialect.encoding = encoding ? sql_encoding(encoding) : 0;
    if (application && strcmp(application, c->application) != 0) {
        copy_text(c->application, sizeof c->application, application);
        route_client_refresh(&c->route);
    }
}

void
settings_sync_parameter(struct client *c, const char *name, const char *value)
{
    if (!differs(value, settings_get(c->told, name)))
        return;
    put_parameter(&c->stream.out, name, value);
    settings_change(&c->told, name, value);
    note_told(c);
}

void
settings_sync_parameters(struct client *c, const struct settings *report)
{
    if (report == c->told)
        return;
    for (const char *name = NULL, *value = NULL; settings_next(report, &name, &value);) {
        if (differs(value, settings_get(c->told, name)))
            put_parameter(&c->stream.out, name, value);
    }
    settings_assign(&c->told, report);
    note_told(c);
}
