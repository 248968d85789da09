/*
 * oversight.h - what operators see of a client, and what they can do to it
 *
 * On the path of a query these make plain loads and stores, and take the time from active_at.
 */
#pragma once

#include "shared/activity.h"

struct client;
struct server;

/* The settings that PGPOOL SET can change. */
#define SESSION_SETTINGS(X)                                                                        \
    X(usec_t, client_idle_limit)                                                                   \
    X(bool, log_statement)                                                                         \
    X(bool, log_per_node_statement)                                                                \
    X(bool, notice_per_node_statement)                                                             \
    X(bool, log_client_messages)

struct overrides {
#define X(type, name)                                                                              \
    type name;                                                                                     \
    bool has_##name;
    SESSION_SETTINGS(X)
#undef X
};

#define SESSION_SETTING(c, name) ((c)->overrides.has_##name ? (c)->overrides.name : conf->name)

struct oversight {
    struct activity_record *card; /* NULL unless the client has an entry */
    const void *told;             /* only compared: the application name changes with it */
    uint32_t answered;            /* its units, when the card was last written */
};

/* card.c: the client's card in shared memory, and the histograms that its changes feed */
void activity_open(struct client *c);
void activity_update(struct client *c);
void activity_close(struct client *c);
void activity_note_statement(struct client *c, const char *text, size_t len);
void activity_note_loan(const struct server *s);

/* orders.c: pauses, the smart stop and kills */
bool admin_is_admin_user(const struct client *c);
/* Until when a pause covers this client on the node (NO_NODE: the primary), or 0. */
usec_t admin_paused_until(const struct client *c, int node);
/* The same, but 0 for a client that is inside a transaction. */
usec_t admin_held_until(const struct client *c, int node);
/* Whether a new transaction of this client, on this node, might not be let through. */
bool admin_may_hold(const struct client *c, int node);
/* Makes routing pass over the standbys that are paused. */
void admin_avoid_paused_nodes(const struct client *c);
/* Whether a smart stop forbids its next message to start a transaction. */
bool admin_forbids_start(const struct client *c);
/* Ends the client if an operator wants it gone, or a smart stop finds it between transactions. */
void admin_enforce(struct client *c);

/* overrides.c: PGPOOL SHOW, SET and RESET */
struct error;
struct table;
MUST_CHECK bool overrides_show(const struct client *c, const char *name, bool execute,
                               struct table *result, struct error *err);
/* A NULL value resets the setting, or with the name "all" every one. */
MUST_CHECK bool overrides_set(struct client *c, const char *name, const char *value,
                              struct error *err);
