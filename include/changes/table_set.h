/* table_set.h - a few tables of one database, or all of them */
#pragma once

#include "cluster/database.h"

#define TABLE_SET_SIZE 16

/* Tables, each as a table_key(). Zeroed means none. */
struct table_set {
    bool unknown; /* any table of the database */
    uint8_t count;
    uint32_t keys[TABLE_SET_SIZE];
};

/* Hashes a table's name, without its schema. Tables whose keys collide are treated as one. */
uint32_t table_key(const struct database *database, const char *table);

/* A set that overflows becomes unknown. */
void table_set_add(struct table_set *set, uint32_t key);
void table_set_merge(struct table_set *set, const struct table_set *more);
bool table_set_has(const struct table_set *set, uint32_t key);

static inline bool
table_set_is_empty(const struct table_set *set)
{
    return !set->unknown && set->count == 0;
}
