/*
 * fence_wait.h - a read that waits a moment for a standby to replay what it must see
 *
 * The read stays at the head of the client's input. When the standby or the change feed has passed
 * its horizon, or after read_your_writes_wait, it is routed again. If the feed has found its tables
 * written, it may then wait for the standby, in the time that is left.
 *
 * A read that the result cache may answer waits here too, with no standby: for the feed, or for
 * another client's read to fill its entry.
 */
#pragma once

#include "cluster/fence.h"
#include "route/route.h"

struct client;

struct fence_wait {
    struct fence_waiter *waiter; /* NULL unless it waits, or has just done so */
};

struct fence_outcome {
    int node; /* the standby that was waited for, which may not have passed; or NO_NODE */
    usec_t horizon, deadline;
    bool fed;      /* the change feed has read past the horizon */
    bool for_fill; /* the wait was for a fill, which may have failed */
};

/* A claim of cache/fill_claims.h. */
struct awaited_fill {
    uint64_t hash, ticket;
};

void fence_waits_start(int child);
/* Requests the fences that are due, and advances the clients whose wait is over. */
void fence_waits_review(void);
/* A client has left the queue of a pool. */
void fence_waits_note_dequeue(void);

/* Waits for the feed if it may. Does nothing if the last few waits for the same were in vain. */
void fence_wait_begin(struct client *c, struct route_wait wanted, struct fence_demand demand,
                      uint32_t len);
void fence_wait_for_fill(struct client *c, struct awaited_fill fill, struct fence_demand demand,
                         uint32_t len);
bool fence_is_awaited(const struct client *c);
/* Whether it has an outcome to take, of a wait that named a standby. */
bool fence_wait_was_for_standby(const struct client *c);
/*
 * The wait that has just ended, once. There is none if the reads at the head of the input are no
 * longer len bytes: those that came meanwhile may have to see later commits.
 */
struct fence_outcome fence_wait_take_outcome(struct client *c, uint32_t len);
void fence_wait_end(struct client *c); /* accepts one that is not waiting */
