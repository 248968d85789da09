/* digest.c - joins a statement's facts with its names' entries, and remembers the result */
#include "route/digest.h"

#include "config/config.h"
#include "route/names.h"

#define MEMO_SLOTS 1024
#define LEARNED_SLOTS 256
#define LEARNED_TIME (60 * SECOND)

#define UNKNOWN_NAME                                                                               \
    (EFFECT_IN_DOUBT | EFFECT_NOT_A_READ | EFFECT_INDIRECT | EFFECT_SHOWS_TRANSACTION)

struct statement_key {
    uint64_t facts, database;
};

static struct memo {
    struct statement_key key;
    uint32_t config_generation;
    usec_t until;
    struct digest digest;
} memos[MEMO_SLOTS];

static struct learned {
    struct statement_key key;
    usec_t until;
} learned_writes[LEARNED_SLOTS];

/* A digest in the making. */
struct work {
    const struct route_client *client;
    const struct sql_facts *facts;
    struct digest *digest;
    usec_t now, until;
    const struct sql_name *culprit; /* the name that gave the reason */
    char cause[NAME_SIZE];          /* the object that it reaches */
    const struct sql_name *missing;
};

void
digest_reset(void)
{
    memset(memos, 0, sizeof memos);
    memset(learned_writes, 0, sizeof learned_writes);
}

static struct statement_key
key_of(const struct route_client *client, const struct sql_facts *facts)
{
    return (struct statement_key){facts->id, client->database->id};
}

static bool
same_key(struct statement_key a, struct statement_key b)
{
    return a.facts == b.facts && a.database == b.database;
}

/* Both ids count up from 1, so statements in use at the same time seldom share a slot. */
static size_t
slot_of(struct statement_key key, size_t slots)
{
    return (key.facts + key.database * 397) % slots;
}

/* The first reason stands. */
static void
blame(struct work *work, enum route_reason reason, const struct sql_name *name, const char *cause)
{
    if (work->digest->reason != REASON_BALANCED || reason == REASON_BALANCED)
        return;
    work->digest->reason = reason;
    work->culprit = name;
    copy_text(work->cause, sizeof work->cause, cause);
}

static enum route_reason
text_reason(const struct sql_facts *facts)
{
    if (facts->flags & SQL_WRITES || facts->kind == SQL_DDL)
        return REASON_WRITE;
    if (facts->flags & SQL_UNPARSED)
        return REASON_UNPARSED;
    if (facts->flags & SQL_WRITES_ANYTHING)
        return REASON_WRITE;
    if (facts->flags & SQL_LOCKS_ROWS)
        return REASON_ROW_LOCK;
    if (facts->pins || facts->step_count ||
        facts->flags & (SQL_SETS_LOCALLY | SQL_SETS_MODES | SQL_MAY_UNPIN))
        return REASON_SESSION_STATE;
    return facts->kind == SQL_READ ? REASON_BALANCED : REASON_NOT_A_READ;
}

static void
add_text(struct work *work)
{
    const struct sql_facts *facts = work->facts;
    struct digest *digest = work->digest;

    digest->reason = text_reason(facts);
    digest->pins = facts->pins;
    digest->surely_writes = facts->flags & (SQL_WRITES | SQL_WRITES_ANYTHING | SQL_LOCKS_ROWS);
    if (digest->reason != REASON_BALANCED)
        digest->flags |= EFFECT_NOT_A_READ;
    if (facts->flags & SQL_WRITES_ANYTHING)
        digest->flags |= EFFECT_WRITES_ANYTHING | EFFECT_INDIRECT;
    if (facts->flags & SQL_CHANGES_SCHEMA)
        digest->flags |= EFFECT_CHANGES_SCHEMA;
    if (facts->flags & SQL_CHANGES_LOGINS)
        digest->flags |= EFFECT_CHANGES_LOGINS;
    if (facts->flags & SQL_RENAMES_DATABASE)
        digest->flags |= EFFECT_RENAMES_DATABASE;
    if (facts->flags & SQL_SHOWS_TRANSACTION)
        digest->flags |= EFFECT_SHOWS_TRANSACTION;
    if (facts->flags & SQL_MAY_UNPIN)
        digest->flags |= EFFECT_MAY_UNPIN;

    if (facts->flags & SQL_NO_BALANCE)
        blame(work, REASON_COMMENT, NULL, "");
    if (facts->flags & SQL_SHOWS_NODE)
        blame(work, REASON_NODE_STATE, NULL, "");
    if (facts->flags & SQL_LISTS_STATEMENTS)
        blame(work, REASON_CATALOG, NULL, "");
}

/* The read-only list overrules a function's volatility, and nothing else that is known of it. */
static void
apply_function_lists(struct work *work, const struct sql_name *name, struct relcache_entry *entry)
{
    const struct pattern_list *read_only = &conf->read_only_function_list;

    if (function_listed(&conf->pin_function_list, name->schema, name->name))
        entry->read.pins |= PIN_OPAQUE;
    if (function_listed(&conf->write_function_list, name->schema, name->name)) {
        blame(work, REASON_FUNCTION_LIST, name, name->name);
        entry->read.flags |= EFFECT_NOT_A_READ;
        if (entry->read.flags & EFFECT_USER_FUNCTION)
            entry->read.flags |= EFFECT_WRITES_ANYTHING;
    } else if (function_listed(read_only, name->schema, name->name)) {
        entry->read.flags &= ~(uint32_t)EFFECT_VOLATILE;
    } else if (read_only->count > 0 && !sql_is_custom_operator(name->name)) {
        blame(work, REASON_FUNCTION_LIST, name, name->name);
    }
}

