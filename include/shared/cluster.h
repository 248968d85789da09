/*
 * cluster.h - what is known of each node
 *
 * The monitor is the only writer. Readers take no lock and make no system call.
 */
#pragma once

#include <sys/socket.h>

#include "base/clock.h"
#include "base/util.h"

#define NO_NODE (-1)

enum node_status {
    NODE_UNUSED,
    NODE_WAITING, /* configured, not yet heard from */
    NODE_UP,
    NODE_DOWN,
};

enum node_role {
    ROLE_UNKNOWN,
    ROLE_PRIMARY,
    ROLE_STANDBY,
};

struct node_address {
    struct sockaddr_storage address; /* TCP or Unix, ready for connect() */
    socklen_t len;
};

struct node_view {
    enum node_status status;
    enum node_role role;   /* as the node itself last said */
    bool readable;         /* up, and the primary or a standby that follows it */
    bool position_known;   /* if not, the three fields below mean nothing */
    usec_t replayed_until; /* it has replayed every commit acknowledged before this moment */
    uint64_t lag_bytes;
    usec_t lag_time;
};

/* Before forking. */
void cluster_create(void);

/* One more than the highest node id in use. */
int cluster_node_count(void);
/* Where writes go, or NO_NODE while there is no such node. */
int cluster_primary(void);
/* Whether writes go to a node that is in recovery, because it is the only one configured. */
bool cluster_lone_standby(void);
void cluster_node(int node, struct node_view *view);
/* The monitor looks names up, so children never do. False until a look-up has succeeded. */
MUST_CHECK bool cluster_address(int node, struct node_address *address);

/* Changes when the node's connections must close: it went down, moved or lost the primary role. */
uint32_t cluster_node_epoch(int node);
/* Changes with any node's status, role, address or epoch. Children poll it. */
uint32_t cluster_version(void);

/* Evidence from children. Each may wake the monitor, and is cheap when repeated. */
void cluster_report_failure(int node); /* a connection failed, or was lost */
void cluster_report_login(int node, bool in_recovery);
void cluster_want_positions(void); /* a read stayed on the primary for want of a newer sample */
