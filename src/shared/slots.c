/* slots.c - pools and server connections, as all children see them */
#include "shared/slots.h"

#include <string.h>

#include "shared/regions.h"

/*
 * A holder is 0, ORPHAN, or the owner plus one. During a handover the next 16 bits have the
 * receiver plus one, and the top 32 the offer's number.
 */
#define ORPHAN UINT64_MAX
#define HELD_BY(child) ((uint64_t)(child) + 1)
#define OFFERED(from, to, number) (HELD_BY(from) | HELD_BY(to) << 16 | (uint64_t)(number) << 32)

/* A claimant renews its claim far more often than this, so only an abandoned one lapses. */
#define CLAIM_LIFE (100 * MSEC)

struct node_slots {
    _Atomic int capacity;
    _Atomic int claimant;
    _Atomic usec_t claim_since, claim_until, answered_until;
};

static struct table {
    pthread_mutex_t lock; /* held to take a slot or join a pool, but not to give one up */
    _Atomic int pool_count, slot_count;
    _Atomic uint32_t freed;
    _Atomic bool has_orphans;
    struct node_slots nodes[MAX_NODES];
    struct shared_pool pools[MAX_POOLS];
    struct server_slot slots[MAX_SERVER_SLOTS];
} * table;

static struct pool_notice *notices; /* by child, so that children write to different lines */
static int set_words;
static int self = NO_CHILD;

