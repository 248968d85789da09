/*
 * output.h - replies wait in the proxy for as long as they would wait in a server
 *
 * A server writes its replies at a Flush, a ReadyForQuery, an error, a notice or the start of a
 * COPY, and when its buffer is full. The proxy gets them sooner, because it adds Syncs and Flushes
 * of its own and answers some messages itself. Drivers depend on not seeing them: psycopg gives a
 * pipeline's early result to whichever statement its cursor ran last.
 *
 * Invariant: the client's stream is corked at the first reply that the client has not asked to be
 * flushed, and after each step at most SERVER_SEND_BUFFER bytes lie behind the cork.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* PQ_SEND_BUFFER_SIZE in PostgreSQL. */
#define SERVER_SEND_BUFFER 8192

struct client;
struct pending;

struct reply_buffer {
    /* Pending entries that were added after the client's last Flush, Sync or Query. */
    size_t unflushed_entries;
};

/* Call for each entry that is added to the queue of the server in conversation. */
void reply_buffer_sent(struct client *c, const struct pending *entry);
/* The client has asked for all replies to its messages so far, including those still owed. */
void reply_buffer_request(struct client *c);
/* Whether the client has asked for the reply that the server in conversation owes next. */
bool reply_buffer_is_requested(const struct client *c);

/* Call before appending a reply that the client has not asked for. */
void reply_buffer_keep(struct client *c);
/* Call after appending a message that a server would write at once. */
void reply_buffer_flush(struct client *c);
/* Lets go of the whole buffers that a server would have written by now. */
void reply_buffer_overflow(struct client *c);
/* The client has left. A server exits without writing what it has buffered. */
void reply_buffer_drop(struct client *c);
