/* slots.c - pools and server connections, as all children see them */
#include "shared/slots.h"

#include <string.h>

#include "shared/key_index.h"
#include "shared/regions.h"
#include "shared/tenants.h"

_Static_assert(MAX_POOLS == KEY_INDEX_CAPACITY, "the index gives out the pools");

/*
 * A holder is 0, ORPHAN, FOREIGN, or the owner plus one. During a handover the next 16 bits have
 * the receiver plus one, and the top 32 the offer's number.
 */
#define ORPHAN UINT64_MAX
#define FOREIGN (UINT64_MAX - 1)
#define HELD_BY(child) ((uint64_t)(child) + 1)
#define OFFERED(from, to, number) (HELD_BY(from) | HELD_BY(to) << 16 | (uint64_t)(number) << 32)

struct node_slots {
    _Atomic int capacity;
    struct shared_claim claim;
};

static struct table {
    pthread_mutex_t lock; /* held to take a slot or join a pool, but not to give one up */
    _Atomic int slot_count;
    _Atomic uint32_t freed;
    _Atomic uint64_t version;
    _Atomic bool has_orphans;
    struct node_slots nodes[MAX_NODES];
    struct key_index index; /* of the pools */
    struct shared_pool pools[MAX_POOLS];
    struct server_slot slots[MAX_SERVER_SLOTS];
} * table;

static struct pool_notice *notices; /* by child, so that children write to different lines */
static int self = NO_CHILD;

void
slots_create(int children)
{
    table = region_create(REGION_SERVER_SLOTS, sizeof *table);
    notices = region_create(REGION_POOL_NOTICES, (size_t)children * MAX_POOLS * sizeof *notices);
    table->version = (uint64_t)clock_now() << 16; /* unlike that of any earlier table */
    child_sets_size(children);
    shared_lock_init(&table->lock);
}

void
slots_start(int child)
{
    self = child;
}

int
slots_own_child(void)
{
    return self;
}

void
slots_reclaim(int child)
{
    for (int i = 0; i < table->slot_count; i++) {
        _Atomic uint64_t *holder = &table->slots[i].holder;
        uint64_t seen = *holder;

        while (seen != ORPHAN &&
               ((seen & 0xffff) == HELD_BY(child) || (seen >> 16 & 0xffff) == HELD_BY(child))) {
            if (atomic_compare_exchange_strong(holder, &seen, ORPHAN)) {
                table->has_orphans = true;
                break;
            }
        }
    }
    table->version++; /* it may have died between a change and its own increment */
    for (int i = 0; i < table->index.count; i++) {
        child_set_put(&table->pools[i].waiting, child, false);
        child_set_put(&table->pools[i].members, child, false);
    }
}

struct shared_pool *
shared_pool(int pool)
{
    return &table->pools[pool];
}

int
shared_pool_count(void)
{
    return table->index.count;
}

struct pool_notice *
pool_notice(int pool, int child)
{
    return &notices[(size_t)child * MAX_POOLS + (size_t)pool];
}

static bool
is_unused(int pool)
{
    if (child_set_next(&table->pools[pool].members, NO_CHILD) != NO_CHILD)
        return false;
    for (int i = 0; i < table->slot_count; i++)
        if (table->slots[i].holder != 0 && table->slots[i].pool == pool)
            return false;
    return true;
}

struct pool_name {
    int node;
    char alias[NAME_SIZE], database[NAME_SIZE], user[NAME_SIZE];
};

static bool
has_name(const struct shared_pool *p, const struct pool_name *name)
{
    return p->node == name->node && strcmp(p->alias, name->alias) == 0 &&
           strcmp(p->database, name->database) == 0 && strcmp(p->user, name->user) == 0;
}

/* Called with the lock held. */
static int
find_or_add(const struct pool_name *name)
{
    uint64_t key = key_of(name, sizeof *name);
    int pool = key_index_find(&table->index, key);

    if (pool >= 0)
        return has_name(&table->pools[pool], name) ? pool : -1;
    pool = key_index_take(&table->index, is_unused);
    if (pool < 0)
        return -1;

    struct shared_pool *p = &table->pools[pool];
    p->node = name->node;
    memcpy(p->alias, name->alias, NAME_SIZE);
    memcpy(p->database, name->database, NAME_SIZE);
    memcpy(p->user, name->user, NAME_SIZE);
    p->scopes[BOUND_DATABASE] = tenant_key(name->alias);
    p->scopes[BOUND_USER] = tenant_key(name->user);
    p->scopes[BOUND_NODE] = (uint64_t)name->node;
    p->login_digest = 0;
    return key_index_publish(&table->index, pool, key) ? pool : -1;
}

