/* server.c - a server connection's life outside a loan: idle, resetting, draining, closing */
#include <stdlib.h>
#include <strings.h>

#include "backend/reader.h"
#include "changes/intents.h"
#include "cluster/cluster.h"
#include "config/config.h"
#include "pool/internal.h"
#include "shared/children.h"
#include "shared/endpoints.h"

#define CLEANING_LIMIT (30 * SECOND)
#define CLOSING_LIMIT (5 * SECOND)

struct pool_list open_pools = TAILQ_HEAD_INITIALIZER(open_pools);
static unsigned server_count;
static const struct reply_handler cleaning_handler;

static void on_idle_input(struct stream *stream);
static void on_closing_input(struct stream *stream);

unsigned
pools_server_count(void)
{
    return server_count + pools_relay_count();
}

static void
count_state(struct server *s, int change)
{
    struct pool *pool = s->pool;

    if (s->state == SERVER_OPENING && !s->dedicated)
        pool->opening_count += (unsigned)change;
    if (s->state == SERVER_RESETTING)
        pool->resetting_count += (unsigned)change;
    if (s->state == SERVER_IDLE && change > 0)
        TAILQ_INSERT_HEAD(&pool->idle, s, idle_link);
    if (s->state == SERVER_IDLE && change < 0)
        TAILQ_REMOVE(&pool->idle, s, idle_link);
}

static void
on_overdue(struct timer *t)
{
    struct server *s = CONTAINER_OF(t, struct server, timer);

    if (s->state == SERVER_CLOSING)
        server_free(s);
    else
        server_close(s);
}

static void
publish_state(const struct server *s)
{
    static const enum server_use uses[] = {
        [SERVER_OPENING] = USE_LOGIN, [SERVER_IDLE] = USE_IDLE,
        [SERVER_LENT] = USE_BUSY,     [SERVER_RESETTING] = USE_RESET,
        [SERVER_DRAINING] = USE_BUSY, [SERVER_CLOSING] = USE_CLOSING,
    };
    struct server_record *record = server_record(s->traits.slot);

    atomic_store_explicit(&record->generation, s->traits.generation, memory_order_relaxed);
    atomic_store_explicit(&record->prepared_statements, s->prepared.count, memory_order_relaxed);
    atomic_store_explicit(&record->born, s->traits.born, memory_order_relaxed);
    atomic_store_explicit(&record->changed_at, clock_coarse(), memory_order_relaxed);
    atomic_store_explicit(&record->use, uses[s->state], memory_order_release);
}

/* The one place where a server changes state. */
void
server_set_state(struct server *s, enum server_state state)
{
    if (s->state != SERVER_IDLE && s->state != SERVER_LENT)
        timer_stop(&s->timer);
    count_state(s, -1);
    s->state = state;
    s->borrower.client = NULL;
    count_state(s, +1);
    if (conf->pgbouncer_console)
        publish_state(s);

    switch (state) {
    case SERVER_IDLE:
        s->stream.handler = on_idle_input;
        break;
    case SERVER_RESETTING:
    case SERVER_DRAINING:
        s->handler = &cleaning_handler;
        s->stream.handler = backend_on_input;
        timer_start(&s->timer, CLEANING_LIMIT, on_overdue);
        break;
    case SERVER_CLOSING:
        slot_set_closing(s->traits.slot, true);
        s->stream.handler = on_closing_input;
        timer_start(&s->timer, CLOSING_LIMIT, on_overdue);
        break;
    case SERVER_OPENING:
    case SERVER_LENT:
        break;
    }
    handover_publish_idle(s->pool);
}

struct server *
server_new(struct pool *pool, int fd, int slot)
{
    struct server *s = xcalloc(1, sizeof *s);

    s->pool = pool;
    s->node = pool->node;
    s->state = SERVER_LENT;
    s->status = 'I';
    s->traits.slot = slot;
    s->traits.relayed_by = NO_CHILD;
    prepared_init(&s->prepared);
    stream_open(&s->stream, fd, NULL);
    if (TAILQ_EMPTY(&pool->servers)) {
        TAILQ_INSERT_TAIL(&open_pools, pool, open_link);
        pool->notice->asked = false; /* a wake-up while it had no server has not cleared this */
    }
    TAILQ_INSERT_TAIL(&pool->servers, s, link);
    server_count++;
    return s;
}

