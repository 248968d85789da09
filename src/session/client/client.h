/*
 * client.h - one client, as the files of src/session share it
 *
 * src/session/README.md explains how the parts fit and why they are correct.
 */
#pragma once

#include "base/log.h"
#include "base/table.h"
#include "net/socket.h"
#include "pool/pool.h"
#include "route/route.h"
#include "session/client/output.h"
#include "session/exec/oversight.h"
#include "session/exec/plan_cache.h"
#include "session/exec/role_commands.h"
#include "session/state/statement.h"
#include "wire/request.h"

enum client_phase {
    PHASE_STARTUP, /* reading the first packet */
    PHASE_LOGIN,   /* waiting for a server to confirm the login */
    PHASE_READY,
    PHASE_RELAY,   /* a replication connection: bytes pass unread */
    PHASE_CLOSING, /* holds nothing but its last output */
    PHASE_GONE,
};

/* How the messages now in flight relate to the client's transaction. */
enum run_mode {
    RUN_PRIMARY,    /* as the client sent them */
    RUN_STANDBY,    /* whole units of reads, outside any transaction */
    RUN_STANDALONE, /* reads run by themselves, while the client's transaction is elsewhere or held
                     */
    RUN_SNAPSHOT,   /* a REPEATABLE READ READ ONLY transaction that lives on a standby */
};

/* After an error that the server will not be following up itself. */
enum skip {
    SKIP_NOTHING,
    SKIP_TO_SYNC,
    SKIP_ONE, /* the next message is a Query or FunctionCall, and its error has been sent */
};

/* What a pending entry changes. On one that ends a unit, amount is its size in the replay. */
enum effect {
    EFFECT_NONE,
    EFFECT_PREAMBLE, /* amount: 1 on the last entry */
    EFFECT_NAME,     /* subject: a name; object: the statement that it gets, or NULL */
    EFFECT_DESCRIBE, /* subject: a name; object: the statement being described */
    EFFECT_REPARSE, /* subject: a copy of the server's name for it; object: the statement or NULL */
    EFFECT_RECHECK, /* as the last, for the Describe that follows */
    EFFECT_EVICT,
    EFFECT_QUERY, /* subject: the unnamed name; object: progress or NULL */
    EFFECT_STEPS, /* object: progress */
    EFFECT_CHORE,
    EFFECT_PLANS, /* DISCARD PLANS */
};

/* The proxy's own work on a connection, between two of the client's transactions. */
enum chore {
    CHORE_NONE,
    CHORE_LOGIN,
    CHORE_SETTINGS,
    CHORE_DESCRIBE,
    CHORE_PINS,
    CHORE_LOOKUP,
    CHORE_AWAIT_LOOKUP, /* another child's */
};

enum wait_purpose {
    PURPOSE_NONE,
    PURPOSE_LOGIN,
    PURPOSE_UNIT,
    PURPOSE_TERMINATION_CHECK, /* was the client's backend terminated, or did the whole server go?
                                */
};

/* A transaction that the client believes to be open, though no server has it yet. */
struct early {
    struct statement *begin; /* NULL for the implicit transaction of an unfinished unit */
    bool read;               /* a statement has run in it */
    bool failed;
    bool opening;         /* it has been sent to a server, but may yet be taken back */
    bool begin_is_portal; /* the unnamed portal is still BEGIN's */
};

/* Only portals that the proxy must recognise when they run are recorded. */
struct portal {
    struct portal *next;
    struct statement *statement;
    struct buf bound; /* the setting names that Bind gave; for a command, its result formats */
    struct table result;
    const char *tag; /* NULL means SELECT and a count */
    bool started;
    size_t rows_sent, offset;
    char name[NAME_SIZE];
};

/* The message at the head of the input, with what is known of it. */
struct client_message {
    struct request r;
    const struct sql_facts *facts; /* of its text, statement or portal; NULL if it has none */
    struct name_view view;         /* of the statement that it names */
    struct portal *portal;
};

struct client {
    struct stream stream;
    LIST_ENTRY(client) link;
    enum client_phase phase;
    int spent_socket; /* in PHASE_GONE: closed when the client is freed */
    struct timer timer;
    usec_t timer_due;
    struct deferred later;
    usec_t connected_at, login_began;
    usec_t active_at; /* when one of its sockets last had news */

