/*
 * login.h - a client from its first byte until it is let in
 *
 * greeting.c reads the first packets, gate.c decides what must be proved, secret.c finds what to
 * check it against, and errand.c asks the server. All that happens in PHASE_STARTUP, within
 * authentication_timeout. It ends with a verdict, without which login.c says no AuthenticationOk.
 */
#pragma once

#include "auth/exchange.h"
#include "auth/hba.h"
#include "session/client/client.h"
#include "wire/startup.h"

enum auth_result {
    LOGIN_UNDECIDED,
    LOGIN_GUEST,  /* it has shown no password, and gets only connections that needed none */
    LOGIN_PROVEN, /* it knows the trial's secret */
    LOGIN_DIRECT, /* the server has admitted it, on a connection of its own */
};

enum auth_step {
    AUTH_FIND_SECRET,    /* finding the user's stored secret */
    AUTH_ASK_CLIENT,     /* asking the client */
    AUTH_ASK_SERVER,     /* asking a server whether it takes the client's password */
    AUTH_OPEN_DEDICATED, /* opening the client's own connection */
    AUTH_DONE,
};

/* Lets so many trials at a time use a server. The others wait in order. */
struct semaphore {
    TAILQ_HEAD(, client_auth) queue;
    unsigned inside;
};

struct client_auth {
    struct client *client;
    enum auth_step step;
    enum auth_result verdict;
    usec_t began;

    enum hba_method method; /* the least that it must prove; HBA_TRUST if nothing */
    bool by_rule;           /* pool_hba.conf has chosen the method */
    bool challenged;        /* the server wants a password, so the client cannot be a guest */
    struct credential secret;
    bool looked_up;               /* the secret, or its absence, is auth_query's word */
    bool collecting;              /* a clear-text password, for the server to check */
    bool verified;                /* the client has proved the stored secret */
    const char *deferred_failure; /* why it must fail whatever it says; for the log */
    struct auth_challenger auth_challenger;
    struct throttled_step examination;

    /* The question to a server */
    struct semaphore *semaphore;
    TAILQ_ENTRY(client_auth) link;
    bool inside;
    struct buf packet;
    usec_t asked_at, retry_at, held_until;
    unsigned attempts, queries;
    struct error *last_failure;
    bool relaying, answer_due, binding_lost;
};

struct login {
    struct client *client;
    struct client_auth *auth; /* until the first ReadyForQuery */
    struct guest guest;
    bool is_guest;
    struct stream *cancel_done; /* ends when a cancel request that came by TLS has been served */
};

/* login.c */
void login_identify(struct client *c, const struct startup *startup);
void login_enter(struct client *c, enum auth_result verdict);

/* recall.c */
/* Sets the client's login_report and default_isolation, if a recent login has shown them. */
bool login_cache_find(struct client *c);
void login_cache_store(const struct client *c);
/* Whether a server has asked for the account's password at or after oldest. */
bool login_cache_needs_password(struct account *account, usec_t oldest);

/* login_trigger.c */
bool login_trigger_is_known(const struct client *c);
/* Remembers what a connection shows. Returns whether the client needs one of its own. */
bool login_trigger_note(const struct client *c, const struct server *s);
/* Whether a trigger refused a login that had none of the client's startup parameters. */
bool login_trigger_refused(const struct refusal *why);

/* gate.c */
void client_auth_begin(struct client *c, bool physical_replication);
void client_auth_advance(struct client *c);
void client_auth_free(struct client *c);         /* frees the trial */
void client_auth_leave_guests(struct client *c); /* it is no longer a guest */
void client_auth_challenge(struct client *c, int node);
/* The one answer to a wrong password and to an unknown user. The reason goes to the log. */
void client_auth_deny(struct client_auth *t, const char *reason);
/* The same, after an exchange like any other if the client has not had one. */
void client_auth_defer_failure(struct client_auth *t, const char *reason);
/* The client's next whole password message. May end the client. */
bool client_auth_next_message(struct client_auth *t, struct message *m);

/* secret.c */
bool auth_query_find_secret(
    struct client_auth *t); /* false while it waits, or if it has ended the client */
void auth_query_abandon(const struct client_auth *t);

/* errand.c */
void backend_auth_confirm(struct client_auth *t);
void backend_auth_direct(struct client_auth *t);
bool backend_auth_enter(struct client_auth *t, struct semaphore *semaphore, unsigned limit);
/* Seeks a dedicated connection through the client's waiter. Call it until wish->done has run. */
void backend_auth_connect(struct client_auth *t, struct account *account,
                          const struct waiter *wish);
/* Whether the refusal is one to wait out. */
bool backend_auth_retries(struct client_auth *t, const struct refusal *why);
void backend_auth_end(struct client_auth *t);

static inline struct client_auth *
auth_of(struct waiter *w)
{
    return CONTAINER_OF(w, struct client, wait.waiter)->login->auth;
}