void
server_forget(struct server *s)
{
    struct pool *pool = s->pool;

    if (s->on_gone)
        s->on_gone(s);
    pool->account->password_count -= s->traits.with_password && !s->dedicated;
    count_state(s, -1);
    TAILQ_REMOVE(&pool->servers, s, link);
    if (TAILQ_EMPTY(&pool->servers))
        TAILQ_REMOVE(&open_pools, pool, open_link);
    handover_publish_idle(pool);
    opening_free(s);
    cancels_disown(s);
    timer_stop(&s->timer);
    stream_close(&s->stream);
    buf_free(&s->pending.entries);
    prepared_clear(&s->prepared);
    settings_unref(s->settings);
    settings_unref(s->reported);
    settings_unref(s->told_at_begin);
    free(s);
    server_count--;
    maintenance_server_gone();
}

/* A relayed stream also ends when its relay dies or gives up, and the backend may then live on. */
static bool
is_closed_by_server(const struct server *s)
{
    bool relayed = s->traits.encrypted && !s->stream.tls;

    return s->stream.ended && !relayed;
}

void
server_free(struct server *s)
{
    /* A backend closes its end only as it exits. After any other ending it may still commit. */
    bool exited = s->state == SERVER_CLOSING && is_closed_by_server(s) && !s->stream.broken;

    intent_lose(s->traits.slot, exited ? WORK_HAS_ENDED : WORK_MAY_GO_ON);
    slot_free(s->traits.slot);
    if (s->pool->waiter_count > 0)
        pool_serve_soon(s->pool);
    bound_queues_note_freed(s->pool);
    server_forget(s);
}

void
server_set_pinned(struct server *s, bool pinned)
{
    if (s->pinned == pinned)
        return;
    s->pinned = pinned;
    slot_set_pinned(s->traits.slot, pinned);
    if (s->pool->waiter_count > 0)
        pool_serve_soon(s->pool);
}

uint32_t
server_pid(const struct server *s)
{
    return server_slot(s->traits.slot)->pid;
}

bool
server_is_cut_off(const struct server *s)
{
    return s->traits.epoch != cluster_node_epoch(s->node);
}

bool
server_is_current(const struct server *s)
{
    return s->traits.generation == s->pool->shared->generation && !server_is_cut_off(s);
}

bool
server_is_reusable(const struct server *s, usec_t now)
{
    return !s->dedicated && !s->spoiled && !s->last_loan && !s->stream.ended && !s->stream.broken &&
           server_is_current(s) && s->traits.sslmode == node_sslmode(s->node) &&
           (s->traits.relayed_by == NO_CHILD || children_serving(s->traits.relayed_by)) &&
           (!conf->server_lifetime || now - s->traits.born < conf->server_lifetime);
}

static void
on_closing_input(struct stream *stream)
{
    struct server *s = CONTAINER_OF(stream, struct server, stream);

    buf_consume(&stream->in, buf_len(&stream->in));
    stream_consumed(stream);
    if (stream->ended)
        server_free(s);
}

static void
shut(struct server *s, enum running_work work, bool may_terminate)
{
    bool busy = pending_head(&s->pending) && s->state != SERVER_OPENING;
    bool running = busy && !is_closed_by_server(s);

    if (running && s->terminated) {
        intent_lose(s->traits.slot, WORK_MAY_GO_ON);
        cancel_and_reset(s);
        return;
    }
    if (running && s->cancels == 0)
        server_cancel_abandoned(s, work);
    if (s->stream.ended || server_is_cut_off(s) || !server_pid(s)) {
        server_free(s);
        return;
    }
    /* A busy server may be in the middle of a message, so it gets only the end of the stream. */
    if (may_terminate && !busy && !s->half_closed && buf_len(&s->stream.out) == 0) {
        put_empty(&s->stream.out, 'X');
        stream_send_now(&s->stream);
    }
    stream_shut(&s->stream);
    server_set_state(s, SERVER_CLOSING);
    on_closing_input(&s->stream);
}

void
server_half_close(struct server *s)
{
    s->half_closed = s->spoiled = true;
    stream_shut(&s->stream);
}

void
server_end_reuse(struct server *s)
{
    s->last_loan = true;
}

void
server_mark_terminated(struct server *s)
{
    s->terminated = s->spoiled = true;
}

void
server_close(struct server *s)
{
    shut(s, WORK_ANY, true);
}

void
server_abandon(struct server *s, enum running_work work)
{
    shut(s, work, false);
}

