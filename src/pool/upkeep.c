/* upkeep.c - the pools' periodic work, and their start and end */
#include "cluster/cluster.h"
#include "config/config.h"
#include "ipc/ipc.h"
#include "pool/internal.h"

#define UPKEEP_PERIOD (250 * MSEC)
/* Child 0 always exists, so it clears up after dead children and inherits from retiring ones. */
#define ELDEST 0

static struct timer period;
static struct deferred retirement;
static void (*on_retired)(void);

static void
close_expired(struct pool *pool, usec_t now)
{
    int spare = conf->min_pool_size ? slots_in_pool(pool->id) - conf->min_pool_size : INT32_MAX;

    for (struct server *s = TAILQ_LAST(&pool->idle, server_list), *next; s; s = next) {
        bool stale =
            conf->connection_life_time && now - s->idle_since >= conf->connection_life_time;

        next = TAILQ_PREV(s, server_list, idle_link);
        if (!server_is_reusable(s, now) || pool->excess > 0 || (stale && spare > 0)) {
            pool->excess -= pool->excess > 0;
            spare--;
            server_close(s);
        }
    }
}

/* A node that has failed may never answer, so its connections end as if it had closed them. */
static void
end_cut_off(struct pool *pool)
{
    struct server *s;

    TAILQ_FOREACH (s, &pool->servers, link) {
        if (server_is_cut_off(s) && s->state != SERVER_IDLE)
            stream_abort(&s->stream);
    }
}

static void
measure_excess(struct pool *pool)
{
    int limit = pool_limit(pool);
    int on_node = node_limit(pool->node);

    pool->excess = MAX(limit ? slots_in_pool(pool->id) - limit : 0,
                       on_node ? slots_on_node(pool->node) - on_node : 0);
    for (struct server *s = TAILQ_FIRST(&pool->servers); s; s = TAILQ_NEXT(s, link))
        pool->excess -= s->state == SERVER_CLOSING;
    pool->excess = MAX(pool->excess, 0);
}

/* A retired pool stays cold until someone uses it, or it would block the DROP DATABASE again. */
static void
refill(struct pool *pool)
{
    int limit = pool_limit(pool);
    struct slot_request request = {
        .pool = pool->id,
        .pool_limit = limit ? MIN(limit, conf->min_pool_size) : conf->min_pool_size,
        .node_limit = node_limit(pool->node),
        .counted = true,
    };
    int slot;

    while (conf->min_pool_size && pool->keep_warm && pool->opening_count < 2 && !on_retired &&
           pool->warm_generation == pool->shared->generation &&
           slot_reserve(&request, &slot) == RESERVED)
        server_open(pool, slot, NULL);
}

static void
on_period(struct timer *t)
{
    usec_t now = clock_now();

    (void)t;
    for (struct pool *pool = TAILQ_FIRST(&all_pools), *next; pool; pool = next) {
        next = TAILQ_NEXT(pool, link);
        if (!TAILQ_EMPTY(&pool->servers)) {
            measure_excess(pool);
            close_expired(pool, now);
            end_cut_off(pool);
        }
        refill(pool);
        if (TAILQ_EMPTY(&pool->servers) && pool->waiter_count == 0)
            pool_free(pool);
    }
    if (slots_own_child() == ELDEST) {
        for (int slot; (slot = slot_adopt_orphan()) >= 0;)
            cancel_orphan(slot);
    }
    if (on_retired)
        upkeep_server_gone();
    if (slots_own_child() == ELDEST || !TAILQ_EMPTY(&all_pools))
        upkeep_wake();
}

void
upkeep_wake(void)
{
    if (!timer_running(&period))
        timer_start(&period, UPKEEP_PERIOD, on_period);
}

void
pools_start(int child)
{
    slots_start(child);
    share_start();
    ipc_open(child);
    if (child == ELDEST)
        on_period(&period);
}

static void
retire(struct deferred *d)
{
    int heir = slots_own_child() == ELDEST ? ELDEST + 1 : ELDEST;
    struct pool *pool;

    (void)d;
    TAILQ_FOREACH (pool, &all_pools, link) {
        for (struct server *s; (s = TAILQ_FIRST(&pool->idle));) {
            if (heir >= conf->num_init_children || !share_hand_over(s, heir))
                server_close(s);
        }
        /* One whose cancel was withheld has no time limit, and must not hold up the exit. */
        for (struct server *s = TAILQ_FIRST(&pool->servers), *next; s; s = next) {
            next = TAILQ_NEXT(s, link);
            if (s->state == SERVER_CLOSING && !timer_running(&s->timer))
                server_free(s);
        }
    }
    if (pools_server_count() == 0 && on_retired) {
        void (*done)(void) = on_retired;

        on_retired = NULL;
        done();
    }
}

void
upkeep_server_gone(void)
{
    if (on_retired)
        defer(&retirement, retire);
}

void
pools_retire(void (*done)(void))
{
    on_retired = done;
    ipc_close();
    upkeep_server_gone();
}

void
pools_stop(void)
{
    for (struct pool *pool; (pool = TAILQ_FIRST(&all_pools));) {
        for (struct server *s; (s = TAILQ_FIRST(&pool->servers));) {
            if (s->state == SERVER_CLOSING)
                server_free(s);
            else
                server_close(s);
        }
        pool_free(pool);
    }
    cancels_flush();
    timer_stop(&period);
}
