/* fence_wait.c - this child's reads that wait for a standby, and when to request their fence */
#include "session/exec/fence_wait.h"

#include <limits.h>

#include "cache/fill_claims.h"
#include "changes/feed_status.h"
#include "cluster/fence.h"
#include "net/precise_timer.h"
#include "session/client/client.h"

/* After this many reviews in a row that gave up on a standby or feed, no read waits for it for a
 * while. */
#define MISS_LIMIT 4
#define MISS_PAUSE (100 * MSEC)
/* How long the request for a read's fence may be put off, so that later reads can share it. */
#define REQUEST_DELAY_LIMIT (2 * MSEC)

enum fence_state {
    FENCE_UNREQUESTED,
    FENCE_AWAITED,
    /* These two only while the client is advanced at the end of its wait: */
    FENCE_OVER,
    FENCE_FED,
};

struct fence_waiter {
    struct client *client;
    enum fence_state state;
    struct route_wait wanted;
    struct awaited_fill fill; /* its ticket is 0 unless that is what it waits for */
    uint32_t len;             /* of the input that the horizon was worked out for */
    usec_t since, horizon, deadline;
    TAILQ_ENTRY(fence_waiter) link;
};

TAILQ_HEAD(fence_queue, fence_waiter);
static struct fence_queue unrequested = TAILQ_HEAD_INITIALIZER(unrequested); /* oldest first */
static struct fence_queue queue = TAILQ_HEAD_INITIALIZER(queue);             /* by deadline */
static struct precise_timer timer;
static usec_t timer_due;
static struct deferred review;
static int self;

static struct wait_record {
    unsigned misses;
    usec_t last_miss;
} standbys[MAX_NODES], feeds[MAX_CLUSTERS];

bool
fence_is_awaited(const struct client *c)
{
    return c->fence.waiter && c->fence.waiter->state <= FENCE_AWAITED;
}

bool
fence_wait_was_for_standby(const struct client *c)
{
    return c->fence.waiter && c->fence.waiter->wanted.node != NO_NODE;
}

void
fence_wait_end(struct client *c)
{
    struct fence_waiter *w = c->fence.waiter;

    if (!w)
        return;
    if (w->state == FENCE_UNREQUESTED)
        TAILQ_REMOVE(&unrequested, w, link);
    else if (w->state == FENCE_AWAITED)
        TAILQ_REMOVE(&queue, w, link);
    recycled_free(w, sizeof *w);
    c->fence.waiter = NULL;
}

struct fence_outcome
fence_wait_take_outcome(struct client *c, uint32_t len)
{
    const struct fence_waiter *w = c->fence.waiter;
    struct fence_outcome outcome = {.node = NO_NODE};

    if (w && !fence_is_awaited(c) && w->len == len)
        outcome = (struct fence_outcome){w->wanted.node, w->horizon, w->deadline,
                                         w->state == FENCE_FED, w->fill.ticket != 0};
    fence_wait_end(c);
    return outcome;
}

static void
record_miss(struct wait_record *record, usec_t now)
{
    record->misses += record->last_miss != now;
    record->last_miss = now;
}

static bool
is_in_vain(const struct wait_record *record, usec_t now)
{
    return record->misses >= MISS_LIMIT && now - record->last_miss < MISS_PAUSE;
}

/* Also records how the wait went, if it is over. */
static enum fence_state
next_state(const struct fence_waiter *wait, usec_t now)
{
    const struct database *database = client_database(wait->client);
    struct wait_record *feed = &feeds[database->cluster_id];
    int node = wait->wanted.node;
    struct node_view view;

    if (wait->fill.ticket)
        return now < wait->deadline && fill_claim_stands(wait->fill.hash, wait->fill.ticket)
                   ? FENCE_AWAITED
                   : FENCE_OVER;
    if (node != NO_NODE) {
        cluster_node(node, &view);
        if (view.replayed_until > wait->horizon) {
            standbys[node].misses = 0;
            return FENCE_OVER;
        }
    }
    if (wait->wanted.for_feed && feed_read_until(database) > wait->horizon) {
        feed->misses = 0;
        return FENCE_FED;
    }
    if (now < wait->deadline)
        return FENCE_AWAITED;
    record_miss(wait->wanted.for_feed ? feed : &standbys[node], now);
    return FENCE_OVER;
}

/* Advancing one client can end or begin the wait of others, so each search starts afresh. */
static struct fence_waiter *
take_first_over(usec_t now)
{
    struct fence_waiter *w;

    TAILQ_FOREACH (w, &queue, link) {
        w->state = next_state(w, now);
        if (w->state != FENCE_AWAITED) {
            TAILQ_REMOVE(&queue, w, link);
            return w;
        }
    }
    return NULL;
}

static void
enqueue(struct fence_waiter *w)
{
    struct fence_waiter *before;

    TAILQ_FOREACH_REVERSE (before, &queue, fence_queue, link) {
        if (before->deadline <= w->deadline) {
            TAILQ_INSERT_AFTER(&queue, before, w, link);
            return;
        }
    }
    TAILQ_INSERT_HEAD(&queue, w, link);
}

