/* local_settings.c - keeping a deferred transaction's setters, and running them again */
#include "session/exec/local_settings.h"

#include <stdlib.h>

#include "session/client/client.h"
#include "session/exec/settings_sync.h"
#include "sql/local_set.h"

/* Beyond either of these the real transaction opens. */
#define SETTER_LIMIT 16
#define SETTER_BYTES_LIMIT (16 * 1024)

/* The types of the messages that run one setter. */
#define SETTER_MESSAGES "CPBECC"

struct setter_list {
    struct buf messages; /* as they are sent: those that were accepted, then the one on trial */
    size_t accepted_len;
    unsigned accepted;
    const struct settings *parameters_before; /* as the client knew them without any setter */
};

/* The values of ParameterStatus that a setter can change. The second is reported from version 18.
 */
static const char *const reported_names[] = {"is_superuser", "search_path"};

bool
local_settings_exist(const struct client *c)
{
    return c->local_settings.setters && c->local_settings.setters->accepted > 0;
}

bool
local_settings_in_block(const struct client *c)
{
    return c->local_settings.setters && c->lease.run == RUN_STANDALONE && c->lease.server &&
           c->lease.server != c->lease.primary;
}

bool
local_settings_on_trial(const struct client *c)
{
    const struct setter_list *list = c->local_settings.setters;

    return local_settings_in_block(c) && buf_len(&list->messages) > list->accepted_len;
}

/* Moves on to the message after r, counting r as part of the segment. Its type is 0 if unusable. */
static char
next_message(const struct client *c, struct request *r, struct setter *setter)
{
    struct error err;

    setter->len += r->m.size;
    if (request_read(buf_head(&c->stream.in) + setter->len, buf_len(&c->stream.in) - setter->len, r,
                     &err) != REQUEST_READY ||
        r->malformed || r->streamed)
        r->m.type = '\0';
    return r->m.type;
}

/* Whether it means the same in every encoding, and with any standard_conforming_strings. */
static bool
is_plain_text(const char *text)
{
    for (const unsigned char *p = (const unsigned char *)text; *p; p++) {
        if (*p > 0x7f || *p == '\\')
            return false;
    }
    return true;
}

/* Reads "[Parse [Describe]] Bind [Describe] Execute [Sync]" of the unnamed portal. */
static bool
read_extended(struct client *c, const struct client_message *msg, struct setter *setter,
              struct request *bind)
{
    const struct statement *st = msg->view.statement;
    const char *name = msg->r.statement;
    struct request r = msg->r;

    if (r.m.type == 'P' && !(name[0] && names_find(&c->state.names, name))) {
        *setter = (struct setter){
            .text = r.text, .text_len = r.text_len, .types = r.rest.next, .type_count = r.count};
        if (next_message(c, &r, setter) == 'D' && r.what == 'S' && strcmp(r.statement, name) == 0)
            next_message(c, &r, setter);
    } else if (r.m.type == 'B' && st && st->movable && is_plain_text(st->text)) {
        *setter = (struct setter){.text = st->text,
                                  .text_len = st->text_len,
                                  .types = st->types,
                                  .type_count = st->type_count};
    } else {
        return false;
    }
    if (r.m.type != 'B' || r.portal[0] || strcmp(r.statement, name) != 0)
        return false;
    *bind = r;
    setter->values = r.rest;
    if (next_message(c, &r, setter) == 'D' && r.what == 'P' && !r.portal[0])
        next_message(c, &r, setter);
    /* No row limit can leave anything undone: there is at most one row. */
    if (r.m.type != 'E' || r.portal[0])
        return false;
    if (next_message(c, &r, setter) == 'S')
        setter->len += r.m.size;
    return true;
}

/* A value of another type may be read differently the next time, as 'now' is. */
static bool
has_plain_types(const struct setter *setter)
{
    /* Not declared, bigint, smallint, integer, text, unknown, varchar and uuid. */
    static const uint32_t plain[] = {0, 20, 21, 23, 25, 705, 1043, 2950};
    struct reader types = {setter->types, (size_t)setter->type_count * 4, false};

    while (types.left > 0) {
        uint32_t type = read_u32(&types);
        size_t i = 0;

        while (i < ARRAY_LEN(plain) && plain[i] != type)
            i++;
        if (i == ARRAY_LEN(plain))
            return false;
    }
    return true;
}

