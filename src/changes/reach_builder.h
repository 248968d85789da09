/* reach_builder.h - from catalog rows to an entry of the relation cache */
#pragma once

#include "base/buf.h"
#include "changes/relcache.h"

/* One row of the look-up: an object that the name reaches. lookup_query.c defines the letters. */
struct catalog_row {
    bool writing; /* reached by writing, or through a volatile function */
    char kind;
    const char *traits;
    const char *name;
    const char *source;
    size_t source_len;
};

void reach_add_builtin(struct relcache_entry *entry, const char *name,
                       struct builtin_reach builtin);
void reach_add_row(struct relcache_entry *entry, const struct database *database,
                   const struct catalog_row *row);
/* Once all rows are in. */
void reach_finish(struct relcache_entry *entry, const struct database *database,
                  const struct relcache_key *key, bool found);
/* Makes the entry say that its name can do anything. Leaves the pins alone. */
void reach_assume_worst(struct relcache_entry *entry, const char *name);

/* The query for these names. The first column of each row is an index into keys. */
void lookup_query_build(struct buf *out, const struct relcache_key *keys, size_t count);
