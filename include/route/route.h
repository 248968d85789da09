/* route.h - facts in, node out. Nothing here does I/O. */
#pragma once

#include "base/buf.h"
#include "base/clock.h"
#include "changes/commits.h"
#include "sql/facts.h"

/* Why a statement ran where it did. */
enum route_reason {
    REASON_BALANCED, /* a read, placed by weight: the only reason that lets it leave the primary */
    REASON_WRITE,
    REASON_NOT_A_READ,
    REASON_TRANSACTION,
    REASON_PINNED,
    REASON_PROTOCOL, /* the messages around it need one connection */
    REASON_RETRY,
    REASON_BALANCING_OFF,
    /* What the statement is: */
    REASON_ROW_LOCK,
    REASON_UNPARSED,
    REASON_SESSION_STATE,
    REASON_NODE_STATE,
    /* What it names: */
    REASON_LOOKUP,
    REASON_UNKNOWN_OBJECT,
    REASON_VOLATILE_FUNCTION,
    REASON_SEQUENCE,
    REASON_UNLOGGED_TABLE,
    REASON_FOREIGN_TABLE,
    REASON_TEMP_TABLE,
    REASON_CATALOG,
    REASON_LEARNED_WRITE,
    /* What the operator or the author asked for: */
    REASON_COMMENT,
    REASON_FUNCTION_LIST,
    REASON_PATTERN_LIST,
    REASON_REDIRECT,
    REASON_RULE,
    REASON_AFTER_WRITE,
    /* The state of the standbys: */
    REASON_READ_YOUR_WRITES,
    REASON_FALLBACK_DELAY,
    REASON_REPLICATION_DELAY,
    REASON_NO_STANDBY,
    ROUTE_REASON_COUNT,
};

const char *route_reason_name(enum route_reason reason); /* a lower_case label */
const char *route_reason_text(enum route_reason reason); /* a phrase for people */

/* What a transaction may have changed. Zeroed means nothing. */
struct write_set {
    bool schema;
    bool in_doubt;       /* a statement ran before its names were known */
    uint32_t generation; /* of the relation cache, when it first named a table here */
    struct table_set tables;
};

#define OWN_COMMITS 8

/* When one client last committed, for read_your_writes = session. */
struct own_commits {
    usec_t anything; /* the latest whose tables are not listed below */
    usec_t times[OWN_COMMITS];
    uint32_t tables[OWN_COMMITS];
};

#define MAX_DOUBTS 8

/* Statements that ran before their names were known. Judging them again tells what they wrote. */
struct doubts {
    uint64_t facts[MAX_DOUBTS]; /* ids */
    uint32_t count;
    uint32_t generation; /* of the relation cache, when the first ran */
    struct provisional_commit commit;
};

/* Routing's part of one client. Its fields are private to src/route. */
struct route_client {
    struct database *database;
    const char *user, *application;
    bool in_transaction;
    struct write_set writes;
    bool schema_in_doubt; /* its own DDL may have made the relation cache wrong for it */
    bool wrote, wrote_in_transaction;
    bool statement_rules; /* a rule for this client looks at the statement's text */
    int target;           /* as in struct verdict, for statements that no such rule matches */
    uint32_t config_generation;
    uint32_t role_key;
    uint32_t draw; /* the random number behind its per-session node */
    struct own_commits commits;
    struct doubts doubts;
};

/* At login. Borrows all three arguments for the client's life; the application's text may change.
 */
void route_client_init(struct route_client *client, struct database *database, const char *user,
                       const char *application);
/* Call when the application name or the configuration has changed. */
void route_client_refresh(struct route_client *client);

/* Whether the client is inside BEGIN, real or deferred. Set it before classifying a statement. */
static inline void
route_set_in_transaction(struct route_client *client, bool in_transaction)
{
    client->in_transaction = in_transaction;
}

static inline bool
route_in_transaction(const struct route_client *client)
{
    return client->in_transaction;
}

/* Adds DDL that no statement shows to the write set, as for COMMIT PREPARED. */
static inline void
route_note_schema_change(struct route_client *client)
{
    client->writes.schema = true;
}

/* Whether the write set has DDL in it. */
static inline bool
route_changed_schema(const struct route_client *client)
{
    return client->writes.schema;
}