static void
add_entry(struct work *work, const struct sql_name *name, const struct relcache_entry *entry)
{
    struct digest *digest = work->digest;

    if (entry->read.pins)
        blame(work, REASON_SESSION_STATE, name, name->name);
    if (entry->read.flags & EFFECT_VOLATILE)
        blame(work, REASON_VOLATILE_FUNCTION, name, entry->volatile_cause);
    blame(work, entry->reason, name, entry->cause);
    digest->flags |= entry->read.flags;
    digest->pins |= entry->read.pins;
    table_set_merge(&digest->reads, &entry->read.tables);
    if (name->written) {
        digest->flags |= entry->write.flags;
        digest->pins |= entry->write.pins;
        table_set_merge(&digest->writes, &entry->write.tables);
    }
}

static void
add_name(struct work *work, size_t index)
{
    const struct sql_name *name = name_at(work->facts, index);
    bool function = name_is_function(work->facts, index);
    enum name_state state = NAME_KNOWN;
    struct relcache_key key;
    struct relcache_entry entry;

    if (name_needs_cache(work->client->database, work->facts, index, &key, &entry)) {
        usec_t until;

        state = name_resolve(&key, work->digest->generation, work->now, &entry, &until);
        work->until = MIN(work->until, until);
        /* The cache knows nothing of DDL that has not committed. */
        if (work->client->schema_in_doubt)
            state = NAME_MISSING;
    }
    if (state != NAME_KNOWN && !work->missing)
        work->missing = name;
    if (state == NAME_MISSING)
        entry = (struct relcache_entry){.read = {.flags = UNKNOWN_NAME, .tables.unknown = true}};
    if (state == NAME_MISSING && function)
        entry.read.flags |= builtin_function(name->name, 'v').flags & EFFECT_PRIMARY_ONLY;
    if (function)
        apply_function_lists(work, name, &entry);
    add_entry(work, name, &entry);
}

static void
add_learned(struct work *work)
{
    struct statement_key key = key_of(work->client, work->facts);
    const struct learned *learned = &learned_writes[slot_of(key, LEARNED_SLOTS)];

    if (!same_key(learned->key, key) || work->now >= learned->until)
        return;
    blame(work, REASON_LEARNED_WRITE, NULL, "");
    work->digest->flags |= EFFECT_NOT_A_READ | EFFECT_WRITES_ANYTHING;
    work->until = MIN(work->until, learned->until);
}

static void
compute(struct work *work)
{
    struct digest *digest = work->digest;

    *digest = (struct digest){.generation = relcache_generation(work->client->database)};
    work->until = INT64_MAX;
    add_text(work);
    for (size_t i = 0; i < name_count(work->facts); i++)
        add_name(work, i);
    add_learned(work);

    if (digest->flags & EFFECT_VOLATILE)
        digest->surely_writes = true;
    if (digest->flags & (EFFECT_VOLATILE | EFFECT_WRITES_ANYTHING | EFFECT_CHANGES_SCHEMA)) {
        digest->writes.unknown = true;
        digest->flags |= EFFECT_NOT_A_READ;
    }
    if (digest->pins)
        digest->flags |= EFFECT_NOT_A_READ;
    if (work->missing) {
        blame(work, REASON_LOOKUP, work->missing, "");
        digest->missed = true;
        work->until = 0;
    }
}

const struct digest *
digest_get(const struct route_client *client, const struct sql_facts *facts)
{
    struct statement_key key = key_of(client, facts);
    struct memo *memo = &memos[slot_of(key, MEMO_SLOTS)];
    usec_t now = clock_coarse();

    if (same_key(memo->key, key) && now < memo->until && !client->schema_in_doubt &&
        memo->config_generation == conf->generation &&
        memo->digest.generation == relcache_generation(client->database))
        return &memo->digest;

    struct work work = {.client = client, .facts = facts, .digest = &memo->digest, .now = now};
    compute(&work);
    memo->key = key;
    memo->config_generation = conf->generation;
    memo->until = work.until;
    return &memo->digest;
}

void
digest_learn_write(const struct route_client *client, const struct sql_facts *facts)
{
    struct statement_key key = key_of(client, facts);

    learned_writes[slot_of(key, LEARNED_SLOTS)] =
        (struct learned){key, clock_coarse() + LEARNED_TIME};
    memos[slot_of(key, MEMO_SLOTS)].until = 0;
}

void
digest_explain(const struct route_client *client, const struct sql_facts *facts, struct buf *out)
{
    struct digest digest;
    struct work work = {.client = client, .facts = facts, .digest = &digest, .now = clock_coarse()};

    compute(&work);
    if (!work.culprit)
        return;
    buf_printf(out, "The cause is \"%s\"", work.culprit->name);
    /* The cause is in the database's encoding, which may not be the client's. */
    if (work.cause[0] && name_is_ascii(work.cause) && strcmp(work.cause, work.culprit->name) != 0)
        buf_printf(out, ", which reaches \"%s\"", work.cause);
    buf_printf(out, ".");
}
