/* internal.h - what the files of src/pool share */
#pragma once

#include "pool/pool.h"
#include "shared/slots.h"

TAILQ_HEAD(server_list, server);

/* This child's part of one pool. It lives until maintenance finds it unused. */
struct pool {
    TAILQ_ENTRY(pool) link;
    TAILQ_ENTRY(pool) open_link; /* while it has servers */
    struct account *account;
    int node;
    int id; /* in shared memory */
    struct shared_pool *shared;
    struct pool_notice *notice;

    struct server_list servers;
    struct server_list idle; /* most recently used first */
    TAILQ_HEAD(, waiter) waiters;
    unsigned waiter_count, opening_count, resetting_count;
    struct waiter *first_uncounted; /* waiting_limit.c has yet to see it and those behind it */
    struct deferred serve;
    struct timer recheck;

    uint32_t config_generation;
    int sizes[2];          /* by session_mode */
    bool session_mode;     /* of the latest waiter */
    enum reservation full; /* the last answer, which holds while slots_freed() is full_at */
    uint32_t full_at;
    enum bound bound; /* for BOUND_FULL */
    struct queue_place {
        struct bound_queue *queue; /* NULL unless it waits at a bound */
        TAILQ_ENTRY(pool) link;
        usec_t since;
        bool holds; /* which of the queue's lists it is in */
        bool has_turn;
    } place; /* bound_queue.c's */
    usec_t no_login_before;
    struct {
        usec_t retry_at; /* for open sessions; 0 if the last login was not refused */
        char message[160];
    } refused;
    bool has_excess;          /* as of the last count: see pool_excess() */
    uint32_t fits_generation; /* a configuration whose limits its tenants were found within */
    bool keep_warm;           /* min_pool_size applies, unless the generation has moved on */
    uint32_t warm_generation;
    bool just_received;
    usec_t handed_to, handed_at; /* the waiter that the last handover was meant for, and when */
};

TAILQ_HEAD(pool_list, pool);
extern struct pool_list all_pools;
extern struct pool_list open_pools; /* those with servers: never more than there are slots */

/* pool.c */
struct pool *pool_get(struct account *account, int node); /* NULL if there are too many */
void pool_free(struct pool *pool);
void pool_serve_soon(struct pool *pool);
void pool_serve_now(struct pool *pool); /* only from the loop itself, since it answers waiters */
void pool_refuse(struct waiter *w, const struct refusal *why);
/* Retires the account's other connections if this new one shows that they are out of date. */
void pool_note_digest(struct server *s);
void pool_opened(struct server *s, struct waiter *dedicated_to);
void pool_open_failed(struct pool *pool, struct waiter *dedicated_to, const struct refusal *why);

/* limits.c */
MUST_CHECK bool account_join_tenants(struct account *account, struct error *err);
void account_leave_tenants(struct account *account);
struct shared_claim *pool_bound_claim(const struct pool *pool, enum bound bound);
/* For a counted connection that nobody waits for. */
struct slot_request pool_slot_request(struct pool *pool);
/*
 * How many connections that are not closing are beyond a limit, as after a reload or the end of a
 * pin. Negative if there is room.
 */
int pool_excess(struct pool *pool);
/* If so, the caller must close it. */
MUST_CHECK bool server_is_excess(const struct server *s);

/* waiting_limit.c */
/* The pool cannot grow: counts its waiters for their tenants, and refuses those beyond a limit. */
void waiting_limit_apply(struct pool *pool, usec_t now);
bool waiting_limit_is_pending(struct pool *pool); /* whether that must be done again soon */
void waiting_limit_enter(struct waiter *w);       /* once it is last in its pool's queue */
void waiting_limit_leave(struct waiter *w);       /* while it is still in the queue */

/* bound_queue.c */
/* Waits at pool->bound. Accepts a pool that already waits, there or at another. */
void bound_queue_join(struct pool *pool, usec_t since);
void bound_queue_leave(struct pool *pool); /* accepts one that does not wait */
/* Whether a pool in a queue may ask for a slot now. If so, says for whom in the request. */
bool bound_queue_take_turn(struct pool *pool, struct slot_request *request);
void bound_queue_note_slot(struct pool *pool); /* its next join begins a new wait */
void bound_queues_run_soon(void);
/* A slot of this pool has been freed: tells whoever waits at its bounds. */
void bound_queues_note_freed(struct pool *pool);

/* yield.c */
/* Whether another pool's claim would take a connection of this one that came free now. */
bool yield_is_due(struct pool *pool);
/* Closes the longest idle connection if another pool's claim prevails. Returns whether it did. */
bool yield_idle(struct pool *pool);
/* If the pool has the claim at its bound, wakes the children that have connections to yield. */
void yield_ask(const struct pool *pool);

/* server.c */
struct server *server_new(struct pool *pool, int fd, int slot); /* in state SERVER_LENT */
void server_set_state(struct server *s, enum server_state state);
/* Writes a Query whose replies are the pool's. */
void server_send_query(struct server *s, const char *text);
bool server_is_reusable(const struct server *s, usec_t now);
void server_free(struct server *s);   /* at once, with its slot */
void server_forget(struct server *s); /* its slot now belongs to another child */

/* open.c */
void server_open(struct pool *pool, int slot, struct waiter *dedicated_to);
void opening_free(struct server *s);

/* encrypt.c */
enum encryption {
    ENCRYPTION_AWAITED,
    ENCRYPTION_SETTLED, /* go on: output is encrypted, or need not be */
    ENCRYPTION_MISSING,
    ENCRYPTION_GARBLED,
};
enum sslmode node_sslmode(int node);
bool node_may_encrypt(int node);
void encrypt_ask(struct stream *stream);
enum encryption encrypt_take_answer(struct stream *stream, int node);

/* password.c */
void account_challenge_guests(struct account *account, int node);
MUST_CHECK bool account_credential(struct account *account, struct credential *out);

/* tls_relay.c */
void tls_relay_open(struct server *s, int fd); /* takes the server's stream, and relays it to fd */
void tls_relay_remove(struct server *s);       /* s has come back to the child that relays it */

/* cancel.c */
void cancel_orphan(int slot);
/* Takes the slot, and frees s. */
void cancel_and_reset(struct server *s);
void cancels_flush(void); /* blocks briefly: for a process about to exit */
void cancels_disown(const struct server *s);

/* handover.c */
void handover_start(void);
void handover_publish_idle(struct pool *pool);
/*
 * Offers the idle connection s to other children's older waiters. Returns true if an idle
 * connection, not always s, has been sent to one or closed to make room for another pool.
 */
bool handover_offer(struct pool *pool, struct server *s, usec_t now);
/* Whether another child has a connection that has been idle since before this moment. */
bool handover_has_surplus(const struct pool *pool, usec_t idle_before);
/* Wakes the child that has the pool's longest idle connection, so that it offers one. */
void handover_ask(const struct pool *pool);
/* When the pool's oldest waiter in any child began to wait, or 0. */
usec_t handover_oldest_wait(const struct pool *pool);
/* The member, other than skip, with the connection that has been idle longest and before *since. */
int handover_longest_idle(int pool, int skip, usec_t *since);
/* Has the child serve that pool, unless it has been asked already. */
void handover_wake(int pool, int child);

/* handover_message.c */
void handover_listen(void);
/* On success s is freed. On failure it is still idle, and this child's. */
bool handover_send(struct server *s, int child);

/* maintenance.c */
void maintenance_wake(void);        /* starts the timer, unless it is running */
void maintenance_server_gone(void); /* lets a retiring child see whether it is done */
