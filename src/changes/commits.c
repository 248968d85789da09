/* commits.c - commit times by table and by database */
#include "changes/commits.h"

#include <stdatomic.h>
#include <string.h>

#include "base/hash.h"
#include "shared/regions.h"

#define DATABASE_SLOTS 4096
#define ROLE_SLOTS 4096
#define TABLE_SLOTS 65536
#define PROVISIONAL_SLOTS 14

typedef _Atomic usec_t moment;

struct database_times {
    _Alignas(CACHE_LINE) moment schema;
    moment unknown_reach;
    moment provisional[PROVISIONAL_SLOTS];
    _Alignas(CACHE_LINE) moment any; /* apart, since every commit stores it and few reads load it */
};

static struct {
    moment shared_objects[MAX_CLUSTERS];
    struct database_times databases[DATABASE_SLOTS];
    moment roles[ROLE_SLOTS];
    moment tables[TABLE_SLOTS];
} * times;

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

void
commits_create(void)
{
    times = region_create(REGION_COMMIT_TIMES, sizeof *times);
    for (int id = 0; id < MAX_CLUSTERS; id++)
        times->shared_objects[id] = clock_now();
}

uint32_t
commits_role_key(const struct cluster *cluster, const char *role)
{
    return database_hash(cluster_id(cluster), role);
}

uint32_t
commits_table_key(const struct database *database, const char *table)
{
    return database->hash * 31 + (uint32_t)hash_bytes(table, bounded_length(table, NAME_SIZE - 1));
}

static void
raise_to(moment *slot, usec_t when)
{
    usec_t seen = atomic_load(slot);

    while (seen < when && !atomic_compare_exchange_weak(slot, &seen, when))
        continue;
}

static usec_t
later(usec_t known, const moment *slot)
{
    usec_t when = atomic_load(slot);

    return MAX(known, when);
}

static struct database_times *
times_of(const struct database *database)
{
    return &times->databases[database->hash % DATABASE_SLOTS];
}

void
commits_note_tables(const struct database *database, const struct table_set *tables, usec_t when)
{
    raise_to(&times_of(database)->any, when);
    if (tables->unknown)
        raise_to(&times_of(database)->unknown_reach, when);
    for (size_t i = 0; i < tables->count; i++)
        raise_to(&times->tables[tables->keys[i] % TABLE_SLOTS], when);
}

void
commits_note_schema(const struct database *database, usec_t when)
{
    raise_to(&times_of(database)->schema, when);
}

void
commits_note_role(uint32_t role, usec_t when)
{
    raise_to(&times->roles[role % ROLE_SLOTS], when);
}

usec_t
commits_latest_role(uint32_t role)
{
    return times->roles[role % ROLE_SLOTS];
}

void
commits_note_shared(const struct cluster *cluster, usec_t when)
{
    raise_to(&times->shared_objects[cluster_id(cluster)], when);
}

struct provisional_commit
commits_note_provisional(const struct database *database, usec_t when)
{
    struct database_times *of = times_of(database);
    usec_t oldest = when;
    int slot = -1;

    for (int i = 0; i < PROVISIONAL_SLOTS; i++) {
        usec_t seen = of->provisional[i];

        if (seen < oldest) {
            oldest = seen;
            slot = i;
        }
    }
    /* The commit that loses its slot, or finds none, stands for good. */
    raise_to(&of->unknown_reach, oldest);
    raise_to(&of->any, oldest);
    if (slot < 0 || !atomic_compare_exchange_strong(&of->provisional[slot], &oldest, when)) {
        commits_note_tables(database, &(struct table_set){.unknown = true}, when);
        slot = -1;
    }
    return (struct provisional_commit){when, slot};
}

void
commits_withdraw(const struct database *database, struct provisional_commit commit)
{
    if (commit.when && commit.slot >= 0)
        atomic_compare_exchange_strong(&times_of(database)->provisional[commit.slot], &commit.when,
                                       0);
}

usec_t
commits_latest_schema(const struct database *database)
{
    return later(times->shared_objects[database->cluster_id], &times_of(database)->schema);
}

usec_t
commits_latest(const struct database *database, const struct table_set *tables)
{
    usec_t latest = 0;

    /* These come first, since a commit leaves them only once it is recorded elsewhere. */
    for (int i = 0; i < PROVISIONAL_SLOTS; i++)
        latest = later(latest, &times_of(database)->provisional[i]);
    latest = later(latest, &times->shared_objects[database->cluster_id]);
    latest = later(latest, &times_of(database)->schema);
    if (tables->unknown)
        return later(latest, &times_of(database)->any);
    latest = later(latest, &times_of(database)->unknown_reach);
    for (size_t i = 0; i < tables->count; i++)
        latest = later(latest, &times->tables[tables->keys[i] % TABLE_SLOTS]);
    return latest;
}
