/* twophase.h - tells the ledger of the two-phase statements in one Query or Execute */
#pragma once

#include "session/client/client.h"

struct twophase;

static inline bool
step_is_twophase(const struct sql_step *step)
{
    return step->action == STEP_PREPARE_TRANSACTION || step->action == STEP_COMMIT_PREPARED ||
           step->action == STEP_ROLLBACK_PREPARED;
}

/* Call before the server can see the text. Borrows the facts. NULL if they have no such step. */
struct twophase *twophase_send(struct client *c, const struct sql_facts *facts);
/* Sees each CommandComplete and error. statement is the client's, from 0, that it answers. */
void twophase_reply(struct twophase *t, uint32_t statement, const struct message *m);
/* A statement that ran before its names were known has been judged. Its transaction is over. */
void twophase_judged_late(const struct client *c, const struct verdict *v);
/* Settles the statements that got no reply. Accepts NULL. */
void twophase_free(struct twophase *t, bool lost);
