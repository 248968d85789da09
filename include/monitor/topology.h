/*
 * topology.h - evidence about the nodes in, decisions out. Nothing here does I/O.
 *
 * A topology is all that the monitor must remember. It holds no pointer and is saved to shared
 * memory whole, so a decision and the commands that it calls for survive together or not at all.
 */
#pragma once

#include <sys/types.h>

#include "cluster/cluster.h"
#include "config/config.h"

#define MAX_JOBS (4 * MAX_NODES)

/* How long an election waits for nodes that have not been heard from, after a start or reload. */
#define ELECTION_PATIENCE (500 * MSEC)
/* How long a child's word that a node is in recovery holds while there is no primary. */
#define REPORT_LIFETIME (500 * MSEC)
/* How recent a match of WAL positions must be, when only that tells two primaries apart. */
#define MATCH_LIFETIME (5 * SECOND)
/* How long writes wait for a standby to follow a rival, before they return to the incumbent. */
#define RIVAL_PATIENCE (30 * SECOND)

/* Whether the node takes a new connection, and then answers a query or clearly refuses to. */
enum liveness {
    LIVENESS_UNKNOWN,
    LIVENESS_ALIVE,
    LIVENESS_SUSPECT, /* a check failed, and retries remain */
    LIVENESS_DEAD,
};

/* How far the monitor's own login has got. */
enum contact {
    CONTACT_NONE,
    CONTACT_SURVEYED,    /* the facts are current */
    CONTACT_LOST,        /* they were a moment ago */
    CONTACT_UNAVAILABLE, /* it is stopped, starting or stopping, and may come back in any role */
    CONTACT_BLIND,       /* it answers, but the monitor cannot log in */
};

#define RECEIVER_UNKNOWN (-1)

/* What a server says of itself. Zero means unknown. */
struct server_facts {
    enum node_role role;
    uint64_t system_id;
    int64_t started;
    uint32_t timeline;
    bool timeline_exact; /* otherwise a lower bound, which is all an ordinary role can see */
    int receiver;        /* the pid of its WAL receiver, 0 if it is not streaming */
    bool has_positions;
};

enum patroni_mode {
    PATRONI_ABSENT,
    PATRONI_ACTIVE, /* it decides where writes go */
    PATRONI_PAUSED, /* it fails nothing over, and its agents may be stopped */
};

/* What a node's own Patroni agent last said. */
struct leader_claim {
    usec_t until;       /* it is taken to hold the leader key until then; 0 if it does not */
    usec_t since;       /* when it began to say so */
    uint32_t timeline;  /* 0 if unknown */
    uint64_t system_id; /* likewise */
};

/* Why a node is or is not used. */
enum standing {
    STANDING_UNHEARD,
    STANDING_PRIMARY,
    STANDING_HELD_PRIMARY,
    STANDING_UNCONFIRMED,
    STANDING_FOLLOWER,
    STANDING_DETACHED,
    STANDING_SILENT,
    STANDING_UNAVAILABLE,
    STANDING_BLIND,
    STANDING_FOREIGN,
    STANDING_STALE_PRIMARY,
    STANDING_RIVAL_PRIMARY,
    STANDING_OTHER_HISTORY,
    STANDING_UNPROVEN,
    STANDING_BEHIND,
    STANDING_NEEDS_ATTACH,
};

struct node_state {
    /* From the configuration */
    bool configured;
    bool always_primary;
    bool may_fail_over;
    int port;
    char host[HOST_SIZE];

    /* Evidence */
    struct node_address address;
    enum liveness liveness;
    enum contact contact;
    struct server_facts facts;
    enum node_role reported; /* by a child; counts only while the monitor is blind */
    usec_t reported_at;
    usec_t matched_at; /* when its WAL last ended exactly where the primary's did */
    bool diverged;     /* since then, it has been seen ahead of the primary */
    bool caught_up;
    bool several;       /* its address leads to more than one server */
    bool promoted;      /* it was seen to leave recovery, and has not been chosen or passed over */
    bool follows_rival; /* its WAL last ended exactly where a rival's did */
    struct leader_claim leader;
    bool noloadbalance; /* Patroni's tag */

    /* Conclusions */
    enum node_status status;
    enum standing standing;
    bool detached;
    bool proven;    /* to follow the incumbent */
    bool abandoned; /* its connections have been closed for this death */
    uint32_t epoch;
    time_t status_changed;
    usec_t rejoined_at;
};

enum job_kind {
    JOB_FAILOVER,
    JOB_FAILBACK,
    JOB_FOLLOW_PRIMARY,
};

