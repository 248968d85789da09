/*
 * portal.h - the few portals that the proxy must recognise when they run
 *
 * These are the portals of its own commands, of COPY, and of statements that change the session.
 * Any other Execute is passed on with no look at what it runs.
 */
#pragma once

#include "base/table.h"
#include "session/state/statement.h"

struct portal {
    struct portal *next;
    struct statement *statement;
    /* The setting names that Bind gave as values; for one of the proxy's commands, its formats. */
    struct buf bound;
    /* For one of the proxy's commands, once it has started. */
    struct table result;
    const char *tag; /* NULL means SELECT and a count */
    bool started;
    size_t rows_sent, offset;
    char name[NAME_SIZE];
};

struct portals {
    struct portal *first;
};

struct portal *portal_find(struct portals *portals, const char *name);
/* Replaces any of that name. */
struct portal *portal_add(struct portals *portals, const char *name, struct statement *st);
void portal_remove(struct portals *portals, const char *name);
void portals_clear(struct portals *portals);
bool portals_full(const struct portals *portals);
