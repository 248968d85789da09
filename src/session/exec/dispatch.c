/* dispatch.c - the client's messages, one at a time and in order */
#include <stdlib.h>

#include "config/config.h"
#include "session/fast/fast_path.h"

/* Sending pauses while this much could still have to be played again. */
#define REPLAY_LIMIT (64 * 1024)

bool
pipeline_drained(struct client *c)
{
    if (!c->server || !pending_head(&c->server->pending))
        return true;
    pipeline_flush(c);
    return false;
}

static bool
in_copy(const struct client *c)
{
    return c->server && c->server->copy_in;
}

static bool
ends_with_ready(char type)
{
    return type == 'Q' || type == 'F';
}

void
dispatch_fail(struct client *c, const struct error *err, const char *routine)
{
    put_error_from(&c->stream.out, "ERROR", err, routine);
    reply_buffer_flush(c);
    c->failing = ends_with_ready((char)*buf_head(&c->stream.in)) ? SKIP_ONE : SKIP_TO_SYNC;
    c->touch_in_doubt = true;
    if (c->run == RUN_PRIMARY || !c->server)
        c->segment_left = 0;
    c->local_left = 0;
    recover_suspect(c, NULL);
    recover_end_retry(c);
    transaction_fail(c);
    client_advance_later(c);
}

static void
end_passing(struct client *c)
{
    if (c->passing.scanner)
        c->passing.facts = sql_stream_finish(c->passing.scanner);
    if (c->passing.wanted && !c->failing)
        forward_streamed_end(c);
    sql_facts_unref(c->passing.facts);
    free(c->passing.name);
    memset(&c->passing, 0, sizeof c->passing);
}

void
dispatch_abandon(struct client *c)
{
    c->passing.wanted = false;
    end_passing(c);
}

static void
scan_passing(struct client *c, const uint8_t *bytes, size_t len)
{
    size_t text_len = bounded_length((const char *)bytes, len);

    sql_stream_feed(c->passing.scanner, (const char *)bytes, text_len);
    if (text_len < len) {
        c->passing.facts = sql_stream_finish(c->passing.scanner);
        c->passing.scanner = NULL;
    }
}

static bool
pass_on(struct client *c)
{
    struct stream *in = &c->stream;
    size_t len = MIN(c->passing.left, buf_len(&in->in));

    if (c->passing.wanted && stream_backlogged(&c->server->stream))
        return false;
    c->starved = len == 0;
    if (len == 0)
        return false;
    if (c->passing.scanner)
        scan_passing(c, buf_head(&in->in), len);
    if (c->passing.wanted)
        stream_relay(in, &c->server->stream, len);
    else
        buf_consume(&in->in, len);
    c->passing.left -= (uint32_t)len;
    if (c->passing.left == 0)
        end_passing(c);
    return true;
}

static void
start_passing(struct client *c, const struct request *r, bool wanted)
{
    size_t head = r->m.have - r->rest.left;

    if (wanted)
        buf_append(&c->server->stream.out, r->m.bytes, head);
    if (wanted && (r->m.type == 'Q' || r->m.type == 'P'))
        c->passing.scanner = sql_stream_begin(c->dialect);
    buf_consume(&c->stream.in, head);
    c->passing.left = r->m.size - (uint32_t)head;
    c->passing.type = r->m.type;
    c->passing.wanted = wanted;
    c->segment_left = 0;
}

void
dispatch_consume(struct client *c, const struct request *r, bool sent)
{
    if (SESSION_SETTING(c, log_client_messages))
        log_about(LEVEL_LOG, &c->subject, "message from frontend: type %c, %u bytes", r->m.type,
                  r->m.size);
    if (r->m.type == 'H')
        reply_buffer_request(c);
    if (r->streamed) {
        start_passing(c, r, sent);
        return;
    }
    if (c->retryable || c->preambles_owed || c->timing.promoted) {
        buf_append(&c->replay, r->m.bytes, r->m.size);
        c->unit_bytes += r->m.size;
    }
    buf_consume(&c->stream.in, r->m.size);
    c->local_left -= MIN(c->local_left, r->m.size);
    if (c->segment_left > 0) {
        c->segment_left -= MIN(c->segment_left, r->m.size);
        if (c->segment_left == 0)
            route_unit_segment_end(c, sent ? r->m.type : '\0');
    }
}

