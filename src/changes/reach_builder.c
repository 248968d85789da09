/* reach_builder.c - folds the objects that a name reaches into its entry */
#include "changes/reach_builder.h"

#include "changes/names.h"
#include "config/config.h"

/* Words that make a function's answer depend on the node, and that name no catalog object. */
static const char *const node_words[] = {"information_schema", "in_hot_standby",
                                         "transaction_read_only", "transaction_isolation"};

static void
need_primary(struct relcache_entry *entry, enum route_reason reason, const char *cause)
{
    if (entry->reason != REASON_BALANCED || reason == REASON_BALANCED)
        return;
    entry->reason = reason;
    copy_text(entry->cause, sizeof entry->cause, cause);
}

static struct reach *
side_of(struct relcache_entry *entry, const struct catalog_row *row)
{
    return row->writing ? &entry->write : &entry->read;
}

static bool
has_trait(const struct catalog_row *row, char trait)
{
    return strchr(row->traits, trait) != NULL;
}

void
reach_add_builtin(struct relcache_entry *entry, const char *name, struct builtin_reach builtin)
{
    entry->read.flags |= builtin.flags;
    entry->read.pins |= builtin.pins;
    need_primary(entry, builtin.reason, name);
}

/* Writes go to the primary whatever they reach, so only the reading side keeps a reason. */
static void
add(struct relcache_entry *entry, const struct catalog_row *row, struct builtin_reach what)
{
    if (row->writing) {
        entry->write.flags |= what.flags;
        entry->write.pins |= what.pins;
    } else {
        reach_add_builtin(entry, row->name, what);
    }
}

static void
add_relation(struct relcache_entry *entry, const struct catalog_row *row)
{
    uint32_t if_writing = row->writing ? REACH_WRITES_ANYTHING : 0;

    if (has_trait(row, 'B'))
        add(entry, row, builtin_catalog(row->name));
    else if (has_trait(row, 'S'))
        add(entry, row, (struct builtin_reach){REASON_SEQUENCE, 0, 0});
    else if (has_trait(row, 'f'))
        add(entry, row,
            (struct builtin_reach){REASON_FOREIGN_TABLE, REACH_NOT_A_READ | if_writing, 0});
    else if (has_trait(row, 'U'))
        add(entry, row, (struct builtin_reach){REASON_UNLOGGED_TABLE, 0, 0});
    if (has_trait(row, 'I'))
        side_of(entry, row)->flags |= REACH_INDIRECT;
}

static void
add_source(struct relcache_entry *entry, const struct catalog_row *row)
{
    uint32_t flags = 0;
    struct builtin_reach what = {.pins = function_body_pins(row->source, row->source_len, &flags)};

    if (flags & SQL_SHOWS_TRANSACTION)
        what.flags |= REACH_SHOWS_TRANSACTION;
    if (flags & SQL_MAY_UNPIN)
        what.flags |= REACH_MAY_UNPIN;
    if (flags & SQL_SETS_LOCALLY)
        what.flags |= REACH_SETS_LOCALLY;
    /* The server refuses DDL in any other function. */
    if (flags & SQL_CHANGES_SCHEMA && has_trait(row, 'v'))
        what.flags |= REACH_CHANGES_SCHEMA;
    if (flags & SQL_CHANGES_LOGINS && has_trait(row, 'v'))
        what.flags |= REACH_CHANGES_LOGINS;
    if (flags & SQL_RENAMES_DATABASE && has_trait(row, 'v'))
        what.flags |= REACH_RENAMES_DATABASE;
    for (size_t i = 0; i < ARRAY_LEN(node_words); i++)
        if (strcasestr(row->source, node_words[i]))
            what.reason = REASON_NODE_STATE;
    add(entry, row, what);
}

static void
add_user_function(struct relcache_entry *entry, const struct catalog_row *row)
{
    struct reach *side = side_of(entry, row);

    side->flags |= REACH_USER_FUNCTION;
    if (!has_trait(row, 'i') || !has_trait(row, 'C'))
        side->flags |= REACH_INDIRECT;
    if (!has_trait(row, 'i') && !row->writing)
        side->tables.unknown = true;
    if (has_trait(row, 'v')) {
        side->flags |= REACH_VOLATILE;
        if (!row->writing && !entry->volatile_cause[0])
            copy_text(entry->volatile_cause, sizeof entry->volatile_cause, row->name);
    }
    if (function_listed(&conf->write_function_list, NULL, row->name))
        add(entry, row,
            (struct builtin_reach){REASON_FUNCTION_LIST, REACH_NOT_A_READ | REACH_WRITES_ANYTHING,
                                   0});
    add_source(entry, row);
}

static void
add_function(struct relcache_entry *entry, const struct catalog_row *row)
{
    if (function_listed(&conf->pin_function_list, NULL, row->name))
        side_of(entry, row)->pins |= PIN_OPAQUE;
    if (!has_trait(row, 'B') && !(has_trait(row, 'C') && builtin_is_contrib(row->name))) {
        add_user_function(entry, row);
        return;
    }

    struct builtin_reach builtin = builtin_function(row->name, row->traits[0]);
    /* The call is in a statement or function body, whose pins src/sql finds from the arguments. */
    if (row->kind == 'g')
        builtin.pins = 0;
    add(entry, row, builtin);
}

void
reach_add_row(struct relcache_entry *entry, const struct database *database,
              const struct catalog_row *row)
{
    switch (row->kind) {
    case 'r':
        add_relation(entry, row);
        break;
    case 'f':
    case 'g':
        add_function(entry, row);
        break;
    case 't':
        side_of(entry, row)->flags |= REACH_SHOWS_TRANSACTION;
        break;
    case 'l':
        add(entry, row, (struct builtin_reach){REASON_ROW_LOCK, REACH_NOT_A_READ, 0});
        break;
    default:
        break;
    }
    /*
     * A family of partitions or inheriting tables is tracked as one table, under the name of its
     * root.
     */
    if ((row->kind == 'r' || row->kind == 'a') && has_trait(row, 'R'))
        table_set_add(&side_of(entry, row)->tables, table_key(database, row->name));
}

void
reach_assume_worst(struct relcache_entry *entry, const char *name)
{
    entry->read.flags |=
        REACH_NOT_A_READ | REACH_WRITES_ANYTHING | REACH_INDIRECT | REACH_SHOWS_TRANSACTION;
    entry->read.tables.unknown = true;
    entry->write.tables.unknown = true;
    need_primary(entry, REASON_UNKNOWN_OBJECT, name);
}

void
reach_finish(struct relcache_entry *entry, const struct database *database,
             const struct relcache_key *key, bool found)
{
    if (entry->read.flags & REACH_VOLATILE) {
        /* The function may write the tables that it mentions, and so fire their triggers. */
        entry->read.pins |= entry->write.pins;
        entry->read.flags |=
            entry->write.flags & (REACH_MAY_UNPIN | REACH_SETS_LOCALLY | REACH_CHANGES_SCHEMA |
                                  REACH_CHANGES_LOGINS | REACH_RENAMES_DATABASE);
    }
    if (found || key->function)
        return;

    entry->absent = true;
    /* It may be a table that is spelled differently in the database's encoding. */
    if (!name_is_ascii(key->name))
        reach_assume_worst(entry, key->name);
    /*
     * No permanent table has this name, so a write that succeeds went to a table that we do not
     * know.
     */
    table_set_add(&entry->read.tables, table_key(database, key->name));
    entry->write.tables.unknown = true;
}
