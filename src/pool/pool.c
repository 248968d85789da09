/* pool.c - one child's queue for one pool: who gets an idle connection, and when to open one */
#include <stdlib.h>

#include "cache/result_scopes.h"
#include "config/config.h"
#include "pool/internal.h"
#include "pool/packed_server.h"

/* Logins under way for one pool in one child. More would only make a burst slower. */
#define SHARED_LOGINS 2
#define KEPT_LOGINS 16
/* While a login is possible, another child's connection is waited for this long, */
#define HANDOVER_WAIT (10 * MSEC)
/* and only if it has been idle this long: busy children would pass it back and forth. */
#define SURPLUS_AGE (50 * MSEC)
/* A reset usually ends at once, but it can wait for a lock. */
#define RESET_WAIT (50 * MSEC)
#define RECHECK_PERIOD (4 * MSEC)
#define LOGIN_PAUSE (100 * MSEC)
#define REFUSAL_PAUSE SECOND
#define IDLE_CANDIDATES 8

struct pool_list all_pools = TAILQ_HEAD_INITIALIZER(all_pools);
static struct account *accounts;
static bool (*successor_allows)(struct account *, int node, bool session_mode);

struct account *
account_in(struct database *database, const char *alias, const char *user)
{
    struct account_key key = {.cluster = database->cluster};
    struct account *account;

    copy_text(key.database, sizeof key.database, database->name);
    copy_text(key.alias, sizeof key.alias, alias);
    copy_text(key.user, sizeof key.user, user);
    HASH_FIND(hh, accounts, &key, sizeof key, account);
    if (!account) {
        account = xcalloc(1, sizeof *account);
        account->key = key;
        account->database = database_ref(database);
        HASH_ADD(hh, accounts, key, sizeof key, account);
    }
    return account_ref(account);
}

struct account *
account_ref(struct account *account)
{
    account->refs++;
    return account;
}

struct account *
account_get(const char *database_name, const char *user)
{
    struct database *database = database_resolve(database_name);
    struct account *account = account_in(database, database_name, user);

    database_unref(database);
    return account;
}

void
account_put(struct account *account)
{
    if (account && --account->refs == 0) {
        HASH_DEL(accounts, account);
        account_leave_tenants(account);
        settings_unref(account->last_login.startup);
        settings_unref(account->last_login.report);
        database_unref(account->database);
        free(account);
    }
}

struct pool *
pool_get(struct account *account, int node)
{
    if (account->pools[node])
        return account->pools[node];

    const struct account_key *key = &account->key;
    struct error err;

    if (!account_join_tenants(account, &err))
        return NULL;

    int id = shared_pool_join(node, key->alias, key->database, key->user);
    if (id < 0)
        return NULL;

    struct pool *pool = xcalloc(1, sizeof *pool);
    pool->account = account;
    pool->node = node;
    pool->id = id;
    pool->shared = shared_pool(id);
    pool->notice = pool_notice(id, slots_own_child());
    pool->session_mode = config_pool_mode(key->alias, key->user, NULL) == POOL_SESSION;
    TAILQ_INIT(&pool->servers);
    TAILQ_INIT(&pool->idle);
    TAILQ_INIT(&pool->waiters);
    TAILQ_INSERT_TAIL(&all_pools, pool, link);
    account->pools[node] = pool;
    account->refs++;
    maintenance_wake();
    return pool;
}

void
pool_free(struct pool *pool)
{
    bound_queue_leave(pool);
    shared_pool_leave(pool->id);
    defer_cancel(&pool->serve);
    timer_stop(&pool->recheck);
    TAILQ_REMOVE(&all_pools, pool, link);
    pool->account->pools[pool->node] = NULL;
    account_put(pool->account);
    free(pool);
}

/* The most recently used idle connection, or NULL. Closes any ahead of it that are unusable. */
static struct server *
first_idle(struct pool *pool)
{
    struct server *s;

    while ((s = TAILQ_FIRST(&pool->idle)) && !server_is_reusable(s, s->idle_since))
        server_close(s);
    return s;
}

