/*
 * background_lookup.h - look-ups on a connection that no client wants
 *
 * A child runs at most one for each account, and keeps no queue: whoever still misses some names
 * asks again. A look-up outlives the client that asked for it. It gives way to clients that wait
 * for a connection, unless it is urgent.
 */
#pragma once

#include "pool/pool.h"
#include "sql/facts.h"

struct lookup_request {
    struct account *account;
    bool session_mode; /* as in struct waiter */
    bool pool_wanted;  /* somebody is waiting for one of the pool's connections */
    usec_t waited;     /* how long the names have been wanted */
    const struct sql_facts *const *facts;
    size_t count;
};

/*
 * Starts a look-up, unless one is under way. Returns false if there is no connection to spare, so
 * that a caller which has one may have to use it.
 */
bool background_lookup_request(const struct lookup_request *request);
/* A client has left before its names were known, and its connection has had to be closed. */
void background_lookup_note_departure(struct account *account, usec_t now);
/* Whether a look-up should take its turn and run to its end. waited is as in a request. */
bool lookup_is_urgent(const struct account *account, usec_t waited, usec_t now);
/* Before the pools stop. */
void background_lookup_stop(void);