    /* Who it is */
    char host[ADDRESS_TEXT_SIZE];
    int port;
    bool is_local, logged_in, declined_tls, declined_gss;
    bool session_mode, dedicated, replication;
    bool has_spoken;
    uint16_t minor;
    int entry; /* in the shared table, or -1 */
    struct account *account;
    char application[NAME_SIZE];
    struct log_subject subject;
    struct route_client route;
    struct login *login; /* login.c's own */
    struct oversight oversight;
    struct overrides overrides;
    struct buf startup_packet; /* while a dedicated connection may be needed */

    /* Its connections. server is the one in conversation; primary is kept between conversations. */
    struct server *server, *primary;
    enum run_mode run;
    enum route_reason reason;
    usec_t leased_at;
    struct {
        enum wait_purpose purpose;
        int node;  /* NO_NODE means whichever is the primary */
        int asked; /* the node whose pool it is waiting in */
        unsigned attempts;
        bool held;     /* by a pause, and so in no pool */
        bool vouching; /* an admin user's login, on a connection outside the limits */
        struct waiter waiter;
        struct error *last_failure;
        usec_t review_at; /* 0 unless it is in review.c's queue */
        TAILQ_ENTRY(client) review_link;
    } wait;
    struct {
        struct buf farewell; /* the FATAL that the lost connection ended with */
        uint64_t postmaster;
    } inquest;

    /* Its input */
    uint32_t unit;         /* counts the Syncs and Queries sent */
    unsigned readies_owed; /* of those, the unanswered */
    uint32_t segment_left; /* bytes that have been routed but not yet sent */
    uint32_t local_left;   /* bytes that the proxy has decided to answer itself */
    enum skip failing;
    bool unit_started; /* extended messages of its own have been sent since its last Sync */
    bool barrier;      /* send nothing more until all replies are in */
    bool flushed;      /* nothing has been sent since the last Flush */
    bool query_waits;  /* the barrier is for statements that a Query needs */
    bool stale_result; /* and one of those has changed its result type */
    bool owes_ready;
    bool starved; /* half a message has arrived */
    bool leaving;
    bool cancelled;
    bool only_reads; /* nothing in flight can have a lasting effect */
    struct {
        uint32_t left; /* of a streamed message */
        char type;
        bool wanted;
        struct sql_stream *scanner; /* until the end of its text */
        const struct sql_facts *facts;
        char *name;
    } passing;
    struct reply_buffer reply_buffer;

    /* Going faster: see quick.h */
    struct batch_item *item; /* its unit is on a connection that it shares */
    bool alone;         /* its next unit has failed by a quicker way, and takes the ordinary one */
    bool unit_is_first; /* nothing of its own has been sent on this lease */
    struct {
        usec_t began; /* 0 unless a simple unit is running */
        uint64_t shape;
        size_t reply_bytes;
        struct auto_statement *promotion;
        uint32_t generation;
        bool promoted;
    } timing;

    /* Taking back what has been sent */
    struct buf replay;
    uint32_t unit_bytes; /* of the replay, those of the unit being sent */
    uint32_t attempt;
    bool retryable;
    bool saw_result; /* among the replies that are being held */
    uint8_t preambles_owed;
    bool retried;          /* the next unit has failed on a standby */
    bool refused_as_write; /* with an error that says it needs the primary */
    bool suspect_cleared;
    uint8_t preamble_failures;
    usec_t no_standby_before;        /* one has refused its preamble */
    const struct sql_facts *suspect; /* the statement to blame, if the retry succeeds */

    /* Its transaction */
    struct early early;
    bool plain_transaction; /* open on the primary, but a read elsewhere would see the same */
    bool abort_due;         /* the open transaction has yet to be told of an error elsewhere */
    struct role_commands *role_commands;
    struct {
        struct statement *statement; /* the unnamed portal ran aside and is gone from there */
        struct buf bind;
        bool in_block; /* so it outlives a Sync */
    } ghost;
    struct {
        uint64_t facts; /* the id, if the last statement on this lease was a plain write */
        uint32_t unit;
    } last_write;

