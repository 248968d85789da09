/*
 * local_reply.c - messages that the proxy answers itself
 *
 * These are its own commands, the two ends of a transaction that is held back, and messages that
 * would do nothing on a server. All earlier replies are in before any of them is answered.
 */
#include <stdio.h>

#include "cluster/cluster.h"
#include "session/client/client.h"

#define TEXT_TYPE 25

void
local_reply_ready(struct client *c)
{
    char status = client_status(c);

    put_ready(&c->stream.out, status);
    reply_buffer_flush(c);
    c->cancelled = false;
    if (status == 'I') {
        transaction_forget_deferred(c);
        detached_portal_forget(c);
        portals_clear(c);
    }
}

static bool
is_held_boundary(struct client *c, const struct sql_facts *facts)
{
    if (facts->kind == SQL_BEGIN)
        return client_status(c) == 'I' && !admin_may_hold(c, NO_NODE) &&
               transaction_can_defer(c, facts);
    return (facts->kind == SQL_COMMIT || facts->kind == SQL_ROLLBACK) && c->early.begin;
}

static bool
is_bare_bind(const struct request *r)
{
    struct reader rest = r->rest;
    uint16_t formats = read_u16(&rest);

    read_bytes(&rest, (size_t)formats * 2);
    read_u16(&rest);
    read_bytes(&rest, (size_t)read_u16(&rest) * 2);
    return formats <= 1 && r->count == 0 && !r->portal[0] && read_finished(&rest);
}

/* The length of "[Parse] Bind [Describe] Execute" of one statement with no values, or 0. */
static uint32_t
plain_run_length(struct client *c, const struct client_message *o)
{
    const uint8_t *bytes = buf_head(&c->stream.in);
    size_t len = buf_len(&c->stream.in);
    struct request r;
    struct error err;
    uint32_t at = 0;
    bool bound = false;

    if (o->r.m.type == 'P') {
        if (o->r.count > 0 || (o->r.statement[0] && o->view.statement))
            return 0;
        at = o->r.m.size;
    } else if (o->r.m.type != 'B' || o->view.statement->type_count > 0) {
        return 0;
    }
    while (request_read(bytes + at, len - at, &r, &err) == REQUEST_READY && !r.malformed &&
           !r.streamed && !r.portal[0]) {
        at += r.m.size;
        if (bound && r.m.type == 'E')
            return at;
        if (bound
                ? r.m.type != 'D' || r.what != 'P'
                : r.m.type != 'B' || !is_bare_bind(&r) || strcmp(r.statement, o->r.statement) != 0)
            break;
        bound = true;
    }
    return 0;
}

bool
local_reply_claims(struct client *c, const struct client_message *o)
{
    char type = o->r.m.type;

    if (c->local_left > 0)
        return true;
    if (o->r.malformed || o->r.streamed)
        return false;
    if (o->facts && o->facts->kind == SQL_PROXY)
        return true;
    if (c->server || c->segment_left > 0)
        return false;
    if (type == 'S' || type == 'H')
        return true;
    if (type == 'C')
        return !c->primary || (c->early.begin && c->primary->status == 'I');
    if (!o->facts || o->portal || !is_held_boundary(c, o->facts))
        return false;
    c->local_left = type == 'Q' ? o->r.m.size : plain_run_length(c, o);
    return c->local_left > 0;
}

static void
run_boundary(struct client *c, struct statement *st, bool by_portal)
{
    const struct sql_facts *facts = st->facts;
    const char *tag = facts->kind == SQL_COMMIT && !c->early.failed ? "COMMIT" : "ROLLBACK";

    transaction_forget_deferred(c);
    detached_portal_forget(c);
    portals_clear(c);
    if (facts->kind == SQL_BEGIN) {
        tag = facts->flags & SQL_START_SPELLING ? "START TRANSACTION" : "BEGIN";
        c->early = (struct early){.begin = statement_ref(st), .begin_is_portal = by_portal};
    }
    statement_log(c, st->text, st->text_len);
    put_text(&c->stream.out, 'C', tag);
}

/* formats is a Bind's list of result formats; text looks the same in both. */
static void
put_description(struct buf *out, const struct table *t, struct reader formats)
{
    uint16_t count = read_u16(&formats), format = 0;
    size_t offset = 0;

    if (t->column_count == 0) {
        put_empty(out, 'n');
        return;
    }

    size_t mark = put_begin(out, 'T');
    put_u16(out, (uint16_t)t->column_count);
    for (unsigned i = 0; i < t->column_count; i++) {
        format = i < count ? read_u16(&formats) : format;
        put_string(out, table_next(&t->columns, &offset));
        put_u32(out, 0);
        put_u16(out, 0);
        put_u32(out, TEXT_TYPE);
        put_u16(out, UINT16_MAX);
        put_u32(out, UINT32_MAX);
        put_u16(out, format);
    }
    put_end(out, mark);
}

static void
put_rows(struct buf *out, struct portal *p, uint32_t max_rows)
{
    size_t count = table_rows(&p->result) - p->rows_sent;
    bool suspends = max_rows > 0 && max_rows <= count;
    char tag[32];

    count = suspends ? max_rows : count;
    for (size_t row = 0; row < count; row++) {
        size_t mark = put_begin(out, 'D');

        put_u16(out, (uint16_t)p->result.column_count);
        for (unsigned i = 0; i < p->result.column_count; i++) {
            const char *cell = table_next(&p->result.cells, &p->offset);

            put_u32(out, (uint32_t)strlen(cell));
            buf_append(out, cell, strlen(cell));
        }
        put_end(out, mark);
    }
    p->rows_sent += count;
    snprintf(tag, sizeof tag, "SELECT %zu", count);
    if (suspends)
        put_empty(out, 's');
    else
        put_text(out, 'C', p->tag ? p->tag : tag);
}

