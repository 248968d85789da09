/* input.c - taking a client's messages out of its input, and putting them back */
#include "session/exec/input.h"

#include <stdlib.h>

#include "session/client/client.h"
#include "session/exec/forward.h"
#include "session/exec/route_unit.h"

enum input_state
input_next(enum input_state state, enum input_event event)
{
    switch (event) {
    case INPUT_BLOCK:
        return state == INPUT_OPEN ? INPUT_AWAITING_REPLIES : state;
    case INPUT_REPARSE_FOR_QUERY:
        return state == INPUT_STALE_RESULT ? state : INPUT_AWAITING_REPARSE;
    case INPUT_RESULT_CHANGED:
        return INPUT_STALE_RESULT;
    case INPUT_UNBLOCK:
        break;
    }
    return INPUT_OPEN;
}

void
input_transition(struct client *c, enum input_event event)
{
    static const char *const names[] = {
        [INPUT_OPEN] = "open",
        [INPUT_AWAITING_REPLIES] = "awaiting replies",
        [INPUT_AWAITING_REPARSE] = "awaiting reparse",
        [INPUT_STALE_RESULT] = "stale result",
    };
    enum input_state next = input_next(c->input.state, event);

    if (next != c->input.state)
        client_log_transition(c, "input", names[c->input.state], names[next]);
    c->input.state = next;
}

void
input_set_skip(struct client *c, enum skip skip)
{
    c->input.skip = skip;
}

void
input_set_segment(struct client *c, uint32_t len)
{
    c->input.segment_left = len;
}

void
input_set_local(struct client *c, uint32_t len)
{
    c->input.local_left = len;
}

void
input_set_owes_ready(struct client *c, bool owes)
{
    c->input.owes_ready = owes;
}

void
input_set_starved(struct client *c, bool starved)
{
    c->input.starved = starved;
}

void
input_note_leaving(struct client *c)
{
    c->input.leaving = true;
}

static void
end_streamed(struct client *c)
{
    struct streamed_message *m = &c->input.streamed;

    if (m->scanner)
        m->facts = sql_stream_finish(m->scanner);
    if (m->wanted && !c->input.skip)
        forward_streamed_end(c);
    sql_facts_unref(m->facts);
    free(m->name);
    *m = (struct streamed_message){0};
}

void
input_abandon(struct client *c)
{
    c->input.streamed.wanted = false;
    end_streamed(c);
}

static void
scan_streamed(struct streamed_message *m, const uint8_t *bytes, size_t len)
{
    size_t text_len = bounded_length((const char *)bytes, len);

    sql_stream_feed(m->scanner, (const char *)bytes, text_len);
    if (text_len < len) {
        m->facts = sql_stream_finish(m->scanner);
        m->scanner = NULL;
    }
}

bool
input_pass_streamed(struct client *c)
{
    struct streamed_message *m = &c->input.streamed;
    struct buf *in = &c->stream.in;
    size_t len = MIN(m->left, buf_len(in));

    if (m->wanted && stream_backlogged(&c->lease.server->stream))
        return false;
    c->input.starved = len == 0;
    if (len == 0)
        return false;
    if (m->scanner)
        scan_streamed(m, buf_head(in), len);
    if (m->wanted)
        stream_relay(&c->stream, &c->lease.server->stream, len);
    else
        buf_consume(in, len);
    m->left -= (uint32_t)len;
    if (m->left == 0)
        end_streamed(c);
    return true;
}

void
input_name_streamed(struct client *c, const char *name)
{
    c->input.streamed.name = xstrdup(name);
}

static void
begin_streamed(struct client *c, const struct request *r, bool wanted)
{
    struct streamed_message *m = &c->input.streamed;
    size_t head = r->m.have - r->rest.left;

    if (wanted)
        buf_append(&c->lease.server->stream.out, r->m.bytes, head);
    if (wanted && (r->m.type == 'Q' || r->m.type == 'P'))
        m->scanner = sql_stream_begin(c->state.settings.dialect);
    buf_consume(&c->stream.in, head);
    m->left = r->m.size - (uint32_t)head;
    m->type = r->m.type;
    m->wanted = wanted;
    c->input.segment_left = 0;
}

void
input_consume(struct client *c, const struct request *r, bool sent)
{
    struct input *input = &c->input;

    if (SESSION_SETTING(c, log_client_messages))
        log_about(LEVEL_LOG, &c->identity.subject, "message from frontend: type %c, %u bytes",
                  r->m.type, r->m.size);
    if (r->m.type == 'H')
        output_request(c);
    if (r->streamed) {
        begin_streamed(c, r, sent);
        return;
    }
    attempt_record(c, r->m.bytes, r->m.size);
    buf_consume(&c->stream.in, r->m.size);
    input->local_left -= MIN(input->local_left, r->m.size);
    if (input->segment_left > 0) {
        input->segment_left -= MIN(input->segment_left, r->m.size);
        if (input->segment_left == 0)
            route_unit_segment_end(c, sent ? r->m.type : '\0');
    }
}

void
input_move_out(struct client *c, struct buf *to)
{
    buf_free(to);
    *to = c->stream.in;
    c->stream.in = (struct buf){0};
    c->input.segment_left = 0;
}

void
input_put_back(struct client *c, const struct buf *messages)
{
    buf_prepend(&c->stream.in, buf_head(messages), buf_len(messages));
    c->input.skip = SKIP_NOTHING;
    c->input.leaving = false;
}
