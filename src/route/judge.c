/* judge.c - the verdict on one client's statement, and the record of what that client wrote */
#include "config/config.h"
#include "route/digest.h"
#include "route/names.h"
#include "route/target.h"
#include "shared/stats.h"

static bool
any_tables(const struct table_set *set)
{
    return set->unknown || set->count > 0;
}

static bool
overlap(const struct table_set *reads, const struct table_set *writes)
{
    if (!any_tables(writes))
        return false;
    for (size_t i = 0; i < reads->count; i++)
        if (table_set_has(writes, reads->keys[i]))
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
            commits->times[i] = when;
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
    commits_note_tables(client->database_key, tables, when);
    if (tables->unknown)
        client->commits.anything = when;
    for (size_t i = 0; i < tables->count; i++)
        own_note_table(&client->commits, tables->keys[i], when);
}

/* Anyone's DDL counts in session mode too: names are judged by what they mean on the primary. */
static usec_t
horizon(const struct route_client *client, const struct table_set *reads)
{
    if (conf->read_your_writes == READ_YOUR_WRITES_GLOBAL)
        return commits_latest(client->database_key, reads);
    if (conf->read_your_writes == READ_YOUR_WRITES_OFF)
        return 0;

    usec_t schema = commits_latest_schema(client->database_key);
    usec_t own = own_latest(&client->commits, reads);
    return MAX(schema, own);
}

static bool
held_after_write(const struct route_client *client)
{
    switch (conf->disable_load_balance_on_write) {
    case ON_WRITE_ALWAYS:
        return client->wrote;
    case ON_WRITE_TRANS_TRANSACTION:
        return client->wrote_in_transaction && client->in_transaction;
    default:
        return false;
    }
}

static enum route_reason
read_reason(const struct route_client *client, const char *text, size_t len)
{
    const struct pattern_list *patterns = &conf->primary_routing_query_pattern_list;

    if (!conf->load_balance_mode)
        return REASON_BALANCING_OFF;
    if (held_after_write(client))
        return REASON_AFTER_WRITE;
    if (patterns->count > 0 && text && pattern_list_matches(patterns, text, len))
        return REASON_PATTERN_LIST;
    return REASON_BALANCED;
}

void
route_judge(struct route_client *client, const struct sql_facts *facts, const char *text,
            size_t len, struct verdict *verdict)
{
    if (client->config_generation != conf->generation)
        route_client_refresh(client);

    const struct digest *digest = digest_get(client, facts);
    *verdict = (struct verdict){
        .reason = digest->reason,
        .pins = digest->pins,
        .may_unpin = digest->flags & EFFECT_MAY_UNPIN,
        .read = !(digest->flags & EFFECT_NOT_A_READ),
        .missed = digest->missed,
        .shows_transaction = digest->flags & EFFECT_SHOWS_TRANSACTION,
        .indirect = digest->flags & EFFECT_INDIRECT,
        .own_writes = overlap(&digest->reads, &client->writes.tables),
        .target = client->target,
    };
    if (name_count(facts) > 0)
        stats_count_event(digest->missed ? STAT_RELCACHE_MISS : STAT_RELCACHE_HIT);
    if (verdict->reason == REASON_BALANCED)
        verdict->reason = read_reason(client, text, len);
    if (verdict->reason != REASON_BALANCED)
        return;
    verdict->horizon = horizon(client, &digest->reads);
    if (client->statement_rules && text)
        verdict->target = target_for_statement(client, text, len);
}

void
route_explain(struct route_client *client, const struct sql_facts *facts,
              const struct verdict *verdict, struct buf *out)
{
    if (verdict->reason == REASON_BALANCED)
        target_explain(client, verdict->target, out);
    else
        digest_explain(client, facts, out);
}

void
route_merge(struct verdict *unit, const struct verdict *next)
{
    if (unit->reason == REASON_BALANCED)
        unit->reason = next->reason;
    unit->pins |= next->pins;
    unit->may_unpin |= next->may_unpin;
    unit->read &= next->read;
    unit->missed |= next->missed;
    unit->shows_transaction |= next->shows_transaction;
    unit->indirect |= next->indirect;
    unit->own_writes |= next->own_writes;
    unit->horizon = MAX(unit->horizon, next->horizon);
    if (unit->target == 0 || target_unpack(next->target).node == TARGET_PRIMARY)
        unit->target = next->target;
}

void
route_widen(const struct route_client *client, struct verdict *verdict)
{
    const struct table_set everything = {.unknown = true};
    usec_t latest = horizon(client, &everything);

    verdict->horizon = MAX(verdict->horizon, latest);
    verdict->indirect = true;
    verdict->own_writes |= any_tables(&client->writes.tables);
}

void
route_note_writes(struct route_client *client, const struct sql_facts *facts,
                  const struct verdict *verdict)
{
    if (verdict->read)
        return;

    const struct digest *digest = digest_get(client, facts);
    struct write_set *writes = &client->writes;

    if (!any_tables(&writes->tables))
        writes->generation = digest->generation;
    table_set_merge(&writes->tables, &digest->writes);
    if (digest->flags & EFFECT_CHANGES_LOGINS)
        writes->shared = true;
    if (digest->flags & EFFECT_CHANGES_SCHEMA)
        writes->schema = client->schema_in_doubt = true;
    if (digest->surely_writes) {
        client->wrote = true;
        client->wrote_in_transaction |= client->in_transaction;
    }
}

void
route_commit(struct route_client *client)
{
    struct write_set *writes = &client->writes;

    if (!any_tables(&writes->tables) && !writes->shared)
        return;

    usec_t now = clock_now();
    /* DDL since the write was judged, such as a new trigger, may have widened its reach. */
    if (writes->generation != relcache_generation(client->database_key))
        writes->tables.unknown = true;
    note_commit(client, &writes->tables, now);
    if (writes->schema) {
        commits_note_schema(client->database_key, now);
        relcache_invalidate(client->database_key);
    }
    if (writes->shared) {
        commits_note_shared(now);
        /* The name of a database may now belong to another one. */
        relcache_invalidate_all();
    }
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