static bool
run_command(struct client *c, const struct statement *st, bool execute, struct portal *p)
{
    struct error err;

    table_free(&p->result);
    if (execute)
        statement_log(c, st->text, st->text_len);
    if (proxy_command_run(c, st->text, st->text_len, execute, &p->result, &p->tag, &err))
        return true;
    table_free(&p->result);
    dispatch_fail(c, &err, "");
    return false;
}

static bool
answer_query(struct client *c, const struct client_message *o)
{
    struct statement *st = forward_new_statement(c, o);
    struct portal p = {0};
    bool done = true;

    if (o->facts->kind != SQL_PROXY) {
        run_boundary(c, st, false);
    } else if ((done = run_command(c, st, true, &p))) {
        if (p.result.column_count > 0)
            put_description(&c->stream.out, &p.result, (struct reader){0});
        put_rows(&c->stream.out, &p, 0);
        table_free(&p.result);
    }
    statement_unref(st);
    if (!done)
        return false;
    names_set(&c->names, &c->names.unnamed, NULL);
    portal_remove(c, "");
    /* A Query ends the unit that it finds under way. */
    if (c->server && c->server->unsynced)
        pipeline_sync(c, EFFECT_NONE);
    c->owes_ready = c->barrier = true;
    c->unit_started = false;
    return true;
}

static bool
answer_parse(struct client *c, const struct client_message *o)
{
    struct error err;

    if (o->r.statement[0] && o->view.statement) {
        error_set(&err, SQLSTATE_DUPLICATE_STATEMENT, "prepared statement \"%s\" already exists",
                  o->r.statement);
    } else if (!o->r.statement[0] || forward_within_limits(c, o->r.text_len, &err)) {
        struct statement *st = forward_new_statement(c, o);

        names_set(&c->names, names_add(&c->names, o->r.statement), st);
        statement_unref(st);
        put_empty(&c->stream.out, '1');
        return true;
    }
    dispatch_fail(c, &err, "");
    return false;
}

static bool
answer_bind(struct client *c, const struct client_message *o)
{
    struct reader rest = o->r.rest;
    struct error err;
    size_t len;

    if (o->r.count > 0 || portals_full(c)) {
        error_set(&err, SQLSTATE_PROTOCOL_VIOLATION, "%s",
                  o->r.count ? "the proxy's commands take no parameters" : "too many portals");
        dispatch_fail(c, &err, "");
        return false;
    }
    read_bytes(&rest, (size_t)read_u16(&rest) * 2 + 2);
    len = rest.left;
    buf_append(&portal_add(c, o->r.portal, o->view.statement)->bound, rest.next, len);
    put_empty(&c->stream.out, '2');
    return true;
}

static bool
answer_describe(struct client *c, const struct client_message *o)
{
    const struct statement *st = o->portal ? o->portal->statement : o->view.statement;
    struct portal scratch = {0};
    struct reader formats = {0};

    if (st->facts->kind == SQL_PROXY && !run_command(c, st, false, &scratch))
        return false;
    if (o->portal) {
        formats = (struct reader){buf_head(&o->portal->bound), buf_len(&o->portal->bound), false};
    } else {
        size_t mark = put_begin(&c->stream.out, 't');

        put_u16(&c->stream.out, 0);
        put_end(&c->stream.out, mark);
    }
    put_description(&c->stream.out, &scratch.result, formats);
    table_free(&scratch.result);
    return true;
}

static bool
answer_execute(struct client *c, const struct client_message *o)
{
    struct portal *p = o->portal;

    if (o->facts->kind != SQL_PROXY) {
        struct statement *st = statement_ref(p->statement);

        run_boundary(c, st, true);
        statement_unref(st);
        return true;
    }
    if (!p->started && !run_command(c, p->statement, true, p))
        return false;
    p->started = true;
    put_rows(&c->stream.out, p, o->r.max_rows);
    return true;
}

/* A connection that has the statement closes it when it next meets this client or another. */
static void
answer_close(struct client *c, const struct client_message *o)
{
    if (o->r.what == 'S') {
        names_set(&c->names, names_add(&c->names, o->r.statement), NULL);
    } else {
        portal_remove(c, o->r.portal);
        if (!o->r.portal[0]) {
            detached_portal_forget(c);
            c->early.begin_is_portal = false;
        }
    }
    put_empty(&c->stream.out, '3');
}

bool
local_reply(struct client *c, struct client_message *o)
{
    const struct statement *st = o->view.statement;

    if ((o->r.m.type == 'Q' && o->facts->kind == SQL_PROXY &&
         !proxy_command_is_ready(c, o->r.text, o->r.text_len)) ||
        (o->r.m.type == 'B' && o->facts->kind == SQL_PROXY &&
         !proxy_command_is_ready(c, st->text, st->text_len)))
        return false;
    reply_buffer_keep(c);
    switch (o->r.m.type) {
    case 'Q':
        return answer_query(c, o);
    case 'P':
        return answer_parse(c, o);
    case 'B':
        return answer_bind(c, o);
    case 'D':
        return answer_describe(c, o);
    case 'E':
        return answer_execute(c, o);
    case 'C':
        answer_close(c, o);
        return true;
    case 'S':
        local_reply_ready(c);
        return true;
    default:
        return true;
    }
}
