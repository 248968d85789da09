/*
 * slots.h - pools and server connections, as all children see them
 *
 * Invariant: every server connection has a slot, taken before connect() and freed after the server
 * has closed its end. Limits are checked by counting slots, so there is no counter for a crash to
 * leave wrong. A slot changes hands by one atomic step, and a dead child's become orphans.
 */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"
#include "base/util.h"

#define MAX_POOLS 4096
#define MAX_SERVER_SLOTS 32768
#define CHILD_WORDS (MAX_CHILDREN / 64)
#define NO_CHILD (-1)

struct child_set {
    _Atomic uint64_t words[CHILD_WORDS];
};

/* The lowest member greater than `after`, or NO_CHILD. To begin, pass NO_CHILD. */
int child_set_next(const struct child_set *set, int after);

/* The names do not change while the pool has a member or a slot. */
struct shared_pool {
    int node;
    char database[NAME_SIZE], user[NAME_SIZE];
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
    _Atomic uint32_t pid, key; /* 0 until the server has said */
};

void slots_create(int children);
void slots_start(int child);
/* For the supervisor: makes orphans of the slots that a dead child held or was being offered. */
void slots_reclaim(int child);
int slots_own_child(void);

/* Finds or makes the pool and joins it. Returns -1 if all MAX_POOLS are in use. */
int shared_pool_join(int node, const char *database, const char *user);
void shared_pool_leave(int pool);
struct shared_pool *shared_pool(int pool);
int shared_pool_count(void); /* one more than the highest ever used */
struct pool_notice *pool_notice(int pool, int child);
/* Publishes this child's oldest waiter, or 0. */
void shared_pool_want(int pool, usec_t since);

enum reservation {
    RESERVED,
    POOL_FULL,
    NODE_FULL,
};

struct slot_request {
    int pool;
    int pool_limit, node_limit; /* 0 means none */
    bool counted;
    usec_t waiting_since; /* 0 if nobody waits for it */
};

/*
 * On NODE_FULL, the request that has waited longest on a node gets a claim to its next free slot,
 * so that a busy pool cannot take back what it has just given up.
 */
enum reservation slot_reserve(const struct slot_request *request, int *slot);
void slot_free(int slot);
struct server_slot *server_slot(int slot);
int server_slot_count(void); /* one more than the highest ever used */
/* The child that holds a slot or is giving it away; NO_CHILD if it is free or an orphan. */
int slot_holder(int slot);
/* Changes whenever a slot is freed. */
uint32_t slots_freed(void);
int slots_in_pool(int pool);
int slots_logged_in(int pool);
int slots_on_node(int node);

/* The pool with a live claim on the node, or -1, and since when it has waited. */
int node_claimant(int node, usec_t *since);
/* True for one caller at a time, who must then close a connection for the claimant. */
bool node_answer_claim(int node);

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

/* Takes over the slot of a dead child's connection, or returns -1. */
int slot_adopt_orphan(void);