static struct pool_name
name_pool(int node, const char *alias, const char *database, const char *user)
{
    struct pool_name name = {.node = node};

    copy_text(name.alias, NAME_SIZE, alias);
    copy_text(name.database, NAME_SIZE, database);
    copy_text(name.user, NAME_SIZE, user);
    return name;
}

int
shared_pool_join(int node, const char *alias, const char *database, const char *user)
{
    struct pool_name name = name_pool(node, alias, database, user);

    shared_lock(&table->lock);

    int pool = find_or_add(&name);
    if (pool >= 0) {
        struct pool_notice *notice = pool_notice(pool, self);

        notice->waiting_since = notice->idle_since = 0;
        notice->asked = false;
        child_set_put(&table->pools[pool].members, self, true);
    }
    shared_unlock(&table->lock);
    return pool;
}

void
shared_pool_leave(int pool)
{
    shared_pool_want(pool, 0);
    child_set_put(&table->pools[pool].members, self, false);
}

void
shared_pool_want(int pool, usec_t since)
{
    struct pool_notice *notice = pool_notice(pool, self);

    if (notice->waiting_since == since)
        return;
    notice->waiting_since = since;
    child_set_put(&table->pools[pool].waiting, self, since != 0);
}

bool
slot_is_counted(int slot)
{
    return table->slots[slot].holder != 0 && table->slots[slot].counted;
}

int
slots_logged_in(int pool)
{
    int count = 0;

    for (int i = 0; i < table->slot_count; i++)
        count += slot_is_counted(i) && table->slots[i].pool == pool && table->slots[i].pid != 0;
    return count;
}

struct shared_claim *
node_claim(int node)
{
    return &table->nodes[node].claim;
}

struct census {
    int first_free;
    int in_pool, pinned;
    struct {
        int slots, yielded;
    } within[BOUND_COUNT];
};

/* Exact, since it is called with the lock held. Counts only within the bounds that have a limit. */
static struct census
take_census(const struct slot_request *request)
{
    const uint64_t *scopes = table->pools[request->pool].scopes;
    struct census census = {.first_free = -1};
    int count = table->slot_count;

    for (int i = count - 1; i >= 0; i--) {
        const struct server_slot *slot = &table->slots[i];

        if (slot->holder == 0) {
            census.first_free = i;
            continue;
        }
        if (!slot->counted)
            continue;
        census.in_pool += slot->pool == request->pool;
        census.pinned += slot->pool == request->pool && slot->pinned;
        for (enum bound b = 0; b < BOUND_COUNT; b++) {
            if (request->bounds[b].limit && table->pools[slot->pool].scopes[b] == scopes[b]) {
                census.within[b].slots++;
                census.within[b].yielded += slot->yielded;
            }
        }
    }
    if (census.first_free < 0 && count < MAX_SERVER_SLOTS)
        census.first_free = count;
    return census;
}

/*
 * Whether the bound leaves room for the request. Called with the lock held. Free slots are kept
 * back for another pool whose claim precedes ours. If there is none, and no room, we make ours.
 */
static bool
has_room(const struct slot_request *request, enum bound b, const struct census *census)
{
    struct shared_claim *shared = request->bounds[b].claim;
    struct claim theirs, ours = {.pool = request->pool,
                                 .child = self,
                                 .held = census->in_pool,
                                 .wanted = 1 + request->pools_behind,
                                 .since = request->waiting_since};
    bool yields = claim_read(shared, &theirs) && theirs.pool != ours.pool &&
                  (!ours.since || !claim_precedes(&ours, &theirs));

    if (census->within[b].slots + (yields ? theirs.wanted : 0) < request->bounds[b].limit)
        return true;
    if (!yields && ours.since) {
        ours.most = slots_most_within(b, table->pools[ours.pool].scopes[b]);
        claim_make(shared, &ours, ours.wanted - census->within[b].yielded);
    }
    return false;
}

static enum reservation
decide(const struct slot_request *request, const struct census *census, enum bound *bound)
{
    *bound = BOUND_NODE;
    if (census->first_free < 0)
        return BOUND_FULL;
    if (!request->counted)
        return RESERVED;
    if (request->pool_limit &&
        census->in_pool - MIN(census->pinned, request->pinned_limit) >= request->pool_limit)
        return POOL_FULL;
    for (*bound = 0; *bound < BOUND_COUNT; ++*bound)
        if (request->bounds[*bound].limit && !has_room(request, *bound, census))
            return BOUND_FULL;
    for (enum bound b = 0; b < BOUND_COUNT; b++)
        if (request->bounds[b].limit)
            claim_withdraw(request->bounds[b].claim, request->pool);
    return RESERVED;
}

/* Called with the lock held, for a free slot. */
static void
fill_slot(int slot, int pool, bool counted, uint64_t holder)
{
    struct server_slot *s = &table->slots[slot];

    s->pool = (uint16_t)pool;
    s->node = (uint8_t)table->pools[pool].node;
    s->counted = counted;
    s->pinned = s->yielded = s->closing = false;
    s->pid = s->key = 0;
    s->relay = 0;
    if (slot == table->slot_count)
        table->slot_count++;
    s->holder = holder;
    table->version++;
}

