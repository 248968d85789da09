/*
 * connection_wait.h - a client that needs a connection
 *
 * pool/acquire.h does the waiting. This adds what is particular to a client: the connection that it
 * may already keep, pauses and held writes, and what it wants the connection for.
 */
#pragma once

#include "pool/acquire.h"
#include "session/exec/wait_timer.h"

struct client;

enum wait_purpose {
    PURPOSE_NONE, /* it is not waiting */
    PURPOSE_LOGIN,
    PURPOSE_UNIT,
    PURPOSE_TERMINATION_CHECK,
};

struct connection_wait {
    enum wait_purpose purpose;
    bool paused;   /* an operator's pause keeps it out of the pool's queue */
    bool vouching; /* an admin user's login is being put to a server, outside the limits */
    struct acquisition acquisition;
    struct wait_timer timer;
};

/*
 * target is as in pool/acquire.h. If a connection is at hand, it is granted before this returns.
 * Otherwise the client is advanced when the wait ends. It may end the client.
 */
void connection_wait_begin(struct client *c, enum wait_purpose purpose, int target);
/* From the client's timer: looks at pauses, the nodes and the deadline again. */
void connection_wait_check(struct client *c, usec_t now);
/* Whether a unit waits only for a connection that is on its way, with no limit in its way. */
bool connection_wait_is_brief(const struct client *c);
void connection_wait_end(struct client *c); /* accepts one that is not waiting */
