/*
 * utility_tracking.c - following SET, PREPARE and their like to their completion
 *
 * To the server, RESET means its own default; to the client it means its startup value. So each
 * RESET is followed, in the same transaction, by a hidden statement that puts that value back.
 */
#include "session/exec/utility_tracking.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "session/client/client.h"
#include "session/exec/forward.h"
#include "session/exec/sql_text.h"
#include "twophase/twophase.h"

struct utility_run {
    struct statement *source;
    struct twophase *twophase;
    struct buf bound;   /* a name for each step that takes it from a parameter */
    uint32_t completed; /* statements of the client's */
    uint32_t step;      /* the first that has not been applied */
    uint32_t shift;     /* characters that were spliced in before the running statement */
    uint32_t hiding;    /* spliced statements that have yet to complete */
    uint32_t spliced[]; /* by step */
};

bool
utility_needs_tracking(const struct sql_facts *facts)
{
    for (uint32_t i = 0; i < facts->step_count; i++) {
        if (facts->steps[i].action != STEP_EXECUTE)
            return true;
    }
    return false;
}

/* Whether later messages cannot be understood until it has run. */
static bool
changes_reading(const struct sql_step *step)
{
    if (step->action == STEP_SET || step->action == STEP_RESET)
        return !step->name || strcmp(step->name, "client_encoding") == 0 ||
               strcmp(step->name, "standard_conforming_strings") == 0;
    return step->action != STEP_EXECUTE && step->action != STEP_BEFORE_PLANS &&
           !step_is_twophase(step);
}

static void
send_twophase(struct client *c, struct utility_run *p)
{
    struct twophase_sender sender = {
        .database = c->identity.account->key.database,
        .user = c->identity.account->key.user,
        .host = c->identity.host,
        .application = c->identity.application,
        .port = c->identity.port,
        .node = c->lease.server->node,
        .backend = server_pid(c->lease.server),
        .changes_schema = route_changed_schema(&c->route),
        .changes_logins = role_commands_were_sent(c),
    };

    p->twophase = twophase_send(&sender, p->source->facts);
    if (sender.changes_schema)
        route_note_schema_change(&c->route);
    if (sender.commits_login_changes)
        role_commands_send_unknown(c);
}

static struct utility_run *
utility_run_new(struct client *c, struct statement *source)
{
    const struct sql_facts *facts = source->facts;
    struct utility_run *p = xcalloc(1, sizeof *p + facts->step_count * sizeof p->spliced[0]);

    p->source = source;
    role_commands_send_steps(c, facts);
    if (twophase_count_steps(facts) > 0)
        send_twophase(c, p);
    for (uint32_t i = 0; i < facts->step_count; i++)
        if (changes_reading(&facts->steps[i]))
            input_block(c);
    return p;
}

void
utility_free(struct utility_run *run, bool lost)
{
    if (!run)
        return;
    if (run->twophase)
        twophase_free(run->twophase, lost);
    statement_unref(run->source);
    buf_free(&run->bound);
    free(run);
}

static bool
survives_reset_all(const char *name)
{
    return strcasecmp(name, "role") == 0 || strcasecmp(name, "session_authorization") == 0;
}

static void
put_restore(const struct client *c, const struct sql_step *step, struct buf *sql)
{
    for (const char *name = NULL, *value = NULL;
         settings_next(c->state.settings.startup, &name, &value);) {
        if ((step->action == STEP_RESET_ALL && !survives_reset_all(name)) ||
            (step->action == STEP_RESET && step->name && strcasecmp(name, step->name) == 0))
            put_set_config(sql, name, value, step->local);
    }
}

/* A Parse can make a statement of a RESET, which an EXECUTE then runs. */
static const struct sql_step *
step_that_runs(struct client *c, const struct sql_step *step)
{
    const struct statement *st = NULL;

    if (step->action == STEP_EXECUTE)
        st = names_view(&c->state.names, step->name, c->pipeline.unit).statement;
    return st && st->facts->step_count == 1 ? st->facts->steps : step;
}

