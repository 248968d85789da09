/*
 * children.h - the table of children, and whose turn it is to accept
 *
 * Only the child that has the turn watches the listeners, so a connection wakes one process however
 * many exist. After accepting it may pass the turn on, and rings the next child with BELL_SIGNAL.
 * There is no lock: the turn moves by compare-and-swap, and the supervisor mends it when its holder
 * dies or stalls.
 *
 * A second watcher during a storm of logins is no sure gain: on two shared cores the scheduler
 * then often leaves one of them partly idle, which costs more than the shorter waits save.
 */
#pragma once

#include <signal.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "base/util.h"

/* "Look at shared memory again." It is ignored by default, so it is harmless to a reused pid. */
#define BELL_SIGNAL SIGURG

enum {
    TURN_NOBODY = -1, /* connections wait in the backlog for a child that is to come */
    TURN_CLOSED = -2, /* the daemon is stopping; final */
};

enum child_state {
    CHILD_ABSENT,
    CHILD_STARTING,
    CHILD_ACCEPTING,
    CHILD_DRAINING, /* due to be replaced: takes clients only if no other child can */
    CHILD_RETIRING, /* has no clients and is about to exit */
};

/* The supervisor writes a slot while it is absent, and then the child does. */
struct child_slot {
    _Alignas(CACHE_LINE) _Atomic pid_t pid;
    _Atomic enum child_state state;
    _Atomic unsigned clients;
    _Atomic unsigned servers;  /* as of its last departure or bell */
    _Atomic uint64_t accepted; /* connections, since it started */
    _Atomic time_t start_time;
    _Atomic uint32_t obeyed; /* the last order that it has applied to all its clients */
    /* Set by the supervisor, cleared by the child: */
    _Atomic bool stalled; /* it sat on its turn */
    _Atomic bool surplus; /* it should exit if it is empty */
};

struct children {
    _Atomic int turn; /* a child's number, or one of the above */
    _Atomic uint32_t orders;
    int count;
    struct child_slot slots[];
};

extern struct children *children;

/* Before forking. */
void children_create(int count);

struct placement {
    int working_set;   /* the first so many accepting children share new clients evenly */
    unsigned capacity; /* clients that fill a child */
    int incumbent;     /* keeps the turn while it leads the emptiest by no more than slack */
    unsigned slack;
    bool can_wait; /* when all are full, prefer a child that is yet to start to overfilling one */
};

/* Which child should take the next connection, or TURN_NOBODY. */
int children_pick(const struct children *table, const struct placement *placement);

/* Moves the turn, if from still has it, and rings the new holder. Returns whether it moved. */
bool children_pass_turn(int from, int to);
void children_ring(int child);

/* Whether the child is running and has not begun to exit. */
bool children_serving(int child);
unsigned children_in_state(enum child_state state);
unsigned children_total_clients(void);

/* Has every child look at its clients again: a pause, a kill or a stop is new. Returns a number. */
uint32_t children_give_order(void);
/* A serving child that has yet to apply that order, or -1. */
int children_straggler(uint32_t order);
