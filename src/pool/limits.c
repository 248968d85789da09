/* limits.c - the limits that apply to an account and to its pools */
#include "pool/internal.h"

void
account_refresh_limits(struct account *account)
{
    account->limits_generation = (uint64_t)conf->generation + 1;
    config_limits(account->key.alias, account->key.user, &account->limits);
}

bool
account_join_tenants(struct account *account, struct error *err)
{
    struct tenant *tenants = account->tenants;

    if (account->has_tenants)
        return true;
    if (tenant_join(TENANT_DATABASE, account->key.alias, &tenants[TENANT_DATABASE])) {
        account->has_tenants = tenant_join(TENANT_USER, account->key.user, &tenants[TENANT_USER]);
        if (account->has_tenants)
            return true;
        tenant_leave(tenants[TENANT_DATABASE]);
    }
    return error_set(err, SQLSTATE_TOO_MANY_CONNECTIONS,
                     "the proxy already serves %d databases or users, which is its limit",
                     MAX_TENANTS);
}

void
account_leave_tenants(struct account *account)
{
    for (enum tenant_kind kind = 0; account->has_tenants && kind < TENANT_KINDS; kind++)
        tenant_leave(account->tenants[kind]);
}

/* The messages are PostgreSQL's for a CONNECTION LIMIT. */
bool
account_add_client(struct account *account, bool exempt, struct error *err)
{
    const struct tenant_limits *of = account_limits(account)->of;
    int for_database = exempt ? 0 : of[TENANT_DATABASE].clients;
    int for_user = exempt ? 0 : of[TENANT_USER].clients;

    if (!account_join_tenants(account, err))
        return false;
    if (!tenant_add(account->tenants[TENANT_DATABASE], COUNT_CLIENTS, for_database)) {
        error_set(err, SQLSTATE_TOO_MANY_CONNECTIONS, "too many connections for database \"%s\"",
                  account->key.alias);
        error_detail(err, "The proxy's max_db_client_connections is %d.", for_database);
        return false;
    }
    if (!tenant_add(account->tenants[TENANT_USER], COUNT_CLIENTS, for_user)) {
        tenant_subtract(account->tenants[TENANT_DATABASE], COUNT_CLIENTS);
        error_set(err, SQLSTATE_TOO_MANY_CONNECTIONS, "too many connections for role \"%s\"",
                  account->key.user);
        error_detail(err, "The proxy's max_user_client_connections is %d.", for_user);
        return false;
    }
    return true;
}

void
account_remove_client(struct account *account)
{
    for (enum tenant_kind kind = 0; kind < TENANT_KINDS; kind++)
        tenant_subtract(account->tenants[kind], COUNT_CLIENTS);
}

static int
pool_limit(struct pool *pool)
{
    const struct account_key *key = &pool->account->key;

    if (pool->config_generation != conf->generation) {
        pool->config_generation = conf->generation;
        pool->sizes[false] = config_pool_size(key->alias, key->user, POOL_TRANSACTION);
        pool->sizes[true] = config_pool_size(key->alias, key->user, POOL_SESSION);
    }
    return pool->sizes[pool->session_mode];
}

static int
node_limit(int node)
{
    int capacity = node_capacity(node);
    int by_server = capacity ? MAX(capacity * 9 / 10, 1) : 0;
    int by_max_pool = conf->num_init_children * conf->max_pool;

    if (conf->max_node_connections)
        return conf->max_node_connections;
    return by_server && by_max_pool ? MIN(by_server, by_max_pool) : by_server + by_max_pool;
}

static int
bound_limit(struct pool *pool, enum bound bound)
{
    return bound == BOUND_NODE ? node_limit(pool->node)
                               : account_limits(pool->account)->of[bound].connections;
}

struct shared_claim *
pool_bound_claim(const struct pool *pool, enum bound bound)
{
    return bound == BOUND_NODE ? node_claim(pool->node)
                               : tenant_claim(pool->account->tenants[bound]);
}

struct slot_request
pool_slot_request(struct pool *pool)
{
    struct slot_request request = {.pool = pool->id,
                                   .pool_limit = pool_limit(pool),
                                   .pinned_limit = account_limits(pool->account)->pinned_pool_size,
                                   .counted = true};

    for (enum bound bound = 0; bound < BOUND_COUNT; bound++) {
        request.bounds[bound].limit = bound_limit(pool, bound);
        request.bounds[bound].claim = pool_bound_claim(pool, bound);
    }
    return request;
}

/* The most by which its database or user is beyond its limit: negative if both have room. */
static int
tenant_excess(struct pool *pool, int (*count)(enum bound, uint64_t scope))
{
    int excess = -1;

    for (enum bound bound = 0; bound < BOUND_NODE; bound++) {
        int limit = bound_limit(pool, bound);

        if (limit)
            excess = MAX(excess, count(bound, pool->shared->scopes[bound]) - limit);
    }
    return excess;
}

bool
account_cannot_grow(struct account *account, int node, bool keeps_one)
{
    const struct tenant_limits *of = account_limits(account)->of;

    if (!of[TENANT_DATABASE].connections && !of[TENANT_USER].connections)
        return false;

    struct pool *pool = pool_get(account, node);
    return pool && (keeps_one || slots_in_pool(pool->id) == 0) &&
           tenant_excess(pool, slots_within) >= 0;
}

int
pool_excess(struct pool *pool)
{
    struct pool_tally tally = slots_of_pool(pool->id);
    int pinned = MIN(tally.pinned, account_limits(pool->account)->pinned_pool_size);
    int limit = pool_limit(pool), on_node = node_limit(pool->node);
    int excess = MAX(limit ? tally.slots - tally.closing - pinned - limit : -1,
                     on_node ? slots_staying_on_node(pool->node) - on_node : -1);

    /* Only a reload puts a tenant beyond its limit, and counting its slots is dearer. */
    if (pool->fits_generation != conf->generation) {
        int of_tenants = tenant_excess(pool, slots_staying_within);

        if (of_tenants <= 0)
            pool->fits_generation = conf->generation;
        excess = MAX(excess, of_tenants);
    }
    return excess;
}

/*
 * Other children see the same excess, and close connections for it too. Each marks its connection
 * before it counts, so together they never close more than that.
 */
bool
server_is_excess(const struct server *s)
{
    struct pool *pool = s->pool;

    if (!pool->has_excess)
        return false;
    slot_set_closing(s->traits.slot, true);
    pool->has_excess = pool_excess(pool) >= 0;
    if (!pool->has_excess)
        slot_set_closing(s->traits.slot, false);
    return pool->has_excess;
}
