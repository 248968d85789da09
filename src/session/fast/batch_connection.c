/*
 * batch_connection.c - the replies on a shared connection, and what happens when one does not come
 *
 * A cancel sent to a server can strike two pipelined units. So one is sent only to a batch whose
 * items have all left, and a item that meets any error runs again by itself.
 */
#include "session/fast/batch_connection.h"

#include <stdlib.h>

#include "cluster/cluster.h"
#include "shared/stats.h"

#define STALL_LIMIT (12 * MSEC)
#define WATCH_PERIOD (4 * MSEC)
#define CANCEL_PERIOD (20 * MSEC)
#define HELD_REPLY_LIMIT (64 * 1024)

static LIST_HEAD(, batch_group) groups;
static struct timer watch;

static void on_server_event(struct stream *stream);
static void on_watch(struct timer *t);

struct batch_group *
batch_group_find(const struct account *account, int node, const struct settings *settings)
{
    struct batch_group *group;

    LIST_FOREACH (group, &groups, link) {
        if (group->account == account && group->node == node && group->settings == settings)
            break;
    }
    return group;
}

struct batch *
batch_new(const struct client *c, struct server *s)
{
    struct batch_group *group = batch_group_find(c->account, s->node, c->settings);
    struct batch *batch = recycled_alloc(sizeof *batch);

    if (!group) {
        group = recycled_alloc(sizeof *group);
        *group = (struct batch_group){
            .account = c->account, .node = s->node, .settings = settings_ref(c->settings)};
        LIST_INSERT_HEAD(&groups, group, link);
        if (!timer_running(&watch))
            timer_start(&watch, WATCH_PERIOD, on_watch);
    }
    *batch = (struct batch){.group = group, .server = s};
    TAILQ_INIT(&batch->items);
    group->spare = batch;
    s->borrower = batch;
    s->stream.handler = on_server_event;
    s->unnamed = PLACEHOLDER_ID;
    plan_cache_share(s);
    return batch;
}

void
batch_open(struct batch *batch, usec_t now)
{
    batch->group->spare = NULL;
    batch->opened_at = now;
    LIST_INSERT_HEAD(&batch->group->batches, batch, link);
}

struct batch_item *
batch_add(struct batch *batch, struct client *c, const struct simple_unit *u, usec_t cost)
{
    struct batch_item *item = recycled_alloc(sizeof *item);

    *item = (struct batch_item){
        .client = c, .batch = batch, .len = u->len, .shape = u->first->facts->id, .cost = cost};
    if (batch->item_count++ == 0)
        batch->head_since = c->active_at;
    batch->backlog += cost;
    TAILQ_INSERT_TAIL(&batch->items, item, link);
    c->item = item;
    c->segment_left = 0;
    reply_buffer_request(c);
    recover_hold(c);
    return item;
}

void
batch_expect(struct batch_item *item, char kind, enum fate fate, enum effect effect,
             struct statement *st)
{
    pending_push(&item->batch->server->pending, (struct pending){.kind = kind,
                                                                 .fate = fate,
                                                                 .effect = effect,
                                                                 .subject = item,
                                                                 .object = statement_ref(st)});
}

void
batch_leave(struct client *c)
{
    stream_take_back(&c->stream);
    c->item->client = NULL;
    c->item = NULL;
}

/* Its client will start the unit again. Returns that client, or NULL if it had already left. */
static struct client *
take_back(struct batch_item *item, bool alone)
{
    struct client *c = item->client;

    if (c) {
        batch_leave(c);
        c->alone = alone;
        stats_count_event(STAT_BATCH_RERUN);
        client_advance_later(c);
    }
    return c;
}

static void
free_item(struct batch_item *item)
{
    struct batch *batch = item->batch;

    TAILQ_REMOVE(&batch->items, item, link);
    batch->item_count--;
    batch->backlog -= item->cost;
    auto_prepare_unref(item->promotion);
    statement_unref(item->unnamed);
    buf_free(&item->types);
    recycled_free(item, sizeof *item);
}

static void
dispose(struct batch *batch, bool usable)
{
    struct server *s = batch->server;

    s->readies_owed = batch->item_count;
    for (struct batch_item *item; (item = TAILQ_FIRST(&batch->items));) {
        take_back(item, true);
        free_item(item);
    }
    while (pending_head(&s->pending))
        statement_unref(pending_pop(&s->pending).object);
    recycled_free(batch, sizeof *batch);
    if (usable) {
        server_release(s);
    } else {
        s->abandoned = WORK_READS;
        server_close(s);
    }
}