/* bind is NULL for a Query. */
static bool
sets_only_what_can_go(const struct setter *setter, const struct request *bind,
                      struct sql_dialect dialect)
{
    struct sql_local_set set;

    if (!sql_read_local_set(setter->text, setter->text_len, dialect, &set))
        return false;
    for (unsigned i = 0; i < set.count; i++) {
        const char *name = set.names[i].text;
        size_t len = strlen(name);

        if (set.names[i].parameter)
            name = bind ? (const char *)request_value(bind, set.names[i].parameter, &len) : NULL;
        if (!name || !sql_setting_goes_with_reads(name, len))
            return false;
    }
    return true;
}

static bool
has_room(const struct setter_list *list, const struct setter *setter)
{
    size_t size = setter->text_len + (size_t)setter->type_count * 4 + setter->values.left;

    return (list ? list->accepted : 0) < SETTER_LIMIT &&
           (list ? list->accepted_len : 0) + size <= SETTER_BYTES_LIMIT;
}

static bool
may_be_setter(const struct sql_facts *facts)
{
    const uint32_t unfit = SQL_UNPARSED | SQL_NO_BALANCE | SQL_SETS_MODES;

    return facts->flags & SQL_SETS_LOCALLY && !(facts->flags & unfit) && !facts->pins &&
           facts->step_count == 0;
}

/* Whether set_config is known to be PostgreSQL's own, and no list keeps it from standbys. */
static bool
may_call_set_config(struct client *c, const struct sql_facts *facts)
{
    const struct pattern_list *read_only = &conf->read_only_function_list;
    struct verdict v;

    for (uint32_t i = 0; i < facts->function_count; i++) {
        const struct sql_name *f = &facts->functions[i];

        if (function_listed(&conf->write_function_list, f->schema, f->name) ||
            (read_only->count > 0 && !function_listed(read_only, f->schema, f->name)))
            return false;
    }
    route_classify(&c->route, facts, NULL, 0, &v);
    return !v.missed && !v.user_function && !v.pins;
}

/* It needs what a read of no table needs: a node that has every change to roles. */
void
local_settings_classify(struct client *c, const char *text, size_t len, struct verdict *verdict)
{
    const struct sql_facts *no_table =
        sql_analyze("SELECT", strlen("SELECT"), c->state.settings.dialect);

    route_classify(&c->route, no_table, text, len, verdict);
    sql_facts_unref(no_table);
}

bool
local_settings_is_select(struct client *c, const struct sql_facts *facts, const char *text,
                         size_t len)
{
    struct sql_local_set set;

    return c->transaction.begin && may_be_setter(facts) && facts->function_count > 0 &&
           sql_read_local_set(text, len, c->state.settings.dialect, &set) &&
           may_call_set_config(c, facts);
}

bool
local_settings_find(struct client *c, const struct client_message *msg, struct setter *setter,
                    struct verdict *verdict)
{
    const struct sql_facts *facts = msg->facts;
    struct sql_dialect dialect = c->state.settings.dialect;
    bool is_query = msg->r.m.type == 'Q';
    struct request bind;

    if (!facts || !may_be_setter(facts) || msg->r.streamed || client_pins(c))
        return false;
    if (is_query)
        *setter =
            (struct setter){.len = msg->r.m.size, .text = msg->r.text, .text_len = msg->r.text_len};
    else if (!read_extended(c, msg, setter, &bind))
        return false;
    if (!has_room(c->local_settings.setters, setter) || !has_plain_types(setter) ||
        !sets_only_what_can_go(setter, is_query ? NULL : &bind, dialect) ||
        !may_call_set_config(c, facts))
        return false;

    local_settings_classify(c, setter->text, setter->text_len, verdict);
    return verdict->reason == REASON_BALANCED;
}

static void
put_setter(struct buf *out, const struct setter *setter)
{
    put_target(out, 'C', 'S', OWN_NAME);
    put_parse(out, OWN_NAME, setter->text, setter->types, setter->type_count);
    if (setter->values.left > 0)
        put_bind_values(out, OWN_NAME, OWN_NAME, setter->values.next, setter->values.left);
    else
        put_bind(out, OWN_NAME, OWN_NAME);
    put_execute(out, OWN_NAME);
    put_target(out, 'C', 'P', OWN_NAME);
    put_target(out, 'C', 'S', OWN_NAME);
}