void
slots_create(int children)
{
    table = region_create(REGION_SERVER_SLOTS, sizeof *table);
    notices = region_create(REGION_POOL_NOTICES, (size_t)children * MAX_POOLS * sizeof *notices);
    set_words = (children + 63) / 64;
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

static void
set_member(struct child_set *set, int child, bool member)
{
    _Atomic uint64_t *word = &set->words[child / 64];
    uint64_t bit = 1ULL << (child % 64);

    if (((*word & bit) != 0) != member)
        atomic_fetch_xor(word, bit);
}

int
child_set_next(const struct child_set *set, int after)
{
    uint64_t mask = UINT64_MAX << ((after + 1) % 64);

    for (int word = (after + 1) / 64; word < set_words; word++, mask = UINT64_MAX) {
        uint64_t bits = set->words[word] & mask;

        if (bits)
            return word * 64 + __builtin_ctzll(bits);
    }
    return NO_CHILD;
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
    for (int i = 0; i < table->pool_count; i++) {
        set_member(&table->pools[i].waiting, child, false);
        set_member(&table->pools[i].members, child, false);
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
    return table->pool_count;
}

struct pool_notice *
pool_notice(int pool, int child)
{
    return &notices[(size_t)child * MAX_POOLS + (size_t)pool];
}

static int
find_pool(int node, const char *database, const char *user)
{
    for (int i = 0; i < table->pool_count; i++) {
        const struct shared_pool *p = &table->pools[i];

        if (p->node == node && strcmp(p->database, database) == 0 && strcmp(p->user, user) == 0)
            return i;
    }
    return -1;
}

/* An entry with no member and no slot, or a new one, or -1. Called with the lock held. */
static int
unused_pool(void)
{
    bool has_slots[MAX_POOLS] = {0};

    for (int i = 0; i < table->slot_count; i++)
        has_slots[table->slots[i].pool] |= table->slots[i].holder != 0;
    for (int i = 0; i < table->pool_count; i++) {
        if (!has_slots[i] && child_set_next(&table->pools[i].members, NO_CHILD) == NO_CHILD)
            return i;
    }
    return table->pool_count < MAX_POOLS ? table->pool_count++ : -1;
}

int
shared_pool_join(int node, const char *database, const char *user)
{
    shared_lock(&table->lock);

    int pool = find_pool(node, database, user);
    if (pool < 0 && (pool = unused_pool()) >= 0) {
        struct shared_pool *p = &table->pools[pool];

        p->node = -1; /* matches nothing if we die with the names half written */
        atomic_signal_fence(memory_order_seq_cst);
        copy_text(p->database, NAME_SIZE, database);
        copy_text(p->user, NAME_SIZE, user);
        p->login_digest = 0;
        atomic_signal_fence(memory_order_seq_cst);
        p->node = node;
    }
    if (pool >= 0) {
        struct pool_notice *notice = pool_notice(pool, self);

        notice->waiting_since = notice->idle_since = 0;
        notice->asked = false;
        set_member(&table->pools[pool].members, self, true);
    }
    shared_unlock(&table->lock);
    return pool;
}

void
shared_pool_leave(int pool)
{
    shared_pool_want(pool, 0);
    set_member(&table->pools[pool].members, self, false);
}

void
shared_pool_want(int pool, usec_t since)
{
    struct pool_notice *notice = pool_notice(pool, self);

    if (notice->waiting_since == since)
        return;
    notice->waiting_since = since;
    set_member(&table->pools[pool].waiting, self, since != 0);
}

struct census {
    int in_pool, logged_in, on_node, first_free;
};

/* Counts the slots of a pool and of a node; -1 matches none. Exact only under the lock. */
static struct census
take_census(int pool, int node)
{
    struct census census = {.first_free = -1};
    int count = table->slot_count;

    for (int i = count - 1; i >= 0; i--) {
        const struct server_slot *slot = &table->slots[i];

        if (slot->holder == 0) {
            census.first_free = i;
        } else if (slot->counted) {
            census.in_pool += slot->pool == pool;
            census.logged_in += slot->pool == pool && slot->pid != 0;
            census.on_node += slot->node == node;
        }
    }
    if (census.first_free < 0 && count < MAX_SERVER_SLOTS)
        census.first_free = count;
    return census;
}

int
slots_in_pool(int pool)
{
    return take_census(pool, -1).in_pool;
}

int
slots_logged_in(int pool)
{
    return take_census(pool, -1).logged_in;
}

int
slots_on_node(int node)
{
    return take_census(-1, node).on_node;
}

int
node_claimant(int node, usec_t *since)
{
    struct node_slots *n = &table->nodes[node];
    usec_t until = n->claim_until;

    if (until == 0)
        return -1;
    if (until < clock_now()) {
        atomic_compare_exchange_strong(&n->claim_until, &until, 0);
        return -1;
    }
    *since = n->claim_since;
    return n->claimant;
}

bool
node_answer_claim(int node)
{
    _Atomic usec_t *answered = &table->nodes[node].answered_until;
    usec_t seen = *answered;
    usec_t now = clock_now();

    return seen < now && atomic_compare_exchange_strong(answered, &seen, now + CLAIM_LIFE);
}

/*
 * Whether the request may have a slot. Called with the lock held. If another pool has an older
 * claim on the node, one free slot is kept back for it. A waiter that finds the node full, and has
 * no older claim ahead of it, becomes the claimant.
 */
static enum reservation
decide(const struct slot_request *request, int node, struct census census)
{
    struct node_slots *n = &table->nodes[node];
    usec_t since = 0;
    int claimant = node_claimant(node, &since);
    bool ours = claimant == request->pool;
    bool yields =
        claimant >= 0 && !ours && (request->waiting_since == 0 || since <= request->waiting_since);

    if (census.first_free < 0)
        return NODE_FULL;
    if (!request->counted)
        return RESERVED;
    if (request->pool_limit && census.in_pool >= request->pool_limit)
        return POOL_FULL;
    if (!request->node_limit || census.on_node + yields < request->node_limit) {
        if (ours)
            n->claim_until = n->answered_until = 0;
        return RESERVED;
    }
    if (!yields && request->waiting_since) {
        n->claimant = request->pool;
        n->claim_since = request->waiting_since;
        n->claim_until = clock_now() + CLAIM_LIFE;
    }
    return NODE_FULL;
}

enum reservation
slot_reserve(const struct slot_request *request, int *slot)
{
    int node = table->pools[request->pool].node;

    shared_lock(&table->lock);

    struct census census = take_census(request->pool, node);
    enum reservation result = decide(request, node, census);

    if (result == RESERVED) {
        struct server_slot *s = &table->slots[census.first_free];

        s->pool = (uint16_t)request->pool;
        s->node = (uint8_t)node;
        s->counted = request->counted;
        s->pid = s->key = 0;
        if (census.first_free == table->slot_count)
            table->slot_count++;
        s->holder = HELD_BY(self);
        *slot = census.first_free;
    }
    shared_unlock(&table->lock);
    return result;
}

void
slot_free(int slot)
{
    table->slots[slot].holder = 0;
    table->freed++;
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

    return holder == ORPHAN ? NO_CHILD : (int)(holder & 0xffff) - 1;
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