enum reservation
slot_reserve(const struct slot_request *request, int *slot, enum bound *bound)
{
    shared_lock(&table->lock);

    struct census census = take_census(request);
    enum reservation result = decide(request, &census, bound);

    if (result == RESERVED) {
        fill_slot(census.first_free, request->pool, request->counted, HELD_BY(self));
        *slot = census.first_free;
    }
    shared_unlock(&table->lock);
    return result;
}

void
slot_set_pinned(int slot, bool pinned)
{
    table->slots[slot].pinned = pinned;
    table->version++;
    table->freed += pinned;
}

void
slot_set_yielded(int slot)
{
    table->slots[slot].yielded = true;
    table->version++;
}

void
slot_set_closing(int slot, bool closing)
{
    table->slots[slot].closing = closing;
    table->version++;
}

void
slot_free(int slot)
{
    table->slots[slot].holder = 0;
    table->version++;
    table->freed++;
}

uint64_t
slots_version(void)
{
    return table->version;
}

struct server_slot *
server_slot(int slot)
{
    return &table->slots[slot];
}

int
server_slot_count(void)
{
    return table->slot_count;
}

int
slot_holder(int slot)
{
    uint64_t holder = table->slots[slot].holder;

    return holder == ORPHAN || holder == FOREIGN ? NO_CHILD : (int)(holder & 0xffff) - 1;
}

int
slot_of_backend(int node, uint32_t pid)
{
    for (int i = 0, count = server_slot_count(); i < count; i++) {
        const struct server_slot *slot = &table->slots[i];

        if (slot->pid == pid && slot->node == node && slot->holder != 0)
            return i;
    }
    return -1;
}

uint32_t
slots_freed(void)
{
    return table->freed;
}

int
node_capacity(int node)
{
    return table->nodes[node].capacity;
}

void
node_set_capacity(int node, int capacity)
{
    table->nodes[node].capacity = capacity;
}

static bool
change_holder(int slot, uint64_t from, uint64_t to)
{
    return atomic_compare_exchange_strong(&table->slots[slot].holder, &from, to);
}

struct slot_offer
slot_offer(int slot, int child)
{
    struct server_slot *s = &table->slots[slot];
    struct slot_offer offer = {slot, s->pool, ++s->offers, s->pid, s->key};

    s->holder = OFFERED(self, child, offer.number);
    return offer;
}

bool
slot_accept(const struct slot_offer *offer, int from)
{
    if (offer->slot < 0 || offer->slot >= table->slot_count)
        return false;

    const struct server_slot *s = &table->slots[offer->slot];

    /* If the slot is reused just after these are read, the number no longer matches. */
    return s->pool == offer->pool && s->pid == offer->pid && s->key == offer->key &&
           change_holder(offer->slot, OFFERED(from, self, offer->number), HELD_BY(self));
}

bool
slot_withdraw(const struct slot_offer *offer, int child)
{
    return change_holder(offer->slot, OFFERED(self, child, offer->number), HELD_BY(self));
}

void
slots_free_foreign(void)
{
    for (int i = 0; i < table->slot_count; i++)
        if (table->slots[i].holder == FOREIGN)
            change_holder(i, FOREIGN, 0);
    table->version++;
    table->freed++;
}

void
slots_set_foreign(const struct foreign_slots *items, size_t count)
{
    int slot = 0;

    shared_lock(&table->lock);
    slots_free_foreign();
    for (const struct foreign_slots *item = items; item < items + count; item++) {
        struct pool_name name = name_pool(item->node, item->alias, item->database, item->user);
        int pool = find_or_add(&name);

        for (int added = 0; pool >= 0 && added < item->count && slot < MAX_SERVER_SLOTS; slot++) {
            if (table->slots[slot].holder != 0)
                continue;
            fill_slot(slot, pool, true, FOREIGN);
            table->slots[slot].pinned = added++ < item->pinned;
        }
    }
    table->version++;
    shared_unlock(&table->lock);
}

bool
slot_is_own(int slot)
{
    uint64_t holder = table->slots[slot].holder;

    return holder != 0 && holder != FOREIGN;
}

int
slot_adopt_orphan(void)
{
    if (!table->has_orphans)
        return -1;
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < table->slot_count; i++) {
            if (table->slots[i].holder == ORPHAN && change_holder(i, ORPHAN, HELD_BY(self))) {
                table->has_orphans = true;
                return i;
            }
        }
        /* The second pass finds any that was orphaned while the flag was being cleared. */
        if (pass == 0)
            table->has_orphans = false;
    }
    return -1;
}
