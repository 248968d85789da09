/* table_set.c - sets of tables */
#include "changes/table_set.h"

#include "base/hash.h"

uint32_t
table_key(const struct database *database, const char *table)
{
    return database->hash * 31 + (uint32_t)hash_bytes(table, bounded_length(table, NAME_SIZE - 1));
}

bool
table_set_has(const struct table_set *set, uint32_t key)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->keys[i] == key)
            return true;
    return set->unknown;
}

void
table_set_add(struct table_set *set, uint32_t key)
{
    if (table_set_has(set, key))
        return;
    if (set->count == TABLE_SET_SIZE)
        set->unknown = true;
    else
        set->keys[set->count++] = key;
}

void
table_set_merge(struct table_set *set, const struct table_set *more)
{
    set->unknown |= more->unknown;
    for (size_t i = 0; i < more->count; i++)
        table_set_add(set, more->keys[i]);
}
