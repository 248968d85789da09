/*
 * state_readback.h - the proxy's questions to a server between two of a client's transactions
 *
 * Before a connection may leave a client, the proxy asks the server what the last transaction did
 * to the session. Asking needs no model of rollbacks, savepoints or functions. Whatever cannot be
 * found out pins the client.
 *
 * What a statement with unknown names has left is found by a look-up, which the client does not
 * wait for. It is *held* meanwhile: it keeps its connection, and is treated as if it had
 * PIN_OPAQUE. DDL inside a function must count before its commit is acknowledged, so a quick check
 * rules that out first. If it cannot, the reply does wait.
 */
#pragma once

#include "base/buf.h"
#include "base/clock.h"
#include "sql/facts.h"

struct client;

enum readback_step {
    READBACK_NONE,
    READBACK_SETTINGS,
    READBACK_DESCRIBE, /* the parameter types of statements that PREPARE made */
    READBACK_PINS,
    READBACK_HIDDEN_DDL,
    READBACK_LOOKUP,       /* names that the relation cache lacks */
    READBACK_AWAIT_LOOKUP, /* another child is looking them up */
};

/* Whether an unresolved statement has run DDL through a function, which has yet to be counted. */
enum hidden_ddl {
    HIDDEN_DDL_NONE,
    HIDDEN_DDL_UNCHECKED,
    HIDDEN_DDL_POSSIBLE,
};

struct readback {
    enum readback_step step;
    uint8_t hidden_ddl; /* enum hidden_ddl */
    bool explain_tried;
    struct readback_question *question; /* while a server owes the answer */

    /* References to the facts of statements that ran before the relation cache knew their names. */
    struct buf unresolved;
    uint32_t unresolved_on_standby; /* how many of those, from the first, ran on a standby */
    uint32_t held_generation;       /* of the relation cache, when the hold began */
    usec_t held_since;              /* 0 unless it is held */
    /* A statement for PGPROXY EXPLAIN, whose names are to be looked up though it has not run. */
    const struct sql_facts *explained;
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
