/* effects.c - folds the objects that a name reaches into its entry */
#include "route/effects.h"

#include "config/config.h"
#include "route/names.h"

/* Words that make a function's answer depend on the node, and that name no catalog object. */
static const char *const node_words[] = {"information_schema", "in_hot_standby",
                                         "transaction_read_only", "transaction_isolation"};

static void
need_primary(struct relcache_entry *entry, enum route_reason reason, const char *cause)
{
    if (entry->reason != REASON_BALANCED || reason == REASON_BALANCED)
        return;
    entry->reason = (int)reason;
    copy_text(entry->cause, sizeof entry->cause, cause);
}

static struct effects *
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
effects_add_builtin(struct relcache_entry *entry, const char *name, struct builtin builtin)
{
    entry->read.flags |= builtin.flags;
    entry->read.pins |= builtin.pins;
    need_primary(entry, builtin.reason, name);
}

/* Writes go to the primary whatever they reach, so only the reading side keeps a reason. */
static void
add(struct relcache_entry *entry, const struct catalog_row *row, struct builtin what)
{
    if (row->writing) {
        entry->write.flags |= what.flags;
        entry->write.pins |= what.pins;
    } else {
        effects_add_builtin(entry, row->name, what);
    }
}

static void
add_relation(struct relcache_entry *entry, const struct catalog_row *row)
{
    uint32_t if_writing = row->writing ? EFFECT_WRITES_ANYTHING : 0;

    if (has_trait(row, 'B'))
        add(entry, row, builtin_catalog(row->name));
    else if (has_trait(row, 'S'))
        add(entry, row, (struct builtin){REASON_SEQUENCE, 0, 0});
    else if (has_trait(row, 'f'))
        add(entry, row, (struct builtin){REASON_FOREIGN_TABLE, EFFECT_NOT_A_READ | if_writing, 0});
    else if (has_trait(row, 'U'))
        add(entry, row, (struct builtin){REASON_UNLOGGED_TABLE, 0, 0});
    if (has_trait(row, 'I'))
        side_of(entry, row)->flags |= EFFECT_INDIRECT;
}

static void
add_source(struct relcache_entry *entry, const struct catalog_row *row)
{
    uint32_t flags = 0;
    struct builtin what = {.pins = sql_source_pins(row->source, row->source_len, &flags)};

    if (flags & SQL_SHOWS_TRANSACTION)
        what.flags |= EFFECT_SHOWS_TRANSACTION;
    if (flags & SQL_MAY_UNPIN)
        what.flags |= EFFECT_MAY_UNPIN;
    if (flags & SQL_SETS_LOCALLY)
        what.flags |= EFFECT_SETS_LOCALLY;
    /* The server refuses DDL in any other function. */
    if (flags & SQL_CHANGES_SCHEMA && has_trait(row, 'v'))
        what.flags |= EFFECT_CHANGES_SCHEMA;
    if (flags & SQL_CHANGES_LOGINS && has_trait(row, 'v'))
        what.flags |= EFFECT_CHANGES_LOGINS;
    if (flags & SQL_RENAMES_DATABASE && has_trait(row, 'v'))
        what.flags |= EFFECT_RENAMES_DATABASE;
    for (size_t i = 0; i < ARRAY_LEN(node_words); i++)
        if (strcasestr(row->source, node_words[i]))
            what.reason = REASON_NODE_STATE;
    add(entry, row, what);
}

static void
add_user_function(struct relcache_entry *entry, const struct catalog_row *row)
{
    struct effects *side = side_of(entry, row);

    side->flags |= EFFECT_USER_FUNCTION;
    if (!has_trait(row, 'i') || !has_trait(row, 'C'))
        side->flags |= EFFECT_INDIRECT;
    if (!has_trait(row, 'i') && !row->writing)
        side->tables.unknown = true;
    if (has_trait(row, 'v')) {
        side->flags |= EFFECT_VOLATILE;
        if (!row->writing && !entry->volatile_cause[0])
            copy_text(entry->volatile_cause, sizeof entry->volatile_cause, row->name);
    }
    if (function_listed(&conf->write_function_list, NULL, row->name))
        add(entry, row,
            (struct builtin){REASON_FUNCTION_LIST, EFFECT_NOT_A_READ | EFFECT_WRITES_ANYTHING, 0});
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

    struct builtin builtin = builtin_function(row->name, row->traits[0]);
    /* Whoever read the call in a text also saw its arguments, and knows its pins better. */
    if (row->kind == 'g')
        builtin.pins = 0;
    add(entry, row, builtin);
}

void
effects_add_row(struct relcache_entry *entry, const struct database *database,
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
        side_of(entry, row)->flags |= EFFECT_SHOWS_TRANSACTION;
        break;
    case 'l':
        add(entry, row, (struct builtin){REASON_ROW_LOCK, EFFECT_NOT_A_READ, 0});
        break;
    default:
        break;
    }
    /* A family of partitions or heirs is tracked as one table, under the name of its root. */
    if ((row->kind == 'r' || row->kind == 'a') && has_trait(row, 'R'))
        table_set_add(&side_of(entry, row)->tables, commits_table_key(database, row->name));
}

void
effects_assume_worst(struct relcache_entry *entry, const char *name)
{
    entry->read.flags |=
        EFFECT_NOT_A_READ | EFFECT_WRITES_ANYTHING | EFFECT_INDIRECT | EFFECT_SHOWS_TRANSACTION;
    entry->read.tables.unknown = true;
    entry->write.tables.unknown = true;
    need_primary(entry, REASON_UNKNOWN_OBJECT, name);
}

void
effects_finish(struct relcache_entry *entry, const struct database *database,
               const struct relcache_key *key, bool found)
{
    if (entry->read.flags & EFFECT_VOLATILE) {
        /* The function may write the tables that it mentions, and so fire their triggers. */
        entry->read.pins |= entry->write.pins;
        entry->read.flags |=
            entry->write.flags & (EFFECT_MAY_UNPIN | EFFECT_SETS_LOCALLY | EFFECT_CHANGES_SCHEMA |
                                  EFFECT_CHANGES_LOGINS | EFFECT_RENAMES_DATABASE);
    }
    if (found || key->function)
        return;

    /* It may be a table that is spelled differently in the database's encoding. */
    if (!name_is_ascii(key->name))
        effects_assume_worst(entry, key->name);
    /* Reading a name that exists nowhere is harmless, but a write to one went somewhere. */
    table_set_add(&entry->read.tables, commits_table_key(database, key->name));
    entry->write.tables.unknown = true;
}