void
local_settings_propose(struct client *c, const struct setter *setter)
{
    struct local_settings *ls = &c->local_settings;

    /* An earlier one that was never accepted is dropped. */
    if (local_settings_exist(c))
        buf_truncate(&ls->setters->messages, ls->setters->accepted_len);
    else
        local_settings_forget(c);
    if (!setter || setter->len == 0)
        return;
    if (!ls->setters) {
        ls->setters = xcalloc(1, sizeof *ls->setters);
        ls->setters->parameters_before =
            settings_ref(ls->parameters_due ? ls->parameters_due : c->state.settings.parameters);
    }
    put_setter(&ls->setters->messages, setter);
}

void
local_settings_send(struct client *c)
{
    const struct setter_list *list = c->local_settings.setters;

    if (!local_settings_exist(c))
        return;
    buf_append(&c->lease.server->stream.out, buf_head(&list->messages), list->accepted_len);
    for (unsigned i = 0; i < list->accepted; i++) {
        for (const char *kind = SETTER_MESSAGES; *kind; kind++)
            pipeline_expect(
                c, (struct pending){.kind = *kind, .fate = FATE_HIDE, .action = REPLY_PREAMBLE});
    }
    session_settings_make_inexact(&c->state.settings);
    plan_cache_settings_change(c);
}

void
local_settings_begin_block(struct client *c)
{
    /* Both fast paths take a unit to be a whole transaction, under the session's own settings. */
    pipeline_take_fast_path(c);
    pipeline_run_own(c, "BEGIN ISOLATION LEVEL READ COMMITTED", OWN_NAME, FATE_HIDE,
                     REPLY_PREAMBLE);
    local_settings_send(c);
    pipeline_end_preamble(c);
}

/* After an error, COMMIT rolls back. */
void
local_settings_end_block(struct client *c)
{
    pipeline_run_own(c, "COMMIT", OWN_NAME, FATE_HIDE, REPLY_PASS);
    pipeline_sync(c);
}

void
local_settings_take_ready(struct client *c, const struct pending *entry)
{
    struct local_settings *ls = &c->local_settings;

    /* Only the end of the segment counts, and only if all of it has succeeded. */
    if (!local_settings_on_trial(c) || entry->unit_bytes == 0 || c->lease.server->status != 'T' ||
        transaction_deferral_failed(c))
        return;
    ls->setters->accepted++;
    ls->setters->accepted_len = buf_len(&ls->setters->messages);
    settings_assign(&ls->parameters_due, c->lease.server->reported);
    session_settings_make_inexact(&c->state.settings);
}

void
local_settings_report(struct client *c)
{
    const struct settings *due = c->local_settings.parameters_due;
    const struct server *s = c->lease.server;

    if (!due)
        return;
    /* A server that has taken over the session since then knows better. */
    if (s && (c->lease.run == RUN_PRIMARY || c->lease.run == RUN_SNAPSHOT) &&
        s->settings == c->state.settings.current)
        due = s->reported;
    for (size_t i = 0; i < ARRAY_LEN(reported_names); i++) {
        const char *value = settings_get(due, reported_names[i]);

        if (value)
            settings_sync_parameter(c, reported_names[i], value);
    }
    settings_assign(&c->local_settings.parameters_due, NULL);
}

void
local_settings_undo(struct client *c)
{
    struct local_settings *ls = &c->local_settings;

    if (!local_settings_exist(c))
        return;
    settings_assign(&ls->parameters_due, ls->setters->parameters_before);
    session_settings_end_transaction(&c->state.settings, &c->state.pins);
}

void
local_settings_forget(struct client *c)
{
    struct setter_list *list = c->local_settings.setters;

    if (!list)
        return;
    buf_free(&list->messages);
    settings_unref(list->parameters_before);
    free(list);
    c->local_settings.setters = NULL;
}

void
local_settings_free(struct client *c)
{
    local_settings_forget(c);
    settings_assign(&c->local_settings.parameters_due, NULL);
}