struct server *
pool_take(struct account *account, int node, uint64_t mark, const struct settings *settings)
{
    struct pool *pool = account->pools[node];

    if (!pool || pool->waiter_count > 0 || pool->serve.link)
        return NULL;

    struct server *best = first_idle(pool);
    struct server *s = best;

    for (int i = 0; s && i < IDLE_CANDIDATES; i++, s = TAILQ_NEXT(s, idle_link)) {
        if (s->traits.generation != best->traits.generation ||
            s->traits.epoch != best->traits.epoch)
            continue;
        if (mark && s->sequence_mark == mark) {
            best = s;
            break;
        }
        if (best->settings != settings && s->settings == settings)
            best = s;
        if (!mark && best->settings == settings)
            break;
    }
    if (best)
        server_set_state(best, SERVER_LENT);
    return best;
}

static void
dequeue(struct waiter *w)
{
    waiting_limit_leave(w);
    TAILQ_REMOVE(&w->pool->waiters, w, link);
    w->pool->waiter_count--;
}

static void
answer(struct waiter *w, struct server *s, const struct refusal *why)
{
    w->pool = NULL;
    w->opening = NULL;
    if (s)
        server_set_state(s, SERVER_LENT);
    w->done(w, s, why);
}

void
pool_refuse(struct waiter *w, const struct refusal *why)
{
    dequeue(w);
    answer(w, NULL, why);
}

void
pool_opened(struct server *s, struct waiter *dedicated_to)
{
    struct pool *pool = s->pool;
    struct waiter *first = TAILQ_FIRST(&pool->waiters);

    pool->keep_warm |= !dedicated_to;
    pool->refused.retry_at = dedicated_to ? pool->refused.retry_at : 0;
    pool->warm_generation = s->traits.generation;
    /* However short server_lifetime is, a connection serves the client that it was opened for. */
    if (!dedicated_to && first && !first->startup && server_is_current(s)) {
        dequeue(first);
        answer(first, s, NULL);
    } else if (dedicated_to) {
        answer(dedicated_to, s, NULL);
    } else {
        server_release(s);
    }
    pool_serve_soon(pool);
}

static bool
can_outwait_refusal(const struct waiter *w)
{
    return w->logged_in && !w->keeps && !w->startup;
}

/*
 * A server ends no session because its password has changed or its role may no longer log in. So
 * open sessions share the connections that the pool still has, and only a new client is refused.
 */
static void
outwait_refusal(struct pool *pool, const struct refusal *why)
{
    const struct account_key *key = &pool->account->key;
    struct waiter *w = TAILQ_FIRST(&pool->waiters);

    if (!pool->refused.retry_at)
        log_at(LEVEL_WARNING,
               "the pool of user \"%s\" and database \"%s\" cannot grow, so open sessions share "
               "the connections that it has: %s",
               key->user, key->database, why->error.message);
    pool->refused.retry_at = clock_now() + REFUSAL_PAUSE;
    copy_text(pool->refused.message, sizeof pool->refused.message, why->error.message);
    while (w && (can_outwait_refusal(w) || w->startup))
        w = TAILQ_NEXT(w, link);
    if (w)
        pool_refuse(w, why);
}

/* One with a startup packet logs in by itself, so the pool's refusal says nothing about it. */
static struct waiter *
first_sharing_waiter(const struct pool *pool)
{
    struct waiter *w = TAILQ_FIRST(&pool->waiters);

    while (w && w->startup)
        w = TAILQ_NEXT(w, link);
    return w;
}

/*
 * A node that is not serving fails everyone. A refusal fails one waiter, since the next login may
 * fare better, and none if the server is merely full and a shared connection will come free.
 */
void
pool_open_failed(struct pool *pool, struct waiter *dedicated_to, const struct refusal *why)
{
    struct waiter *first = TAILQ_FIRST(&pool->waiters);
    unsigned victims = why->unreachable ? pool->waiter_count : 1;
    bool full = strcmp(why->error.sqlstate, SQLSTATE_TOO_MANY_CONNECTIONS) == 0;

    log_at(LEVEL_DEBUG, "login to node %d failed: %s", pool->node, why->error.message);
    pool_serve_soon(pool);
    if (dedicated_to) {
        answer(dedicated_to, NULL, why);
        return;
    }
    pool->keep_warm = false;
    if (!why->unreachable && !full && first && can_outwait_refusal(first) &&
        slots_logged_in(pool->id) > 0) {
        outwait_refusal(pool, why);
        return;
    }
    if (full && first && !first->keeps && slots_logged_in(pool->id) > 0)
        victims = 0;
    if (why->unreachable || victims == 0)
        pool->no_login_before = clock_now() + LOGIN_PAUSE;
    while (victims-- > 0 &&
           (first = why->unreachable ? TAILQ_FIRST(&pool->waiters) : first_sharing_waiter(pool)))
        pool_refuse(first, why);
}

