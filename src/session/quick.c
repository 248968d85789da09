/* quick.c - recognising a simple unit, timing it, and running it as a promoted statement */
#include "session/quick.h"

#include "config/config.h"
#include "shared/relcache.h"

#define SIMPLE_UNIT_LIMIT (16 * 1024)

bool
quick_unit(const struct client *c, const struct order *o, struct simple_unit *u)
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
send_promoted(struct client *c, const struct simple_unit *u, struct statement *st)
{
    struct promotion *p = c->timing.promotion;
    struct buf *out = &c->server->stream.out;
    struct order bind = {.r = u->bind, .facts = st->facts, .view.statement = st};
    struct request whole = {.m = u->first->r.m};

    if (!c->retryable)
        recover_hold(c);
    c->timing.promoted = true;
    if (promotion_place(p, c->server, &u->first->r)) {
        send_entry(c, (struct pending){.kind = 'C', .fate = FATE_ASSIST});
        send_entry(c, (struct pending){.kind = 'P', .fate = FATE_ASSIST});
        reparse_trim(c, 0);
    }
    put_empty(&c->stream.out, '1');
    names_set(&c->names, &c->names.unnamed, st);
    effects_of_running(c, st->facts, st->text, st->text_len);
    plan_cache_use(c, st->facts, false);
    early_note_portal(c, &bind);
    put_bind_values(out, "", promotion_name(p), u->bind.rest.next, u->bind.rest.left);
    send_entry(c, (struct pending){.kind = 'B'});
    forward_tail(c, u->tail_bytes, u->tail);
    whole.m.type = 'S';
    whole.m.size = u->len;
    dispatch_consume(c, &whole, true);
    c->barrier = true;
}

bool
quick_start(struct client *c, const struct order *o)
{
    struct simple_unit u = {0};
    bool outside = c->run == RUN_STANDBY || c->run == RUN_ASIDE ||
                   (c->run == RUN_PRIMARY && c->server->status == 'I' && !c->early.opening);
    bool simple = outside && quick_unit(c, o, &u);

    c->alone = false;
    if (!simple)
        return false;
    if (batch_begin(c, &u))
        return true;
    c->timing.began = c->active_at;
    c->timing.shape = o->facts->kind == SQL_READ ? o->facts->id : 0;
    c->timing.reply_bytes = 0;
    c->timing.generation = relcache_generation(c->route.database_key);
    if (!u.parses)
        return false;
    c->timing.promotion = promotion_find(c, &u);

    struct statement *st = promotion_ready(c->timing.promotion, c);
    if (st)
        send_promoted(c, &u, st);
    else if (c->timing.promotion)
        promotion_trying(c->timing.promotion);
    return st != NULL;
}

void
quick_finish(struct client *c, bool clean)
{
    struct promotion *p = c->timing.promotion;
    usec_t began = c->timing.began;

    if (clean && c->timing.shape && conf->read_batching)
        pace_record(c, c->timing.shape, c->active_at - began, c->timing.reply_bytes);
    if (clean && p && c->timing.promoted)
        promotion_ran(p, began, c->active_at);
    else if (clean && p)
        promotion_tried(p, c, c->timing.generation, began, c->active_at);
    if (c->timing.promoted && !c->retryable && clean)
        recover_forget(c);
    promotion_unref(p);
    memset(&c->timing, 0, sizeof c->timing);
}
