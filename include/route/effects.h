/* effects.h - inside src/route: from catalog rows to an entry of the relation cache */
#pragma once

#include "changes/relcache.h"
#include "route/route.h"

/* The flags of struct effects. */
enum effect {
    EFFECT_VOLATILE = 1 << 0,   /* a user's volatile function, which may write any table */
    EFFECT_NOT_A_READ = 1 << 1, /* takes a lock or an id, or uses a sequence or another server */
    EFFECT_WRITES_ANYTHING = 1 << 2,
    EFFECT_CHANGES_SCHEMA = 1 << 3,
    EFFECT_SHOWS_TRANSACTION = 1 << 4,
    EFFECT_MAY_UNPIN = 1 << 5,
    EFFECT_INDIRECT = 1 << 6,
    EFFECT_USER_FUNCTION = 1 << 7,
    EFFECT_CHANGES_LOGINS = 1 << 8,
    EFFECT_IN_DOUBT = 1 << 9, /* a name is not known yet, so the other flags may be too few */
    EFFECT_ADVANCES_SEQUENCE = 1 << 10,
    EFFECT_PRIMARY_ONLY = 1 << 11, /* a standby may give it a wrong answer rather than an error */
    EFFECT_SETS_LOCALLY = 1 << 12,
    EFFECT_RENAMES_DATABASE = 1 << 13,
};

/* What a function or catalog that comes with PostgreSQL does. */
struct builtin {
    enum route_reason reason;
    uint32_t flags; /* enum effect */
    uint32_t pins;
};

/* volatility is pg_proc's letter. */
struct builtin builtin_function(const char *name, char volatility);
/* Whether builtin_function() knows the name without its volatility. */
bool builtin_is_listed(const char *name);
/* Whether a function written in C by this name belongs to one of PostgreSQL's own extensions. */
bool builtin_is_contrib(const char *name);
struct builtin builtin_catalog(const char *name);

/* One row of the look-up: an object that the name reaches. lookup_query.c defines the letters. */
struct catalog_row {
    bool writing; /* reached by writing, or through a volatile function */
    char kind;
    const char *traits;
    const char *name;
    const char *source;
    size_t source_len;
};

void effects_add_builtin(struct relcache_entry *entry, const char *name, struct builtin builtin);
void effects_add_row(struct relcache_entry *entry, const struct database *database,
                     const struct catalog_row *row);
/* Once all rows are in. */
void effects_finish(struct relcache_entry *entry, const struct database *database,
                    const struct relcache_key *key, bool found);
/* Makes the entry say that its name can do anything. Leaves the pins alone. */
void effects_assume_worst(struct relcache_entry *entry, const char *name);

/* The query for these names. The first column of each row is an index into keys. */
void lookup_query_build(struct buf *out, const struct relcache_key *keys, size_t count);
