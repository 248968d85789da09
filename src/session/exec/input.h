/*
 * input.h - a client's messages as they wait to be dispatched, and why they may not be
 *
 * Dispatching also stops while the client waits for a connection, is in a batch, or has a read-back
 * under way. Those belong to other parts; the state here is only about replies still to come.
 */
#pragma once

#include "sql/facts.h"
#include "wire/request.h"

struct client;

enum input_state {
    INPUT_OPEN,
    /* Later messages depend on what has been sent, so they wait until all replies are in. */
    INPUT_AWAITING_REPLIES,
    /* The same, for statements that are parsed again for a Query. If one fails, only that does. */
    INPUT_AWAITING_REPARSE,
    /* The same, and the next message will then fail: its statement's result type has changed. */
    INPUT_STALE_RESULT,
};

enum input_event {
    INPUT_BLOCK,
    INPUT_REPARSE_FOR_QUERY,
    INPUT_RESULT_CHANGED,
    INPUT_UNBLOCK, /* all replies are in, or never will be */
};

/* Messages to drop after an error, where no server will be dropping them itself. */
enum skip {
    SKIP_NOTHING,
    SKIP_TO_SYNC,
    SKIP_ONE, /* the next message is a Query or FunctionCall, and its error has been sent */
};

/* A message that is too long to buffer, and passes through in pieces. */
struct streamed_message {
    uint32_t left; /* 0 if there is none */
    char type;
    bool wanted;                /* it goes to the server, and is not dropped */
    struct sql_stream *scanner; /* until the end of its text */
    const struct sql_facts *facts;
    char *name; /* of the statement that a Parse makes */
};

struct input {
    enum input_state state;
    enum skip skip;
    uint32_t segment_left; /* bytes that have been routed to a node, and not yet sent */
    uint32_t local_left;   /* bytes that the proxy has decided to answer itself */
    bool owes_ready;       /* the proxy must send a ReadyForQuery once all replies are in */
    bool starved;          /* half a message has arrived */
    bool leaving;          /* a Terminate or the end of the stream is next */
    struct streamed_message streamed;
};

enum input_state input_next(enum input_state state, enum input_event event);
/* The one place where the state changes. */
void input_transition(struct client *c, enum input_event event);

static inline void
input_block(struct client *c)
{
    input_transition(c, INPUT_BLOCK);
}

void input_set_skip(struct client *c, enum skip skip);
/* The next len bytes go to the node that has just been chosen. With 0 they are routed afresh. */
void input_set_segment(struct client *c, uint32_t len);
void input_set_local(struct client *c, uint32_t len);
void input_set_owes_ready(struct client *c, bool owes);
void input_set_starved(struct client *c, bool starved);
void input_note_leaving(struct client *c);

/* Takes a message out. sent says whether it went to the server. */
void input_consume(struct client *c, const struct request *r, bool sent);
/* Moves all that has arrived into an empty buffer, without a copy. Pointers into it stay valid. */
void input_move_out(struct client *c, struct buf *to);
/* Puts messages back at the head, to be dispatched as if for the first time. */
void input_put_back(struct client *c, const struct buf *messages);

/* Passes on what has arrived of the streamed message. Returns whether there was any. */
bool input_pass_streamed(struct client *c);
/* The Parse that is about to be streamed makes a statement of this name. */
void input_name_streamed(struct client *c, const char *name);
/* The client is closing. */
void input_abandon(struct client *c);
