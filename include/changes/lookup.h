/*
 * lookup.h - filling the relation cache. The caller does the I/O.
 *
 * It runs the query on a primary connection outside any transaction block, with search_path set to
 * pg_catalog and jit off, and passes back the rows as text. No row exceeds 140 kB. The query and
 * its results are ASCII, so the client's encoding does not matter. After a few failed look-ups of a
 * name, it is taken to reach anything and is no longer reported as missing.
 */
#pragma once

#include "cluster/database.h"
#include "sql/facts.h"

struct lookup;

/*
 * Claims those names of these statements that are missing or soon to expire, and that nobody else
 * is looking up. NULL if there are none. End it with lookup_end() or lookup_free().
 */
struct lookup *lookup_create(struct database *database, const struct sql_facts *const *facts,
                             size_t count);
const char *lookup_query(const struct lookup *lookup);
/* A malformed row makes the whole look-up count as failed. */
void lookup_row(struct lookup *lookup, const char *const *values, size_t count);
/* Publishes the rows, or counts a failure. Frees the look-up. */
void lookup_end(struct lookup *lookup, bool succeeded);
/* Releases the claims and records nothing, as when the client has gone. */
void lookup_free(struct lookup *lookup);
