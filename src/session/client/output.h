/*
 * output.h - the one way to a client's socket
 *
 * Output can wait in the proxy for two reasons, which are independent of each other.
 *
 * It is held while it belongs to an attempt that may yet be taken back (exec/attempt.h).
 *
 * It is kept for as long as a server would keep it. A server writes its replies at a Flush, a
 * ReadyForQuery, an error, a notice or the start of a COPY, and when its buffer is full. The proxy
 * gets them sooner, because it adds Syncs and Flushes of its own and answers some messages itself.
 * Drivers depend on not seeing them: psycopg gives a pipeline's early result to whichever statement
 * its cursor ran last. So the stream is corked at the first reply that the client has not asked to
 * be flushed, and after each step at most SERVER_SEND_BUFFER bytes lie behind the cork.
 */
#pragma once

#include "net/stream.h"

/* PQ_SEND_BUFFER_SIZE in PostgreSQL. */
#define SERVER_SEND_BUFFER 8192

struct client;

struct output {
    /* Pending entries that were added after the client's last Flush, Sync or Query. */
    size_t unflushed_entries;
};

/* Where to append whole messages. Every byte for a client comes through here or output_relay(). */
struct buf *output_buffer(struct client *c);
/* Moves up to len bytes from a server's input while there is room. Returns how many. */
size_t output_relay(struct client *c, struct stream *from, size_t len);
/* If so, add nothing more. The client is advanced again once there is room. */
bool output_is_backlogged(struct client *c);
bool output_is_empty(const struct client *c);
/* At the end of each step: has all that need not wait written at the end of the turn. */
void output_send(struct client *c);
/* For a client that is closing: writes now what the socket takes, even if it is held or kept. */
void output_send_all(struct client *c);

/* Holds all that is appended from now on. If some is held already, that much is let go. */
void output_hold(struct client *c);
void output_release(struct client *c);
/* Throws away what is held. */
void output_take_back(struct client *c);
bool output_is_held(const struct client *c);
size_t output_held_length(const struct client *c);

/* This many entries have been added to the pending queue, and none of them asks for a flush. */
void output_note_unflushed(struct client *c, unsigned entries);
/* The client has asked for all replies to its messages so far, including those still owed. */
void output_request(struct client *c);
/* Whether the client has asked for the reply that the server in conversation owes next. */
bool output_is_requested(const struct client *c);
/* Call before appending a reply that the client has not asked for. */
void output_keep(struct client *c);
/* Call after appending a message that a server would write at once. */
void output_flush(struct client *c);
/* The client has left. A server exits without writing what it has buffered. */
void output_drop_kept(struct client *c);