struct utility_run *
utility_send_query(struct client *c, const struct client_message *msg)
{
    struct utility_run *p = utility_run_new(c, forward_new_statement(c, msg));
    struct buf *out = &c->lease.server->stream.out;
    size_t mark = put_begin(out, 'Q');
    size_t done = 0;

    for (uint32_t i = 0; i < msg->facts->step_count; i++) {
        const struct sql_step *step = &msg->facts->steps[i];
        struct buf sql = {0};

        if (step->action == STEP_BEFORE_PLANS)
            plan_cache_put_discard(c, &sql);
        else
            put_restore(c, step_that_runs(c, step), &sql);
        if (buf_len(&sql) > 0) {
            buf_append(out, msg->r.text + done, step->end - done);
            buf_printf(out, "\n;%s", buf_text(&sql));
            p->spliced[i] = (uint32_t)buf_len(&sql) + 2;
            done = step->end;
        }
        buf_free(&sql);
    }
    put_string(out, msg->r.text + done);
    put_end(out, mark);
    return p;
}

void
utility_bind(struct client *c, const struct request *bind, struct portal *portal)
{
    const struct sql_facts *facts = portal->statement->facts;

    for (uint32_t i = 0; i < facts->step_count; i++) {
        if (!facts->steps[i].name_param)
            continue;

        size_t len = 0;
        const uint8_t *name = request_value(bind, facts->steps[i].name_param, &len);

        if (bind->streamed || len > SETTINGS_LIMIT / 8)
            pins_add(&c->state.pins, PIN_OPAQUE);
        else if (name)
            buf_append(&portal->bound, name, bounded_length((const char *)name, len));
        put_u8(&portal->bound, 0);
    }
}

void
utility_send_execute(struct client *c, const struct portal *portal, const struct message *execute)
{
    const struct sql_facts *facts = portal->statement->facts;
    struct utility_run *p = utility_run_new(c, statement_ref(portal->statement));
    struct buf sql = {0};

    buf_append(&p->bound, buf_head(&portal->bound), buf_len(&portal->bound));
    buf_append(&c->lease.server->stream.out, execute->bytes, execute->size);
    pipeline_expect(c,
                    (struct pending){.kind = 'E', .action = REPLY_UTILITY_EXECUTE, .utility = p});
    for (uint32_t i = 0; i < facts->step_count; i++)
        put_restore(c, &facts->steps[i], &sql);
    if (buf_len(&sql) > 0)
        pipeline_run_own(c, buf_text(&sql), OWN_NAME, FATE_ASSIST, REPLY_PASS);
    buf_free(&sql);
}

void
utility_deallocate_all(struct client *c)
{
    prepared_clear(&c->lease.server->prepared);
    names_drop(&c->state.names, 0);
}

void
utility_discard_all(struct client *c)
{
    utility_deallocate_all(c);
    server_note_discard(c->lease.server);
    session_settings_set_current(&c->state.settings, c->state.settings.startup);
    session_settings_forget_change(&c->state.settings, NULL);
    pins_discard_all(&c->state.pins);
}

static void
note_all_reset(struct client *c, const struct settings *set)
{
    settings_ref(set);
    for (const char *name = NULL, *value = NULL; settings_next(set, &name, &value);) {
        if (!survives_reset_all(name))
            session_settings_note_change(&c->state.settings, &c->state.pins, name, true);
    }
    settings_unref(set);
}

const struct sql_facts *
utility_prepared_facts(const struct client *c, const struct sql_step *prepare, const char *text)
{
    size_t len = prepare->end - prepare->body_start;
    char *body = xstrndup(text + prepare->body_start, len);
    const struct sql_facts *facts = sql_analyze(body, len, c->state.settings.dialect);

    free(body);
    return facts;
}

