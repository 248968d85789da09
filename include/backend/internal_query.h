/*
 * internal_query.h - a query of the proxy's own, on a connection that somebody holds
 *
 * It needs no client, and no client sees its replies. It ends with a Sync of its own, so it must
 * not be started inside a client's unit. If the connection is lost or given up first, done never
 * runs: whoever holds the connection learns of that in the usual way.
 */
#pragma once

#include "backend/reader.h"

/* Embed it, and set the callbacks. It must stay until done has run or the connection has gone. */
struct internal_query {
    /* Optional. row is at the first of the columns; if it is left bad, the query has failed. */
    void (*row)(struct internal_query *, struct reader *row, unsigned columns);
    /* Optional. Sees an ErrorResponse. */
    void (*error)(struct internal_query *, const struct message *);
    enum read_step (*done)(struct internal_query *, struct server *);

    bool failed;
    unsigned rows;
};

/* Writes a statement whose rows are not wanted. */
void internal_query_run(struct internal_query *q, struct server *s, const char *text);
/* Writes one whose rows are. */
void internal_query_select(struct internal_query *q, struct server *s, const char *text);
/* The same with one text parameter, as the unnamed statement: only for a connection of one's own.
 */
void internal_query_select_with(struct internal_query *q, struct server *s, const char *text,
                                const char *value);
/* Writes the Sync. With no statement before it, it just waits for what has been sent. */
void internal_query_finish(struct internal_query *q, struct server *s);

/* For the reader. */
void internal_query_inspect(const struct reply *reply);
