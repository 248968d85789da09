/* fence_wait.c - this child's reads that wait for a standby, in the order of their arrival */
#include "session/exec/fence_wait.h"

#include <stdlib.h>

#include "cluster/fence.h"
#include "net/precise_timer.h"
#include "session/client/client.h"

/* After this many reviews in a row that gave up on a standby, no read waits for it for a while. */
#define MISS_LIMIT 4
#define MISS_PAUSE (100 * MSEC)

enum fence_state {
    FENCE_AWAITED,
    FENCE_OVER, /* only while the client is advanced at the end of its wait */
};

struct fence_waiter {
    struct client *client;
    enum fence_state state;
    int node;
    uint32_t len; /* of the input that the horizon was worked out for */
    usec_t horizon, deadline;
    TAILQ_ENTRY(fence_waiter) link;
};

static TAILQ_HEAD(, fence_waiter) queue = TAILQ_HEAD_INITIALIZER(queue);
static struct precise_timer timer;
static struct deferred review;
static int self;

static struct standby_record {
    unsigned misses;
    usec_t last_miss;
} standbys[MAX_NODES];

bool
fence_is_awaited(const struct client *c)
{
    return c->fence.waiter && c->fence.waiter->state == FENCE_AWAITED;
}

void
fence_wait_end(struct client *c)
{
    if (fence_is_awaited(c))
        TAILQ_REMOVE(&queue, c->fence.waiter, link);
    free(c->fence.waiter);
    c->fence.waiter = NULL;
}

struct fence_outcome
fence_wait_take_outcome(struct client *c, uint32_t len)
{
    const struct fence_waiter *w = c->fence.waiter;
    struct fence_outcome outcome = {.node = NO_NODE};

    if (w && w->state == FENCE_OVER && w->len == len)
        outcome = (struct fence_outcome){w->node, w->horizon};
    fence_wait_end(c);
    return outcome;
}

/* Also records how the wait went, if it is over. */
static bool
is_over(const struct fence_waiter *wait, usec_t now)
{
    struct standby_record *standby = &standbys[wait->node];
    struct node_view view;

    cluster_node(wait->node, &view);
    if (view.replayed_until > wait->horizon) {
        standby->misses = 0;
        return true;
    }
    if (now < wait->deadline)
        return false;
    standby->misses += standby->last_miss != now;
    standby->last_miss = now;
    return true;
}

/* Advancing one client can end or begin the wait of others, so each search starts afresh. */
static struct fence_waiter *
first_over(usec_t now)
{
    struct fence_waiter *w;

    TAILQ_FOREACH (w, &queue, link)
        if (is_over(w, now))
            return w;
    return NULL;
}

void
fence_waits_review(void)
{
    if (TAILQ_EMPTY(&queue))
        return;

    usec_t now = clock_now();
    struct fence_waiter *w;

    fence_subscribe(self);
    while ((w = first_over(now))) {
        struct client *c = w->client;

        TAILQ_REMOVE(&queue, w, link);
        w->state = FENCE_OVER;
        client_advance(c);
        if (!fence_is_awaited(c))
            fence_wait_end(c);
    }
    if (!TAILQ_EMPTY(&queue) && !timer.running)
        precise_timer_start(&timer, TAILQ_FIRST(&queue)->deadline - clock_now());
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
fence_wait_begin(struct client *c, int node, usec_t horizon, uint32_t len)
{
    const struct standby_record *standby = &standbys[node];
    usec_t now = clock_now(), deadline = now + conf->read_your_writes_wait;

    /* No fence can pass a horizon that lies ahead. */
    if (horizon > now || (standby->misses >= MISS_LIMIT && now - standby->last_miss < MISS_PAUSE))
        return;
    c->fence.waiter = xmalloc(sizeof *c->fence.waiter);
    *c->fence.waiter = (struct fence_waiter){
        .client = c, .node = node, .len = len, .horizon = horizon, .deadline = deadline};
    TAILQ_INSERT_TAIL(&queue, c->fence.waiter, link);
    fence_request(client_cluster(c), (struct fence_demand){horizon, deadline});
    defer(&review, on_review);
}

void
fence_waits_start(int child)
{
    self = child;
    precise_timer_close(&timer);
    precise_timer_open(&timer, on_timer);
}