    /* Its session state */
    const struct settings *startup, *settings;
    const struct settings *login_report, *told;  /* by ParameterStatus, at login and since */
    const struct settings *touched;              /* since the last read-back */
    bool touch_in_doubt;                         /* something may have been rolled back */
    bool settings_moving;                        /* the server's may differ from settings */
    enum isolation default_isolation, isolation; /* at login, and with its settings */
    struct sql_dialect dialect;
    struct names names;
    bool unnamed_unbound, undescribed;
    uint32_t missed_elsewhere; /* how many of missed, from the first, ran on a standby */
    struct buf described_types;
    struct portal *portals;
    uint32_t pins; /* enum pin, but for PIN_STATEMENT: see client_pins() */
    bool check_pins, temp_unnamed, explain_ready;
    const struct settings *temp_names;
    uint64_t sequence_mark;
    struct plan_cache plan_cache;
    const struct sql_facts *explained; /* its names are to be looked up, though it has not run */
    struct buf missed; /* references to the facts that the relation cache could not judge */

    struct {
        enum chore kind;
        bool failed, answered;
        uint64_t value;
        const struct settings *found;
        struct lookup *lookup;
    } chore;
};

_Static_assert(sizeof(struct client) <= 2048,
               "the next size of block doubles an idle client's cost");

/* client.c: coming and going */
void client_advance(struct client *c);
void client_advance_later(struct client *c);
/* Before its turn, if every other client may have had one since its last. */
void client_prefetch(const struct client *c);
COLD void client_fatal(struct client *c, const struct error *err);
void client_close(struct client *c); /* once its output has been written */
void client_end(struct client *c);   /* c stays valid until the end of the turn */
void client_wake_at(struct client *c, usec_t when);
uint32_t client_pins(const struct client *c);
/* As the client sees it. Meaningful while nothing is in flight. */
char client_status(const struct client *c);
struct client *client_by_entry(int entry);
/* Within max_client_conn. During a smart stop it refuses, and closes the client itself. */
MUST_CHECK bool client_admit(struct client *c);

/* login.c */
void startup_advance(struct client *c);
void login_free(struct client *c);
void login_granted(struct client *c);
COLD void login_refused(struct client *c, const struct refusal *why);
void login_checked(struct client *c);
void login_go_dedicated(struct client *c);
const struct credential *login_credential(const struct client *c); /* what it has proved, or NULL */
COLD void login_try_again(struct client *c);

/* cancel.c */
void cancel_start(void);
/* May take the socket out of the stream. */
void cancel_request(struct stream *requester, uint32_t pid, const uint8_t *key, size_t key_len);

/* dispatch.c: the client's messages, in order. Those that return false have to wait. */
bool dispatch(struct client *c); /* returns whether anything was done */
/* Fails the message at the head of the input. Nothing may be in flight. */
COLD void dispatch_fail(struct client *c, const struct error *err, const char *routine);
/* Whether all replies are in; if not, sees to it that they will come. */
bool pipeline_drained(struct client *c);
/* Takes a message out of the input. sent says whether it went to the server. */
void dispatch_consume(struct client *c, const struct request *r, bool sent);
void dispatch_abandon(struct client *c); /* a streamed message, when the client goes */

/* plan.c: looking ahead at the next unit */
enum unit_kind {
    UNIT_UNDECIDED,
    UNIT_NEEDS_PRIMARY, /* verdict.reason says why */
    UNIT_READS,
    UNIT_PARSES, /* it runs nothing */
};
struct lookahead {
    enum unit_kind kind;
    uint32_t len;
    bool whole; /* it ends with its Sync, or is a Query */
    struct verdict verdict;
};
void lookahead_unit(struct client *c, const struct client_message *first, bool in_transaction,
                    struct lookahead *plan);
/* The verdict on a statement, or on the one that it executes, for this client. */
void lookahead_classify(struct client *c, const struct sql_facts *facts, const char *text,
                        size_t len, struct verdict *verdict);

/* place.c: where the next message goes */
bool route_unit(struct client *c, const struct client_message *o);
void route_unit_granted(struct client *c);
/* Where the statement would go if it came next, as a unit by itself. */
int route_unit_explain(struct client *c, const struct sql_facts *facts, const char *text,
                       size_t len, struct verdict *verdict, enum route_reason *reason);
