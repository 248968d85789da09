/*
 * writes.c - a client's write set, its commits, and the horizon that they give a read
 *
 * A statement with a name that is not in the relation cache may have written anything, and commits
 * before anyone knows. Counting it so for good would hold a whole database on the primary for each
 * cold name. Its commit is therefore provisional until the statement is judged again.
 */
#include "route/writes.h"

#include "config/config.h"

static bool
any_tables(const struct table_set *set)
{
    return set->unknown || set->count > 0;
}

bool
writes_overlap(const struct write_set *writes, const struct table_set *reads)
{
    if (writes->in_doubt)
        return any_tables(reads);
    if (!any_tables(&writes->tables))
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

/* A table that has to make room counts from then on as a write to anything, at its own time. */
static void
own_note_table(struct own_commits *commits, uint32_t table, usec_t when)
{
    size_t oldest = 0;

    for (size_t i = 0; i < OWN_COMMITS; i++) {
        if (commits->tables[i] == table) {
            commits->times[i] = MAX(commits->times[i], when);
            return;
        }
        if (commits->times[i] < commits->times[oldest])
            oldest = i;
    }
    commits->anything = MAX(commits->anything, commits->times[oldest]);
    commits->tables[oldest] = table;
    commits->times[oldest] = when;
}

/* Both records are always kept, so that a reload can change read_your_writes. */
static void
note_commit(struct route_client *client, const struct table_set *tables, usec_t when)
{
    if (!any_tables(tables))
        return;
    commits_note_tables(client->database, tables, when);
    if (tables->unknown)
        client->commits.anything = MAX(client->commits.anything, when);
    for (size_t i = 0; i < tables->count; i++)
        own_note_table(&client->commits, tables->keys[i], when);
}

/* Anyone's DDL counts in session mode too: names are judged by what they mean on the primary. */
usec_t
writes_horizon(const struct route_client *client, const struct table_set *reads)
{
    if (conf->read_your_writes == READ_YOUR_WRITES_OFF)
        return 0;

    bool global = conf->read_your_writes == READ_YOUR_WRITES_GLOBAL;
    usec_t role = commits_latest_role(client->role_key);
    usec_t anyones =
        global ? commits_latest(client->database, reads) : commits_latest_schema(client->database);
    usec_t own = global ? 0 : own_latest(&client->commits, reads);
    usec_t doubt = global ? 0 : client->doubts.commit.when;

    return MAX(MAX(role, anyones), MAX(own, doubt));
}

static void
add_writes(struct write_set *writes, const struct digest *digest)
{
    if (!any_tables(&writes->tables))
        writes->generation = digest->generation;
    table_set_merge(&writes->tables, &digest->writes);
    if (digest->flags & EFFECT_CHANGES_SCHEMA)
        writes->schema = true;
}

static void
publish(struct route_client *client, struct write_set *writes, usec_t when)
{
    /* DDL since the write was judged, such as a new trigger, may have widened its reach. */
    if (any_tables(&writes->tables) && writes->generation != relcache_generation(client->database))
        writes->tables.unknown = true;
    note_commit(client, &writes->tables, when);
    if (writes->schema) {
        commits_note_schema(client->database, when);
        relcache_invalidate(client->database);
    }
}

/* Returns doubts->count if it is not there. */
static size_t
find_doubt(const struct doubts *doubts, const struct sql_facts *facts)
{
    size_t i = 0;

    while (i < doubts->count && doubts->facts[i] != facts->id)
        i++;
    return i;
}

static void
add_doubt(struct route_client *client, const struct sql_facts *facts, const struct digest *digest)
{
    struct doubts *doubts = &client->doubts;

    /* Doubts left from an earlier write set were never resolved, so their commit stands. */
    if (!client->writes.in_doubt) {
        client->commits.anything = MAX(client->commits.anything, doubts->commit.when);
        *doubts = (struct doubts){.generation = digest->generation};
        client->writes.in_doubt = true;
    }
    if (find_doubt(doubts, facts) < doubts->count)
        return;
    if (doubts->count < MAX_DOUBTS)
        doubts->facts[doubts->count++] = facts->id;
    else
        client->writes.tables.unknown = true;
}

void
writes_resolve(struct route_client *client, const struct sql_facts *facts,
               const struct digest *digest)
{
    struct doubts *doubts = &client->doubts;
    size_t index = find_doubt(doubts, facts);
    struct digest learned = *digest;

    if (index == doubts->count || digest->flags & EFFECT_IN_DOUBT)
        return;
    /* After DDL, the names may no longer mean what they did when it ran. */
    learned.writes.unknown |= digest->generation != doubts->generation;
    if (client->writes.in_doubt)
        add_writes(&client->writes, &learned);
    if (doubts->commit.when) {
        struct write_set committed = {0};

        add_writes(&committed, &learned);
        publish(client, &committed, doubts->commit.when);
    }
    client->wrote |= digest->surely_writes;
    doubts->facts[index] = doubts->facts[--doubts->count];
    if (doubts->count == 0) {
        commits_withdraw(client->database, doubts->commit);
        doubts->commit.when = 0;
        client->writes.in_doubt = false;
    }
}

void
route_note_writes(struct route_client *client, const struct sql_facts *facts,
                  const struct verdict *verdict)
{
    if (verdict->read)
        return;

    const struct digest *digest = digest_get(client, facts);

    add_writes(&client->writes, digest);
    if (digest->flags & EFFECT_CHANGES_SCHEMA)
        client->schema_in_doubt = true;
    else if (digest->flags & EFFECT_IN_DOUBT)
        add_doubt(client, facts, digest);
    if (digest->surely_writes) {
        client->wrote = true;
        client->wrote_in_transaction |= client->in_transaction;
    }
}

void
route_commit(struct route_client *client)
{
    struct write_set *writes = &client->writes;

    if (!any_tables(&writes->tables) && !writes->in_doubt)
        return;

    usec_t now = clock_now();
    publish(client, writes, now);
    if (writes->in_doubt) {
        struct provisional_commit earlier = client->doubts.commit;

        client->doubts.commit = commits_note_provisional(client->database, now);
        commits_withdraw(client->database, earlier);
    }
}

/* It may have had no place among the doubts. What its own text says has been counted already. */
void
route_commit_late(struct route_client *client, const struct sql_facts *facts,
                  const struct verdict *verdict)
{
    struct write_set late = {
        .schema = verdict->changes_schema && !(facts->flags & SQL_CHANGES_SCHEMA),
    };

    if (!verdict->missed)
        publish(client, &late, clock_now());
}

void
route_forget_writes(struct route_client *client)
{
    client->writes = (struct write_set){0};
    client->schema_in_doubt = false;
}

static void
note_unknown_commit(struct route_client *client)
{
    note_commit(client, &(struct table_set){.unknown = true}, clock_now());
}

void
route_notified(struct route_client *client)
{
    note_unknown_commit(client);
}

void
route_remember_write(struct route_client *client, const struct sql_facts *facts)
{
    digest_learn_write(client, facts);
    note_unknown_commit(client);
}