/* The server ignores Sync and Flush here, so dropping them keeps the pending queue exact. */
static bool
dispatch_in_copy(struct client *c, const struct request *r)
{
    struct server *s = c->server;
    char type = r->m.type;

    if (type == 'X') {
        c->leaving = true;
        return false;
    }
    if (stream_backlogged(&s->stream))
        return false;
    if (type != 'S' && type != 'H' && !r->streamed)
        buf_append(&s->stream.out, r->m.bytes, r->m.size);
    if (type != 'S' && type != 'H' && type != 'd') {
        s->copy_in = false;
        /* Anything but the end of the data makes the server give up on the connection. */
        s->spoiled |= type != 'c' && type != 'f';
        c->flushed = false;
        c->barrier = pending_head(&s->pending)->kind == 'Q' || s->spoiled;
    }
    dispatch_consume(c, r, type == 'd' || !r->streamed);
    return true;
}

static bool
dispatch_failing(struct client *c, const struct request *r)
{
    if (c->failing == SKIP_ONE) {
        if (c->server && c->server->unsynced)
            pipeline_sync(c, EFFECT_NONE);
        names_set(&c->names, &c->names.unnamed,
                  r->m.type == 'Q' ? NULL : c->names.unnamed.statement);
        c->failing = SKIP_NOTHING;
        c->owes_ready = c->barrier = true;
        c->unit_started = false;
    }
    dispatch_consume(c, r, false);
    return true;
}

static void
fail_stale_result(struct client *c)
{
    struct error err;

    c->stale_result = false;
    if (c->retryable && c->stream.holding) {
        recover_retry(c);
        return;
    }
    statement_sync_failed(c);
    error_set(&err, SQLSTATE_FEATURE_NOT_SUPPORTED, "cached plan must not change result type");
    dispatch_fail(c, &err, "RevalidateCachedQuery");
}

/* Returns a reference. Drivers that name nothing parse one text over and over in their loops. */
static const struct sql_facts *
facts_of_text(const struct client *c, const struct request *r)
{
    const struct statement *last = c->names.unnamed.statement;

    if (r->streamed)
        return sql_facts_unknown();
    if (last && last->text_len == r->text_len && last->movable && !last->unshared &&
        !c->settings_moving && last->parsed_under == settings_for_parsing(c->settings) &&
        memcmp(last->text, r->text, r->text_len) == 0)
        return sql_facts_ref(last->facts);
    return sql_analyze(r->text, r->text_len, c->dialect);
}

/* Returns false if what it names depends on replies that are still to come. */
static bool
resolve(struct client *c, struct client_message *o)
{
    const struct request *r = &o->r;
    char type = r->malformed ? '\0' : r->m.type;
    bool names_statement =
        type == 'B' || (type == 'P' && r->statement[0]) || (type == 'D' && r->what == 'S');

    if (names_statement) {
        o->view = names_view(&c->names, r->statement, c->unit);
        if (o->view.busy)
            return pipeline_drained(c);
        o->facts = o->view.statement ? o->view.statement->facts : NULL;
    } else if (c->portals && (type == 'E' || r->what == 'P')) {
        o->portal = portal_find(c, r->portal);
        o->facts = o->portal ? o->portal->statement->facts : NULL;
    }
    if (type == 'Q' || type == 'P')
        o->facts = facts_of_text(c, r);
    else if (o->facts)
        sql_facts_ref(o->facts);
    return true;
}

static bool
has_room(struct client *c, const struct request *r)
{
    struct server *s = c->server;
    bool replay_full = r->streamed || buf_len(&c->replay) >= REPLAY_LIMIT;

    if (pending_count(&s->pending) >= PENDING_LIMIT || (c->preambles_owed && replay_full))
        return pipeline_drained(c);
    return !stream_backlogged(&s->stream);
}

