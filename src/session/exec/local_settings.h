/*
 * local_settings.h - SET LOCAL and set_config(..., true) in a transaction that is deferred
 *
 * Such a statement, a setter, runs on a standby as a read does, and that server's reply is the
 * client's. If it succeeds it is kept. It runs again, hidden, ahead of each later segment of the
 * transaction, and behind the BEGIN if the real transaction opens.
 *
 * Invariant: outside the real transaction, setters run only on a standby and inside a transaction
 * block of the proxy's own, which ends with the segment. A connection on which that block has not
 * ended is closed, so no value outlives it. Whatever needs the primary opens the real transaction.
 */
#pragma once

#include "backend/pending.h"
#include "route/route.h"
#include "session/exec/dispatch.h"

struct local_settings {
    struct setter_list *setters; /* NULL if it has none, and none is being tried */
    /* Where to find the values of ParameterStatus that the next ReadyForQuery must bring. */
    const struct settings *parameters_due;
};

/* A setter at the head of the input. It points into that, and into the statement that it names. */
struct setter {
    uint32_t len; /* of its segment; 0 if there is no setter */
    const char *text;
    size_t text_len;
    const uint8_t *types;
    uint16_t type_count;
    struct reader values; /* all of its Bind after the names; empty for a Query */
};

/* Whether the message begins a setter that can be kept. If so, gives the verdict on it too. */
bool local_settings_find(struct client *c, const struct client_message *msg, struct setter *setter,
                         struct verdict *verdict);
/* Whether it is a setter that calls set_config. Parsing such a one is like parsing a read. */
bool local_settings_is_select(struct client *c, const struct sql_facts *facts, const char *text,
                              size_t len);
/* The verdict on a setter, as it runs or is parsed in the proxy's own block. */
void local_settings_classify(struct client *c, const char *text, size_t len,
                             struct verdict *verdict);
/* Call whenever a segment has been given its node, with the setter that it is, or NULL. */
void local_settings_propose(struct client *c, const struct setter *setter);
/* Whether a server has accepted a setter of this transaction. */
bool local_settings_exist(const struct client *c);
/* Whether the conversation runs in the proxy's own block; and whether it is a setter's, too. */
bool local_settings_in_block(const struct client *c);
bool local_settings_on_trial(const struct client *c);

/* Begins the block, as a preamble. */
void local_settings_begin_block(struct client *c);
/* The segment and its Sync have been sent. */
void local_settings_end_block(struct client *c);
/* Sends the setters as part of a preamble, behind a BEGIN. */
void local_settings_send(struct client *c);
/* For each ReadyForQuery from the server in conversation. */
void local_settings_take_ready(struct client *c, const struct pending *entry);
/* Before the client is sent a ReadyForQuery. */
void local_settings_report(struct client *c);

/* The deferred transaction has failed or ended, and no server had it. */
void local_settings_undo(struct client *c);
/* The transaction is no longer deferred. */
void local_settings_forget(struct client *c);
void local_settings_free(struct client *c);
