/* pool.h - borrowing server connections */
#pragma once

#include "auth/credential.h"
#include "cluster/database.h"
#include "config/config.h"
#include "pool/server.h"
#include "shared/tenants.h"

/* A client that has shown no password. password.c keeps it from connections that needed one. */
struct guest {
    LIST_ENTRY(guest) link;
    /* The node wants a password. A guest that is only waiting to log in there may leave. */
    void (*challenged)(struct guest *, int node);
};

/* A copy of an entry of the login cache, and the question that it answers. */
struct last_login {
    const struct settings *startup, *report;
    usec_t checked_at; /* 0 if there was no entry */
    uint64_t cache_version;
    uint32_t cluster_version;
    bool as_guest;
    uint8_t isolation;
    struct session_timeouts timeouts;
};

/* One database and user: this child's pools for them, by node. */
struct account {
    UT_hash_handle hh;
    struct account_key {
        const struct cluster *cluster;
        char database[NAME_SIZE], user[NAME_SIZE]; /* as the servers know them */
        char alias[NAME_SIZE]; /* the name that its clients give for the database, which rules match
                                */
    } key;
    struct database *database; /* a reference */
    unsigned refs;
    struct limits limits;       /* read them with account_limits() */
    uint64_t limits_generation; /* of the configuration, plus one */
    bool has_tenants;           /* it has joined them, for its first client or pool */
    struct tenant tenants[TENANT_KINDS];
    bool snapshots_need_primary; /* a standby has refused one of its READ ONLY transactions */
    usec_t no_standby_before;    /* a standby has refused its password */
    usec_t no_snapshots_before;  /* one of those transactions has conflicted with recovery */
    usec_t no_lookup_before;     /* a look-up on a client's own connection has timed out */
    usec_t slow_lookups_until;   /* one has lately kept other clients waiting */
    struct {
        unsigned count;
        usec_t last;
    } held_departures; /* a run of clients that left before their look-ups */
    struct last_login last_login;
    struct {
        uint64_t cache_version;
        usec_t at;
    } last_demand; /* for its password, as the login cache had it */
    LIST_HEAD(, guest) guests;
    unsigned password_count; /* of this child's pooled connections, those that needed one */
    struct pool *pools[MAX_NODES];
    struct credential credential; /* what a client of this child has proved, if any has */
};

/* Each returns a reference. account_get() resolves the name that a client gave for the database. */
struct account *account_get(const char *database_name, const char *user);
struct account *account_in(struct database *database, const char *alias, const char *user);
struct account *account_ref(struct account *account);
void account_put(struct account *account);
/* A guest leaves by LIST_REMOVE. */
MUST_CHECK bool account_admit_guest(struct account *account, struct guest *guest);

void account_refresh_limits(struct account *account);

static inline const struct limits *
account_limits(struct account *account)
{
    if (account->limits_generation != (uint64_t)conf->generation + 1)
        account_refresh_limits(account);
    return &account->limits;
}

/* Counts a client for its database and its user. Their limits do not apply to an exempt one. */
MUST_CHECK bool account_add_client(struct account *account, bool exempt, struct error *err);
void account_remove_client(struct account *account);
/*
 * Whether a limit of its database or user forbids another connection, and a wait on this node could
 * be in vain: the pool there has none, or the client is itself keeping one of those that count.
 */
bool account_cannot_grow(struct account *account, int node, bool keeps_one);

/* Why there is no connection. */
struct refusal {
    bool unreachable;   /* the node is not serving, as opposed to refusing this login */
    bool authenticated; /* the server had already said AuthenticationOk */
    bool challenged;    /* it had asked for a password */
    bool queue_full;    /* a limit on waiting clients, which says nothing about the node */
    struct error error;
    struct message reply; /* the server's own ErrorResponse; size is 0 if there was none */
};

/* A place in a pool's queue. The pool never times one out: its owner does. */
struct waiter {
    /* Runs once, outside the caller's own calls, with a server or else a refusal. */
    void (*done)(struct waiter *, struct server *, const struct refusal *);
    usec_t since;
    bool session_mode;         /* which default pool size applies */
    bool keeps;                /* it will keep the connection, so one is worth fetching from afar */
    bool logged_in;            /* its client is, so a refused login is no answer to it */
    bool exempt_from_limits;   /* its dedicated connection is not counted, and goes first */
    bool login_only;           /* that connection is asked nothing after its login */
    bool slot_only;            /* that connection is not opened: it only wants the slot for one */
    bool is_client;            /* limits on waiting clients apply to it */
    bool counted;              /* the pool has counted it against those */
    const struct buf *startup; /* if set, a dedicated connection is opened with this packet */
    /* How a dedicated connection answers a server that wants a password; by default as the pool. */
    const struct credential *credential;
    union {
        bool (*relay)(struct waiter *, const struct message *request, struct error *);
        void (*take_slot)(struct waiter *, int slot); /* for slot_only, in place of done */
    };

    struct pool *pool; /* NULL unless it is waiting */
    struct server *opening;
    TAILQ_ENTRY(waiter) link;
};

/*
 * An idle connection, if one is at hand and nobody is ahead. Prefers one with this sequence mark,
 * then one with these settings.
 */
struct server *pool_take(struct account *account, int node, uint64_t mark,
                         const struct settings *settings);
MUST_CHECK bool pool_wait(struct account *account, int node, struct waiter *w, struct error *err);
void pool_leave(struct waiter *w); /* accepts one that is not waiting */
unsigned pool_waiter_count(const struct account *account, int node); /* in this child */
/* Whether it waits because of a limit, rather than for a login or a handover. */
bool pool_is_full(const struct waiter *w);
/*
 * Says why it has waited in vain, in words that its client may see. Appends to holders, for the
 * log, who has the connections. Returns whether pinned clients have most of them.
 */
bool pool_explain_wait(const struct waiter *w, struct error *err, struct buf *holders);

/* Whether somebody, in any child, is waiting for what this connection's release would give. */
bool server_is_wanted(const struct server *s);
/* Retires all connections of its user and database, on every node and in every child. */
void server_retire_pool(const struct server *s);

void pools_start(int child);
unsigned pools_server_count(void); /* with those that it relays */
/* TLS connections that this child relays for others. It does not exit while there are any. */
unsigned pools_relay_count(void);
/* Gives away or closes the idle connections, and calls done once none is left. */
void pools_retire(void (*done)(void));
/* Closes everything at once, cancelling what is running. Lent connections must be back first. */
void pools_stop(void);