/* An idle server speaks only to say that it is going away. */
static void
on_idle_input(struct stream *stream)
{
    struct server *s = CONTAINER_OF(stream, struct server, stream);

    if (buf_len(&stream->in) > 0 || stream->ended || stream->broken) {
        cluster_report_failure(s->node);
        server_close(s);
    }
}

void
server_release(struct server *s)
{
    struct pool *pool = s->pool;
    usec_t now = clock_now();

    intent_lose(s->traits.slot, WORK_HAS_ENDED);
    if (s->cancels > 0) {
        s->clean = true;
        server_set_state(s, SERVER_DRAINING);
        return;
    }
    if (!server_is_reusable(s, now) || s->status != 'I' || buf_len(&s->stream.in) > 0 ||
        server_is_excess(s)) {
        server_close(s);
        return;
    }
    s->idle_since = now;
    server_set_pinned(s, false);
    stream_consumed(&s->stream);
    server_set_state(s, SERVER_IDLE);
    if (server_is_wanted(s))
        pool_serve_soon(pool);
}

static enum read_step
end_cleaning_if_done(struct server *s)
{
    if (pending_head(&s->pending))
        return READ_ON;
    stream_consumed(&s->stream);
    if (s->clean)
        server_release(s);
    else
        server_close(s);
    return READ_GONE;
}

static enum read_step
inspect_while_cleaning(struct server *s, const struct reply *reply)
{
    const struct message *m = &reply->m;
    struct reader r = message_body(m);
    bool reset_failed = m->type == 'E' && s->state == SERVER_RESETTING;

    if (m->type == 'C' && strcmp(read_string(&r, NULL), "DISCARD ALL") == 0) {
        server_note_discard(s);
        s->clean = true;
    }
    if (reset_failed)
        log_at(LEVEL_WARNING, "could not reset a connection to node %d: %s", s->node,
               error_field(m, 'M'));
    /* Nobody would send the data for a COPY. */
    if (!reset_failed && m->type != 'G')
        return READ_ON;
    server_close(s);
    return READ_GONE;
}

static void
lose_while_cleaning(struct server *s, enum loss loss, const struct message *m)
{
    if (loss != LOSS_FATAL || inspect_while_cleaning(s, &(struct reply){.m = *m}) == READ_ON)
        server_close(s);
}

static const struct reply_handler cleaning_handler = {
    .owner = OWNER_POOL,
    .whole_limit = STREAM_INPUT_LIMIT,
    .before = end_cleaning_if_done,
    .inspect = inspect_while_cleaning,
    .lost = lose_while_cleaning,
};

void
server_send_query(struct server *s, const char *text)
{
    put_text(&s->stream.out, 'Q', text);
    backend_expect(s, (struct pending){.kind = 'Q', .owner = OWNER_POOL, .fate = FATE_HIDE});
    s->unnamed = 0;
}

static bool
is_rollback(const char *text)
{
    return strcasecmp(text, "ABORT") == 0 || strcasecmp(text, "ROLLBACK") == 0;
}

void
server_reset(struct server *s, bool use_list, bool has_state)
{
    if (!server_is_reusable(s, clock_now()) || s->cancels > 0) {
        server_close(s);
        return;
    }
    if (s->status != 'I')
        server_send_query(s, "ROLLBACK");
    if (!use_list && has_state)
        server_send_query(s, "DISCARD ALL");
    for (size_t i = 0; use_list && i < conf->reset_query_list.count; i++) {
        if (i == 0 && is_rollback(conf->reset_query_list.items[i]))
            continue;
        server_send_query(s, conf->reset_query_list.items[i]);
        /* Unless a DISCARD ALL completes, the next borrower must assume nothing. */
        s->traits.settings_unknown = s->traits.statements_unknown = true;
    }
    s->clean = !has_state;
    server_set_state(s, SERVER_RESETTING);
    stream_send(&s->stream);
    backend_read(s);
}

void
server_discard_plans(struct server *s)
{
    server_send_query(s, "DISCARD PLANS");
    s->traits.plans = PLANS_NONE;
    s->prepared.discards++;
    s->clean = true;
    server_set_state(s, SERVER_RESETTING);
    stream_send(&s->stream);
}

void
server_drain(struct server *s)
{
    if (s->unsynced) {
        put_empty(&s->stream.out, 'S');
        backend_expect(s, (struct pending){.kind = 'S', .owner = OWNER_POOL, .fate = FATE_HIDE});
    }
    s->clean = true;
    server_set_state(s, SERVER_DRAINING);
    stream_send(&s->stream);
    backend_read(s);
}