void
pools_ask_before_opening(bool (*may_open)(struct account *, int node, bool session_mode))
{
    successor_allows = may_open;
}

static bool
open_one(struct pool *pool, struct waiter *w)
{
    struct slot_request request = pool_slot_request(pool);
    uint32_t freed = slots_freed();
    int slot;

    request.counted = !w->exempt_from_limits;
    request.waiting_since = w->since;
    if (request.counted && pool->place.queue && !bound_queue_take_turn(pool, &request)) {
        pool->full = BOUND_FULL;
        return false;
    }
    if (request.counted && !pool->place.queue && pool->full != RESERVED && pool->full_at == freed)
        return false;
    if (request.counted && upgrade_is_outgoing() &&
        !successor_allows(pool->account, pool->node, pool->session_mode))
        return false;

    enum bound bound;
    pool->full = slot_reserve(&request, &slot, &bound);
    pool->full_at = freed;
    if (pool->full == BOUND_FULL) {
        pool->bound = bound;
        yield_ask(pool);
    }
    if (pool->full != RESERVED)
        return false;
    bound_queue_note_slot(pool);
    if (w->startup)
        dequeue(w);
    if (w->slot_only) {
        w->pool = NULL;
        w->take_slot(w, slot);
    } else {
        server_open(pool, slot, w->startup ? w : NULL);
    }
    return true;
}

enum shortage {
    SHORT_OF_NOTHING, /* the connections that are on their way will do */
    SHORT_FOR_NOW,    /* another child's connection would be welcome */
    SHORT_AT_LIMIT,   /* likewise, and a limit forbids opening one */
};

/* Finds connections for the waiters. */
static enum shortage
supply(struct pool *pool, usec_t now)
{
    struct waiter *w;

    while ((w = TAILQ_FIRST(&pool->waiters))) {
        if (!w->startup) {
            unsigned resetting = now - w->since < RESET_WAIT ? pool->resetting_count : 0;

            if (pool->waiter_count <= pool->opening_count + resetting)
                return SHORT_OF_NOTHING;
            if (pool->full == RESERVED && now - w->since < HANDOVER_WAIT &&
                handover_has_surplus(pool, w->keeps ? INT64_MAX : now - SURPLUS_AGE))
                return SHORT_FOR_NOW;
            if (pool->opening_count >= (w->keeps ? KEPT_LOGINS : SHARED_LOGINS))
                return SHORT_OF_NOTHING;
        }
        if (now < pool->no_login_before || (now < pool->refused.retry_at && can_outwait_refusal(w)))
            return SHORT_FOR_NOW;
        if (!open_one(pool, w)) {
            /* A dedicated connection can only take the place of an idle one. */
            if (w->startup && !TAILQ_EMPTY(&pool->idle))
                server_close(TAILQ_FIRST(&pool->idle));
            return SHORT_AT_LIMIT;
        }
    }
    return SHORT_OF_NOTHING;
}

static void
on_recheck(struct timer *t)
{
    struct pool *pool = CONTAINER_OF(t, struct pool, recheck);

    pool->full_at = slots_freed() - 1;
    pool_serve_soon(pool);
}

/* A pool with no connection at all has only its turn at a bound to wait for, and needs no timer. */
static bool
needs_recheck(struct pool *pool)
{
    if (pool->waiter_count == 0)
        return false;
    return !pool->place.queue || slots_in_pool(pool->id) > 0 || waiting_limit_is_pending(pool) ||
           upgrade_is_outgoing();
}

