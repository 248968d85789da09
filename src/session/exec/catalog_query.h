/* catalog_query.h - the proxy's questions to the catalogs, on any idle connection */
#pragma once

#include "backend/internal_query.h"
#include "base/clock.h"
#include "changes/lookup.h"

#define CATALOG_COLUMNS 16
/* After a look-up has timed out, the next one waits this long. */
#define LOOKUP_PAUSE (250 * MSEC)

enum catalog_timeout {
    TIMEOUT_NONE,
    TIMEOUT_LOCK, /* somebody has a catalog locked, which says nothing about the names */
    TIMEOUT_STATEMENT,
};

/* Writes the query and its Sync. It does not depend on the session's settings, or change them. */
void catalog_query_send(struct internal_query *q, struct server *s, const char *sql);
/* The same for a look-up, which gives up on a lock almost at once. */
void catalog_lookup_send(struct internal_query *q, struct server *s, const struct lookup *lookup);
void catalog_lookup_row(struct lookup *lookup, struct reader *row, unsigned columns);
enum catalog_timeout catalog_timeout_of(const struct message *error);
/*
 * Frees the look-up. Repeated failures make the proxy guess what a name does, so a lock counts as
 * one only if the look-up is overdue.
 */
void catalog_lookup_end(struct lookup *lookup, bool failed, enum catalog_timeout timeout,
                        bool overdue);

/* Returns the count. The caller frees the values. */
size_t catalog_split_row(struct reader *row, size_t count, char *values[CATALOG_COLUMNS]);

/*
 * Appends a query that gives a row if one of these statements may have run DDL through a function.
 * It follows nothing, so it is quick however much the names reach.
 */
void catalog_put_ddl_check(struct buf *sql, const struct sql_facts *const *facts, size_t count);