/* What keeps all of its reads on the primary; REASON_BALANCED if nothing does. */
enum route_reason route_unit_obstacle(struct client *c);
void route_unit_segment_end(struct client *c, char last_type);
enum isolation transaction_isolation(const struct client *c, const struct sql_facts *begin);

/* lease.c: getting and giving back connections */
void lease_acquire(struct client *c, enum wait_purpose purpose, int node);
void lease_check_wait(struct client *c, usec_t now);
void lease_stop_waiting(struct client *c);
void lease_conclude(struct client *c);
/* Forgets the connection and what it owes. The caller hands it back to the pool. */
void lease_drop(struct client *c, struct server *s);
void lease_end_all(struct client *c);

/* write_hold.c: a primary that may have been replaced */
/* How often a client with no pool to wait in looks at the nodes again. */
#define POLL_PERIOD (10 * MSEC)
/* When a wait for a primary that began at `since` has lasted too long. */
usec_t write_hold_deadline(usec_t since);
void write_hold_describe(const struct cluster *cluster, struct error *err);
/* Whether the server's next reply must stay unread. It may end the connection, or the client. */
bool write_hold_blocks_reply(struct client *c, struct server *s);

/* review.c: a client that waits in a pool looks at the nodes and its deadline this often */
#define WAIT_CHECK_PERIOD (250 * MSEC)
void wait_timer_start(struct client *c);
void wait_timer_stop(struct client *c); /* accepts one that is not queued */

/* send.c: writing to the server in conversation */
#define OWN_NAME "pgproxy:own"
void pipeline_expect(struct client *c, struct pending entry);
void pipeline_sync(struct client *c, enum effect effect);
void pipeline_flush(struct client *c);
void pipeline_close(struct client *c, char what, const char *name, enum effect effect);
/* Runs the proxy's own statement, leaving the client's statements and portals alone. */
void pipeline_run_own(struct client *c, const char *text, const char *portal, enum fate fate,
                      enum effect effect);
/* Binds a client's values, which are all of a Bind after its names, to text of our choosing. */
void pipeline_bind_own(struct client *c, const char *text, const struct statement *types,
                       const char *portal, const uint8_t *values, size_t len);
/* Aborts the server's transaction, as the error that the client was given would have. */
void pipeline_abort(struct client *c);
/* Appends an SQL literal that is plain ASCII whatever the bytes are. */
void put_literal(struct buf *sql, const char *text);
/* Appends one set_config() call to a SELECT, starting that if sql is empty. NULL resets. */
void put_set_config(struct buf *sql, const char *name, const char *value, bool local);

/* carry.c: bringing a connection into the client's state */
void settings_sync_connection(struct client *c);
void settings_sync_if_changed(struct client *c);
void carry_end_preamble(struct client *c);
void carry_set_settings(struct client *c, const struct settings *settings);
/* A new reference to the best that is known of the settings that a Parse meets now. */
const struct settings *carry_parse_settings(const struct client *c);
void settings_sync_parameters(struct client *c, const struct settings *report);
void settings_sync_parameter(struct client *c, const char *name, const char *value);

/* forward.c: one message to the server */
bool forward(struct client *c, struct client_message *o);
void forward_tail(struct client *c, const uint8_t *bytes, struct tail tail);
void forward_streamed_end(struct client *c);
struct statement *forward_new_statement(struct client *c, const struct client_message *o);
/* Whether the client may have one more named statement, of this length. */
bool forward_within_limits(struct client *c, size_t len, struct error *err);
void forward_describe_own(struct client *c, struct name *name, struct statement *st,
                          enum fate fate);

/* reparse.c: statements follow their client */
bool statement_sync_for_use(struct client *c, const struct client_message *o, const char **name);
bool statement_sync_for_sql(struct client *c, const struct sql_facts *facts, bool is_query);
bool statement_sync_for_parse(struct client *c, const struct client_message *o);
/* Call before telling the client that a statement could not be parsed again. */
COLD void statement_sync_failed(struct client *c);
void statement_sync_evict(struct client *c, const char *name);
void statement_sync_trim(struct client *c, unsigned room);
void statement_sync_reply(struct client *c, const struct pending *entry, const struct message *m);

/* effects.c: what running a statement does to the client's state */
void side_effects_note(struct client *c, const struct sql_facts *facts, const char *text,
                       size_t len);
