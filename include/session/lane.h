/*
 * lane.h - one server connection that carries several clients' reads
 *
 * Each read has its own Sync, and its pending entries name it as their subject. A rider's bytes
 * stay in its client's input, and its reply is held in the client's output, until the reply is
 * whole. Until then it can be put off the lane at no cost, to run again from the start.
 */
#pragma once

#include "session/quick.h"

struct rider {
    TAILQ_ENTRY(rider) link;
    struct client *client; /* NULL once nobody wants the reply */
    struct lane *lane;
    uint32_t len;
    uint64_t shape;
    usec_t cost;
    struct promotion *promotion; /* if it runs as a promoted statement */
    bool sets_unnamed;
    struct statement *unnamed; /* what the client's unnamed statement then becomes */
    struct buf types;
};

/* The lanes of the clients who could share one: same pool, same settings. */
struct convoy {
    LIST_ENTRY(convoy) link;
    struct account *account;
    int node;
    const struct settings *settings;
    LIST_HEAD(, lane) lanes;
    struct lane *spare; /* an empty one, kept for the riders behind a stall */
};

struct lane {
    LIST_ENTRY(lane) link;
    struct convoy *convoy;
    struct server *server;
    TAILQ_HEAD(, rider) riders;
    unsigned rider_count;
    usec_t backlog; /* the sum of the riders' costs */
    usec_t opened_at;
    usec_t head_since; /* when the first rider reached the front, as near as is known */
    bool closed;       /* to new riders */
    bool stalled;
    bool rescue; /* it is taking the riders from a stalled lane, so needs no spare */
};

struct convoy *convoy_find(const struct account *account, int node,
                           const struct settings *settings);
/* Takes over a lent connection that has the client's settings. The lane starts as the spare. */
struct lane *lane_new(const struct client *c, struct server *s);
void lane_open(struct lane *lane, usec_t now);
/* The caller then writes the unit. */
struct rider *lane_add(struct lane *lane, struct client *c, const struct simple_unit *u,
                       usec_t cost);
void lane_expect(struct rider *rider, char kind, enum fate fate, enum effect effect,
                 struct statement *st);
