/*
 * commits.h - when each table and database last changed through this proxy
 *
 * Times are kept in fixed arrays indexed by hash, and only ever rise. Names that share a slot
 * share a time, which can hold a read on the primary for longer but never lets it go early.
 */
#pragma once

#include "base/clock.h"
#include "cluster/database.h"

#define TABLE_SET_SIZE 16

/* Tables, each as a commits_table_key(). Zeroed means none. */
struct table_set {
    bool unknown; /* any table of the database */
    uint8_t count;
    uint32_t keys[TABLE_SET_SIZE];
};

/* A set that overflows becomes unknown. */
void table_set_add(struct table_set *set, uint32_t key);
void table_set_merge(struct table_set *set, const struct table_set *more);
bool table_set_has(const struct table_set *set, uint32_t key);

/* Before forking. Whatever committed before this moment counts as having committed at it. */
void commits_create(void);

uint32_t commits_role_key(const struct cluster *cluster, const char *role);
uint32_t commits_table_key(const struct database *database, const char *table);

void commits_note_tables(const struct database *database, const struct table_set *tables,
                         usec_t when);
void commits_note_schema(const struct database *database, usec_t when);
/* What matters only to the sessions that log in as the role. */
void commits_note_role(uint32_t role, usec_t when);
/* Privileges of roles, which a read by anyone in any database may depend on. */
void commits_note_shared(const struct cluster *cluster, usec_t when);

/*
 * A commit whose reach will be known shortly. Until it is withdrawn it counts as a commit to every
 * table, so one that is abandoned does no harm. Note its real tables before withdrawing it.
 */
struct provisional_commit {
    usec_t when; /* 0 for none */
    int slot;
};

struct provisional_commit commits_note_provisional(const struct database *database, usec_t when);
void commits_withdraw(const struct database *database, struct provisional_commit commit);

/* The latest commit that could matter to a read of these tables, DDL included. */
usec_t commits_latest(const struct database *database, const struct table_set *tables);
/* The same for DDL alone. */
usec_t commits_latest_schema(const struct database *database);
usec_t commits_latest_role(uint32_t role);
