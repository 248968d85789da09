/*
 * batch_connection.h - one server connection that carries several clients' reads
 *
 * Each read has its own Sync, and its pending entries name it as their subject. A item's bytes
 * stay in its client's input, and its reply is held in the client's output, until the reply is
 * whole. Until then it can be put off the batch at no cost, to run again from the start.
 */
#pragma once

#include "session/fast/fast_path.h"

struct batch_item {
    TAILQ_ENTRY(batch_item) link;
    struct client *client; /* NULL once nobody wants the reply */
    struct batch *batch;
    uint32_t len;
    uint64_t shape;
    usec_t cost;
    struct auto_statement *promotion; /* if it runs as a promoted statement */
    bool sets_unnamed;
    struct statement *unnamed; /* what the client's unnamed statement then becomes */
    struct buf types;
};

/* The batches of the clients who could share one: same pool, same settings. */
struct batch_group {
    LIST_ENTRY(batch_group) link;
    struct account *account;
    int node;
    const struct settings *settings;
    LIST_HEAD(, batch) batches;
    struct batch *spare; /* an empty one, kept for the items behind a stall */
};

struct batch {
    LIST_ENTRY(batch) link;
    struct batch_group *group;
    struct server *server;
    TAILQ_HEAD(, batch_item) items;
    unsigned item_count;
    usec_t backlog; /* the sum of the items' costs */
    usec_t opened_at;
    usec_t head_since; /* when the first item reached the front, as near as is known */
    bool closed;       /* to new items */
    bool stalled;
    bool rescue; /* it is taking the items from a stalled batch, so needs no spare */
};

struct batch_group *batch_group_find(const struct account *account, int node,
                                     const struct settings *settings);
/* Takes over a lent connection that has the client's settings. The batch starts as the spare. */
struct batch *batch_new(const struct client *c, struct server *s);
void batch_open(struct batch *batch, usec_t now);
/* The caller then writes the unit. */
struct batch_item *batch_add(struct batch *batch, struct client *c, const struct simple_unit *u,
                             usec_t cost);
void batch_expect(struct batch_item *item, char kind, enum fate fate, enum effect effect,
                  struct statement *st);
