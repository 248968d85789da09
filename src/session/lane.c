/*
 * lane.c - the replies on a shared connection, and what happens when one does not come
 *
 * A cancel sent to a server can strike two pipelined units. So one is sent only to a lane whose
 * riders have all left, and a rider that meets any error runs again by itself.
 */
#include "session/lane.h"

#include <stdlib.h>

#include "shared/cluster.h"
#include "shared/stats.h"

#define STALL_LIMIT (12 * MSEC)
#define WATCH_PERIOD (4 * MSEC)
#define CANCEL_PERIOD (20 * MSEC)
#define HELD_REPLY_LIMIT (64 * 1024)

static LIST_HEAD(, convoy) convoys;
static struct timer watch;

static void on_lane_event(struct stream *stream);
static void on_watch(struct timer *t);

struct convoy *
convoy_find(const struct account *account, int node, const struct settings *settings)
{
    struct convoy *convoy;

    LIST_FOREACH (convoy, &convoys, link) {
        if (convoy->account == account && convoy->node == node && convoy->settings == settings)
            break;
    }
    return convoy;
}

struct lane *
lane_new(const struct client *c, struct server *s)
{
    struct convoy *convoy = convoy_find(c->account, s->node, c->settings);
    struct lane *lane = recycled_alloc(sizeof *lane);

    if (!convoy) {
        convoy = recycled_alloc(sizeof *convoy);
        *convoy = (struct convoy){
            .account = c->account, .node = s->node, .settings = settings_ref(c->settings)};
        LIST_INSERT_HEAD(&convoys, convoy, link);
        if (!timer_running(&watch))
            timer_start(&watch, WATCH_PERIOD, on_watch);
    }
    *lane = (struct lane){.convoy = convoy, .server = s};
    TAILQ_INIT(&lane->riders);
    convoy->spare = lane;
    s->borrower = lane;
    s->stream.handler = on_lane_event;
    s->unnamed = PLACEHOLDER_ID;
    plan_cache_share(s);
    return lane;
}

void
lane_open(struct lane *lane, usec_t now)
{
    lane->convoy->spare = NULL;
    lane->opened_at = now;
    LIST_INSERT_HEAD(&lane->convoy->lanes, lane, link);
}

struct rider *
lane_add(struct lane *lane, struct client *c, const struct simple_unit *u, usec_t cost)
{
    struct rider *rider = recycled_alloc(sizeof *rider);

    *rider = (struct rider){
        .client = c, .lane = lane, .len = u->len, .shape = u->first->facts->id, .cost = cost};
    if (lane->rider_count++ == 0)
        lane->head_since = c->active_at;
    lane->backlog += cost;
    TAILQ_INSERT_TAIL(&lane->riders, rider, link);
    c->rider = rider;
    c->segment_left = 0;
    reply_buffer_request(c);
    recover_hold(c);
    return rider;
}

void
lane_expect(struct rider *rider, char kind, enum fate fate, enum effect effect,
            struct statement *st)
{
    pending_push(&rider->lane->server->pending, (struct pending){.kind = kind,
                                                                 .fate = fate,
                                                                 .effect = effect,
                                                                 .subject = rider,
                                                                 .object = statement_ref(st)});
}

void
batch_leave(struct client *c)
{
    stream_take_back(&c->stream);
    c->rider->client = NULL;
    c->rider = NULL;
}

/* Its client will start the unit again. Returns that client, or NULL if it had already left. */
static struct client *
put_off(struct rider *rider, bool alone)
{
    struct client *c = rider->client;

    if (c) {
        batch_leave(c);
        c->alone = alone;
        stats_count_event(STAT_BATCH_RERUN);
        client_advance_later(c);
    }
    return c;
}

static void
drop_rider(struct rider *rider)
{
    struct lane *lane = rider->lane;

    TAILQ_REMOVE(&lane->riders, rider, link);
    lane->rider_count--;
    lane->backlog -= rider->cost;
    promotion_unref(rider->promotion);
    statement_unref(rider->unnamed);
    buf_free(&rider->types);
    recycled_free(rider, sizeof *rider);
}

static void
dispose(struct lane *lane, bool usable)
{
    struct server *s = lane->server;

    s->readies_owed = lane->rider_count;
    for (struct rider *rider; (rider = TAILQ_FIRST(&lane->riders));) {
        put_off(rider, true);
        drop_rider(rider);
    }
    while (pending_head(&s->pending))
        statement_unref(pending_pop(&s->pending).object);
    recycled_free(lane, sizeof *lane);
    if (usable) {
        server_release(s);
    } else {
        s->abandoned = WORK_READS;
        server_close(s);
    }
}

