/*
 * state_readback.h - the proxy's questions to a server between two of a client's transactions
 *
 * Before a connection may leave a client, the proxy asks the server what the last transaction did
 * to the session. Asking needs no model of rollbacks, savepoints or functions. Whatever cannot be
 * found out pins the client.
 */
#pragma once

#include "base/buf.h"
#include "sql/facts.h"

struct client;

enum readback_step {
    READBACK_NONE,
    READBACK_SETTINGS,
    READBACK_DESCRIBE, /* the parameter types of statements that PREPARE made */
    READBACK_PINS,
    READBACK_LOOKUP,       /* names that the relation cache lacks */
    READBACK_AWAIT_LOOKUP, /* another child is looking them up */
};

struct readback {
    enum readback_step step;
    struct readback_question *question; /* while a server owes the answer */

    /* References to the facts of statements that ran before the relation cache knew their names. */
    struct buf unresolved;
    uint32_t unresolved_on_standby; /* how many of those, from the first, ran on a standby */
    /* A statement for PGPROXY EXPLAIN, whose names are to be looked up though it has not run. */
    const struct sql_facts *explained;
    bool explain_tried;
};

/* Whether the server has state that the proxy has yet to learn, and would lose with it. */
bool readback_is_due(const struct client *c);
/* While the connection is idle: asks the next question. Returns true once there are none left. */
bool readback_advance(struct client *c);
void readback_on_timer(struct client *c);
/* The connection has been given up. */
void readback_abandon(struct client *c);

void readback_note_unresolved(struct client *c, const struct sql_facts *facts);
/* Takes the reference. */
void readback_explain(struct client *c, const struct sql_facts *facts);
/* Whether the command at the head of the input has had its look-up. It gets only one. */
bool readback_take_explain_tried(struct client *c);