/* A command to run, with the node ids behind %d, %m, %M and %P. */
struct job {
    enum job_kind kind;
    int16_t node, main, old_main, old_primary;
};

/* The first job's process. */
struct job_run {
    bool started; /* saved before the process exists, so no job runs twice */
    bool terminated;
    pid_t pid;
    uint64_t birth; /* tells it from a later process with the same pid */
    usec_t began;
    usec_t kill_at; /* once it has been terminated */
};

struct topology {
    int primary;          /* where writes go now */
    int incumbent;        /* the last node known to be the primary in use, even if it is away */
    int holder;           /* the node to which children may hold connections meant for a primary */
    enum write_hold hold; /* if not HOLD_NONE, primary is NO_NODE */
    usec_t held_since;
    bool lone;
    bool elected; /* a primary has been known since the daemon started */
    uint64_t system_id;
    uint32_t timeline;    /* the incumbent's */
    uint32_t passed_over; /* the newest timeline that was ignored in the incumbent's favour */
    uint32_t era;         /* changes when WAL positions stop being comparable */
    usec_t patience, suspended_until;

    enum patroni_mode patroni;
    enum on_rival_primary on_rival;
    bool auto_failback, detach_false_primary;
    usec_t auto_failback_interval;

    int job_count;
    uint32_t jobs_dropped;
    struct job jobs[MAX_JOBS];
    struct job_run run;

    int count; /* the nodes from here on have never been used */
    struct node_state nodes[MAX_NODES];
};

/* topology.c */

void topology_init(struct topology *t);
/* A node whose host or port changed is a new node. */
void topology_configure(struct topology *t, const struct config *config, usec_t now);
/* Draws every conclusion from the evidence. Calling it again changes nothing. */
void topology_decide(struct topology *t, usec_t now);
/* Carries out an operator's request. Repeating one is harmless. Call topology_decide() next. */
MUST_CHECK bool topology_request(struct topology *t, const struct cluster_request *request,
                                 const struct config *config, usec_t now, struct error *err);
void topology_finish_job(struct topology *t);
/* How long the first job may run; 0 for no limit. */
usec_t topology_job_timeout(const struct topology *t, const struct config *config);
/* The node whose WAL the standbys are compared with, or NO_NODE. */
int topology_wal_source(const struct topology *t);

/* evidence.c */

void evidence_liveness(struct node_state *n, enum liveness liveness);
void evidence_contact(struct node_state *n, enum contact contact);
void evidence_survey(struct node_state *n, const struct server_facts *facts);
void evidence_report(struct node_state *n, enum node_role role, usec_t now);
/* Its address now leads to another server process, and the earlier one may still be running. */
void evidence_other_process(struct node_state *n);
void evidence_address(struct node_state *n, const struct node_address *address);
/* Sets claim.since itself. asked is when the agent was asked. */
void evidence_leader(struct node_state *n, struct leader_claim claim, usec_t asked);
void evidence_tags(struct node_state *n, bool noloadbalance);
void evidence_patroni_pause(struct topology *t, bool paused);

/* The role that it last claimed, to the monitor or to a child. */
enum node_role node_role(const struct node_state *n);
/* Whether a connection to it is likely to work, and its role is not in doubt. */
bool node_serving(const struct node_state *n);

/* election.c */

struct election {
    int primary; /* where writes should go */
    enum write_hold hold;
};

struct election election_choose(const struct topology *t, usec_t now);
bool node_foreign(const struct topology *t, const struct node_state *n);
/* Whether the cluster has moved on from this primary's timeline. */
bool node_stale(const struct topology *t, int node);

/* rival.c */

/* Whether the node shows a promotion that has been neither followed nor passed over. */
bool rival_is_undecided(const struct topology *t, int node);
/* Whether any node does, so that the incumbent must take no writes. */
bool rival_blocks_incumbent(const struct topology *t);
/* Whether it is another server that is out of recovery on the incumbent's own timeline. */
bool rival_is_copy(const struct topology *t, int node);
/* Whether writes may now move to the rival... */
bool rival_may_take_over(const struct topology *t, usec_t now);
/* ...or return to the incumbent. */
bool rival_may_be_passed_over(const struct topology *t, usec_t now);
/* Decides in the incumbent's favour against every promotion that is known. */
void rival_pass_over(struct topology *t);
/* Once no node is on a timeline that was passed over, its number is free for a real promotion. */
void rival_forget_if_gone(struct topology *t);

/* standing.c */

/* The standing that a node other than the primary would have if it were up. */
enum standing standing_judge(const struct topology *t, int node, usec_t now);
/* Completes "node 1 ...". */
const char *standing_text(enum standing standing);