/* The spare is kept only while it could be needed, and the convoy only while it has a lane. */
static void
end_lane(struct lane *lane, bool usable)
{
    struct convoy *convoy = lane->convoy;
    bool needs_spare = false;

    if (lane == convoy->spare)
        convoy->spare = NULL;
    else
        LIST_REMOVE(lane, link);
    dispose(lane, usable);
    LIST_FOREACH (lane, &convoy->lanes, link)
        needs_spare |= !lane->stalled;
    if (convoy->spare && !needs_spare) {
        dispose(convoy->spare, true);
        convoy->spare = NULL;
    }
    if (LIST_EMPTY(&convoy->lanes)) {
        LIST_REMOVE(convoy, link);
        settings_unref(convoy->settings);
        recycled_free(convoy, sizeof *convoy);
    }
}

/* The riders behind the first go on the spare at once, ahead of anyone who waits in the pool. */
static void
stall(struct lane *lane, usec_t now)
{
    struct rider *head = TAILQ_FIRST(&lane->riders);
    struct lane *rescue = lane->convoy->spare;

    lane->closed = lane->stalled = true;
    if (head->client)
        pace_ban(head->client, head->shape);
    if (rescue) {
        lane_open(rescue, now);
        rescue->rescue = true;
    }
    for (struct rider *rider = TAILQ_NEXT(head, link); rider; rider = TAILQ_NEXT(rider, link)) {
        struct client *c = put_off(rider, false);

        if (c)
            client_advance(c);
    }
    if (rescue && rescue->rider_count == 0)
        end_lane(rescue, true);
    else if (rescue)
        rescue->rescue = false;
}

/* Returns true if the lists may have changed. */
static bool
watch_lane(struct lane *lane, usec_t now)
{
    const struct rider *head = TAILQ_FIRST(&lane->riders);
    struct server *s = lane->server;

    if (!lane->stalled && now - lane->head_since > STALL_LIMIT) {
        stall(lane, now);
        return true;
    }
    if (lane->stalled && !head->client && s->cancels == 0 &&
        now - lane->head_since > CANCEL_PERIOD) {
        lane->head_since = now;
        server_cancel_abandoned(s, WORK_READS);
    }
    return false;
}

static bool
watch_all(usec_t now)
{
    for (struct convoy *convoy = LIST_FIRST(&convoys); convoy; convoy = LIST_NEXT(convoy, link)) {
        for (struct lane *lane = LIST_FIRST(&convoy->lanes); lane; lane = LIST_NEXT(lane, link)) {
            if (watch_lane(lane, now))
                return true;
        }
    }
    return false;
}

static void
on_watch(struct timer *t)
{
    usec_t now = clock_now();

    while (watch_all(now))
        continue;
    if (!LIST_EMPTY(&convoys))
        timer_start(t, WATCH_PERIOD, on_watch);
}

void
batch_stop(void)
{
    while (!LIST_EMPTY(&convoys))
        end_lane(LIST_FIRST(&LIST_FIRST(&convoys)->lanes), false);
    timer_stop(&watch);
}

static void
deliver(struct rider *rider, usec_t now)
{
    struct client *c = rider->client;
    usec_t began = rider->lane->head_since;

    c->active_at = now;
    pace_record(c, rider->shape, now - began, buf_len(&c->stream.out) - c->stream.hold_at);
    if (rider->promotion)
        promotion_ran(rider->promotion, began, now);
    if (rider->sets_unnamed)
        names_set(&c->names, &c->names.unnamed, rider->unnamed);
    buf_consume(&c->stream.in, rider->len);
    stream_release(&c->stream);
    c->rider = NULL;
    client_advance_later(c);
}

/* A timeout that ends a read which has been running by itself is that read's own. */
static void
take_error(struct rider *rider, const struct message *m)
{
    const char *sqlstate = error_field(m, 'C');
    bool timed_out =
        strcmp(sqlstate, SQLSTATE_QUERY_CANCELED) == 0 || strcmp(sqlstate, "55P03") == 0;

    if (rider->promotion)
        promotion_failed(rider->promotion, rider->lane->server);
    promotion_unref(rider->promotion);
    rider->promotion = NULL;
    if (rider->client && rider->lane->stalled && timed_out)
        buf_append(&rider->client->stream.out, m->bytes, m->size);
    else
        put_off(rider, true);
}

