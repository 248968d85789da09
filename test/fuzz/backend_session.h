/* backend_session.h - how a stand-in server answers one connection's messages */
#pragma once

#include "wire/message.h"

/* A prepared statement or a portal. */
struct object {
    struct object *next;
    char kind; /* 'S' or 'P' */
    char mark;
    char *name, *text;
};

struct backend_session {
    bool standby;
    struct buf *out;
    char status;
    bool skipping; /* until a Sync */
    char copying;  /* the type of the message that began a COPY FROM, or 0 */
    struct object *objects;
};

/* A type of 0 is the startup packet. It fails if sqlstate is set. False ends the connection. */
bool backend_session_answer(struct backend_session *s, const struct message *m,
                            const char *sqlstate);
void backend_session_free(struct backend_session *s);
