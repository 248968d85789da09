/*
 * pipeline.h - writing to the server in conversation, and what has been written so far
 *
 * Each message gets an entry in the connection's pending queue, owned by the client.
 */
#pragma once

#include "backend/pending.h"

struct client;

struct pipeline {
    uint32_t unit;         /* counts the Syncs and Queries that have been sent */
    unsigned readies_owed; /* of those, the unanswered */
    bool unit_started;   /* extended messages of the client's have been sent since its last Sync */
    bool flushed;        /* nothing has been sent since the last Flush */
    bool only_reads;     /* nothing that was sent on this lease can have a lasting effect */
    bool cancelled;      /* a cancel request has been relayed since the last ReadyForQuery */
    bool fast_path_open; /* nothing of the client's has been sent, and a fast path may be tried */
    /* The facts' id, if the last statement on this lease was a plain write, and its unit. */
    uint64_t last_write;
    uint32_t last_write_unit;
};

/* A connection has been lent. */
void pipeline_begin(struct client *c);
/* Returns whether a fast path may be tried, which holds only once on each lease. */
bool pipeline_take_fast_path(struct client *c);
/* The unit that it was tried for will be dispatched again. */
void pipeline_reopen_fast_path(struct client *c);
void pipeline_set_unit_started(struct client *c, bool started);
void pipeline_set_cancelled(struct client *c, bool cancelled);
void pipeline_note_write(struct client *c);
/* facts_id is 0 for a statement that is not a plain write. */
void pipeline_set_last_write(struct client *c, uint64_t facts_id);
/* Something has been written that has no entry: the end of a COPY's data. */
void pipeline_note_unflushed(struct client *c);
/* One of the client's entries has left the queue, or will never be answered. */
void pipeline_note_answered(struct client *c, const struct pending *entry);

/* Adds the entry for a message that the caller writes. */
void pipeline_expect(struct client *c, struct pending entry);
/* The last message that was written completes a preamble. */
void pipeline_end_preamble(struct client *c);
/* Whether all replies are in. If not, sends a Flush, so that they will come. */
bool pipeline_drained(struct client *c);

/* Messages of the proxy's own, among the client's. */
void pipeline_sync(struct client *c);
void pipeline_flush(struct client *c);
void pipeline_close(struct client *c, char what, const char *name, enum reply_action action);
/* Runs a statement, leaving the client's statements and portals alone. */
void pipeline_run_own(struct client *c, const char *text, const char *portal, enum fate fate,
                      enum reply_action action);
/* As a Query whose replies are hidden, which the server's unnamed statement does not survive. */
void pipeline_query_own(struct client *c, const char *text, enum reply_action action);
/* Binds a client's values, which are all of a Bind after its names, to text of our choosing. */
void pipeline_bind_own(struct client *c, const char *text, const struct statement *types,
                       const char *portal, const uint8_t *values, size_t len);
/* Aborts the server's transaction, as the error that the client was given would have. */
void pipeline_abort(struct client *c);
