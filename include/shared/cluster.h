/*
 * cluster.h - what is known of each node
 *
 * The monitor is the only writer. Readers take no lock and make no system call.
 */
#pragma once

#include <sys/socket.h>

#include "base/clock.h"
#include "base/error.h"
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

/* Times of day are 0 for never. */
struct health_stats {
    uint64_t total, succeeded, failed, skipped, retries;
    uint32_t max_retries;
    usec_t min_duration, max_duration, total_duration;
    time_t last, last_succeeded, last_skipped, last_failed;
};

/* What people ask about a node, and routing does not. */
struct node_details {
    enum node_status pg_status; /* the last check: NODE_UP, NODE_DOWN, or NODE_WAITING if none */
    bool detached;              /* by an operator */
    time_t status_changed;
    uint32_t timeline;          /* 0 if unknown */
    uint32_t max_connections;   /* what the server allows ordinary roles; 0 if unknown */
    char replication_state[16]; /* from the primary's pg_stat_replication, or empty */
    char sync_state[16];
    char note[96]; /* why it serves no reads, or why its position is unknown; or empty */
    struct health_stats health;
};

/* Before forking. Opens a descriptor that every process must keep open. */
void cluster_create(void);

/* One more than the highest node id in use. */
int cluster_node_count(void);
/* Where writes go, or NO_NODE while there is no such node. */
int cluster_primary(void);
/* Whether writes go to a node that is in recovery, because it is the only one configured. */
bool cluster_lone_standby(void);
void cluster_node(int node, struct node_view *view);
void cluster_node_details(int node, struct node_details *details);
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

/* Operators' requests. Any process may make one; the monitor answers within milliseconds. */
enum request_kind {
    REQUEST_ATTACH,
    REQUEST_DETACH,
    REQUEST_PROMOTE,    /* write to this node, which is out of recovery, whatever its history */
    REQUEST_SWITCHOVER, /* detach the primary; failover_command gets this node as %m */
    REQUEST_SUSPEND,    /* for the duration, mark no node down and start no command */
    REQUEST_RESUME,
};

struct cluster_request {
    enum request_kind kind;
    int node;
    usec_t duration;
};

enum request_outcome {
    REQUEST_PENDING,
    REQUEST_DONE, /* in force and saved; the commands that it started may still be running */
    REQUEST_REFUSED,
};

#define MAX_REQUESTS 16
#define REQUEST_LIFETIME (60 * SECOND)

/* Returns a ticket, or 0 with err set if MAX_REQUESTS are already waiting. */
MUST_CHECK uint64_t cluster_request(const struct cluster_request *request, struct error *err);
/* Poll it. Any answer but REQUEST_PENDING ends the ticket, as does REQUEST_LIFETIME. */
enum request_outcome cluster_request_outcome(uint64_t ticket, struct error *err);
