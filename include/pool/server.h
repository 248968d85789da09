/*
 * server.h - one connection to a server, and what is known of the session behind it
 *
 * The pool owns every server. While one is lent, the borrower sets the stream's handler, keeps the
 * description true, and ends the loan with exactly one of the four calls below.
 */
#pragma once

#include "backend/pending.h"
#include "backend/prepared.h"
#include "backend/settings.h"
#include "net/stream.h"
#include "wire/message.h"

enum server_state {
    SERVER_OPENING,
    SERVER_IDLE,
    SERVER_LENT,
    SERVER_RESETTING,
    SERVER_DRAINING, /* waiting out replies, or a cancel, that a former borrower left */
    SERVER_CLOSING,  /* waiting for the server to close its end */
};

/* What a connection may be running, as far as a cancel is concerned. */
enum running_work {
    WORK_ANY, /* it may commit */
    WORK_READS,
};

enum isolation {
    ISOLATION_UNKNOWN,
    ISOLATION_READ_COMMITTED,
    ISOLATION_REPEATABLE_READ,
    ISOLATION_SERIALIZABLE,
};

enum isolation isolation_named(const char *name);

/* One value that changes with anything that decides whether and how the session's user logs in. */
extern const char login_digest_query[];

/* Under which settings the backend's cached plans were made. session/plan_cache.h has the rules. */
enum cached_plans {
    PLANS_NONE,
    PLANS_COMMON,  /* all under the connection's settings, so any client with those may use them */
    PLANS_PRIVATE, /* some perhaps under others, so only the client that made them may */
};

/* The part of the description that can be copied to another process as it is. */
struct server_traits {
    int slot;
    usec_t born;
    uint32_t generation, epoch; /* its pool's and its node's, when it was opened */
    enum isolation default_isolation;
    uint64_t postmaster;   /* differs after the server has restarted */
    uint64_t login_digest; /* 0 if the server would not say */
    bool settings_unknown, statements_unknown;
    bool with_password, encrypted;
    bool login_trigger;        /* an event trigger ran at its login, and is not to be ignored */
    bool starts_as_login_role; /* no default for the setting "role" makes it another */
    uint8_t sslmode;           /* backend_sslmode, when it was opened */
    int relayed_by;      /* the child that has its TLS state, if that is another; or NO_CHILD */
    bool used_sequences; /* currval and lastval may have values */
    enum cached_plans plans;
};

struct server {
    struct stream stream;
    struct pool *pool;
    int node;
    enum server_state state;
    bool dedicated;   /* opened with one client's own startup packet, so never reused */
    bool spoiled;     /* something about it is in doubt, so never reused */
    unsigned cancels; /* in flight; the stream's handler runs when the last one ends */
    struct server_traits traits;

    const struct settings *settings; /* changed since login */
    const struct settings *reported; /* by ParameterStatus */
    struct prepared_set prepared;
    uint64_t unnamed; /* the unnamed statement's id, or 0 */
    /* For borrowers, to see whether anything has happened since they last had it. */
    uint64_t names_mark, sequence_mark;
    uint64_t planner; /* the one client that made all the cached plans; 0 if there is no such one */

    struct pending_queue pending;
    char status;         /* of the last ReadyForQuery */
    bool unsynced;       /* extended messages have been sent since the last Sync or Query */
    bool copy_in;        /* the server is reading CopyData */
    uint32_t reply_left; /* of a reply that is passing through in pieces */
    bool reply_wanted;   /* whether those pieces go to a client */
    void *borrower;
    void (*on_gone)(
        struct server *); /* for a borrower that may still have it when the pools stop */

    /* The pool's own. */
    TAILQ_ENTRY(server) link, idle_link;
    usec_t idle_since;
    struct timer timer;
    unsigned readies_owed;
    enum running_work abandoned; /* a borrower that knows sets it just before server_close() */
    bool clean;                  /* has no state beyond its description, once those have come */
    struct opening *opening;
};

/* Nothing is owed, no transaction is open and the description is true. */
void server_release(struct server *s);
/*
 * Its client has left with nothing owed. Runs reset_query_list, or DISCARD ALL if told to, and
 * closes it if it has state beyond its description that this did not remove.
 */
void server_reset(struct server *s, bool use_list, bool has_state);
/* As server_release(), but first runs DISCARD PLANS. */
void server_discard_plans(struct server *s);
/* Throws away the replies to this many Syncs and Queries, which changed no state, then releases. */
void server_drain(struct server *s, unsigned readies_owed);
/* Ends the connection, with server_cancel_abandoned() if something is running. */
void server_close(struct server *s);

/*
 * Relays a cancel that a client or an operator asked for, and no other. Takes requester, a socket
 * or -1, and closes it when that is done.
 */
void server_cancel(struct server *s, int requester);
/* Cancels work that nobody waits for, unless that could release a commit that is hidden. */
void server_cancel_abandoned(struct server *s, enum running_work work);

uint32_t server_pid(const struct server *s);
/* Its node has gone down, moved or changed role. */
bool server_is_cut_off(const struct server *s);
/* It has been neither cut off nor retired. */
bool server_is_current(const struct server *s);
void server_note_parameter(struct server *s, const struct message *m);
int server_major_version(const struct server *s); /* 0 if it has not said */
/*
 * PostgreSQL 13 reports each assignment as it happens, and later versions the net change before
 * ReadyForQuery. Only that can be passed on: in between, RESET shows the server's own default.
 */
bool server_reports_early(const struct server *s);
/* The session has run DISCARD ALL. */
void server_note_discard(struct server *s);
