/* twophase.h - tells the ledger of the two-phase statements in one Query or Execute */
#pragma once

#include "sql/facts.h"
#include "wire/message.h"

struct twophase;

/* Who sends the statements, and where. The texts are copied. */
struct twophase_sender {
    const char *database, *user, *host, *application;
    int port; /* the client's */
    int node;
    uint32_t backend; /* its pid */

    /*
     * What the sender's transaction has done, to be recorded by a PREPARE TRANSACTION. Another
     * client's DDL takes effect with this one's COMMIT PREPARED, so twophase_send() may set them.
     */
    bool changes_schema, changes_logins;
    bool commits_login_changes; /* out: a COMMIT PREPARED may change roles or databases */
};

static inline bool
step_is_twophase(const struct sql_step *step)
{
    return step->action == STEP_PREPARE_TRANSACTION || step->action == STEP_COMMIT_PREPARED ||
           step->action == STEP_ROLLBACK_PREPARED;
}

uint32_t twophase_count_steps(const struct sql_facts *facts);
/* Call before the server can see the text, if it has any such step. Borrows the facts. */
struct twophase *twophase_send(struct twophase_sender *sender, const struct sql_facts *facts);
/* Sees each CommandComplete and error. statement is the client's, from 0, that it answers. */
void twophase_reply(struct twophase *t, uint32_t statement, const struct message *m);
/* Adds effects that became known only after the backend had prepared its transaction. */
void twophase_add_effects(uint32_t backend, bool changes_schema, bool changes_logins);
/*
 * Ends the statements that got no reply. They are in doubt if replies_lost, which means that the
 * connection was dropped with replies unread. Otherwise the server skipped them after an error.
 */
void twophase_free(struct twophase *t, bool replies_lost);