/* Returns false if the statement has changed shape, so that the lane cannot be trusted. */
static bool
take_description(struct rider *rider, const struct pending *entry, const struct message *m)
{
    const struct statement *st = entry->object;
    struct buf shape = {0};
    bool same = true;

    if (m->type == 't') {
        buf_append(&rider->types, m->bytes + HEADER_SIZE, m->size - HEADER_SIZE);
        return true;
    }
    shape_of(m, &shape);
    if (st) {
        same = statement_has_shape(st, &shape);
        prepared_put(&rider->lane->server->prepared, st->alias, same ? st->id : PLACEHOLDER_ID,
                     true);
    } else {
        struct reader types = {buf_head(&rider->types), buf_len(&rider->types), false};
        struct statement *described =
            statement_described(rider->unnamed, types, &shape, rider->unnamed->parsed_under, false);

        same = described != NULL;
        statement_unref(rider->unnamed);
        rider->unnamed = described;
    }
    buf_free(&shape);
    return same;
}

static void
skip_to_sync(struct server *s)
{
    while (pending_head(&s->pending)->kind != 'S') {
        struct statement *st = pending_pop(&s->pending).object;

        /* An earlier rider may have put the alias on record, and this one has closed it. */
        if (st)
            prepared_put(&s->prepared, st->alias, PLACEHOLDER_ID, true);
        statement_unref(st);
    }
}

/* A reply past the cap is not waited for: its client runs it alone, and the lane is emptied. */
static void
limit_reply(struct lane *lane, struct rider *head, size_t more)
{
    struct client *c = head->client;

    if (!c || buf_len(&c->stream.out) - c->stream.hold_at + more <= HELD_REPLY_LIMIT)
        return;
    pace_ban(c, head->shape);
    put_off(head, true);
    lane->closed = true;
    lane->head_since = 0;
}

/* Returns false if the connection must be given up. */
static bool
take(struct lane *lane, const struct message *m, usec_t now)
{
    struct server *s = lane->server;
    const struct pending *entry = pending_head(&s->pending);
    enum match match = pending_match(entry ? entry->kind : '\0', m->type);

    if (!entry || match == MATCH_VIOLATION || m->type == 'G' ||
        (m->type == 'E' && error_is_fatal(m)) ||
        (m->type == 'Z' && (m->size != 6 || m->bytes[HEADER_SIZE] != 'I')))
        return false;

    struct rider *rider = entry->subject;
    limit_reply(lane, rider, m->size);
    /* The server's configuration may have been reloaded. */
    if (m->type == 'Z' && rider->client && rider->client->run == RUN_PRIMARY)
        carry_report(rider->client, s->reported);
    if (m->type == 'S')
        server_note_parameter(s, m);
    else if (m->type == 'E')
        take_error(rider, m);
    else if (entry->fate == FATE_FORWARD && rider->client)
        buf_append(&rider->client->stream.out, m->bytes, m->size);
    else if (entry->effect && match != MATCH_ASYNC && !take_description(rider, entry, m))
        return false;

    if (match == MATCH_FAILED)
        skip_to_sync(s);
    else if (match == MATCH_DONE)
        statement_unref(pending_pop(&s->pending).object);
    if (m->type == 'Z') {
        if (rider->client)
            deliver(rider, now);
        drop_rider(rider);
        lane->head_since = now;
    }
    return true;
}

static void
on_lane_event(struct stream *stream)
{
    struct lane *lane = CONTAINER_OF(stream, struct server, stream)->borrower;
    usec_t now = clock_now();
    enum frame frame = FRAME_SHORT;
    struct message m;
    bool usable = true;

    while (usable && (frame = message_peek(&stream->in, &m)) == FRAME_WHOLE) {
        usable = take(lane, &m, now);
        buf_consume(&stream->in, m.size);
    }
    if (frame == FRAME_PART && m.size > STREAM_INPUT_LIMIT && lane->rider_count > 0) {
        limit_reply(lane, TAILQ_FIRST(&lane->riders), m.size);
        usable = false;
    }
    stream_consumed(stream);
    if (stream->ended)
        cluster_report_failure(lane->server->node);
    if (!usable || frame == FRAME_BAD || stream->ended)
        end_lane(lane, false);
    else if (lane->rider_count == 0 && lane != lane->convoy->spare)
        end_lane(lane, true);
}