/* What one statement needs, whatever the state of the session. */
struct verdict {
    enum route_reason reason;
    uint32_t pins;          /* enum pin: the text's own, and those of the functions it reaches */
    bool may_unpin;         /* as SQL_MAY_UNPIN, through a function */
    bool sets_locally;      /* as SQL_SETS_LOCALLY, through a function */
    bool changes_schema;    /* by its own text or through a function */
    bool changes_logins;    /* as SQL_CHANGES_LOGINS, likewise */
    bool renames_database;  /* as SQL_RENAMES_DATABASE, likewise */
    bool read;              /* certain to write nothing, leave nothing and use no sequence state */
    bool advances_sequence; /* it may leave a value for currval and lastval */
    bool missed;            /* the relation cache lacks one of its names */
    bool shows_transaction; /* it, or something it reaches, depends on the transaction's start */
    bool indirect;          /* may read relations that it does not name */
    bool user_function;     /* it reaches one, which is known only by the words of its source */
    bool primary_only;      /* a standby would answer wrongly, even in a read-only transaction */
    bool own_writes;        /* may read something in the client's write set */
    usec_t horizon;         /* a standby must have replayed the commits up to this moment */
    int target;             /* opaque: what rules and redirect lists ask for */
};

/* Judge a statement that missed again after the look-up: until then it counts as any write. */
void route_judge(struct route_client *client, const struct sql_facts *facts, const char *text,
                 size_t len, struct verdict *verdict);
/* Appends a sentence, or nothing, naming the table, function or setting behind the verdict. */
void route_explain(struct route_client *client, const struct sql_facts *facts,
                   const struct verdict *verdict, struct buf *out);
/* Folds one more statement of a unit into the unit's verdict. */
void route_merge(struct verdict *unit, const struct verdict *next);
/* Widens a verdict to everything in the database, for a snapshot that later statements will use. */
void route_widen(const struct route_client *client, struct verdict *verdict);

/*
 * The node for a unit whose verdict is REASON_BALANCED. Sets *reason. With nothing better, the
 * answer is cluster_primary(), which may be NO_NODE. prefer, unless NO_NODE, wins if it could
 * have been picked: the client's earlier units are still running there.
 */
int route_choose(struct route_client *client, const struct verdict *verdict, int prefer,
                 enum route_reason *reason);
/* Whether any read of this client could go to a standby now. False spares the caller the work. */
bool route_can_balance(struct route_client *client);
/* The node that per-session balancing gave this client, for SHOW POOL_NODES. */
int route_session_node(struct route_client *client);
/* A connection to the standby failed: this process sends it no reads for a moment. */
void route_avoid(int node);
/*
 * The statement failed on a standby for being a write, then succeeded on the primary. This also
 * counts as its commit, so call it before the client is sent ReadyForQuery.
 */
void route_remember_write(struct route_client *client, const struct sql_facts *facts);

/* Adds what the statement may change to the client's write set. Call before sending it. */
void route_note_writes(struct route_client *client, const struct sql_facts *facts,
                       const struct verdict *verdict);
/* The write set may just have committed. Call before the client can learn so. */
void route_commit(struct route_client *client);
/* For a statement that missed, once judged: counts the DDL that its functions may have run. */
void route_commit_late(struct route_client *client, const struct sql_facts *facts,
                       const struct verdict *verdict);
/* Nothing is in flight and no transaction is open: empties the write set. */
void route_forget_writes(struct route_client *client);
/* A notification arrived, so something committed that its sender may not have been told of yet. */
void route_notified(struct route_client *client);

/*
 * Filling the relation cache. The caller runs the query on a primary connection outside any
 * transaction block, with search_path set to pg_catalog and jit off, and passes back the rows as
 * text. No row exceeds 140 kB. Look-ups that keep failing end in a cautious verdict, not a miss.
 * The query and its results are ASCII, so the client's encoding does not matter.
 */
struct lookup;
/* Claims the names that are missing and unclaimed. NULL if there are none. */
struct lookup *lookup_begin(struct route_client *client, const struct sql_facts *const *facts,
                            size_t count);
const char *lookup_query(const struct lookup *lookup);
void lookup_row(struct lookup *lookup, const char *const *values, size_t count);
/* Publishes the rows, or counts a failure. Frees the look-up. */
void lookup_end(struct lookup *lookup, bool succeeded);
/* Gives the claims up with no verdict on the names, as when its client has gone. */
void lookup_free(struct lookup *lookup);

/* Before forking; and by the supervisor once a child has been reaped. */
void route_create(void);
void route_reclaim(int child);
/* In each child, before the calls above. */
void route_start(int child);
