/* maintenance.c - the pools' periodic work, and their start and end */
#include "cluster/cluster.h"
#include "config/config.h"
#include "ipc/ipc.h"
#include "net/relay.h"
#include "pool/internal.h"
#include "shared/upgrade_state.h"

#define MAINTENANCE_PERIOD (250 * MSEC)
/* Child 0 always exists, so it clears up after dead children and inherits from retiring ones. */
#define FIRST_CHILD 0
/* A connection that has come from a predecessor counts twice until that one's next census. */
#define RECOUNT_TIME SECOND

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
        if (!server_is_reusable(s, now) || (stale && spare > 0) || server_is_excess(s)) {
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
measure_excess(struct pool *pool, usec_t now)
{
    usec_t arrived_at = upgrade_state->server_arrived_at;

    pool->has_excess = (!arrived_at || now - arrived_at >= RECOUNT_TIME) && pool_excess(pool) > 0;
}

/*
 * Opens connections up to min_pool_size. A retired pool is not refilled until a client uses it,
 * since its new connections would block the DROP DATABASE that it was retired for.
 */
static void
refill(struct pool *pool)
{
    while (conf->min_pool_size && pool->keep_warm && pool->opening_count < 2 && !on_retired &&
           !upgrade_is_outgoing() && !pool->place.queue &&
           pool->warm_generation == pool->shared->generation &&
           slots_in_pool(pool->id) < conf->min_pool_size) {
        struct slot_request request = pool_slot_request(pool);
        enum bound bound;
        int slot;

        if (!request.pool_limit || request.pool_limit > conf->min_pool_size)
            request.pool_limit = conf->min_pool_size;
        if (slot_reserve(&request, &slot, &bound) != RESERVED)
            break;
        server_open(pool, slot, NULL);
    }
}

/*
 * A connection that an earlier generation relays keeps that one's process running. They are
 * replaced one in each period, so that the servers see no burst of logins.
 */
static void
replace_relayed(void)
{
    struct pool *pool;
    struct server *s;

    TAILQ_FOREACH (pool, &open_pools, open_link) {
        TAILQ_FOREACH (s, &pool->servers, link) {
            if (!server_slot(s->traits.slot)->relay || s->last_loan)
                continue;
            server_end_reuse(s);
            if (!upgrade_ends_relays())
                return;
        }
    }
}

static void
on_period(struct timer *t)
{
    usec_t now = clock_now();

    (void)t;
    if (upgrade_state->server_arrived_at)
        replace_relayed();
    for (struct pool *pool = TAILQ_FIRST(&all_pools), *next; pool; pool = next) {
        next = TAILQ_NEXT(pool, link);
        if (!TAILQ_EMPTY(&pool->servers)) {
            measure_excess(pool, now);
            close_expired(pool, now);
            end_cut_off(pool);
        }
        refill(pool);
        if (TAILQ_EMPTY(&pool->servers) && pool->waiter_count == 0)
            pool_free(pool);
    }
    if (slots_own_child() == FIRST_CHILD) {
        for (int slot; (slot = slot_adopt_orphan()) >= 0;)
            cancel_orphan(slot);
    }
    if (on_retired)
        maintenance_server_gone();
    if (slots_own_child() == FIRST_CHILD || !TAILQ_EMPTY(&all_pools))
        maintenance_wake();
}

void
maintenance_wake(void)
{
    if (!timer_running(&period))
        timer_start(&period, MAINTENANCE_PERIOD, on_period);
}

void
pools_start(int child)
{
    slots_start(child);
    tenants_start(child);
    handover_start();
    relays_on_end(maintenance_server_gone);
    ipc_open(child);
    if (child == FIRST_CHILD)
        on_period(&period);
}

static void
retire(struct deferred *d)
{
    int successor = slots_own_child() == FIRST_CHILD ? FIRST_CHILD + 1 : FIRST_CHILD;
    struct pool *pool;

    (void)d;
    TAILQ_FOREACH (pool, &all_pools, link) {
        for (struct server *s; (s = TAILQ_FIRST(&pool->idle));) {
            if (successor >= conf->num_init_children || !handover_send(s, successor))
                server_close(s);
        }
        /*
         * If its cancel was withheld (see cancel.c), a closing connection has no time limit. It
         * must not hold up the exit.
         */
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
maintenance_server_gone(void)
{
    if (on_retired)
        defer(&retirement, retire);
}

void
pools_retire(void (*done)(void))
{
    on_retired = done;
    ipc_close();
    maintenance_server_gone();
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
