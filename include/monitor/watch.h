/*
 * watch.h - the monitor's private view of each node, and how its parts call each other
 *
 * Those that do I/O only record evidence and call monitor_reconsider(). Deciding, saving and
 * publishing happen together at the end of that turn of the loop.
 */
#pragma once

#include "background/pq.h"
#include "monitor/knock.h"
#include "monitor/survey.h"

#define MAX_ADDRESSES 8

struct name_lookup;

/* Name look-ups, and checks that the node answers. */
struct health {
    struct node_address addresses[MAX_ADDRESSES]; /* from the last look-up that succeeded */
    int address_count;
    struct name_lookup *lookup;
    struct timer lookup_timer;
    usec_t looked_up;
    bool lookup_failed;

    struct knock knocks[MAX_ADDRESSES];
    int knocking;
    bool second_choice; /* the addresses being tried are not the preferred ones */
    bool again;
    bool accepting; /* the last knock was answered, so it is for the session to show life */
    struct timer timer;
    usec_t began, counted; /* the last check, and the last one that counted */
    int failures;
};

/* Second connections, to see whether they reach the same server. */
struct twin {
    struct pq pq;
    int left, agreed;
    bool verified;
    usec_t checked;
};

/* The monitor's own session on the node. */
struct link {
    struct pq pq;
    int credential, database; /* which of the candidates */
    bool worked;              /* some login has, since the last reload */
    bool gave_way;            /* it left its first database for someone's DROP or CREATE */
    bool complained;
    usec_t retry_at, backoff;
    struct timer retry;

    struct survey survey;
    unsigned due, unsupported, failing; /* sets of QUERY_BIT() */
    enum query running;
    bool in_round;
    usec_t sent, opened, next_sr_check;
    usec_t facts_expire; /* unless another round ends first */
    struct timer round, stall;
};

/* A standby's position. */
struct replay {
    uint64_t position;
    usec_t asked, answered; /* 0 if it has not been asked on this connection */
    usec_t until;
};

struct watch {
    int id;
    struct node_state *state;
    struct health health;
    struct link link;
    struct twin twin;
    struct replay replay;
    struct node_details details;
    enum standing announced;
};

extern struct cluster *monitored_cluster;
extern struct topology topology;
/* NULL for a node that is not configured. */
extern struct watch *watches[MAX_NODES];

static inline const struct node_config *
watch_config(const struct watch *w)
{
    return &conf->nodes[w->id];
}

/* monitor.c */
void monitor_reconsider(void);
/* Only positions have changed. */
void monitor_republish(void);
/* Copies the topology to shared memory now. */
void monitor_checkpoint(void);

/* names.c */
void names_look_up(struct watch *w);
void names_stop(struct watch *w);
bool address_equal(const struct node_address *a, const struct node_address *b);

/* health.c */
void health_check_soon(struct watch *w);
/* The node has answered a query, or clearly refused a login. */
void health_answered(struct watch *w);
/* It has not: its name is unknown, or a connection, login or query failed or took too long. */
void health_unreachable(struct watch *w, const char *why);
void health_stop(struct watch *w);

/* login.c */
/* The node answers: logs in, unless that is under way or must wait. */
void login_consider(struct watch *w);
/* Forgets which logins failed. */
void login_reset(struct watch *w);
/* Keeps the session only if the settings would still open the same one. */
void login_reload(struct watch *w);
/* Replaces a healthy connection. */
void login_again(struct watch *w);
void login_open(struct watch *w, struct pq *pq, const struct pq_handler *handler);
void login_succeeded(struct watch *w);
void login_failed(struct watch *w, const struct error *err);
/* Takes the rows of QUERY_LOCKS. True if the monitor has moved to another database. */
bool login_give_way(struct watch *w, const PGresult *locked);

/* login_error.c */
/* Whether a failed login or query shows that a PostgreSQL server is running there. */
bool login_error_proves_life(const struct error *err, bool timed_out);

/* link.c */
extern const struct pq_handler link_handler;
void link_ask(struct watch *w, enum query query);
/* Brings the facts up to date now. */
void link_survey(struct watch *w);
void link_close(struct watch *w);

/* twin.c */
void twin_check(struct watch *w);

/* sampler.c */
void sampler_start(void);
void sampler_stop(void);
/* Children may want positions. */
void sampler_wake(void);
/* The link has read QUERY_POSITIONS. */
void sampler_take(struct watch *w);
/* Call before each decision... */
void sampler_judge_progress(void);
/* ...and after it. */
void sampler_follow_era(void);
/* Fills in the position of a view that has none. Returns why it is unknown, or NULL. */
const char *sampler_describe(struct watch *w, struct node_view *view);

/* publish.c */
void publish_all(void);
/* Whether the monitor has just woken from a gap, and holds writes while it asks the nodes again. */
bool publish_catching_up(void);
/* Logs what has changed since it was last called. */
void publish_announce(void);
/* A restarted monitor calls this so as to announce nothing twice. */
void publish_resume(void);
void publish_log_delay(struct watch *w);
