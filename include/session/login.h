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
#include "session/client.h"
#include "wire/startup.h"

enum verdict_on_login {
    LOGIN_UNDECIDED,
    LOGIN_GUEST,  /* it has shown no password, and gets only connections that needed none */
    LOGIN_PROVEN, /* it knows the trial's secret */
    LOGIN_DIRECT, /* the server has admitted it, on a connection of its own */
};

enum trial_step {
    TRIAL_SECRET,  /* finding the user's stored secret */
    TRIAL_PROOF,   /* asking the client */
    TRIAL_CONFIRM, /* asking a server whether it takes the client's password */
    TRIAL_DIRECT,  /* opening the client's own connection */
    TRIAL_OVER,
};

/* Lets so many trials at a time use a server. The others wait in order. */
struct turnstile {
    TAILQ_HEAD(, trial) queue;
    unsigned inside;
};

struct trial {
    struct client *client;
    enum trial_step step;
    enum verdict_on_login verdict;
    usec_t began;

    enum hba_method method; /* the least that it must prove; HBA_TRUST if nothing */
    bool by_rule;           /* pool_hba.conf has chosen the method */
    bool challenged;        /* the server wants a password, so the client cannot be a guest */
    struct credential secret;
    bool looked_up;   /* the secret, or its absence, is auth_query's word */
    bool collecting;  /* a clear-text password, for the server to check */
    bool verified;    /* the client has proved the stored secret */
    const char *doom; /* why it must fail whatever it says; for the log */
    struct examiner examiner;
    struct paced examination;

    /* The question to a server */
    struct turnstile *turnstile;
    TAILQ_ENTRY(trial) link;
    bool inside;
    struct buf packet;
    usec_t asked_at, retry_at, held_until;
    unsigned attempts, queries;
    struct error *last_failure;
    bool relaying, answer_due, binding_lost;
};

struct handshake {
    struct client *client;
    struct trial *trial; /* until the first ReadyForQuery */
    struct guest guest;
    bool is_guest;
    struct stream *cancel_done; /* ends when a cancel request that came by TLS has been served */
};

/* login.c */
void login_identify(struct client *c, const struct startup *startup);
void login_enter(struct client *c, enum verdict_on_login verdict);

/* recall.c */
/* Sets the client's login_report and default_isolation, if a recent login has shown them. */
bool recall_report(struct client *c);
void recall_store(const struct client *c);
/* Whether a server has asked for the account's password at or after oldest. */
bool recall_demand(struct account *account, usec_t oldest);

/* login_trigger.c */
bool login_trigger_is_known(const struct client *c);
/* Remembers what a connection shows. Returns whether the client needs one of its own. */
bool login_trigger_note(const struct client *c, const struct server *s);
/* Whether a trigger refused a login that had none of the client's startup parameters. */
bool login_trigger_refused(const struct refusal *why);

/* gate.c */
void gate_begin(struct client *c, bool physical_replication);
void gate_advance(struct client *c);
void gate_close(struct client *c); /* frees the trial */
void gate_part(struct client *c);  /* it is no longer a guest */
void gate_challenge(struct client *c, int node);
/* The one answer to a wrong password and to an unknown user. The reason goes to the log. */
void gate_deny(struct trial *t, const char *reason);
/* The same, after an exchange like any other if the client has not had one. */
void gate_doom(struct trial *t, const char *reason);
/* The client's next whole password message. May end the client. */
bool gate_next_message(struct trial *t, struct message *m);

/* secret.c */
bool secret_find(struct trial *t); /* false while it waits, or if it has ended the client */
void secret_abandon(const struct trial *t);

/* errand.c */
void errand_confirm(struct trial *t);
void errand_direct(struct trial *t);
bool errand_enter(struct trial *t, struct turnstile *turnstile, unsigned limit);
/* Seeks a dedicated connection through the client's waiter. Call it until wish->done has run. */
void errand_pursue(struct trial *t, struct account *account, const struct waiter *wish);
/* Whether the refusal is one to wait out. */
bool errand_retries(struct trial *t, const struct refusal *why);
void errand_end(struct trial *t);

static inline struct trial *
trial_of(struct waiter *w)
{
    return CONTAINER_OF(w, struct client, wait.waiter)->handshake->trial;
}
