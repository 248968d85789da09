/* statement_sync.h - a client's statements follow it to whichever connection it has */
#pragma once

#include "backend/pending.h"
#include "session/exec/dispatch.h"

/*
 * Each of these three writes what the connection needs before the client's message. They return
 * false if the message must wait for the replies to that, or has been refused.
 */
/* For a Bind or a Describe. *name is then the statement's name on the server. */
bool statement_sync_for_use(struct client *c, const struct client_message *msg, const char **name);
/* For SQL that names statements or lists them: EXECUTE, PREPARE, DEALLOCATE. */
bool statement_sync_for_sql(struct client *c, const struct sql_facts *facts, bool is_query);
bool statement_sync_for_parse(struct client *c, const struct client_message *msg);

/* For REPLY_REPARSE, REPLY_LIST and REPLY_CHECK_RESULT. */
void statement_sync_reply(struct client *c, const struct pending *entry, const struct message *m);
/* Call before telling the client that a statement could not be parsed again. */
COLD void statement_sync_failed(struct client *c);
void statement_sync_evict(struct client *c, const char *name);
/* Evicts the least recently used until this many more fit within max_prepared_statements. */
void statement_sync_trim(struct client *c, unsigned room);
