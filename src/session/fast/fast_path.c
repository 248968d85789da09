/* fast_path.c - recognising a simple unit, timing it, and running it as a promoted statement */
#include "session/fast/fast_path.h"

#include "changes/relcache.h"
#include "config/config.h"

#define SIMPLE_UNIT_LIMIT (16 * 1024)

bool
simple_unit_read(const struct client *c, const struct client_message *o, struct simple_unit *u)
{
    const struct request *r = &o->r;
    size_t len = buf_len(&c->stream.in);
    const uint8_t *end = r->m.bytes + len;
    struct error err;

    if (!o->facts || r->malformed || len > SIMPLE_UNIT_LIMIT || r->streamed || c->alone ||
        c->settings_moving || c->dedicated || client_pins(c))
        return false;
    u->len = (uint32_t)len;
    u->first = o;
    u->is_query = r->m.type == 'Q';
    u->parses = r->m.type == 'P';
    u->text = r->text;
    u->text_len = r->text_len;
    if (u->is_query)
        return r->m.size == len;
    if (r->m.type == 'B') {
        u->bind = *r;
        u->text = o->view.statement->text;
        u->text_len = o->view.statement->text_len;
    } else if (!u->parses || r->statement[0] ||
               request_read(r->m.bytes + r->m.size, len - r->m.size, &u->bind, &err) !=
                   REQUEST_READY ||
               u->bind.m.type != 'B' || u->bind.malformed || u->bind.streamed ||
               u->bind.statement[0]) {
        return false;
    }

    u->tail_bytes = u->bind.m.bytes + u->bind.m.size;
    u->tail = request_tail(u->tail_bytes, (size_t)(end - u->tail_bytes));
    return !u->bind.portal[0] && u->tail.syncs && u->tail_bytes + u->tail.len == end;
}

/* All of the reply is held until the Bind has succeeded, so that the original can still be run. */
static void
send_auto_prepared(struct client *c, const struct simple_unit *u, struct statement *st)
{
    struct auto_statement *p = c->timing.promotion;
    struct buf *out = &c->server->stream.out;
    struct client_message bind = {.r = u->bind, .facts = st->facts, .view.statement = st};
    struct request whole = {.m = u->first->r.m};

    if (!c->retryable)
        recover_hold(c);
    c->timing.promoted = true;
    if (auto_prepare_put(p, c->server, &u->first->r)) {
        pipeline_expect(c, (struct pending){.kind = 'C', .fate = FATE_ASSIST});
        pipeline_expect(c, (struct pending){.kind = 'P', .fate = FATE_ASSIST});
        statement_sync_trim(c, 0);
    }
    put_empty(&c->stream.out, '1');
    names_set(&c->names, &c->names.unnamed, st);
    side_effects_note(c, st->facts, st->text, st->text_len);
    plan_cache_use(c, st->facts, false);
    detached_portal_note(c, &bind);
    put_bind_values(out, "", auto_prepare_name(p), u->bind.rest.next, u->bind.rest.left);
    pipeline_expect(c, (struct pending){.kind = 'B'});
    forward_tail(c, u->tail_bytes, u->tail);
    whole.m.type = 'S';
    whole.m.size = u->len;
    dispatch_consume(c, &whole, true);
    c->barrier = true;
}

bool
fast_path_start(struct client *c, const struct client_message *o)
{
    struct simple_unit u = {0};
    bool outside = c->run == RUN_STANDBY || c->run == RUN_STANDALONE ||
                   (c->run == RUN_PRIMARY && c->server->status == 'I' && !c->early.opening);
    bool simple = outside && simple_unit_read(c, o, &u);

    c->alone = false;
    if (!simple)
        return false;
    if (batch_begin(c, &u))
        return true;
    c->timing.began = c->active_at;
    c->timing.shape = o->facts->kind == SQL_READ ? o->facts->id : 0;
    c->timing.reply_bytes = 0;
    c->timing.generation = relcache_generation(c->account->database);
    if (!u.parses)
        return false;
    c->timing.promotion = auto_prepare_find(c, &u);

    struct statement *st = auto_prepare_ready(c->timing.promotion, c);
    if (st)
        send_auto_prepared(c, &u, st);
    else if (c->timing.promotion)
        auto_prepare_trial_sent(c->timing.promotion);
    return st != NULL;
}

void
fast_path_finish(struct client *c, bool clean)
{
    struct auto_statement *p = c->timing.promotion;
    usec_t began = c->timing.began;

    if (clean && c->timing.shape && conf->read_batching)
        read_cost_record(c, c->timing.shape, c->active_at - began, c->timing.reply_bytes);
    if (clean && p && c->timing.promoted)
        auto_prepare_ran(p, began, c->active_at);
    else if (clean && p)
        auto_prepare_trial_done(p, c, c->timing.generation, began, c->active_at);
    if (c->timing.promoted && !c->retryable && clean)
        recover_forget(c);
    auto_prepare_unref(p);
    memset(&c->timing, 0, sizeof c->timing);
}