/* The spare is kept only while it could be needed, and the group only while it has a batch. */
static void
end_batch(struct batch *batch, bool usable)
{
    struct batch_group *group = batch->group;
    bool needs_spare = false;

    if (batch == group->spare)
        group->spare = NULL;
    else
        LIST_REMOVE(batch, link);
    dispose(batch, usable);
    LIST_FOREACH (batch, &group->batches, link)
        needs_spare |= !batch->stalled;
    if (group->spare && !needs_spare) {
        dispose(group->spare, true);
        group->spare = NULL;
    }
    if (LIST_EMPTY(&group->batches)) {
        LIST_REMOVE(group, link);
        settings_unref(group->settings);
        recycled_free(group, sizeof *group);
    }
}

/* The items behind the first go on the spare at once, ahead of anyone who waits in the pool. */
static void
stall(struct batch *batch, usec_t now)
{
    struct batch_item *head = TAILQ_FIRST(&batch->items);
    struct batch *rescue = batch->group->spare;

    batch->closed = batch->stalled = true;
    if (head->client)
        read_cost_ban(head->client, head->shape);
    if (rescue) {
        batch_open(rescue, now);
        rescue->rescue = true;
    }
    for (struct batch_item *item = TAILQ_NEXT(head, link); item; item = TAILQ_NEXT(item, link)) {
        struct client *c = take_back(item, false);

        if (c)
            client_advance(c);
    }
    if (rescue && rescue->item_count == 0)
        end_batch(rescue, true);
    else if (rescue)
        rescue->rescue = false;
}

/* Returns true if the lists may have changed. */
static bool
check_batch(struct batch *batch, usec_t now)
{
    const struct batch_item *head = TAILQ_FIRST(&batch->items);
    struct server *s = batch->server;

    if (!batch->stalled && now - batch->head_since > STALL_LIMIT) {
        stall(batch, now);
        return true;
    }
    if (batch->stalled && !head->client && s->cancels == 0 &&
        now - batch->head_since > CANCEL_PERIOD) {
        batch->head_since = now;
        server_cancel_abandoned(s, WORK_READS);
    }
    return false;
}

static bool
check_all(usec_t now)
{
    for (struct batch_group *group = LIST_FIRST(&groups); group; group = LIST_NEXT(group, link)) {
        for (struct batch *batch = LIST_FIRST(&group->batches); batch;
             batch = LIST_NEXT(batch, link)) {
            if (check_batch(batch, now))
                return true;
        }
    }
    return false;
}

static void
on_watch(struct timer *t)
{
    usec_t now = clock_now();

    while (check_all(now))
        continue;
    if (!LIST_EMPTY(&groups))
        timer_start(t, WATCH_PERIOD, on_watch);
}

void
batch_stop(void)
{
    while (!LIST_EMPTY(&groups))
        end_batch(LIST_FIRST(&LIST_FIRST(&groups)->batches), false);
    timer_stop(&watch);
}

static void
deliver(struct batch_item *item, usec_t now)
{
    struct client *c = item->client;
    usec_t began = item->batch->head_since;

    c->active_at = now;
    read_cost_record(c, item->shape, now - began, buf_len(&c->stream.out) - c->stream.hold_at);
    if (item->promotion)
        auto_prepare_ran(item->promotion, began, now);
    if (item->sets_unnamed)
        names_set(&c->names, &c->names.unnamed, item->unnamed);
    buf_consume(&c->stream.in, item->len);
    stream_release(&c->stream);
    c->item = NULL;
    client_advance_later(c);
}

/* A timeout that ends a read which has been running by itself is that read's own. */
static void
take_error(struct batch_item *item, const struct message *m)
{
    const char *sqlstate = error_field(m, 'C');
    bool timed_out =
        strcmp(sqlstate, SQLSTATE_QUERY_CANCELED) == 0 || strcmp(sqlstate, "55P03") == 0;

    if (item->promotion)
        auto_prepare_failed(item->promotion, item->batch->server);
    auto_prepare_unref(item->promotion);
    item->promotion = NULL;
    if (item->client && item->batch->stalled && timed_out)
        buf_append(&item->client->stream.out, m->bytes, m->size);
    else
        take_back(item, true);
}