/* It cannot move until a read-back has asked the server for its parameter types. */
static void
add_prepared(struct client *c, const struct sql_step *step, const struct statement *from)
{
    struct statement_source source = {.text = from->text + step->body_start,
                                      .text_len = step->end - step->body_start,
                                      .facts = utility_prepared_facts(c, step, from->text),
                                      .parsed_under = from->parsed_under,
                                      .generation = from->generation,
                                      .unshared = c->state.settings.inexact || from->unshared,
                                      .from_sql = true,
                                      .dialect = c->state.settings.dialect};
    struct statement *st = statement_new(&source);

    reply_set_name(c, names_add(&c->state.names, step->name), st);
    names_set_undescribed(&c->state.names, true);
    sql_facts_unref(source.facts);
    statement_unref(st);
}

static void
apply(struct client *c, struct utility_run *p, const struct sql_step *step)
{
    const char *name = step->name;

    if (step->name_param) {
        name = buf_len(&p->bound) ? (const char *)buf_head(&p->bound) : "";
        buf_consume(&p->bound, MIN(strlen(name) + 1, buf_len(&p->bound)));
    }
    if (step_is_role_command(step))
        role_commands_step_done(c, step);
    switch (step->action) {
    case STEP_SET:
    case STEP_RESET:
        if (!step->local && name[0])
            session_settings_note_change(&c->state.settings, &c->state.pins, name,
                                         step->action == STEP_RESET);
        break;
    case STEP_RESET_ALL:
        note_all_reset(c, c->state.settings.changed);
        note_all_reset(c, c->state.settings.current);
        break;
    case STEP_PREPARE:
        add_prepared(c, step, p->source);
        break;
    case STEP_DEALLOCATE:
        reply_set_name(c, names_add(&c->state.names, name), NULL);
        break;
    default: /* the two that drop everything are known by their tags, even in unread text */
        break;
    }
}

static void
complete_statement(struct client *c, struct utility_run *p)
{
    const struct sql_facts *facts = p->source->facts;

    for (; p->step < facts->step_count && facts->steps[p->step].statement <= p->completed;
         p->step++) {
        apply(c, p, &facts->steps[p->step]);
        p->hiding += p->spliced[p->step] > 0;
        p->shift += p->spliced[p->step];
    }
    p->completed++;
}

static void
put_shifted_error(struct buf *out, const struct message *m, uint32_t shift)
{
    struct reader r = message_body(m);
    size_t mark = put_begin(out, m->type);

    for (uint8_t code; (code = read_u8(&r)) != 0;) {
        const char *text = read_string(&r, NULL);
        char position[24];

        if (code == 'P') {
            snprintf(position, sizeof position, "%ld", MAX(strtol(text, NULL, 10) - shift, 1));
            text = position;
        }
        put_u8(out, code);
        put_string(out, text);
    }
    put_u8(out, 0);
    put_end(out, mark);
}

struct utility_run *
utility_of(const struct pending *entry)
{
    bool has_one = entry->action == REPLY_UTILITY_QUERY || entry->action == REPLY_UTILITY_EXECUTE;

    return has_one ? entry->utility : NULL;
}

const struct sql_facts *
utility_facts_of(const struct pending *entry)
{
    return utility_of(entry) ? entry->utility->source->facts : NULL;
}

bool
utility_is_hiding(const struct utility_run *run)
{
    return run->hiding > 0;
}

bool
utility_reply(struct client *c, struct utility_run *p, const struct message *m)
{
    bool hidden = p->hiding && m->type != 'E' && m->type != 'Z';

    if (p->twophase && !hidden && (m->type == 'C' || m->type == 'E'))
        twophase_reply(p->twophase, p->completed, m);
    if (m->type == 'C' && p->hiding)
        p->hiding--;
    else if (m->type == 'C' || m->type == 's')
        complete_statement(c, p);
    if (m->type == 'E' && p->shift > 0 && m->have == m->size) {
        put_shifted_error(output_buffer(c), m, p->shift);
        return false;
    }
    return !hidden;
}