/*
 * A fence costs the primary and the monitor as much as a read does. A read that will have to queue
 * for a connection afterwards loses nothing by sharing a later one. So the request is put off while
 * each read has more clients ahead of it in its pool than there are reads waiting here.
 */
static bool
request_is_due(usec_t now)
{
    const struct fence_waiter *w;
    unsigned count = 0, fewest_ahead = UINT_MAX;

    TAILQ_FOREACH (w, &unrequested, link) {
        if (w->wanted.node == NO_NODE || now - w->since >= REQUEST_DELAY_LIMIT)
            return true;
        fewest_ahead =
            MIN(fewest_ahead, pool_waiter_count(w->client->identity.account, w->wanted.node));
        count++;
    }
    return count >= fewest_ahead;
}

/* Makes one request for the oldest read, and for all that wait for the same process and cluster. */
static void
request_fence(usec_t now)
{
    struct fence_waiter *w = TAILQ_FIRST(&unrequested);
    const struct cluster *cluster = client_cluster(w->client);
    bool for_feed = w->wanted.for_feed;
    struct fence_demand demand = {0};

    for (struct fence_waiter *next; w; w = next) {
        next = TAILQ_NEXT(w, link);
        if (client_cluster(w->client) != cluster || w->wanted.for_feed != for_feed)
            continue;
        TAILQ_REMOVE(&unrequested, w, link);
        w->state = FENCE_AWAITED;
        w->deadline += now - w->since; /* its time limit starts here */
        enqueue(w);
        demand.horizon = MAX(demand.horizon, w->horizon);
        demand.until = MAX(demand.until, w->deadline);
    }
    if (for_feed)
        feed_request(cluster, demand);
    else
        fence_request(cluster, demand);
}

static void
arm_timer(void)
{
    usec_t due = INT64_MAX;

    if (!TAILQ_EMPTY(&queue))
        due = TAILQ_FIRST(&queue)->deadline;
    if (!TAILQ_EMPTY(&unrequested))
        due = MIN(due, TAILQ_FIRST(&unrequested)->since + REQUEST_DELAY_LIMIT);
    if (due != INT64_MAX && (!timer.running || due < timer_due)) {
        timer_due = due;
        precise_timer_start(&timer, due - clock_now());
    }
}

void
fence_waits_review(void)
{
    if (TAILQ_EMPTY(&queue) && TAILQ_EMPTY(&unrequested))
        return;

    usec_t now = clock_now();
    struct fence_waiter *w;

    while (request_is_due(now))
        request_fence(now);
    if (!TAILQ_EMPTY(&queue))
        fence_subscribe(self);
    while ((w = take_first_over(now))) {
        struct client *c = w->client;

        client_advance(c);
        if (!fence_is_awaited(c))
            fence_wait_end(c);
    }
    arm_timer();
}

static void
on_timer(struct precise_timer *t)
{
    (void)t;
    fence_waits_review();
}

static void
on_review(struct deferred *d)
{
    (void)d;
    fence_waits_review();
}

void
fence_waits_note_dequeue(void)
{
    if (!TAILQ_EMPTY(&unrequested))
        defer(&review, on_review);
}

/* The review comes after this turn of the loop, so the reads that arrive in it share a request. */
static struct fence_waiter *
add_waiter(struct client *c, struct route_wait wanted, struct fence_demand demand, uint32_t len)
{
    c->fence.waiter = recycled_alloc(sizeof *c->fence.waiter);
    *c->fence.waiter = (struct fence_waiter){.client = c,
                                             .wanted = wanted,
                                             .len = len,
                                             .horizon = demand.horizon,
                                             .deadline = demand.until};
    defer(&review, on_review);
    return c->fence.waiter;
}

void
fence_wait_for_fill(struct client *c, struct awaited_fill fill, struct fence_demand demand,
                    uint32_t len)
{
    struct fence_waiter *w = add_waiter(c, (struct route_wait){.node = NO_NODE}, demand, len);

    w->state = FENCE_AWAITED;
    w->fill = fill;
    enqueue(w);
}

void
fence_wait_begin(struct client *c, struct route_wait wanted, struct fence_demand demand,
                 uint32_t len)
{
    usec_t now = clock_now();

    wanted.for_standby = wanted.for_standby && !is_in_vain(&standbys[wanted.node], now);
    wanted.for_feed &= !is_in_vain(&feeds[client_database(c)->cluster_id], now);
    /* No fence can pass a horizon that lies ahead. */
    if (demand.horizon > now || demand.until <= now || (!wanted.for_standby && !wanted.for_feed))
        return;

    struct fence_waiter *w = add_waiter(c, wanted, demand, len);

    w->state = FENCE_UNREQUESTED;
    w->since = now;
    TAILQ_INSERT_TAIL(&unrequested, w, link);
}

void
fence_waits_start(int child)
{
    self = child;
    precise_timer_close(&timer);
    precise_timer_open(&timer, on_timer);
}
