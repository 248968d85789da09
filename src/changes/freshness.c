/* freshness.c - the commits that a read must see */
#include "changes/freshness.h"

#include "changes/intents.h"
#include "config/config.h"

bool
freshness_reads_own_writes(const struct write_tracker *tracker, const struct table_set *reads)
{
    const struct write_set *writes = &tracker->pending;

    if (writes->has_unresolved)
        return !table_set_is_empty(reads);
    if (table_set_is_empty(&writes->tables))
        return false;
    for (size_t i = 0; i < reads->count; i++)
        if (table_set_has(&writes->tables, reads->keys[i]))
            return true;
    return reads->unknown;
}

static usec_t
own_latest(const struct own_commits *commits, const struct table_set *reads)
{
    usec_t latest = commits->anything;

    for (size_t i = 0; i < OWN_COMMITS; i++)
        if (table_set_has(reads, commits->tables[i]))
            latest = MAX(latest, commits->times[i]);
    return latest;
}

/*
 * Other clients' DDL counts even with read_your_writes = session. The read's names were looked up
 * on the primary, and may mean something else on a standby that lacks that DDL.
 */
usec_t
freshness_horizon(const struct write_tracker *tracker, const struct table_set *reads)
{
    if (conf->read_your_writes == READ_YOUR_WRITES_OFF)
        return 0;

    bool global = conf->read_your_writes == READ_YOUR_WRITES_GLOBAL;
    usec_t under_way = global && intents_cover(tracker->database, reads) ? clock_now() : 0;
    usec_t role = commits_latest_role(tracker->role_key);
    usec_t anyones = global ? commits_latest(tracker->database, reads)
                            : commits_latest_schema(tracker->database);
    usec_t own = global ? 0 : own_latest(&tracker->commits, reads);
    usec_t provisional = global ? 0 : tracker->unresolved.commit.when;

    return MAX(MAX(MAX(role, anyones), MAX(own, provisional)), under_way);
}

usec_t
freshness_keep_horizon(const struct write_tracker *tracker, usec_t horizon)
{
    usec_t schema = commits_latest_schema(tracker->database);

    return MAX(horizon, schema);
}