/* Counts and logs a statement. */
void statement_log_sent(struct client *c, const struct server *s, const struct sql_facts *facts,
                        enum route_reason reason, const char *text, size_t len);
bool side_effects_need_primary(struct client *c, const struct sql_facts *facts, const char *text,
                               size_t len, struct error *err);
/* Whether the statement may change what a function reads, in a way that no step shows. */
bool side_effects_hide_settings(const struct verdict *v);
void effects_touch(struct client *c, const char *name, bool reset);
void statement_log(struct client *c, const char *text, size_t len);

/* steps.c: following SET, PREPARE and their like to their completion */
struct utility_run;
bool utility_needs_tracking(const struct sql_facts *facts);
/* Writes the Query, with the client's startup values restored after each RESET. */
struct utility_run *utility_send_query(struct client *c, const struct client_message *o);
void utility_send_execute(struct client *c, const struct portal *portal,
                          const struct message *execute);
void utility_bind(struct client *c, const struct request *bind, struct portal *portal);
const struct sql_facts *utility_prepared_facts(const struct client *c,
                                               const struct sql_step *prepare, const char *text);
/* Sees each reply. Returns whether it is to be passed on as it is. */
bool utility_reply(struct client *c, struct utility_run *progress, const struct message *m);
/* The facts of the text whose steps an entry follows, or NULL. */
const struct sql_facts *utility_facts_of(const struct pending *entry);
bool utility_is_hiding(const struct utility_run *progress);
void utility_free(struct utility_run *progress);
void utility_discard_all(struct client *c);
void utility_deallocate_all(struct client *c);

/* portal.c */
struct portal *portal_find(struct client *c, const char *name);
struct portal *portal_add(struct client *c, const char *name, struct statement *st);
void portal_remove(struct client *c, const char *name);
void portals_clear(struct client *c);
bool portals_full(const struct client *c);

/* reply.c: the server's messages */
void reply_advance(struct client *c);
void reply_set_name(struct client *c, struct name *name, struct statement *st);
/* Releases what an entry holds, applying nothing. */
void reply_discard_entry(struct client *c, struct server *s, const struct pending *entry);
void reply_on_server_event(struct stream *stream);

/* recover.c: failures that the client need not see */
void recover_hold(struct client *c);
void recover_arm(struct client *c);
void recover_unit_done(struct client *c, uint32_t bytes);
void recover_forget(struct client *c);
/* Returns true if the error has been dealt with, and the server is no longer the client's. */
COLD bool recover_from_error(struct client *c, const struct pending *entry,
                             const struct message *m);
COLD void recover_retry(struct client *c);
/* Names the statement to blame if the retry succeeds; NULL if it has failed too. */
void recover_suspect(struct client *c, const struct sql_facts *facts);
void recover_end_retry(struct client *c);
COLD void recover_from_loss(struct client *c, struct server *s, const struct message *fatal);
void termination_check_done(struct client *c, struct server *s);

/* early.c: transactions that are held back */
bool transaction_can_defer(struct client *c, const struct sql_facts *begin);
bool transaction_is_deferred(const struct client *c);
void transaction_open(struct client *c);
void transaction_forget_deferred(struct client *c);
/* The client has been given an error that its transaction, wherever that is, has not seen. */
COLD void transaction_fail(struct client *c);
void detached_portal_note(struct client *c, const struct client_message *o);
void detached_portal_restore(struct client *c);
void detached_portal_forget(struct client *c);

/* local.c: messages that the proxy answers itself */
bool local_reply_claims(struct client *c, const struct client_message *o);
bool local_reply(struct client *c, struct client_message *o);
void local_reply_ready(struct client *c);

/* command.c: SHOW POOL_... and its like. Without execute, only the columns are filled in. */
bool proxy_command_run(struct client *c, const char *text, size_t len, bool execute,
                       struct table *result, const char **tag, struct error *err);
/* Returns false if the command has to wait for a look-up, which this starts. */
bool proxy_command_is_ready(struct client *c, const char *text, size_t len);

/* settle.c: the chores */
bool readback_advance(struct client *c); /* returns true once there are none left */
void settle_begin(struct client *c, enum chore kind);
void settle_row(struct client *c, const struct message *m);
void settle_done(struct client *c);
void readback_abandon(struct client *c);
bool readback_is_due(const struct client *c);