/* Gives idle connections to the oldest waiters, here or elsewhere, then seeks more for the rest. */
void
pool_serve_now(struct pool *pool)
{
    usec_t now = clock_now();
    struct server *s;

    while ((s = first_idle(pool))) {
        struct waiter *w = TAILQ_FIRST(&pool->waiters);

        if (handover_offer(pool, s, now))
            continue;
        if (!w || w->startup)
            break;
        dequeue(w);
        if (!TAILQ_EMPTY(&pool->waiters))
            prefetch(TAILQ_FIRST(&pool->waiters), sizeof *w);
        answer(w, s, NULL);
    }

    enum shortage shortage = supply(pool, now);
    if (shortage == SHORT_AT_LIMIT)
        waiting_limit_apply(pool, now);

    const struct waiter *first = TAILQ_FIRST(&pool->waiters);
    bool wanting = first && shortage != SHORT_OF_NOTHING;

    if (wanting && shortage == SHORT_AT_LIMIT && pool->full == BOUND_FULL)
        bound_queue_join(pool, first->since);
    else
        bound_queue_leave(pool);
    shared_pool_want(pool->id, wanting ? first->since : 0);
    /*
     * Publish our waiter first and look for idle connections second. If another child releases one
     * meanwhile, then either it sees our waiter or we see its connection.
     */
    if (wanting)
        handover_ask(pool);
    if (needs_recheck(pool) && !timer_running(&pool->recheck))
        timer_start(&pool->recheck, RECHECK_PERIOD, on_recheck);
    if (pool->waiter_count == 0 && pool->full_at != slots_freed())
        pool->full = RESERVED;
}

static void
serve(struct deferred *d)
{
    pool_serve_now(CONTAINER_OF(d, struct pool, serve));
}

void
pool_serve_soon(struct pool *pool)
{
    defer(&pool->serve, serve);
}

bool
pool_wait(struct account *account, int node, struct waiter *w, struct error *err)
{
    struct pool *pool = pool_get(account, node);

    if (!pool)
        return error_set(err, SQLSTATE_TOO_MANY_CONNECTIONS,
                         "the proxy already has %d pools, which is its limit", MAX_POOLS);
    w->pool = pool;
    pool->session_mode = w->session_mode;
    if (w->exempt_from_limits) {
        TAILQ_INSERT_HEAD(&pool->waiters, w, link);
    } else {
        TAILQ_INSERT_TAIL(&pool->waiters, w, link);
        waiting_limit_enter(w);
    }
    pool->waiter_count++;
    pool_serve_soon(pool);
    return true;
}

void
pool_leave(struct waiter *w)
{
    if (!w->pool)
        return;
    pool_serve_soon(w->pool);
    if (w->opening)
        server_close(w->opening);
    else
        dequeue(w);
    w->pool = NULL;
    w->opening = NULL;
}

unsigned
pool_waiter_count(const struct account *account, int node)
{
    return account->pools[node] ? account->pools[node]->waiter_count : 0;
}

bool
pool_is_full(const struct waiter *w)
{
    return w->pool && !w->opening && w->pool->full != RESERVED;
}

/* A change to a role is noticed on one node, but outdates its connections on all of them. */
static void
retire_on_other_nodes(const struct pool *pool)
{
    const struct account_key *key = &pool->account->key;

    /* By the slots, which are far fewer than the pools can be. A second increment does no harm. */
    for (int slot = 0; slot < server_slot_count(); slot++) {
        struct shared_pool *other = shared_pool(server_slot(slot)->pool);

        if (slot_holder(slot) != NO_CHILD && other->node != pool->node &&
            other->scopes[BOUND_USER] == pool->shared->scopes[BOUND_USER] &&
            cluster_of_node(other->node) == key->cluster &&
            strncmp(other->database, key->database, NAME_SIZE) == 0)
            other->generation++;
    }
}

/* Call after the pools have been retired, so that no old connection can fill an entry later. */
static void
void_results(const struct account *account)
{
    result_scope_void(result_scope_of_user(account->database, account->key.user));
}

void
server_retire_pool(const struct server *s)
{
    uint32_t generation = s->traits.generation;

    if (atomic_compare_exchange_strong(&s->pool->shared->generation, &generation, generation + 1)) {
        retire_on_other_nodes(s->pool);
        void_results(s->pool->account);
    }
}

void
pool_note_digest(struct server *s)
{
    struct shared_pool *shared = s->pool->shared;
    uint64_t before = atomic_exchange(&shared->login_digest, s->traits.login_digest);

    if (before == s->traits.login_digest)
        return;
    retire_on_other_nodes(s->pool);
    if (before && shared->generation++ == s->traits.generation)
        s->traits.generation++;
    void_results(s->pool->account);
}
