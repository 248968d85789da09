/*
 * slots.h - pools and server connections, as all children see them
 *
 * Invariant: every server connection has a slot, taken before connect() and freed after the server
 * has closed its end. Limits are checked by counting slots, so there is no counter for a crash to
 * leave wrong. A slot changes hands by one atomic step, and a dead child's become orphans.
 */
#pragma once

#include "config/limits.h"
#include "shared/child_set.h"
#include "shared/claim.h"

#define MAX_POOLS 32768
#define MAX_SERVER_SLOTS 32768

/* A limit on connections that several pools share. */
enum bound {
    BOUND_DATABASE = TENANT_DATABASE,
    BOUND_USER = TENANT_USER,
    BOUND_NODE,
    BOUND_COUNT,
};

/* The names do not change while the pool has a member or a slot. */
struct shared_pool {
    int node;
    char database[NAME_SIZE], user[NAME_SIZE];
    char alias[NAME_SIZE];         /* the name that its clients give for the database */
    uint64_t scopes[BOUND_COUNT];  /* equal in the pools that share a bound */
    _Atomic uint32_t generation;   /* connections opened under an earlier one must close */
    _Atomic uint64_t login_digest; /* of its newest connection to a primary, or 0 */
    struct child_set members;
    struct child_set waiting; /* members that want a connection from another child */
};

/* What one child publishes about one pool. A time is 0 if it has no such waiter or connection. */
struct pool_notice {
    _Atomic usec_t waiting_since; /* of its oldest waiter */
    _Atomic usec_t idle_since;    /* of its longest idle connection */
    _Atomic bool asked;           /* set by a child that has sent it a message about this pool */
};

struct server_slot {
    _Atomic uint64_t holder; /* private to slots.c */
    uint32_t offers;         /* likewise */
    uint16_t pool;
    uint8_t node;
    bool counted;              /* against the limits */
    _Atomic bool pinned;       /* a pinned client keeps it */
    _Atomic bool yielded;      /* it is being closed for another pool's claim */
    _Atomic bool closing;      /* for any reason */
    _Atomic uint32_t pid, key; /* 0 until the server has said */
    _Atomic int relay;         /* the pid of an earlier generation's child that has its TLS; or 0 */
};

void slots_create(int children);
void slots_start(int child);
/* For the supervisor: makes orphans of the slots that a dead child held or was being offered. */
void slots_reclaim(int child);
int slots_own_child(void);

/* Finds or makes the pool and joins it. Returns -1 if all MAX_POOLS are in use. */
int shared_pool_join(int node, const char *alias, const char *database, const char *user);
void shared_pool_leave(int pool);
struct shared_pool *shared_pool(int pool);
int shared_pool_count(void); /* one more than the highest ever used */
struct pool_notice *pool_notice(int pool, int child);
/* Publishes this child's oldest waiter, or 0. */
void shared_pool_want(int pool, usec_t since);

enum reservation {
    RESERVED,
    POOL_FULL,
    BOUND_FULL,
};

struct slot_request {
    int pool;
    int pool_limit;   /* 0 means none, here and for a bound */
    int pinned_limit; /* so many pinned connections do not count against pool_limit */
    struct {
        int limit;
        struct shared_claim *claim;
    } bounds[BOUND_COUNT];
    bool counted;
    usec_t waiting_since; /* 0 if nobody waits for it */
    int pools_behind;     /* of this child, that wait at the same bound and have as few */
};

/*
 * Sets *slot, or for BOUND_FULL *bound. A request that somebody waits for then makes a claim there,
 * unless another precedes it, so that a busy pool cannot take back what it has just given up.
 */
enum reservation slot_reserve(const struct slot_request *request, int *slot, enum bound *bound);
void slot_set_pinned(int slot, bool pinned);
void slot_set_yielded(int slot);
void slot_set_closing(int slot, bool closing);
void slot_free(int slot);
struct server_slot *server_slot(int slot);
int server_slot_count(void); /* one more than the highest ever used */
/* The child that holds a slot or is giving it away; NO_CHILD if it is free or an orphan. */
int slot_holder(int slot);
/* The slot of the backend with this process id, or -1. */
int slot_of_backend(int node, uint32_t pid);
/* Whether it is in use, by an orphan too, and counts against the limits. */
bool slot_is_counted(int slot);
/* Changes whenever a slot is freed or pinned, so that a request that failed could succeed. */
uint32_t slots_freed(void);
/* Changes after any change that a tally would see. */
uint64_t slots_version(void);
int slots_logged_in(int pool);

/* slot_tally.c: each process counts all slots again only when they have changed. */
struct pool_tally {
    uint16_t slots, yielded, closing;
    uint16_t pinned; /* and not closing */
};

struct pool_tally slots_of_pool(int pool);
int slots_in_pool(int pool);
int slots_on_node(int node);
int slots_staying_on_node(int node); /* those that are not closing */
int slots_within(enum bound bound, uint64_t scope);
int slots_staying_within(enum bound bound, uint64_t scope);
int slots_most_within(enum bound bound, uint64_t scope); /* that one pool has */
/* Visits each pool within the bound that has a slot. visit must call none of the above. */
void slots_each_pool(enum bound bound, uint64_t scope,
                     void (*visit)(void *context, int pool, struct pool_tally), void *context);

struct shared_claim *node_claim(int node);

/* How many connections the node takes from ordinary users; 0 until a login has found out. */
int node_capacity(int node);
void node_set_capacity(int node, int capacity);

/*
 * Names one handover. Its message can outlive the sender, whose successor may by then have offered
 * the same slot to the same child, with another user's connection. So each offer has a number.
 */
struct slot_offer {
    int slot, pool;
    uint32_t number;
    uint32_t pid, key; /* of the backend */
};

/* A handover: offer, then either the receiver accepts or the sender withdraws. */
struct slot_offer slot_offer(int slot, int child);
/* Fails unless this very offer stands. It takes any values, as they come from a message. */
MUST_CHECK bool slot_accept(const struct slot_offer *offer, int from);
MUST_CHECK bool slot_withdraw(const struct slot_offer *offer, int child);

/* Some of the connections that the predecessor in an upgrade has. */
struct foreign_slots {
    int node, count, pinned;
    char alias[NAME_SIZE], database[NAME_SIZE], user[NAME_SIZE];
};

/* Makes these, and no earlier ones, count against the limits. They have no holder and no pid. */
void slots_set_foreign(const struct foreign_slots *items, size_t count);
/* The same with none. It takes no lock. */
void slots_free_foreign(void);
/* Whether a child has it, or it is an orphan. */
bool slot_is_own(int slot);

/* Takes over the slot of a dead child's connection, or returns -1. */
int slot_adopt_orphan(void);