/* Returns false if the statement has changed shape, so that the batch cannot be trusted. */
static bool
take_description(struct batch_item *item, const struct pending *entry, const struct message *m)
{
    const struct statement *st = entry->object;
    struct buf shape = {0};
    bool same = true;

    if (m->type == 't') {
        buf_append(&item->types, m->bytes + HEADER_SIZE, m->size - HEADER_SIZE);
        return true;
    }
    result_type_of(m, &shape);
    if (st) {
        same = statement_has_result_type(st, &shape);
        prepared_put(&item->batch->server->prepared, st->alias, same ? st->id : PLACEHOLDER_ID,
                     true);
    } else {
        struct reader types = {buf_head(&item->types), buf_len(&item->types), false};
        struct statement *described =
            statement_described(item->unnamed, types, &shape, item->unnamed->parsed_under, false);

        same = described != NULL;
        statement_unref(item->unnamed);
        item->unnamed = described;
    }
    buf_free(&shape);
    return same;
}

static void
skip_to_sync(struct server *s)
{
    while (pending_head(&s->pending)->kind != 'S') {
        struct statement *st = pending_pop(&s->pending).object;

        /* An earlier item may have put the alias on record, and this one has closed it. */
        if (st)
            prepared_put(&s->prepared, st->alias, PLACEHOLDER_ID, true);
        statement_unref(st);
    }
}

/* A reply past the cap is not waited for: its client runs it alone, and the batch is emptied. */
static void
limit_reply(struct batch *batch, struct batch_item *head, size_t more)
{
    struct client *c = head->client;

    if (!c || buf_len(&c->stream.out) - c->stream.hold_at + more <= HELD_REPLY_LIMIT)
        return;
    read_cost_ban(c, head->shape);
    take_back(head, true);
    batch->closed = true;
    batch->head_since = 0;
}

/* Returns false if the connection must be given up. */
static bool
take(struct batch *batch, const struct message *m, usec_t now)
{
    struct server *s = batch->server;
    const struct pending *entry = pending_head(&s->pending);
    enum match match = pending_match(entry ? entry->kind : '\0', m->type);

    if (!entry || match == MATCH_VIOLATION || m->type == 'G' ||
        (m->type == 'E' && error_is_fatal(m)) ||
        (m->type == 'Z' && (m->size != 6 || m->bytes[HEADER_SIZE] != 'I')))
        return false;

    struct batch_item *item = entry->subject;
    limit_reply(batch, item, m->size);
    /* The server's configuration may have been reloaded. */
    if (m->type == 'Z' && item->client && item->client->run == RUN_PRIMARY)
        settings_sync_parameters(item->client, s->reported);
    if (m->type == 'S')
        server_note_parameter(s, m);
    else if (m->type == 'E')
        take_error(item, m);
    else if (entry->fate == FATE_FORWARD && item->client)
        buf_append(&item->client->stream.out, m->bytes, m->size);
    else if (entry->effect && match != MATCH_ASYNC && !take_description(item, entry, m))
        return false;

    if (match == MATCH_FAILED)
        skip_to_sync(s);
    else if (match == MATCH_DONE)
        statement_unref(pending_pop(&s->pending).object);
    if (m->type == 'Z') {
        if (item->client)
            deliver(item, now);
        free_item(item);
        batch->head_since = now;
    }
    return true;
}

static void
on_server_event(struct stream *stream)
{
    struct batch *batch = CONTAINER_OF(stream, struct server, stream)->borrower;
    usec_t now = clock_now();
    enum frame frame = FRAME_SHORT;
    struct message m;
    bool usable = true;

    while (usable && (frame = message_peek(&stream->in, &m)) == FRAME_WHOLE) {
        usable = take(batch, &m, now);
        buf_consume(&stream->in, m.size);
    }
    if (frame == FRAME_PART && m.size > STREAM_INPUT_LIMIT && batch->item_count > 0) {
        limit_reply(batch, TAILQ_FIRST(&batch->items), m.size);
        usable = false;
    }
    stream_consumed(stream);
    if (stream->ended)
        cluster_report_failure(batch->server->node);
    if (!usable || frame == FRAME_BAD || stream->ended)
        end_batch(batch, false);
    else if (batch->item_count == 0 && batch != batch->group->spare)
        end_batch(batch, true);
}