/* Nearly every Bind is followed by the same few messages, which then need no second look. */
static void
dispatch_tail(struct client *c)
{
    size_t len = buf_len(&c->stream.in);
    struct request all;
    struct tail tail;

    if (c->portals || c->barrier || SESSION_SETTING(c, log_client_messages))
        return;
    if (c->run != RUN_PRIMARY)
        len = MIN(len, c->segment_left);
    tail = request_tail(buf_head(&c->stream.in), len);
    if (tail.len == 0)
        return;
    forward_tail(c, buf_head(&c->stream.in), tail);
    all.m = (struct message){tail.syncs ? 'S' : 'E', tail.len, tail.len, buf_head(&c->stream.in)};
    all.streamed = false;
    dispatch_consume(c, &all, true);
}

static bool
dispatch_resolved(struct client *c, struct client_message *o)
{
    if (local_reply_claims(c, o)) {
        if (!pipeline_drained(c) || stream_backlogged(&c->stream) || !local_reply(c, o))
            return false;
        dispatch_consume(c, &o->r, false);
        return true;
    }
    if (!route_unit(c, o) || c->barrier || !has_room(c, &o->r))
        return false;
    if (c->unit_is_first) {
        c->unit_is_first = false;
        if (fast_path_start(c, o))
            return true;
    }
    if (!forward(c, o))
        return false;
    dispatch_consume(c, &o->r, true);
    if (o->r.m.type == 'B' && !o->r.streamed && !o->r.portal[0])
        dispatch_tail(c);
    return true;
}

static bool
dispatch_request(struct client *c, struct client_message *o)
{
    char type = o->r.m.type;

    if (in_copy(c))
        return dispatch_in_copy(c, &o->r);
    if (type == 'X') {
        c->leaving = true;
        return false;
    }
    if (c->failing == SKIP_TO_SYNC && type == 'S')
        c->failing = SKIP_NOTHING;
    /* The server drops copy messages that come too late, as it does all after an error. */
    if (c->failing || type == 'd' || type == 'c' || type == 'f')
        return dispatch_failing(c, &o->r);
    if (!resolve(c, o))
        return false;

    bool done = dispatch_resolved(c, o);
    sql_facts_unref(o->facts);
    return done;
}

/* Returns false while something has to finish before the next message is looked at. */
static bool
pass_barrier(struct client *c)
{
    if (c->wait.purpose || c->chore.kind || c->item)
        return false;
    if (!(c->barrier || c->owes_ready) || in_copy(c))
        return true;
    if (!pipeline_drained(c))
        return false;
    c->barrier = c->query_waits = false;
    if (c->stale_result)
        fail_stale_result(c);
    lease_conclude(c);
    if (c->owes_ready && !c->barrier && !c->chore.kind) {
        c->owes_ready = false;
        local_reply_ready(c);
    }
    return c->phase == PHASE_READY && !c->chore.kind && !c->barrier;
}

static bool
dispatch_one(struct client *c)
{
    struct client_message o;
    struct error err;

    if (c->passing.left > 0)
        return pass_on(c);
    if (!pass_barrier(c) || c->leaving)
        return false;

    o.facts = NULL;
    o.view = (struct name_view){0};
    o.portal = NULL;
    switch (request_read(buf_head(&c->stream.in), buf_len(&c->stream.in), &o.r, &err)) {
    case REQUEST_READY:
        if (dispatch_request(c, &o))
            return true;
        if (c->barrier)
            pipeline_drained(c);
        return false;
    case REQUEST_INCOMPLETE:
        c->starved = buf_len(&c->stream.in) > 0;
        c->leaving = c->stream.ended;
        return false;
    case REQUEST_INVALID:
        /* A server in a COPY skips any Sync or Flush, and owes nothing until the data ends. */
        if (in_copy(c) && o.r.malformed)
            return dispatch_in_copy(c, &o.r);
        if (in_copy(c) || pipeline_drained(c))
            client_fatal(c, &err);
    }
    return false;
}

bool
dispatch(struct client *c)
{
    bool progress = false;

    c->starved = false;
    while (c->phase == PHASE_READY && dispatch_one(c))
        progress = true;
    c->leaving |= c->starved && c->stream.ended;
    return progress;
}
