/* pipeline.c - writing to the server in conversation, with a pending entry for each message */
#include "session/exec/pipeline.h"

#include "session/client/client.h"

void
pipeline_begin(struct client *c)
{
    struct pipeline *p = &c->pipeline;

    p->flushed = p->only_reads = true;
    p->unit_started = false;
    p->fast_path_open = conf->auto_prepare || conf->read_batching;
    p->last_write = 0;
}

bool
pipeline_take_fast_path(struct client *c)
{
    bool open = c->pipeline.fast_path_open;

    c->pipeline.fast_path_open = false;
    return open;
}

void
pipeline_reopen_fast_path(struct client *c)
{
    c->pipeline.fast_path_open = true;
}

void
pipeline_set_unit_started(struct client *c, bool started)
{
    c->pipeline.unit_started = started;
}

void
pipeline_set_cancelled(struct client *c, bool cancelled)
{
    c->pipeline.cancelled = cancelled;
}

void
pipeline_note_write(struct client *c)
{
    c->pipeline.only_reads = false;
}

void
pipeline_set_last_write(struct client *c, uint64_t facts_id)
{
    c->pipeline.last_write = facts_id;
    c->pipeline.last_write_unit = c->pipeline.unit;
}

void
pipeline_note_unflushed(struct client *c)
{
    c->pipeline.flushed = false;
}

void
pipeline_note_answered(struct client *c, const struct pending *entry)
{
    c->pipeline.readies_owed -= ends_with_ready(entry->kind);
}

void
pipeline_expect(struct client *c, struct pending entry)
{
    struct pipeline *p = &c->pipeline;
    bool ends_unit = ends_with_ready(entry.kind);

    entry.owner = OWNER_CLIENT;
    backend_expect(c->lease.server, entry);
    if (ends_unit && entry.fate == FATE_FORWARD)
        output_request(c);
    else
        output_note_unflushed(c, 1);
    p->unit += ends_unit;
    p->readies_owed += ends_unit;
    p->flushed = ends_unit;
}

void
pipeline_end_preamble(struct client *c)
{
    pending_tail(&c->lease.server->pending)->action = REPLY_END_PREAMBLE;
    attempt_begin(c, ATTEMPT_BEHIND_PREAMBLE);
}

bool
pipeline_drained(struct client *c)
{
    if (!lease_awaits_reply(c))
        return true;
    pipeline_flush(c);
    return false;
}

void
pipeline_sync(struct client *c)
{
    put_empty(&c->lease.server->stream.out, 'S');
    pipeline_expect(c, (struct pending){.kind = 'S', .fate = FATE_HIDE});
}

void
pipeline_flush(struct client *c)
{
    if (!c->pipeline.flushed)
        put_empty(&c->lease.server->stream.out, 'H');
    c->pipeline.flushed = true;
}

void
pipeline_close(struct client *c, char what, const char *name, enum reply_action action)
{
    put_target(&c->lease.server->stream.out, 'C', what, name);
    pipeline_expect(c, (struct pending){.kind = 'C', .fate = FATE_ASSIST, .action = action});
}

void
pipeline_run_own(struct client *c, const char *text, const char *portal, enum fate fate,
                 enum reply_action action)
{
    struct pending entry = {.owner = OWNER_CLIENT, .fate = fate, .action = action};

    output_note_unflushed(c, backend_run_own(c->lease.server, text, portal, entry));
    c->pipeline.flushed = false;
}

void
pipeline_query_own(struct client *c, const char *text, enum reply_action action)
{
    put_text(&c->lease.server->stream.out, 'Q', text);
    pipeline_expect(c, (struct pending){.kind = 'Q', .fate = FATE_HIDE, .action = action});
    c->lease.server->unnamed = PLACEHOLDER_ID;
}

void
pipeline_bind_own(struct client *c, const char *text, const struct statement *types,
                  const char *portal, const uint8_t *values, size_t len)
{
    struct buf *out = &c->lease.server->stream.out;

    pipeline_close(c, 'S', OWN_NAME, REPLY_PASS);
    put_parse(out, OWN_NAME, text, types->types, types->type_count);
    pipeline_expect(c, (struct pending){.kind = 'P', .fate = FATE_ASSIST});
    put_bind_values(out, portal, OWN_NAME, values, len);
    pipeline_expect(c, (struct pending){.kind = 'B', .fate = FATE_ASSIST});
    pipeline_close(c, 'S', OWN_NAME, REPLY_PASS);
}

/* The text is a syntax error, which explains itself in the server's log. */
void
pipeline_abort(struct client *c)
{
    put_parse(&c->lease.server->stream.out, OWN_NAME, "pgproxy: the client was given an error",
              NULL, 0);
    pipeline_expect(c, (struct pending){.kind = 'P', .fate = FATE_HIDE});
    pipeline_sync(c);
    input_block(c);
}
