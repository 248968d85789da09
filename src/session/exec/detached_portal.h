/*
 * detached_portal.h - the unnamed portal of a read that ran standalone
 *
 * The read's own Sync has destroyed that portal on the server, but to the client it lasts until its
 * transaction ends. Its Bind is kept, so that it can be made again if the client uses it.
 */
#pragma once

#include "session/state/statement.h"

struct client;
struct client_message;
struct sql_facts;

enum __attribute__((packed)) detached_portal_use {
    PORTAL_CURRENT,
    PORTAL_IF_FAILED, /* the server has been sent another, and has that unless there was an error */
};

struct detached_portal {
    struct statement *statement; /* NULL if there is none */
    struct buf values;           /* all of the Bind after its names */
    uint32_t attempt;            /* the serial of the attempt that made it */
    enum detached_portal_use use;
    bool in_block; /* inside BEGIN, so it outlives a Sync */
};

/* Call for each Bind that is sent. */
void detached_portal_note_bind(struct client *c, const struct client_message *bind);
/* Call for each Query that is sent. */
void detached_portal_note_statement(struct client *c, const struct sql_facts *facts);
/* Before a Describe or Execute of the unnamed portal is sent. */
void detached_portal_restore(struct client *c);
/* A Sync or an error has ended the implicit transaction, if the client was in one. */
void detached_portal_end_implicit(struct client *c);
/* The current attempt's messages will be sent again. */
void detached_portal_take_back(struct client *c);
void detached_portal_forget(struct client *c);
